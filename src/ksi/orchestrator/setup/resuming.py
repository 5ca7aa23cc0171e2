"""What a resumed run takes from the store, and which of its settings may not change."""

import json
import logging
from typing import Any

from ksi.errors import InputError
from ksi.memory.database import encode
from ksi.memory.store import Experiment
from ksi.orchestrator.setup.options import all_options

log = logging.getLogger(__name__)

_NOT_FLAGS = {
    "seed_lessons": "the hash of the seed bundles",
    "reasoning_effort": "REASONING_EFFORT",
}
_RESOLVED = ("model", "context_tokens", *_NOT_FLAGS)


def stored_flags(experiment: Experiment) -> dict[str, Any]:
    """The flags that continue an experiment. Load its plugins first."""
    settings = experiment.settings
    usable = all_options().keys() - _flags_with("reset")
    flags = {name: value for name, value in settings["args"].items() if name in usable}
    if not flags.get("model") and not flags.get("provider_profile"):
        flags["model"] = settings["model"]  # It came from an environment that may be gone.
    path = experiment.database.path.absolute()
    return flags | {"experiment_name": experiment.name, "knowledge_db_path": path}


def check_changes(
    experiment: Experiment, settings: dict[str, Any], *, regrading: bool = False
) -> dict[str, Any]:
    """Refuse a change that would spoil the results. Return `settings` with the others noted."""
    stored = experiment.settings
    settings = dict(json.loads(encode(settings)))  # As it would come back from the store.
    if not stored or not experiment.attempts.exist():
        return settings
    old, new = _with_bearing(stored), _with_bearing(settings)
    changes = {
        name: f"{_label(name)} was {old[name]!r:.200}, and is now {new[name]!r:.200}"
        for name in new
        if name in old and old[name] != new[name]
    }
    grading = _flags_with("regrade")
    fixed = _flags_with("fixed") | {"seed_lessons"} | (set() if regrading else grading)
    if refused := [text for name, text in changes.items() if name in fixed]:
        regrade = ", or use ksi regrade" if changes.keys() & grading else ""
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


def _flags_with(on_resume: str) -> set[str]:
    return {name for name, option in all_options().items() if option.on_resume == on_resume}


def _with_bearing(settings: dict[str, Any]) -> dict[str, Any]:
    free = _flags_with("free") | _flags_with("reset")
    args = {name: value for name, value in settings["args"].items() if name not in free}
    return args | {name: settings[name] for name in _RESOLVED if name in settings}


def _label(name: str) -> str:
    return _NOT_FLAGS.get(name) or f"--{name.replace('_', '-')}"
