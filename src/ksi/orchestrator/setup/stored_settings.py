"""What an experiment records of its settings, and which of them a resumed run may change."""

import json
import logging
import subprocess
from collections.abc import Sequence
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from ksi.config.options import flag_of
from ksi.config.settings import GenerationConfig
from ksi.errors import InputError
from ksi.eval.registry import judge_of
from ksi.knowledge.formats.bundle import fingerprint
from ksi.llm.chat import ChatModel
from ksi.memory.database import encode
from ksi.memory.records import Lesson
from ksi.memory.store import Experiment
from ksi.orchestrator.components import Components
from ksi.orchestrator.options import all_options
from ksi.tasks.selection import Selection
from ksi.text import digest
from ksi.text.redaction import scrub, without_credentials
from ksi.text.templates import current_replacements

log = logging.getLogger(__name__)

_NOT_FLAGS = {
    "seed_lessons": "the hash of the seed bundles",
    "reasoning_effort": "the reasoning effort",
    "prompts": "the hash of the templates in --prompts-dir",
}
_RESOLVED = ("model", "context_tokens", *_NOT_FLAGS)


def settings_of(
    components: Components, selection: Selection, imported: Sequence[Lesson]
) -> dict[str, Any]:
    seeds = [fingerprint(lesson) for lesson in imported]
    model = components.model
    return common_settings(components.config, model) | {
        "judged_by": judge_of(components.evaluator, model.name if model else None),
        "task_map": selection.task_map,
        "visible_keys": list(components.gate.visible_keys),
        "seed_lessons": digest(*seeds)[:12] if seeds else None,
    }


def common_settings(config: GenerationConfig, model: ChatModel | None) -> dict[str, Any]:
    """The settings of an experiment that has no task map, evaluator's keys or seed lessons."""
    return {
        "args": args_of(config),
        "model": model and model.name,
        "reasoning_effort": getattr(model, "reasoning_effort", ""),
        "evaluator": config.evaluator,
        "code_commit": _code_commit(),
        "task_map": None,
        "context_tokens": config.context_tokens or (model and model.context_tokens),
        "visible_keys": [],
        "seed_lessons": None,
        "prompts": digest(*own)[:12] if (own := current_replacements()) else None,
        "changes": [],
    }


def args_of(config: GenerationConfig) -> dict[str, Any]:
    """The options as JSON, without the name and password that a URL may hold."""
    args = config.flags()
    for name in ("base_url", "knowledge_base_url"):
        args[name] = args[name] and without_credentials(args[name])
    args["api_key_command"] = args["api_key_command"] and scrub(args["api_key_command"])
    return dict(json.loads(json.dumps(args, default=str)))


@cache
def _code_commit() -> str | None:
    """The commit of KSI itself, if it runs from a checkout or was installed from git."""
    checkout = Path(__file__).parents[4]
    try:
        if (checkout / ".git").exists() and (checkout / "src" / "ksi").is_dir():
            command = ["git", "-C", str(checkout), "rev-parse", "HEAD"]
            return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
        origin = json.loads(distribution("ksi").read_text("direct_url.json") or "{}")
    except (OSError, ImportError):
        return None
    commit: str | None = origin.get("vcs_info", {}).get("commit_id")
    return commit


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
    old, new = _settings_affecting_results(stored), _settings_affecting_results(settings)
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


def _settings_affecting_results(settings: dict[str, Any]) -> dict[str, Any]:
    free = _flags_with("free") | _flags_with("reset")
    args = {name: value for name, value in settings["args"].items() if name not in free}
    return args | {name: settings[name] for name in _RESOLVED if name in settings}


def _label(name: str) -> str:
    return _NOT_FLAGS.get(name) or flag_of(name)
