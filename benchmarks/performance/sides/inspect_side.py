"""The work in Inspect AI, with its local sandbox and no display."""

import sys

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, accuracy, scorer
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash
from inspect_ai.util import sandbox

base_url, tasks, workers, grade = sys.argv[1:]


@scorer(metrics=[accuracy()])
def graded():
    async def score(state, target):
        return Score(value=float((await sandbox().exec(["bash", "-c", grade])).success))

    return score


task = Task(
    dataset=[Sample(f"Do task {number}.") for number in range(int(tasks))],
    solver=[use_tools(bash()), generate()],
    scorer=graded(),
    sandbox="local",
)
(log,) = eval(
    task,
    model="openai-api/local/tiny",
    model_base_url=base_url,
    model_args={"api_key": "none"},
    max_connections=int(workers),
    max_samples=int(workers),
    max_subprocesses=int(workers),
    display="none",
)
if log.error:
    sys.exit(log.error.traceback)
print("solved", round(log.results.scores[0].metrics["accuracy"].value * int(tasks)))
