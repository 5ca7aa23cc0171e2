"""Runs the arms of a comparison seed by seed, under one budget."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ksi.config import GenerationConfig
from ksi.errors import InputError
from ksi.memory.ledger import Spend
from ksi.memory.store import Store, candidate_names, default_store_path
from ksi.models import TaskSpec
from ksi.orchestrator import lifecycle
from ksi.report.compare.arms import Arms, RunName, comparisons_in

log = logging.getLogger(__name__)


def placed(config: GenerationConfig) -> GenerationConfig:
    """Settle the comparison's name and its store. A name that is taken becomes NAME_2, ..."""

    def store_of(name: str) -> Path:
        return Path(config.knowledge_db_path or default_store_path(name)).absolute()

    def is_taken(name: str) -> bool:
        if not store_of(name).exists():
            return False
        with Store(store_of(name)) as store:
            return not config.knowledge_db_path or name in comparisons_in(store.experiments())

    name = config.experiment_name
    if not config.resume:
        name = next(each for each in candidate_names(name) if not is_taken(each))
    elif store_of(name).exists() and not is_taken(name):
        raise InputError(f"there is no comparison {name!r} to resume in {store_of(name)}")
    return replace(config, experiment_name=name, knowledge_db_path=store_of(name))


def run_arms(
    arms: Mapping[str, GenerationConfig],
    seeds: int,
    tasks_for: Callable[[GenerationConfig], Sequence[TaskSpec]],
    observer: Callable[[], object],
) -> None:
    """Each arm's config holds the comparison's name, store, first seed and caps.

    All arms finish one seed before any begins the next, so a stop leaves them balanced.
    """
    for offset in range(seeds):
        for arm, shared in arms.items():
            name = RunName(shared.experiment_name, arm, shared.seed + offset)
            config = _run_config(shared, name)
            log.info("%s, seed %d (%d of %d)", arm, name.seed, offset + 1, seeds)
            with lifecycle.execute(config, tasks_for(config), [observer()]):
                pass


def _run_config(shared: GenerationConfig, name: RunName) -> GenerationConfig:
    """A run may spend what the other runs have left."""
    spends = _spends(Path(str(shared.knowledge_db_path)), name.comparison)
    others = sum((spend for run, spend in spends.items() if run != str(name)), Spend())
    dollars, tokens = shared.max_cost_usd, shared.max_tokens
    return replace(
        shared,
        experiment_name=str(name),
        seed=name.seed,
        resume=str(name) in spends,
        output_json=None,
        max_cost_usd=None if dollars is None else max(dollars - others.priced_usd, 0.0),
        max_tokens=None if tokens is None else max(tokens - others.usage.total, 0),
    )


def _spends(path: Path, comparison: str) -> dict[str, Spend]:
    if not path.exists():
        return {}
    with Store(path) as store:
        arms: Arms = comparisons_in(store.experiments()).get(comparison, {})
        return {each.name: each.ledger.total() for runs in arms.values() for each in runs}
