"""Reads a task's starting files from a folder, a checkout or a commit, without its secrets."""

import json
import logging
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ksi.errors import WorkspaceError
from ksi.files.exported import exported_paths, lesson_paths, without_exports
from ksi.text import clip
from ksi.text.json_values import strings_in
from ksi.text.redaction import holds_a_key
from ksi.workspace import checkouts, scanning
from ksi.workspace.checkouts import Committed
from ksi.workspace.ignored import spec_of
from ksi.workspace.scanning import Dropped, Status
from ksi.workspace.trees import (
    FOLDER,
    GIT_EXCLUDE,
    GIT_PREFIX,
    LINK,
    REGULAR,
    START_NS,
    Blobs,
    Entry,
    Origin,
    Tree,
    apply,
    as_bytes,
    digest_of,
    folders_of,
    tree_of,
)

log = logging.getLogger(__name__)

HOLDS_HIDDEN = "it holds a task's hidden files or reference"

# Anything shorter may stand in another file by chance.
_SHORTEST_BYTES = 20

_MAX_WARNINGS = 10
_BESIDE_A_STORE = re.compile(r"-(wal|shm|journal|\d+\.lock)$")


@dataclass(frozen=True)
class HiddenFiles:
    """What one task keeps from its agent, as pairs of a path and its content."""

    task_id: str
    prompt: str
    files: Sequence[tuple[str, str | bytes]]


class HiddenContent:
    """The hidden files of the tasks that start from one folder.

    A file at one of their own paths is the version that the agent is meant to have.
    """

    def __init__(self, tasks: Sequence[HiddenFiles] = ()) -> None:
        self._tasks = [task for task in tasks if task.files]
        self._paths = {path for task in tasks for path, _ in task.files}

    def is_held_by(self, path: str, data: bytes) -> bool:
        """Whether this is another task file, or a program that writes one, with such content."""
        if not self._tasks or path in self._paths or not _may_define_tasks(data):
            return False
        text = data.decode(errors="replace").removeprefix("\ufeff")
        strings = set(_json_strings(text))

        def holds(content: str | bytes) -> bool:
            if not (isinstance(content, str) and (stripped := content.strip())):
                return False
            return content in strings or (len(stripped) >= _SHORTEST_BYTES and stripped in text)

        named = (it for it in self._tasks if it.task_id in text or holds(it.prompt))
        return any(holds(content) for task in named for _, content in task.files)

    def copies_in(self, tree: Tree) -> list[str]:
        """The files that have a hidden one's name and content, in another folder."""
        copies = set()
        for path, content in (file for task in self._tasks for file in task.files):
            digest = digest_of(data := as_bytes(content))
            is_shown = path in tree and tree[path].digest == digest
            if len(data) >= _SHORTEST_BYTES and not is_shown:
                copies.add((_name_of(path), digest))
        if not copies:
            return []
        others = (path for path in tree if path not in self._paths)
        return [path for path in others if (_name_of(path), tree[path].digest) in copies]


def _may_define_tasks(data: bytes) -> bool:
    """Spares the search in nearly all files."""
    lower = data.lower()
    return b"prompt" in lower and (b"hidden" in lower or b"reference" in lower)


def _json_strings(text: str) -> Iterator[str]:
    """The texts in a JSON file, or in its lines. A damaged line hides nothing of the others."""
    for part in (text, *text.split("\n")):
        with suppress(ValueError, RecursionError):
            yield from strings_in(json.loads(part))


def _name_of(path: str) -> str:
    return path.rpartition("/")[2]


def starting_tree(origin: Origin | None, more: Mapping[str, str | bytes], blobs: Blobs) -> Tree:
    """The origin's files, if there is one, with more files laid over them."""
    return apply(TreeReader(blobs).read(origin) if origin else {}, tree_of(more, blobs))


class TreeReader:
    """Stores starting files. A file that several commits share is read once.

    `hidden` gives, for a folder, what the files that are read from it must not hold.
    """

    def __init__(self, blobs: Blobs, hidden: Mapping[Path, HiddenContent] | None = None) -> None:
        self._hidden = hidden or {}
        self._blobs = blobs
        self._digests: dict[str, str] = {}

    def read(self, origin: Origin, *, warn: bool = False) -> Tree:
        """Store the origin's files, or raise `WorkspaceError`. `warn` logs what is left out."""
        folder, dropped = origin.folder.resolve(), Dropped()
        hidden = self._hidden.get(folder) or HiddenContent()
        try:
            root = checkouts.root_of(folder)
            if origin.commit:
                names: set[str] | None = set()
                committed = checkouts.files_at(folder, origin.commit)
            else:
                names, committed = checkouts.listing(folder) if root else (None, {})
            is_secret = _secrets(folder, origin.left_out)
            on_disk = _on_disk(folder, names, origin.include_ignored, is_secret, dropped)
            committed = _usable(committed, is_secret, dropped)
            sizes = {path: Status(it.mode, it.size, 0) for path, it in committed.items()}
            scanning.check_limits(on_disk | sizes)
            tree = self._read_disk(folder, on_disk, hidden, dropped)
            # An earlier commit may well hold a file that the solution's commit only moves.
            for path in hidden.copies_in(tree):
                dropped[path] = HOLDS_HIDDEN
                del tree[path]
            tree = apply(tree, self._read_committed(committed, hidden, dropped))
            tree = _without_listed_exports(tree, [*on_disk, *committed], self._blobs)
            scanning.drop_escaping_links(tree, self._blobs, dropped)
            if root or origin.commit:
                tree |= self._git_entries(root or folder, folder)
        except OSError as error:
            raise WorkspaceError(f"Cannot read the files: {error}") from error
        _report(folder, dropped, warn=warn)
        return dict(sorted(tree.items()))

    def _read_disk(
        self, folder: Path, found: dict[str, Status], hidden: HiddenContent, dropped: Dropped
    ) -> Tree:
        """Only the order of the times is kept, which is what build tools go by."""
        times = sorted({it.mtime_ns for it in found.values() if stat.S_ISREG(it.mode)})
        dates = {time: START_NS + rank * 10**9 for rank, time in enumerate(times)}
        occupied = folders_of(found)
        tree = {}
        for path, data in scanning.contents(folder, found):
            mode, _, time = found[path]
            if stat.S_ISDIR(mode):
                mode = stat.S_IFDIR | mode & 0o755 | 0o700
                if mode != FOLDER or path not in occupied:
                    tree[path] = Entry(mode, self._blobs.put(data))
            elif mode == LINK:
                tree[path] = Entry(LINK, self._blobs.put(data))
            elif digest := self._store(path, data, hidden, dropped):
                tree[path] = Entry(stat.S_IFREG | mode & 0o755 | 0o600, digest, dates[time])
        # Another experiment's store was recognised by its content, but not the files beside it.
        unread = found.keys() - tree.keys()
        return {
            path: it for path, it in tree.items() if _BESIDE_A_STORE.sub("", path) not in unread
        }

    def _read_committed(
        self, files: dict[str, Committed], hidden: HiddenContent, dropped: Dropped
    ) -> Tree:
        unread = {path: it for path, it in files.items() if it.object_id not in self._digests}
        for path, data in checkouts.contents(unread):
            if data.startswith(checkouts.LFS_POINTER):
                dropped[path] = "its content is in Git LFS. Run `git lfs fetch --all` there"
            elif digest := self._store(path, data, hidden, dropped):
                self._digests[files[path].object_id] = digest
        return {
            path: Entry(file.mode, self._digests[file.object_id])
            for path, file in files.items()
            if file.object_id in self._digests
        }

    def _store(self, path: str, data: bytes, hidden: HiddenContent, dropped: Dropped) -> str | None:
        """What KSI exported stays out, or a control would read the lessons too."""
        if holds_a_key(data):
            dropped[path] = scanning.HOLDS_KEY
            return None
        if hidden.is_held_by(path, data):
            dropped[path] = HOLDS_HIDDEN
            return None
        kept = without_exports(data)
        return None if kept is None else self._blobs.put(kept)

    def _git_entries(self, root: Path, folder: Path) -> Tree:
        patterns = "".join(f"{each}\n" for each in checkouts.inherited_patterns(root, folder))
        prefix = "".join(f"{each}/" for each in folder.relative_to(root).parts)
        texts = {GIT_EXCLUDE: patterns, GIT_PREFIX: prefix}
        return {it: Entry(REGULAR, self._blobs.put(os.fsencode(texts[it]))) for it in texts}


def _secrets(folder: Path, left_out: Iterable[Path]) -> Callable[[str], bool]:
    inside = (it.relative_to(folder).as_posix() for it in left_out if folder in it.parents)
    prefixes = tuple(f"{name}/" for name in inside)
    return lambda path: bool(prefixes) and f"{_BESIDE_A_STORE.sub('', path)}/".startswith(prefixes)


def _on_disk(
    folder: Path,
    names: set[str] | None,
    include_ignored: tuple[str, ...],
    is_secret: Callable[[str], bool],
    dropped: Dropped,
) -> dict[str, Status]:
    """The entries that git has listed as `names`. Without git, all but those that git ignores in
    a checkout further down."""
    listed = None if names is None else names | folders_of(names)

    @cache
    def listed_in(parent: str) -> set[str] | None:
        if not parent:
            return listed
        above = listed_in(parent.rpartition("/")[0])
        if above is not None or not checkouts.has_git(folder / parent):
            return above
        inner = {f"{parent}/{name}" for name in checkouts.listing(folder / parent)[0]}
        return inner | folders_of(inner)

    def is_listed(path: str) -> bool:
        known = listed_in(path.rpartition("/")[0])
        return not is_secret(path) and (known is None or path in known)

    found = {path: Status.of(it) for path, it in scanning.walk(folder, dropped, is_listed)}
    if not include_ignored:
        return found
    spec, more_dropped = spec_of(list(include_ignored)), Dropped()
    for path, status in scanning.walk(folder, more_dropped, lambda it: not is_secret(it)):
        if spec.match_file(path + "/" * stat.S_ISDIR(status.st_mode)):
            found[path] = Status.of(status)
    dropped |= {path: reason for path, reason in more_dropped.items() if spec.match_file(path)}
    return found


def _usable(
    files: dict[str, Committed], is_secret: Callable[[str], bool], dropped: Dropped
) -> dict[str, Committed]:
    for path in (*folders_of(files), *files):
        if reason := scanning.why_left_out(path, path.rpartition("/")[2], REGULAR):
            dropped[path] = reason
    unusable = tuple(f"{path}/" for path in dropped)
    return {
        path: file
        for path, file in files.items()
        if not (is_secret(path) or f"{path}/".startswith(unusable))
    }


def _without_listed_exports(tree: Tree, found: list[str], blobs: Blobs) -> Tree:
    """`found` also has the paths that were left out for their content."""
    exported = exported_paths(tree, lambda path: blobs.get(tree[path].digest)) | lesson_paths(found)
    return {path: entry for path, entry in tree.items() if path not in exported}


def _report(folder: Path, dropped: Dropped, *, warn: bool) -> None:
    if deep := [path for path, reason in dropped.items() if reason == scanning.TOO_DEEP]:
        raise WorkspaceError(f"{clip(min(deep), 200)!r} is {scanning.TOO_DEEP}")
    expected = (scanning.HISTORY, scanning.CACHE)
    paths = sorted(path for path, reason in dropped.items() if warn and reason not in expected)
    for path in paths[:_MAX_WARNINGS]:
        log.warning("%s is left out of the starting files: %s", folder / path, dropped[path])
    if more := paths[_MAX_WARNINGS:]:
        log.warning("so are %d more: %s", len(more), clip(", ".join(more), 1000))
