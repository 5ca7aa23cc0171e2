"""One comparison of arms: runs that differ in a few settings, made seed by seed under one cap.

`strategy_arms` and `runtime_arms` make the arms of `ksi compare`, and `trial.py` those of trials.
"""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from ksi.config.settings import GenerationConfig
from ksi.errors import BudgetExhausted, InputError, RunStopped
from ksi.memory.ledger import Spend
from ksi.memory.store import Store, candidate_names, default_store_path
from ksi.memory.summary import summarise
from ksi.models import TaskSpec
from ksi.orchestrator import lifecycle
from ksi.orchestrator.budget import higher_cap
from ksi.orchestrator.options import complete
from ksi.orchestrator.plan import Plan
from ksi.orchestrator.setup.placing import name_to_resume
from ksi.orchestrator.strategy import get_strategy_spec, make_strategy, memory_policy_of
from ksi.report.compare.arms import Arms, RunName, comparisons_in
from ksi.runtime.registry import get_runtime_spec

log = logging.getLogger(__name__)

Flags = dict[str, Any]
"""Settings, by the names of their flags."""
TaskLoader = Callable[[GenerationConfig], Sequence[TaskSpec]]

_SET_FOR_EACH_ARM = ("improvement_strategy", "runtime", "output_json")


@dataclass(frozen=True)
class Design:
    """What a comparison runs.

    Args:
        config: What all arms share, with the comparison's name, store, first seed and caps.
        arms: Each arm's own settings, by its name. The verdict is on the first.
        seeds: How many runs each arm gets.
        tasks_for: Loads a run's tasks, which may depend on its seed.
    """

    config: GenerationConfig
    arms: Mapping[str, Flags]
    seeds: int
    tasks_for: TaskLoader

    def __post_init__(self) -> None:
        if self.seeds < 1:
            raise InputError(f"--seeds must be at least 1: got {self.seeds}")

    def arm_config(self, arm: str) -> GenerationConfig:
        return complete(GenerationConfig.from_flags(self.config.flags() | self.arms[arm]))


def strategy_arms(names: Sequence[str]) -> dict[str, Flags]:
    """An arm for each strategy. A control that is given no lessons gets no seed bundle either."""
    strategies = [get_strategy_spec(each).name for each in names]
    if len(set(strategies)) < len(strategies):
        raise InputError("--strategies needs two or more strategies, each named once")
    arms: dict[str, Flags] = {name: {"improvement_strategy": name} for name in strategies}
    for name, flags in arms.items():
        if not memory_policy_of(make_strategy(name)).imported_lessons:
            flags |= {"seed_bundle_path": None, "seed_per_task_bundles_path": None}
    return arms


def runtime_arms(names: Sequence[str]) -> dict[str, Flags]:
    """An arm for each `RUNTIME` or `RUNTIME=MODEL`."""
    named = [each.partition("=") for each in names]
    models = {get_runtime_spec(name).name: model.strip() for name, _, model in named}
    if len(models) < len(named):
        raise InputError("--runtimes needs two or more runtimes, each named once")
    return {
        name: {"runtime": name} | ({"model": model} if model else {})
        for name, model in models.items()
    }


def with_name_and_store(design: Design) -> Design:
    """Settle the comparison's name and its store. A name that is taken becomes NAME_2, ..."""
    config = design.config

    def store_of(name: str) -> Path:
        return Path(config.knowledge_db_path or default_store_path(name)).absolute()

    def is_taken(name: str) -> bool:
        if config.knowledge_db_path:
            return bool(spends_of(store_of(name), name))
        return store_of(name).exists()

    name = config.experiment_name
    if not config.resume:
        name = next(each for each in candidate_names(name) if not is_taken(each))
    elif spends_of(store_of(name), name):
        first = design.arm_config(next(iter(design.arms))).flags()
        flags = {key: it for key, it in first.items() if key not in _SET_FOR_EACH_ARM}
        name = name_to_resume(name, flags, named=True)
    else:
        log.warning("nothing to resume: there is no comparison %r in %s", name, store_of(name))
        config = replace(config, resume=False)
    config = replace(config, experiment_name=name, knowledge_db_path=store_of(name))
    return replace(design, config=config)


def plan_arms(design: Design) -> dict[str, Plan]:
    """Check each arm's first run, so that a mistake in the last arm costs nothing."""
    configs = {arm: _run_config(design, arm, design.config.seed) for arm in design.arms}
    return {arm: lifecycle.plan(it, design.tasks_for(it)) for arm, it in configs.items()}


def run_arms(design: Design, observer: Callable[[], object]) -> None:
    """Make the runs, each with a new `observer()`.

    All arms finish one seed before any begins the next, so a stop leaves them balanced. An attempt
    that an earlier arm has made, as most have in generation 1, comes from the store.
    """
    name = design.config.experiment_name
    for place, (offset, arm) in enumerate(product(range(design.seeds), design.arms)):
        config = _run_config(design, arm, design.config.seed + offset)
        if place:  # All runs have the tasks that the first one has checked.
            config = replace(config, skip_task_check=True)
        log.info("%s, seed %d (%d of %d)", arm, config.seed, offset + 1, design.seeds)
        tasks = design.tasks_for(config)
        try:
            with lifecycle.execute(config, tasks, [observer()], comparison=name) as experiment:
                fault = summarise(experiment).fault
        except BudgetExhausted as error:
            if not error.remedy.startswith("--max"):
                raise
            # The run's own message would name its share of the cap.
            spends = spends_of(config.knowledge_db_path, name).values()
            raise BudgetExhausted(
                f"the comparison has reached its cap in {config.experiment_name}",
                higher_cap(sum(spends, Spend()), in_tokens="tokens" in error.remedy),
            ) from error
        if fault and not config.resume:
            raise RunStopped(f"no attempt of {config.experiment_name} could be scored: {fault}")


@contextmanager
def open_arms(path: str | Path | None, comparison: str) -> Iterator[Arms]:
    """The runs that the comparison has begun, if any."""
    if not (path and Path(path).exists()):
        yield {}
        return
    with Store(path, writable=False) as store:
        yield comparisons_in(store.experiments()).get(comparison, {})


def _run_config(design: Design, arm: str, seed: int) -> GenerationConfig:
    """A run may spend what the other runs have left."""
    shared = design.arm_config(arm)
    name = str(RunName(shared.experiment_name, arm, seed))
    spends = spends_of(shared.knowledge_db_path, shared.experiment_name)
    others = sum((spend for run, spend in spends.items() if run != name), Spend())
    dollars, tokens = shared.max_cost_usd, shared.max_tokens
    return replace(
        shared,
        experiment_name=name,
        seed=seed,
        resume=name in spends,
        output_json=None,
        max_cost_usd=None if dollars is None else max(dollars - others.priced_usd, 0.0),
        max_tokens=None if tokens is None else max(tokens - others.usage.total, 0),
    )


def spends_of(path: str | Path | None, comparison: str) -> dict[str, Spend]:
    with open_arms(path, comparison) as arms:
        return {each.name: each.ledger.total() for runs in arms.values() for each in runs}
