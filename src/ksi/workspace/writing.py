"""Writes a whole tree into an empty folder, or single files without following a link."""

import os
import shutil
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ksi.errors import InputError, WorkspaceError
from ksi.workspace import folders, git
from ksi.workspace.temporary import check_not_exiting, writing_to
from ksi.workspace.trees import (
    EXECUTABLE,
    FOLDER,
    GIT_EXCLUDE,
    GIT_PREFIX,
    LINK,
    REGULAR,
    START_NS,
    Blobs,
    Entry,
    Tree,
    as_bytes,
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

_PROGRAMS = (b"#!", b"\x7fELF")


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
        with writing_to(folder):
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
    with writing_to(folder):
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


def overlay(contents: Mapping[str, str | bytes | None], folder: Path) -> None:
    """Write regular files over a folder, and delete those whose content is None.

    Programs, and what replaces a program, can be run.
    """
    for path, content in contents.items():
        earlier = folder / safe_relative_path(path)
        with writing_to(earlier):
            if content is None:
                remove_file(folder, path)
                continue
            data = as_bytes(content)
            runs = data.startswith(_PROGRAMS) or (os.access(earlier, os.X_OK) and earlier.is_file())
            write_file(folder, path, data, EXECUTABLE if runs else REGULAR)


def write_file(
    folder: Path, path: str, data: bytes, mode: int = REGULAR, mtime_ns: int | None = None
) -> None:
    """Write one file, link or folder below `folder`, replacing what is in its way."""
    *parents, name = safe_relative_path(path).split("/")
    parent = folders.make_folder(str(folder))
    try:
        for part in parents:
            parent, above = folders.make_folder(part, parent), parent
            os.close(above)
        if stat.S_ISDIR(mode):
            os.close(folders.make_folder(name, parent))
            return
        folders.remove(name, parent)
        if mode == LINK:
            os.symlink(data, name, dir_fd=parent)
        else:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with os.fdopen(os.open(name, flags, dir_fd=parent), "wb") as file:
                os.fchmod(file.fileno(), stat.S_IMODE(mode))
                file.write(data)
        if mtime_ns is not None:
            os.utime(name, ns=(mtime_ns, mtime_ns), dir_fd=parent, follow_symlinks=False)
    finally:
        os.close(parent)


def remove_file(folder: Path, path: str) -> None:
    """Remove what is at `path`, unless a folder on the way there is gone."""
    with folders.unless_gone(), parent_of(folder, path) as (parent, name):
        folders.remove(name, parent)


@contextmanager
def parent_of(folder: Path, path: str) -> Iterator[tuple[int, str]]:
    """The open folder that holds `path`, and the last name of `path`."""
    *parts, name = safe_relative_path(path).split("/")
    with ExitStack() as stack:
        parent = folders.open_writable(str(folder), None)
        stack.callback(os.close, parent)
        for part in parts:
            parent = folders.open_writable(part, parent)
            stack.callback(os.close, parent)
        yield parent, name


def copy_folder(source: Path, destination: Path) -> None:
    """Copy a folder's content. Links stay links, and special files are left out."""

    def copy_if_regular(file: str, copy: str) -> None:
        if Path(file).is_file():
            shutil.copy2(file, copy)

    shutil.copytree(
        source, destination, symlinks=True, copy_function=copy_if_regular, dirs_exist_ok=True
    )
