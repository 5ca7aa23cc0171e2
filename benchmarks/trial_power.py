"""How near `tested` comes to the best that was proposed, with a noisy grader. No model is called.

python benchmarks/trial_power.py [RUNS] [TRAINING_TASKS]

A script proposes eight lessons, of which four are harmful. Each mends or breaks a random 10% to 30%
of all tasks, and the grader gives the wrong verdict one time in ten. The best that was proposed is
all of the helpful lessons that the learner was asked for, together.
"""

import itertools
import sys
import tempfile
from pathlib import Path
from random import Random
from statistics import fmean

import ksi
from ksi.testing import ScriptedModel
from ksi.tokens import TokenUsage

_NEW_TASKS = range(10_000, 12_000)


def shortfalls(seed: int, tasks: int, folder: Path) -> tuple[float, float]:
    """In points: below the best single proposal, and below all helpful ones together."""
    random = Random(seed)
    shares = {f"Lesson {name}.": random.uniform(0.1, 0.3) for name in "ABCDEFGH"}
    harmful = set(random.sample(sorted(shares), 4))
    proposals, asked = itertools.cycle(shares), set()

    def is_right(task: int, lessons: str) -> bool:
        felt = {
            e for e in shares if e in lessons and Random(f"{seed} {e} {task}").random() < shares[e]
        }
        return not felt & harmful and (bool(felt) or Random(f"{seed} {task}").random() < 0.4)

    def propose(prompt):
        asked.add(text := next(proposals))
        return {"operations": [{"op": "add", "text": text}]} if prompt.schema else text

    def true_score(lessons: str) -> float:
        return 100 * fmean(is_right(task, lessons) for task in _NEW_TASKS)

    result = ksi.improve(
        lambda task, lessons: ksi.RuntimeResult(is_right(task, lessons), usage=TokenUsage(200, 0)),
        lambda task, output: output != (random.random() < 0.1),
        range(tasks),
        holdout=[],
        input="Task {}".format,
        model=ScriptedModel(propose),
        improvement_strategy="tested",
        max_concurrent_tasks=1,
        knowledge_db_path=folder / f"{seed}.sqlite",
        progress=False,
    )
    returned = true_score(result.lessons.for_task("Task"))
    best = max(map(true_score, ["", *asked]))
    return best - returned, true_score(" ".join(asked - harmful)) - returned


if __name__ == "__main__":
    runs, tasks = (int(each) for each in [*sys.argv[1:], "50", "50"][:2])
    with tempfile.TemporaryDirectory() as name:
        single, together = zip(
            *(shortfalls(n, tasks, Path(name)) for n in range(runs)), strict=True
        )
    for title, gaps in ("the best single proposal", single), ("all helpful proposals", together):
        print(f"Within 5 points of {title}: {sum(each <= 5 for each in gaps)} of {runs} runs")
        print(f"  Mean shortfall: {fmean(gaps):.1f} points")
