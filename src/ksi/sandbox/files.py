"""The content-addressed form of a folder, in which files enter and leave a workspace."""

import logging
import os
import stat
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple, Protocol

from ksi.errors import InputError, WorkspaceError
from ksi.sandbox import folders
from ksi.text import well_formed

log = logging.getLogger(__name__)

REGULAR = 0o100644
EXECUTABLE = 0o100755
LINK = 0o120000

MAX_FILE_BYTES = 256 * 2**20
MAX_TOTAL_BYTES = 2 * 2**30
MAX_FILES = 200_000
MAX_DEPTH = 100
LEFT_OUT = frozenset(
    {".git", "__pycache__", ".hypothesis", ".mypy_cache", ".pytest_cache", ".ruff_cache"}
)
_MAX_LINK_HOPS = 40
_MAX_NAME_BYTES = 255


class Entry(NamedTuple):
    """A file: `REGULAR`, `EXECUTABLE`, or a `LINK` whose blob is its target."""

    mode: int
    digest: str


Tree = dict[str, Entry]
"""Files by relative POSIX path. A name that is not UTF-8 is spelt as `os.fsdecode` does."""

Change = dict[str, Entry | None]
"""What differs between two trees. `None` is a deletion."""


class Blobs(Protocol):
    """Content, kept under its digest."""

    def put(self, data: bytes) -> str: ...

    def get(self, digest: str) -> bytes: ...


def snapshot(folder: Path, blobs: Blobs) -> Tree:
    """Store a folder's files, without following a link. What is not a folder holds none.

    Special files, links that escape, the names in `LEFT_OUT` and folders nested deeper than
    `MAX_DEPTH` are left out. Past `MAX_FILE_BYTES`, `MAX_TOTAL_BYTES` or `MAX_FILES` (folders
    count too), it raises `WorkspaceError` before it stores anything.
    """
    try:
        with folders.reachable(folder):
            _check_limits(folder)
            tree, links = _read_files(folder, blobs)
    except OSError as error:
        raise WorkspaceError(f"Cannot read the files in {folder}: {error}") from error
    for path, target in links_that_stay(links).items():
        tree[path] = Entry(LINK, blobs.put(os.fsencode(target)))
    return dict(sorted(tree.items()))


def tree_of(files: Mapping[str, str | bytes], blobs: Blobs) -> Tree:
    """Store regular files that are given by relative path."""
    contents = {safe_relative_path(path): content for path, content in files.items()}
    if len(contents) < len(files):
        raise InputError(f"Two of these paths name the same file: {sorted(files)}")
    if clashes := _folders_of(contents) & contents.keys():
        raise InputError(f"{min(clashes)!r} is given both as a file and as a folder")
    return {
        path: Entry(REGULAR, blobs.put(well_formed(it).encode() if isinstance(it, str) else it))
        for path, it in contents.items()
    }


def starting_tree(folder: str | Path | None, more: Mapping[str, str | bytes], blobs: Blobs) -> Tree:
    """A folder's files, if there is one, with more files laid over them."""
    tree = snapshot(Path(folder).resolve(), blobs) if folder else {}
    return apply(tree, {**tree_of(more, blobs)})


def materialise(tree: Tree, folder: Path, blobs: Blobs) -> None:
    """Write a tree into a folder. What is in the way is replaced, and never followed."""
    tree = {safe_relative_path(path): entry for path, entry in tree.items()}
    links = links_that_stay(
        {path: os.fsdecode(blobs.get(it.digest)) for path, it in tree.items() if it.mode == LINK}
    )
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        os.close(folders.make_folder(str(folder)))
        for path, entry in sorted(tree.items()):
            if entry.mode != LINK:
                write_file(folder, path, blobs.get(entry.digest), entry.mode)
            elif path in links:
                write_file(folder, path, os.fsencode(links[path]), LINK)
    except OSError as error:
        raise WorkspaceError(f"Cannot write the files into {folder}: {error}") from error


def diff(before: Tree, after: Tree) -> Change:
    """The change that `apply` needs to turn `before` into `after`."""
    paths = sorted(before.keys() | after.keys())
    return {path: after.get(path) for path in paths if before.get(path) != after.get(path)}


def apply(tree: Tree, change: Change) -> Tree:
    """Return the changed tree. A new file displaces a folder of its name, and the reverse."""
    written = {path: entry for path, entry in change.items() if entry is not None}
    displaced = _folders_of(written) | change.keys()
    kept = {
        path: entry
        for path, entry in tree.items()
        if path not in displaced and written.keys().isdisjoint(_parents(path))
    }
    return kept | written


def safe_relative_path(text: str) -> str:
    """Normalise the path of a file inside a folder. Any other path is an `InputError`."""
    parts = [part for part in text.split("/") if part not in ("", ".")]
    if text.startswith("/") or ".." in parts or not parts:
        raise InputError(f"The path {text!r} must be relative, name a file, and hold no '..'")
    try:
        usable = "\0" not in text and all(len(os.fsencode(it)) <= _MAX_NAME_BYTES for it in parts)
    except UnicodeEncodeError:
        usable = False
    if not usable:
        raise InputError(f"The path {text!r} holds a name that no file can have")
    return "/".join(parts)


@contextmanager
def temporary_workspace() -> Iterator[Path]:
    """A private folder that holds an empty `repo/`, and is removed whatever is left in it."""
    try:
        holder = Path(tempfile.mkdtemp(prefix="ksi-")).resolve()
        # One level down, it stays private even if a command opens up its modes.
        workspace = holder / "workspace"
        workspace.mkdir(mode=0o700)
        (workspace / "repo").mkdir()
    except OSError as error:
        raise WorkspaceError(f"Cannot create a workspace: {error}") from error
    try:
        yield workspace
    finally:
        folders.discard(holder)


def write_file(folder: Path, path: str, data: bytes, mode: int) -> None:
    """Write one file or link below `folder`, replacing what is in its way."""
    *parents, name = safe_relative_path(path).split("/")
    parent = folders.make_folder(str(folder))
    try:
        for part in parents:
            parent, above = folders.make_folder(part, parent), parent
            os.close(above)
        folders.remove(name, parent)
        if mode == LINK:
            os.symlink(data, name, dir_fd=parent)
            return
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with os.fdopen(os.open(name, flags, dir_fd=parent), "wb") as file:
            os.fchmod(file.fileno(), 0o755 if mode == EXECUTABLE else 0o644)
            file.write(data)
    finally:
        os.close(parent)


def file_mode(permissions: int) -> int:
    """Of a regular file's permissions, only whether its owner may run it is kept."""
    return EXECUTABLE if permissions & stat.S_IXUSR else REGULAR


def links_that_stay(links: Mapping[str, str]) -> dict[str, str]:
    """Of a folder's links and their targets, those that never lead out of it."""
    return {path: target for path, target in links.items() if _stays_inside(path, links)}


def _stays_inside(path: str, links: Mapping[str, str]) -> bool:
    here: list[str] = []
    ahead = path.split("/")
    hops = 0
    while ahead:
        part = ahead.pop(0)
        if part == "..":
            if not here:
                return False
            here.pop()
        elif (target := links.get("/".join([*here, part]))) is not None:
            hops += 1
            if target.startswith("/") or hops > _MAX_LINK_HOPS:
                return False
            ahead = target.split("/") + ahead
        elif part not in ("", "."):
            here.append(part)
    return True


def _parents(path: str) -> list[str]:
    return [path[:index] for index, char in enumerate(path) if char == "/"]


def _folders_of(files: Mapping[str, object]) -> set[str]:
    return {parent for path in files for parent in _parents(path)}


class _Found(NamedTuple):
    path: str
    name: str
    parent: int
    status: os.stat_result


def _walk(name: str, parent: int | None = None, prefix: str = "") -> Iterator[_Found]:
    with ExitStack() as stack:
        children = []
        with folders.unless_gone():
            folder = stack.enter_context(folders.opened(name, folders.FOLDER, parent))
            children = [child for child in os.listdir(folder) if child not in LEFT_OUT]  # noqa: PTH208
        for child in children:
            with folders.unless_gone():
                found = _Found(prefix + child, child, folder, os.lstat(child, dir_fd=folder))
                yield found
                if stat.S_ISDIR(found.status.st_mode) and prefix.count("/") < MAX_DEPTH:
                    yield from _walk(child, folder, f"{found.path}/")


def _check_limits(folder: Path) -> None:
    total = 0
    for count, found in enumerate(_walk(str(folder)), 1):
        size = found.status.st_size if stat.S_ISREG(found.status.st_mode) else 0
        total += size
        if size > MAX_FILE_BYTES:
            raise WorkspaceError(f"{found.path!r} is larger than {MAX_FILE_BYTES >> 20} MiB")
        if total > MAX_TOTAL_BYTES:
            raise WorkspaceError(f"The files together are larger than {MAX_TOTAL_BYTES >> 20} MiB")
        if count > MAX_FILES:
            raise WorkspaceError(f"There are more than {MAX_FILES:,} files and folders")
        if stat.S_ISDIR(found.status.st_mode) and found.path.count("/") == MAX_DEPTH:
            log.warning("Left out a folder that is nested more than %d deep", MAX_DEPTH)


def _read_files(folder: Path, blobs: Blobs) -> tuple[Tree, dict[str, str]]:
    tree: Tree = {}
    links = {}
    for path, name, parent, status in _walk(str(folder)):
        data = None
        with folders.unless_gone():
            if stat.S_ISLNK(status.st_mode):
                links[path] = os.readlink(name, dir_fd=parent)
            elif stat.S_ISREG(status.st_mode):
                data = folders.read_file(name, parent, MAX_FILE_BYTES)
        if data is not None:
            tree[path] = Entry(file_mode(status.st_mode), blobs.put(data))
    return tree, links
