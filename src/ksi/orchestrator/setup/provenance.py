"""What an experiment records of how it was run."""

import json
import subprocess
from collections.abc import Sequence
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from ksi.config.settings import GenerationConfig
from ksi.eval.registry import judge_of
from ksi.knowledge.bundles import fingerprint
from ksi.llm.chat import ChatModel
from ksi.memory.records import Lesson
from ksi.orchestrator.setup.components import Components
from ksi.tasks.selection import Selection
from ksi.text import digest
from ksi.text.redaction import without_credentials


def settings_of(
    components: Components, selection: Selection, imported: Sequence[Lesson]
) -> dict[str, Any]:
    seeds = [fingerprint(lesson) for lesson in imported]
    model = components.model
    return common_settings(components.config, model) | {
        "judged_by": judge_of(components.evaluator, model.name if model else None),
        "task_map": selection.task_map,
        "visible_keys": list(components.visible_keys),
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
        "changes": [],
    }


def args_of(config: GenerationConfig) -> dict[str, Any]:
    """The options as JSON, without the name and password that a URL may hold."""
    args = vars(config.to_args())
    for name in ("base_url", "knowledge_base_url"):
        args[name] = args[name] and without_credentials(args[name])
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
