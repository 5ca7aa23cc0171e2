"""What git knows of a folder of starting files."""

import atexit
import os
import subprocess
import tempfile
from collections.abc import Collection
from pathlib import Path

from ksi.errors import InputError
from ksi.sandbox import copying, folders


def tracked_copy(folder: Path, secrets: Collection[Path]) -> Path | None:
    """A copy of the files that git tracks, less `secrets`, which lasts as long as this process.

    Untracked files stay behind, since results, reports and stores may have any name.
    None if no file remains.
    """
    names = [
        name
        for name in _listed(folder, "--recurse-submodules")
        if _is_file_or_link(folder / name) and not _is_among(folder / name, secrets)
    ]
    if not names:
        return None
    try:
        copy = Path(tempfile.mkdtemp(prefix="ksi-")).resolve()
        atexit.register(folders.discard, copy)
        for name in names:
            copying.copy_file(folder / name, copy, name)
    except OSError as error:
        raise InputError(f"Cannot copy the files of {folder}: {error}") from error
    return copy


def ignored_names(folder: Path) -> list[str]:
    """What git ignores in a checkout. A folder stands for its content."""
    if not (folder / ".git").exists():
        return []
    return _listed(folder, "--others", "--ignored", "--exclude-standard", "--directory")


def _listed(folder: Path, *flags: str) -> list[str]:
    """Nothing, without git or outside a repository."""
    # A file system monitor is a program that the repository's own settings name.
    argv = ["git", "-c", "core.fsmonitor=", "-C", str(folder), "ls-files", "-z", *flags]
    try:
        listing = subprocess.run(argv, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return []
    return [os.fsdecode(name) for name in listing.split(b"\0") if name]


def _is_file_or_link(path: Path) -> bool:
    """Not if it was deleted, or if a link has taken the place of a folder above it."""
    return (path.is_symlink() or path.is_file()) and path.parent.resolve() == path.parent


def _is_among(path: Path, secrets: Collection[Path]) -> bool:
    return any(place in secrets for place in (path, *path.parents))
