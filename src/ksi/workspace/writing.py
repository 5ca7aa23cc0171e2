"""Writes a whole tree into an empty folder."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ksi.errors import InputError, WorkspaceError
from ksi.workspace import disk, folders, git
from ksi.workspace.temporary import check_not_exiting
from ksi.workspace.trees import (
    FOLDER,
    GIT_EXCLUDE,
    GIT_PREFIX,
    LINK,
    START_NS,
    Blobs,
    Entry,
    Tree,
    escaping_links,
    folders_of,
    safe_relative_path,
)

Stamps = dict[str, int]
"""By path, a hash of what any change to a file alters."""

Fill = Callable[[str, Entry, int], None]
"""Writes the content of the entry at a path into an open file."""

_BATCH = 500
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW


def stamp_of(status: os.stat_result) -> int:
    """What shows that a file was changed. A command cannot restore its change time."""
    return hash((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def materialise(tree: Tree, folder: Path, blobs: Blobs) -> None:
    """Write a tree into a new or empty folder, without the links that would lead out of it."""
    write_tree(tree, folder, blobs, from_blobs(blobs))


def materialise_with_git(tree: Tree, folder: Path, blobs: Blobs) -> None:
    """Write a tree, and if it is from a checkout, make it a repository with one commit."""
    materialise(tree, folder, blobs)
    if GIT_EXCLUDE in tree:
        with disk.writing(folder):
            git.commit_all(folder, exclude=blobs.get(tree[GIT_EXCLUDE].digest))


def from_blobs(blobs: Blobs) -> Fill:
    def fill(path: str, entry: Entry, file: int) -> None:
        data = memoryview(blobs.get(entry.digest))
        while data:
            data = data[os.write(file, data) :]

    return fill


def write_tree(tree: Tree, folder: Path, blobs: Blobs, fill: Fill) -> Stamps:
    """Write a tree, and return its stamps. Links come last, so nothing is written through one."""
    tree = {path: entry for path, entry in tree.items() if path not in (GIT_EXCLUDE, GIT_PREFIX)}
    named = [path for path, entry in tree.items() if stat.S_ISDIR(entry.mode)]
    subfolders = sorted(map(safe_relative_path, folders_of(tree).union(named)))
    with disk.writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with folders.opened(str(folder), folders.FOLDER) as root:
            if os.listdir(root):  # noqa: PTH208
                raise WorkspaceError(f"Cannot write the files into {folder}: it is not empty")
            for path in subfolders:
                with suppress(FileExistsError):  # Some file systems ignore the case of letters.
                    os.mkdir(path, dir_fd=root)
            stamps = _write_files(tree, root, fill)
            _write_links(tree, root, blobs)
            for path in reversed(subfolders):
                entry = tree.get(path) or Entry(FOLDER, "")
                os.utime(path, ns=_times(entry), dir_fd=root)
                os.chmod(path, stat.S_IMODE(entry.mode), dir_fd=root)
    return stamps


def _write_files(tree: Tree, root: int, fill: Fill) -> Stamps:
    paths = [path for path, entry in tree.items() if stat.S_ISREG(entry.mode)]
    stamps: Stamps = {}
    latest: list[str] = []
    latest_ns = 0
    for first in range(0, len(paths), _BATCH):
        check_not_exiting()
        with folders.taking_turns():
            for path in paths[first : first + _BATCH]:
                status = _write_file(path, tree[path], root, fill)
                stamps[path] = stamp_of(status)
                if status.st_ctime_ns != latest_ns:
                    latest, latest_ns = [], status.st_ctime_ns
                latest.append(path)
    # The clock of change times is coarse. A change within its present tick would not show.
    for path in latest:
        del stamps[path]
    return stamps


def _write_file(path: str, entry: Entry, root: int, fill: Fill) -> os.stat_result:
    if path[0] == "/":  # Any other way out leads through a folder, and those were checked.
        raise InputError(f"The path {path!r} must be relative")
    file = os.open(path, _CREATE, entry.mode & 0o777, dir_fd=root)
    try:
        fill(path, entry, file)
        os.utime(file, ns=_times(entry))
        if (status := os.fstat(file)).st_mode == entry.mode:
            return status
        os.fchmod(file, stat.S_IMODE(entry.mode))
        return os.fstat(file)
    finally:
        os.close(file)


def _write_links(tree: Tree, root: int, blobs: Blobs) -> None:
    links = {path: entry for path, entry in tree.items() if entry.mode == LINK}
    for path in links.keys() - escaping_links(links, blobs).keys():
        with suppress(FileExistsError):
            os.symlink(blobs.get(links[path].digest), safe_relative_path(path), dir_fd=root)
            os.utime(path, ns=_times(links[path]), dir_fd=root, follow_symlinks=False)


def _times(entry: Entry) -> tuple[int, int]:
    time = START_NS if entry.mtime_ns is None else entry.mtime_ns
    return time, time
