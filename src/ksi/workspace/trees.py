"""A folder's files as plain data: where they come from, their contents, and changes to them."""

import hashlib
import os
import stat
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

from ksi.errors import InputError
from ksi.text import well_formed

REGULAR = stat.S_IFREG | 0o644
EXECUTABLE = stat.S_IFREG | 0o755
FOLDER = stat.S_IFDIR | 0o755
LINK = stat.S_IFLNK
# Starting files are dated from 2020-01-01, so that whatever is made from them is newer.
START_NS = 1_577_836_800 * 10**9
# A tree that was read from a git checkout has two more entries, which are not files of the task:
# the ignore patterns that it inherits, and its path from the root of the checkout.
GIT_EXCLUDE = ".git/info/exclude"
GIT_PREFIX = ".git/prefix"
_MAX_LINK_HOPS = 40
_MAX_NAME_BYTES = 255


class Blobs(Protocol):
    def put(self, data: bytes) -> str: ...

    def get(self, digest: str) -> bytes: ...


class BinaryFile(bytes):
    """The content of a file that is no UTF-8 text, in a task's metadata."""


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class BlobsInMemory:
    def __init__(self) -> None:
        self._content: dict[str, bytes] = {}

    @classmethod
    def holding(cls, entries: Iterable[Sequence[Any] | None], source: Blobs) -> Self:
        """A copy of the contents that these entries of a tree, or of a change, refer to."""
        blobs = cls()
        blobs._content = {entry[1]: source.get(entry[1]) for entry in entries if entry}
        return blobs

    def put(self, data: bytes) -> str:
        digest = digest_of(data)
        self._content[digest] = data
        return digest

    def get(self, digest: str) -> bytes:
        return self._content[digest]


@dataclass(frozen=True)
class Origin:
    folder: Path
    commit: str | None = None
    """Take the folder's files as they are in this commit, and not as they are on disk."""
    include_ignored: tuple[str, ...] = ()
    """Patterns, as in `.gitignore`, of files on disk to add although git ignores them."""
    left_out: frozenset[Path] = frozenset()
    """Files and folders that no agent may see."""


class Entry(NamedTuple):
    """A file, a link whose blob is its target, or a folder whose blob is empty."""

    mode: int
    digest: str
    mtime_ns: int | None = None

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def git_mode(self) -> int:
        """The mode as git keeps it: a link, or a file that its owner may or may not run."""
        return LINK if self.mode == LINK else EXECUTABLE if self.mode & stat.S_IXUSR else REGULAR


Tree = dict[str, Entry]
"""Entries by relative POSIX path. A name that is not UTF-8 is spelt as `os.fsdecode` does.

A folder that holds something needs an entry only to give it a mode or a time.
"""

Change = dict[str, Entry | None]
"""What differs between two trees. `None` is a deletion."""


def change_from(stored: Mapping[str, Sequence[Any] | None]) -> Change:
    """A change that has been through JSON."""
    return {path: Entry(*entry) if entry else None for path, entry in stored.items()}


def tree_of(files: Mapping[str, str | bytes], blobs: Blobs) -> Tree:
    """Store regular files that are given by relative path."""
    contents = {safe_relative_path(path): content for path, content in files.items()}
    if len(contents) < len(files):
        raise InputError(f"Two of these paths name the same file: {sorted(files)}")
    if clashes := folders_of(contents) & contents.keys():
        raise InputError(f"{min(clashes)!r} is given both as a file and as a folder")
    return {path: Entry(REGULAR, blobs.put(as_bytes(it))) for path, it in contents.items()}


def as_bytes(content: str | bytes) -> bytes:
    return well_formed(content).encode() if isinstance(content, str) else content


def files_of(tree: Tree) -> Tree:
    """Only the files and links."""
    return {
        path: entry
        for path, entry in tree.items()
        if not entry.is_folder and path not in (GIT_EXCLUDE, GIT_PREFIX)
    }


def diff(before: Tree, after: Tree) -> Change:
    """The change that `apply` needs to turn `before` into `after`."""
    differing = [path for path, entry in after.items() if before.get(path) != entry]
    return {path: after.get(path) for path in sorted([*differing, *before.keys() - after.keys()])}


def edited_paths(start: Tree, change: Mapping[str, Entry | None]) -> list[str]:
    """The files and links that were added, deleted, or given another content or mode."""

    def as_file(entry: Entry | None) -> tuple[int, str] | None:
        return (entry.mode, entry.digest) if entry and not entry.is_folder else None

    return sorted(path for path in change if as_file(start.get(path)) != as_file(change[path]))


def apply(tree: Tree, change: Mapping[str, Entry | None]) -> Tree:
    """Return the changed tree. A new file displaces a folder of its name, and the reverse."""
    written = {path: entry for path, entry in change.items() if entry is not None}
    result = dict(tree)
    for path in change:
        result.pop(path, None)
    for path in folders_of(written) & result.keys():
        if not result[path].is_folder:
            del result[path]
    new_files = [path for path, it in written.items() if not (it.is_folder or _is_file(tree, path))]
    if new_files and (were_folders := folders_of(result).intersection(new_files)):
        inside = tuple(f"{path}/" for path in were_folders)
        result = {path: entry for path, entry in result.items() if not path.startswith(inside)}
    return result | written


def folders_of(paths: Iterable[str]) -> set[str]:
    """Every folder above these paths."""
    found: set[str] = set()
    for folder in {path.rpartition("/")[0] for path in paths}:
        while folder and folder not in found:
            found.add(folder)
            folder = folder.rpartition("/")[0]
    return found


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


def escaping_links(tree: Tree, blobs: Blobs) -> dict[str, str]:
    """The links that lead out of the tree, and their targets."""
    links = {
        path: os.fsdecode(blobs.get(entry.digest))
        for path, entry in tree.items()
        if entry.mode == LINK
    }
    return {path: target for path, target in links.items() if not stays_inside(path, links)}


def stays_inside(path: str, links: Mapping[str, str]) -> bool:
    """Whether following `path` through a folder's links, given with their targets, stays in it."""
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


def _is_file(tree: Tree, path: str) -> bool:
    return path in tree and not tree[path].is_folder
