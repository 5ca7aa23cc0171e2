"""What an experiment records of how it was run."""

import json
import subprocess
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from ksi.orchestrator.cast import Cast
from ksi.tasks.selection import Selection


def settings_of(cast: Cast, experiment_name: str, selection: Selection) -> dict[str, Any]:
    args = vars(cast.config.to_args()) | {"experiment_name": experiment_name}
    return {
        "args": json.loads(json.dumps(args, default=str)),
        "model": cast.model and cast.model.name,
        "evaluator": cast.config.evaluator,
        "code_commit": _code_commit(),
        "task_map": selection.task_map,
    }


@cache
def _code_commit() -> str | None:
    """The commit of KSI itself, if it runs from a checkout or was installed from git."""
    checkout = Path(__file__).parents[3]
    try:
        if (checkout / ".git").exists() and (checkout / "src" / "ksi").is_dir():
            command = ["git", "-C", str(checkout), "rev-parse", "HEAD"]
            return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
        origin = json.loads(distribution("ksi").read_text("direct_url.json") or "{}")
    except (OSError, ImportError):
        return None
    commit: str | None = origin.get("vcs_info", {}).get("commit_id")
    return commit
