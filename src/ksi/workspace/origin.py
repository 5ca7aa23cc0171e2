"""Where a task's starting files come from."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Origin:
    folder: Path
    commit: str | None = None
    """Take the folder's files as they are in this commit, and not as they are on disk."""
    include_ignored: tuple[str, ...] = ()
    """Patterns, as in `.gitignore`, of files on disk to add although git ignores them."""
    left_out: frozenset[Path] = frozenset()
    """Files and folders that no agent may see."""
