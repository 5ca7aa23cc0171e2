"""Reads a folder that untrusted code may have written, without following a link."""

import os
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from ksi.errors import WorkspaceError
from ksi.workspace import folders
from ksi.workspace.trees import LINK, Blobs, Entry, Tree, escaping_links

MAX_FILE_BYTES = 256 * 2**20
MAX_TOTAL_BYTES = 2 * 2**30
MAX_FILES = 500_000
MAX_DEPTH = 100
MAX_PATH_CHARS = 1000
CACHES = frozenset({"__pycache__", ".hypothesis", ".mypy_cache", ".pytest_cache", ".ruff_cache"})

# Why something is left out.
HISTORY = "git's own files"
CACHE = "a cache"
SPECIAL = "neither a file, a folder nor a link"
HOLDS_KEY = "it holds an API key"
TOO_DEEP = f"more than {MAX_DEPTH} folders or {MAX_PATH_CHARS:,} characters deep"

Dropped = dict[str, str]
"""Paths that were left out, each with the reason."""


class Status(NamedTuple):
    """What is kept of an `os.stat_result`. A folder or a link has the size 0."""

    mode: int
    size: int
    mtime_ns: int

    @classmethod
    def of(cls, found: os.stat_result) -> "Status":
        mode = found.st_mode
        if stat.S_ISLNK(mode):
            return cls(LINK, 0, found.st_mtime_ns)
        if stat.S_ISDIR(mode):
            # A folder that cannot be entered would hide the tests inside it from a grader.
            return cls(mode | stat.S_IRUSR | stat.S_IXUSR, 0, found.st_mtime_ns)
        return cls(mode & ~(stat.S_ISUID | stat.S_ISGID), found.st_size, found.st_mtime_ns)


def walk(
    folder: Path, dropped: Dropped, wanted: Callable[[str], bool] | None = None
) -> Iterator[tuple[str, os.stat_result]]:
    """Each file, folder and link that is `wanted`. What is not a folder holds none."""
    with folders.reachable(folder):
        for count, found in enumerate(_walk(str(folder), None, "", dropped, wanted)):
            if count == 2 * MAX_FILES:  # Some of them may yet be dropped as build output.
                raise _too_many()
            yield found


def _walk(
    name: str,
    parent: int | None,
    prefix: str,
    dropped: Dropped,
    wanted: Callable[[str], bool] | None,
) -> Iterator[tuple[str, os.stat_result]]:
    with folders.unless_gone(), folders.opened(name, folders.FOLDER, parent) as folder:
        names = os.listdir(folder)  # noqa: PTH208
        for child, found in _statuses(
            folder, [n for n in names if not wanted or wanted(prefix + n)]
        ):
            path = prefix + child
            if reason := why_left_out(path, child, found.st_mode):
                dropped[path] = reason
                continue
            yield path, found
            if stat.S_ISDIR(found.st_mode):
                yield from _walk(child, folder, f"{path}/", dropped, wanted)


def _statuses(folder: int, names: list[str]) -> list[tuple[str, os.stat_result]]:
    found = []
    with folders.taking_turns():
        for name in names:
            try:
                found.append((name, os.lstat(name, dir_fd=folder)))
            except FileNotFoundError:
                continue
    return found


def why_left_out(path: str, name: str, mode: int) -> str | None:
    if name == ".git":
        return HISTORY
    if name in CACHES:
        return CACHE
    if len(path) > MAX_PATH_CHARS or path.count("/") > MAX_DEPTH:
        return TOO_DEEP
    return None if stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode) else SPECIAL


def check_limits(found: Mapping[str, Status]) -> None:
    if len(found) > MAX_FILES:
        raise _too_many()
    for path, status in found.items():
        if status.size > MAX_FILE_BYTES:
            raise WorkspaceError(f"{path!r} is larger than {MAX_FILE_BYTES >> 20} MiB")
    if sum(status.size for status in found.values()) > MAX_TOTAL_BYTES:
        raise WorkspaceError(f"The files together are larger than {MAX_TOTAL_BYTES >> 20} MiB")


def contents(folder: Path, found: Mapping[str, Status]) -> Iterator[tuple[str, bytes]]:
    """The content of each entry that is still there. A link's is its target."""
    by_parent = sorted(path.rpartition("/")[::2] for path in found)
    with folders.reachable(folder):
        for parent, children in groupby(by_parent, key=lambda each: each[0]):
            with folders.unless_gone(), ExitStack() as stack:
                above = _open_folder(stack, folder, parent)
                for _, name in children:
                    path = f"{parent}/{name}" if parent else name
                    if (data := _content(name, above, found[path].mode)) is not None:
                        yield path, data


def read_file(folder: Path, path: str, max_bytes: int = MAX_FILE_BYTES) -> bytes | None:
    """One regular file's content. None if there is no such file of at most that size."""
    with folders.unless_gone(), folders.reachable(folder), ExitStack() as stack:
        parent, _, name = path.rpartition("/")
        above = _open_folder(stack, folder, parent)
        if stat.S_ISREG((found := os.lstat(name, dir_fd=above)).st_mode):
            return folders.read_file(name, above, max_bytes) if found.st_size <= max_bytes else None
    return None


def names_in(folder: Path, path: str) -> list[str]:
    """What a folder below `folder` holds, if there is one."""
    with folders.unless_gone(), folders.reachable(folder), ExitStack() as stack:
        return os.listdir(_open_folder(stack, folder, path))
    return []


def _open_folder(stack: ExitStack, folder: Path, path: str) -> int:
    above = stack.enter_context(folders.opened(str(folder), folders.FOLDER))
    for part in filter(None, path.split("/")):
        above = stack.enter_context(folders.opened(part, folders.FOLDER, above))
    return above


def _content(name: str, parent: int, mode: int) -> bytes | None:
    if stat.S_ISDIR(mode):
        return b""
    with folders.unless_gone():
        if mode == LINK:
            return os.readlink(os.fsencode(name), dir_fd=parent)
        return folders.read_file(name, parent, MAX_FILE_BYTES)
    return None


def snapshot(folder: Path, blobs: Blobs, dropped: Dropped | None = None) -> Tree:
    """Store all that a folder holds, and add to `dropped` what cannot be kept.

    Past a limit on size or number, it raises `WorkspaceError` before it stores anything.
    """
    dropped = {} if dropped is None else dropped
    try:
        found = {path: Status.of(each) for path, each in walk(folder, dropped)}
        check_limits(found)
        tree = {
            path: Entry(found[path].mode, blobs.put(data), found[path].mtime_ns)
            for path, data in contents(folder, found)
        }
    except OSError as error:
        raise WorkspaceError(f"Cannot read the files in {folder}: {error}") from error
    drop_escaping_links(tree, blobs, dropped)
    return dict(sorted(tree.items()))


def drop_escaping_links(tree: Tree, blobs: Blobs, dropped: Dropped) -> None:
    for path, target in escaping_links(tree, blobs).items():
        del tree[path]
        dropped[path] = f"a link to {target}, which leads out of the folder"


def _too_many() -> WorkspaceError:
    return WorkspaceError(f"There are more than {MAX_FILES:,} files and folders")
