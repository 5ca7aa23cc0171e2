"""What a resumed run takes from the store, and which of its settings may not change."""

import json
import logging
from typing import Any

from ksi.config import IGNORED, declared_options
from ksi.errors import InputError
from ksi.memory.database import encode
from ksi.memory.store import Experiment
from ksi.orchestrator.setup.options import all_options

log = logging.getLogger(__name__)

# With another value, old and new scores or lessons would not mean the same.
GRADING = ("evaluator", "solved_threshold")
FIXED = (
    *GRADING,
    "model",
    "improvement_strategy",
    "no_memory",
    "memory_seed_raw_attempts",
    "learn_from_hidden_output",
    "seed_lessons",
)
_NOT_KEPT = (
    "resume",
    "dry_run",
    *(option.name for _, group, option in declared_options() if group == IGNORED),
)
# These decide only how far or how fast a run goes, or where things lie.
_WITHOUT_BEARING = (
    *_NOT_KEPT,
    "experiment_name",
    "generations",
    "max_cost_usd",
    "max_tokens",
    "executor",
    "ray_address",
    "max_concurrent_tasks",
    "max_concurrent_forum_tasks",
    "knowledge_db_path",
    "output_json",
    "tasks_path",
    "provider_profile",
    "seed_bundle_path",
    "seed_per_task_bundles_path",
)
_NOT_FLAGS = {
    "seed_lessons": "the hash of the seed bundles",
    "reasoning_effort": "REASONING_EFFORT",
}
_RESOLVED = ("model", "context_tokens", *_NOT_FLAGS)


def stored_flags(experiment: Experiment) -> dict[str, Any]:
    """The flags that continue an experiment. Load its plugins first."""
    settings = experiment.settings
    usable = all_options().keys() - set(_NOT_KEPT)
    flags = {name: value for name, value in settings["args"].items() if name in usable}
    if not flags.get("model") and not flags.get("provider_profile"):
        flags["model"] = settings["model"]  # It came from an environment that may be gone.
    path = experiment.database.path.absolute()
    return flags | {"experiment_name": experiment.name, "knowledge_db_path": path}


def check_changes(
    experiment: Experiment, settings: dict[str, Any], fixed: tuple[str, ...] = FIXED
) -> dict[str, Any]:
    """Refuse a change of what is `fixed`. Return `settings` with the others noted in them."""
    stored = experiment.settings
    settings = dict(json.loads(encode(settings)))  # As it would come back from the store.
    if not stored or not experiment.attempts.exist():
        return settings
    old, new = _with_bearing(stored), _with_bearing(settings)
    changes = {
        name: f"{_label(name)} was {old[name]!r}, and is now {new[name]!r}"
        for name in new
        if name in old and old[name] != new[name]
    }
    if refused := [text for name, text in changes.items() if name in fixed]:
        regrade = ", or use ksi regrade" if changes.keys() & set(GRADING) else ""
        raise InputError(
            f"cannot go on with {experiment.name!r}: {'; '.join(refused)}. Its old and new results "
            f"would not mean the same. Restore that, or start a new experiment{regrade}"
        )
    for text in changes.values():
        log.warning("%s", text)
    generation = max((each.generation for each in experiment.attempts.scores()), default=1)
    noted = [
        {"generation": generation, "setting": name, "old": old[name], "new": new[name]}
        for name in changes
    ]
    return settings | {"changes": stored["changes"] + noted}


def _with_bearing(settings: dict[str, Any]) -> dict[str, Any]:
    args = {name: value for name, value in settings["args"].items() if name not in _WITHOUT_BEARING}
    return args | {name: settings[name] for name in _RESOLVED if name in settings}


def _label(name: str) -> str:
    return _NOT_FLAGS.get(name) or f"--{name.replace('_', '-')}"
