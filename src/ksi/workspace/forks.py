"""Fresh copies of a task's starting files, and what was changed in one.

A large tree is written out once, as a template, so that each fork is a plain copy.
"""

import os
import shutil
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ksi.errors import WorkspaceError
from ksi.text.redaction import holds_a_key
from ksi.workspace import folders, ignored, scanning
from ksi.workspace.scanning import Dropped, Status
from ksi.workspace.temporary import (
    make_temporary_folder,
    remove_temporary_folder,
    temporary_workspace,
    watching_disk,
    writing_to,
)
from ksi.workspace.trees import (
    FOLDER,
    GIT_EXCLUDE,
    GIT_PREFIX,
    LINK,
    START_NS,
    Blobs,
    Change,
    Entry,
    Tree,
    apply,
    digest_of,
    folders_of,
)
from ksi.workspace.writing import Stamps, from_blobs, materialise_with_git, stamp_of, write_tree

# So the disk holds at most this many more templates than there are workers.
MAX_IDLE_TEMPLATES = 4
_CHUNK_BYTES = 2**30
_lock = threading.Lock()
_MAX_WITHOUT_TEMPLATE = 100
_MAX_NAMED = 100
_MAX_IGNORE_FILE_BYTES = 2**20
# By workspace, what a sandbox took out of it.
_taken_out: dict[Path, Dropped] = {}


@dataclass(eq=False)
class _Template:
    tree: Tree
    users: int = 0
    folder: Path | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


_templates: list[_Template] = []  # The most recently used is last.


@contextmanager
def template_of(tree: Tree, blobs: Blobs) -> Iterator[Path]:
    """A folder that holds the tree. Copy from it, and never let a sandbox see it."""
    with _lock:
        template = next((it for it in _templates if it.tree is tree or it.tree == tree), None)
        if template is None:
            _templates.append(template := _Template(tree))
        template.users += 1
    try:
        with template.lock:
            if not (template.folder and template.folder.exists()):
                template.folder = _written(tree, blobs)
        yield template.folder
    finally:
        with _lock:
            template.users -= 1
            _templates.remove(template)
            _templates.append(template)
        remove_idle_templates(keep=MAX_IDLE_TEMPLATES)


def remove_idle_templates(keep: int = 0) -> None:
    with _lock:
        idle = [each for each in reversed(_templates) if not each.users][keep:]
        for each in idle:
            _templates.remove(each)
    for each in idle:
        if each.folder:
            remove_temporary_folder(each.folder)


def copy_content(source: int, destination: int) -> None:
    """Copy one open file to another, sharing blocks where the file system can."""
    try:
        while os.copy_file_range(source, destination, _CHUNK_BYTES):
            pass
    except (AttributeError, OSError):  # Only Linux has it, and not on every file system.
        with (
            os.fdopen(source, "rb", closefd=False) as reader,
            os.fdopen(destination, "wb", closefd=False) as writer,
        ):
            shutil.copyfileobj(reader, writer)


def _written(tree: Tree, blobs: Blobs) -> Path:
    folder = make_temporary_folder()
    try:
        materialise_with_git(tree, folder, blobs)
    except BaseException:
        remove_temporary_folder(folder)
        raise
    return folder


class Changes(NamedTuple):
    change: Change
    dropped: Dropped


@dataclass(frozen=True)
class Workspace:
    """One attempt's or one grading's own folder. No other ever uses it."""

    path: Path
    _tree: Tree
    _blobs: Blobs
    _stamps: Stamps
    _git_objects: frozenset[str]

    @property
    def repo(self) -> Path:
        return self.path / "repo"

    def changes(self, folder: Path | None = None) -> Changes:
        """Store what differs from the files that the fork began with. Only those files are read.

        `folder` stands in for `repo`, if a runtime worked in a folder of its own.
        """
        folder = folder or self.repo
        dropped = dict(_taken_out.get(self.path, {}))
        try:
            gone, touched = self._scan(folder, dropped)
            added = {path: touched.pop(path) for path in touched.keys() - self._tree.keys()}
            ignored.trim(added, self._ignore_rules(folder, added), dropped)
            change = self._read(folder, touched | added, dropped) | dict.fromkeys(gone)
            if self._git_objects and _git_objects(folder) == self._git_objects:
                dropped.pop(".git", None)
        except OSError as error:
            raise WorkspaceError(f"Cannot read the files in {folder}: {error}") from error
        self._drop_escaping_links(change, dropped)
        return Changes(dict(sorted(change.items())), _abridged(dropped))

    def _scan(self, folder: Path, dropped: Dropped) -> tuple[set[str], dict[str, Status]]:
        """What is gone, and what may have changed."""
        gone = self._tree.keys() - {GIT_EXCLUDE, GIT_PREFIX}
        touched: dict[str, Status] = {}
        for path, found in scanning.walk(folder, dropped):
            gone.discard(path)
            if self._stamps.get(path) != stamp_of(found):
                touched[path] = Status.of(found)
        # A folder without an entry lasts only as long as a file inside it.
        if implied := [it for it in touched if touched[it] == Status(FOLDER, 0, START_NS)]:
            for path in folders_of(self._tree.keys() - gone).intersection(implied):
                if path not in self._tree:
                    del touched[path]
        return gone, touched

    def _ignore_rules(self, folder: Path, added: Collection[str]) -> dict[str, list[bytes]]:
        if not added:
            return {}
        inherited = self._tree.get(GIT_EXCLUDE)
        rules = {"": [self._blobs.get(inherited.digest)]} if inherited else {}
        for parent in {"", *folders_of(added)}:
            path = f"{parent}/.gitignore".lstrip("/")
            if path in self._tree or path in added:
                content = scanning.read_file(folder, path, _MAX_IGNORE_FILE_BYTES)
                rules.setdefault(parent, []).append(content or b"")
        return rules

    def _read(self, folder: Path, touched: dict[str, Status], dropped: Dropped) -> Change:
        scanning.check_limits(touched)
        change: Change = {}
        for path, data in scanning.contents(folder, touched):
            mode, _, mtime_ns = touched[path]
            before = self._tree.get(path)
            if before and before.digest == digest_of(data):
                if (mode, mtime_ns) != (before.mode, before.mtime_ns or START_NS):
                    change[path] = Entry(mode, before.digest, mtime_ns)
            elif holds_a_key(data):
                dropped[path] = scanning.HOLDS_KEY
            else:
                change[path] = Entry(mode, self._blobs.put(data), mtime_ns)
        return change

    def _drop_escaping_links(self, change: Change, dropped: Dropped) -> None:
        links = {path: entry for path, entry in self._tree.items() if entry.mode == LINK}
        after = apply(links, change)
        kept = dict(after)
        scanning.drop_escaping_links(kept, self._blobs, dropped)
        for path in after.keys() - kept.keys():
            change.pop(path, None)
            if path in self._tree:
                change[path] = None


@contextmanager
def fork(
    start: Tree,
    blobs: Blobs,
    change: Mapping[str, Entry | None] | None = None,
    undone: Collection[str] = (),
) -> Iterator[Workspace]:
    """A new workspace whose `repo/` holds `start`, with `change` but for the paths in `undone`.

    It ends in a `StoreError` if the disk was full at any time, since no result is then sound.
    """
    tree = _changed(start, change or {}, undone) if change or undone else start
    with watching_disk(), ExitStack() as stack:
        path = stack.enter_context(temporary_workspace())
        if GIT_EXCLUDE in start or len(start) > _MAX_WITHOUT_TEMPLATE:
            # Held to the end, so that the grading after an attempt finds it still there.
            template = stack.enter_context(template_of(start, blobs))
            stamps = _copy(template, start, tree, path / "repo", blobs)
        else:
            stamps = write_tree(tree, path / "repo", blobs, from_blobs(blobs))
        objects = _git_objects(path / "repo") if GIT_EXCLUDE in start else frozenset()
        _taken_out[path] = {}
        stack.callback(_taken_out.pop, path)
        yield Workspace(path, tree, blobs, stamps, objects)


def note_dropped(workspace: Path, dropped: Dropped) -> None:
    """Have a fork's `changes` name these paths too."""
    _taken_out.get(workspace, {}).update(dropped)


def _changed(start: Tree, change: Mapping[str, Entry | None], undone: Collection[str]) -> Tree:
    """Build tools go by the order of file times, so that order is kept.

    What is restored is newer than all of the change, and older than what is written afterwards.
    Otherwise a program that was built from gutted tests would count as up to date.
    """
    latest = time.time_ns() - 10**9
    times = {entry.mtime_ns for entry in change.values() if entry and entry.mtime_ns is not None}
    moved: dict[int, int] = {}
    limit = latest - 10**9
    for each in sorted(times, reverse=True):
        moved[each] = min(each, limit)
        limit = moved[each] - 1000

    def dated(path: str, entry: Entry) -> Entry:
        if entry.mtime_ns is not None:
            return entry._replace(mtime_ns=moved[entry.mtime_ns])
        # Without times, edited sources must look newer than what may have been built from them.
        return entry._replace(mtime_ns=latest) if path in start else entry

    tree = apply(start, {path: entry and dated(path, entry) for path, entry in change.items()})
    restored = {path: start[path]._replace(mtime_ns=latest) for path in undone if path in start}
    return apply(tree, dict.fromkeys(undone) | restored) if undone else tree


def _copy(template: Path, start: Tree, tree: Tree, repo: Path, blobs: Blobs) -> Stamps:
    write_blob = from_blobs(blobs)

    def fill(path: str, entry: Entry, file: int) -> None:
        if start.get(path) is not entry:
            write_blob(path, entry, file)
            return
        source = os.open(path, os.O_RDONLY, dir_fd=root)
        try:
            copy_content(source, file)
        finally:
            os.close(source)

    with writing_to(repo), folders.opened(str(template), folders.FOLDER) as root:
        stamps = write_tree(tree, repo, blobs, fill)
        if GIT_EXCLUDE in start:
            shutil.copytree(template / ".git", repo / ".git")
    return stamps


def _git_objects(repo: Path) -> frozenset[str]:
    """These differ once something was committed, added or stashed."""
    return frozenset(scanning.names_in(repo, ".git/objects"))


def _abridged(dropped: Dropped) -> Dropped:
    """Caches are many and seldom matter, so they are the first to go unnamed."""
    paths = sorted(dropped, key=lambda path: (dropped[path] == scanning.CACHE, path))
    named = {path: dropped[path] for path in paths[:_MAX_NAMED]}
    return named | ({"...": f"{len(paths) - len(named)} more"} if len(paths) > len(named) else {})
