"""The contract of a runtime."""

import copy
from collections.abc import Callable
from typing import Any

from ksi.api import run
from ksi.config.settings import GenerationConfig
from ksi.models import TaskSpec, TaskTrace
from ksi.orchestrator.strategy import GenerationContext, RawAttemptsStrategy
from ksi.protocols import LLMCaller, RuntimeExecutor
from ksi.testing.contract import FailingEvaluator, require
from ksi.testing.scripted import ScriptedModel

_LESSON = "Braces {0}, $HOME and 'quotes' are text."


def check_runtime(
    runtime: RuntimeExecutor | str,
    *,
    told: Callable[[list[TaskTrace]], str] | None = None,
    llm: LLMCaller | None = None,
    **options: Any,
) -> None:
    """Have a runtime attempt two tasks side by side, for two generations.

    Every result must be well-formed, and the tasks must stay as they were. `told(traces)` returns
    all that the agents were told, which must include each task and the lesson of generation 1.
    `options` are flags of the run, by name.
    """
    tasks = [TaskSpec(word, prompt=f"Write the word {word} in a file.") for word in ("elm", "oak")]
    originals = copy.deepcopy(tasks)
    traces = run(
        GenerationConfig.from_flags({"max_task_retries": 0, **options, "generations": 2}),
        tasks,
        runtime=runtime,
        evaluator=FailingEvaluator(),
        llm=llm or ScriptedModel(),
        strategy=_OneLesson(),
    )
    for trace in traces:
        require(trace.error is None, f"in generation {trace.generation}, {trace.error}")
    require(tasks == originals, "the runtime changed its task, which later attempts share")
    if told:
        text = told(traces)
        require(all(task.prompt in text for task in tasks), "an agent was not told its task")
        require(_LESSON in text, "no agent was told the lesson in agent_seed_package['memory_md']")


class _OneLesson(RawAttemptsStrategy):
    def distill(self, ctx: GenerationContext) -> None:
        ctx.knowledge.add_lesson(_LESSON)
