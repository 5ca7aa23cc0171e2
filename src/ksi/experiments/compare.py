"""Runs the arms of a comparison seed by seed, under one budget."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ksi.config.settings import GenerationConfig
from ksi.errors import BudgetExhausted, RunStopped
from ksi.memory.ledger import Spend
from ksi.memory.store import Store, candidate_names, default_store_path
from ksi.memory.summary import summarise
from ksi.models import TaskSpec
from ksi.orchestrator import lifecycle
from ksi.orchestrator.budget import higher_cap
from ksi.orchestrator.setup.placing import name_to_resume
from ksi.orchestrator.setup.plan import Plan
from ksi.report.compare.arms import Arms, RunName, comparisons_in

log = logging.getLogger(__name__)

TaskLoader = Callable[[GenerationConfig], Sequence[TaskSpec]]
_SET_FOR_EACH_ARM = ("improvement_strategy", "runtime", "output_json")


def placed(config: GenerationConfig) -> GenerationConfig:
    """Settle the comparison's name and its store. A name that is taken becomes NAME_2, ..."""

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
        shared = {k: v for k, v in vars(config.to_args()).items() if k not in _SET_FOR_EACH_ARM}
        name = name_to_resume(name, shared, named=True)
    else:
        log.warning("nothing to resume: there is no comparison %r in %s", name, store_of(name))
        config = replace(config, resume=False)
    return replace(config, experiment_name=name, knowledge_db_path=store_of(name))


def plan_arms(arms: Mapping[str, GenerationConfig], tasks_for: TaskLoader) -> dict[str, Plan]:
    """Check each arm's first run, so that a mistake in the last arm costs nothing."""
    configs = {arm: _run_config(shared, arm, shared.seed) for arm, shared in arms.items()}
    return {arm: lifecycle.plan(config, tasks_for(config)) for arm, config in configs.items()}


def run_arms(
    arms: Mapping[str, GenerationConfig],
    seeds: int,
    tasks_for: TaskLoader,
    observer: Callable[[], object],
) -> None:
    """Each arm's config holds the comparison's name, store, first seed and caps.

    All arms finish one seed before any begins the next, so a stop leaves them balanced.
    """
    for offset in range(seeds):
        for place, (arm, shared) in enumerate(arms.items()):
            config = _run_config(shared, arm, shared.seed + offset)
            if offset or place:  # All runs have the tasks that the first one has checked.
                config = replace(config, skip_task_check=True)
            name = config.experiment_name
            log.info("%s, seed %d (%d of %d)", arm, config.seed, offset + 1, seeds)
            try:
                with lifecycle.execute(config, tasks_for(config), [observer()]) as experiment:
                    fault = summarise(experiment).fault
            except BudgetExhausted as error:
                if not error.remedy.startswith("--max"):
                    raise
                # The run's own message would name its share of the cap.
                spends = spends_of(shared.knowledge_db_path, shared.experiment_name).values()
                raise BudgetExhausted(
                    f"the comparison has reached its cap in {name}",
                    higher_cap(sum(spends, Spend()), in_tokens="tokens" in error.remedy),
                ) from error
            if fault and not config.resume:
                raise RunStopped(f"no attempt of {name} could be scored: {fault}")


@contextmanager
def open_arms(path: str | Path | None, comparison: str) -> Iterator[Arms]:
    """The runs that the comparison has begun, if any."""
    if not (path and Path(path).exists()):
        yield {}
        return
    with Store(path, writable=False) as store:
        yield comparisons_in(store.experiments()).get(comparison, {})


def _run_config(shared: GenerationConfig, arm: str, seed: int) -> GenerationConfig:
    """A run may spend what the other runs have left."""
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
