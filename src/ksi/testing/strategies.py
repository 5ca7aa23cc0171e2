"""The contract of an improvement strategy."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ksi.api import run
from ksi.config.settings import GenerationConfig
from ksi.errors import Cancelled
from ksi.models import TaskSpec
from ksi.orchestrator.strategy import GenerationContext, ImprovementStrategy, make_strategy
from ksi.testing.contract import HIDDEN_OUTPUT, FailingEvaluator, require, require_absent
from ksi.testing.scripted import Script, ScriptedModel

_TASKS = [TaskSpec(word, prompt=f"Spell {word} backwards.") for word in ("elm", "oak", "ash")]
_HOLDOUT = "ash"
_HIDDEN = (HIDDEN_OUTPUT, f"my answer about {_HOLDOUT}")


def check_strategy(
    strategy: Callable[[], ImprovementStrategy] | str,
    *,
    script: Script = lambda prompt: None,
    **options: Any,
) -> None:
    """Run a strategy, given by name or as a factory, for four generations, and then again.

    The second run is interrupted after the distillation of generation 2, and resumed. It must
    seed the same memory and make no more model calls. `script` answers the strategy's own calls,
    as for `ScriptedModel`. `options` are flags of the run, by name.
    """

    def build() -> ImprovementStrategy:
        return make_strategy(strategy) if isinstance(strategy, str) else strategy()

    with TemporaryDirectory() as folder:
        straight = _Trial(Path(folder, "straight"), script, options)
        straight.run(build())
        resumed = _Trial(Path(folder, "resumed"), script, options)
        with suppress(Cancelled):
            resumed.run(_interrupting(build()))
        resumed.run(build(), resume=True)
    read = [*(prompt.text for prompt in straight.model.prompts), *straight.seeds.values()]
    require_absent(_HIDDEN, read, "a prompt or a seed package")
    require(
        resumed.seeds == straight.seeds,
        "a resumed run seeds other memory: keep state in ctx.knowledge or ctx.step, not on self",
    )
    require(
        len(resumed.model.prompts) == len(straight.model.prompts),
        "a resumed run pays for model calls again: make them inside ctx.step",
    )


class _Trial:
    """One experiment, and its runtime."""

    def __init__(self, store: Path, script: Script, options: dict[str, Any]) -> None:
        self.model = ScriptedModel(script)
        self.seeds: dict[tuple[int, str], str] = {}
        own = {"generations": 4, "holdout_task_ids": [_HOLDOUT], "knowledge_db_path": store}
        self._flags = options | own

    def run(self, strategy: ImprovementStrategy, *, resume: bool = False) -> None:
        config = GenerationConfig.from_flags(self._flags | {"resume": resume})
        evaluator = FailingEvaluator()
        run(config, _TASKS, runtime=self, evaluator=evaluator, llm=self.model, strategy=strategy)

    def run_task(self, *, generation: int, task: TaskSpec, **kwargs: Any) -> str:
        self.seeds[generation, task.id] = json.dumps(kwargs["agent_seed_package"], sort_keys=True)
        return f"my answer about {task.id} in generation {generation}"


def _interrupting(strategy: ImprovementStrategy) -> ImprovementStrategy:
    distill = strategy.distill

    def distill_and_stop(ctx: GenerationContext) -> None:
        distill(ctx)
        if ctx.generation == 2:
            raise Cancelled("interrupted by the check")

    # No proxy, since an experiment resumes only with a strategy of the same class.
    vars(strategy)["distill"] = distill_and_stop
    return strategy
