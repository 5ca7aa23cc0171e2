"""Puts tasks' starting files into the store. An experiment keeps those that it began with."""

import json
import logging
import os
from collections.abc import Mapping
from functools import lru_cache, partial
from typing import NamedTuple

from ksi.attempts.jobs import stored_tree
from ksi.memory.database import Database, storable
from ksi.memory.store import Experiment
from ksi.memory.tasks import StoredTask
from ksi.text import clip
from ksi.text.redaction import redact
from ksi.workspace import checkouts
from ksi.workspace.blobs import digest_of
from ksi.workspace.origin import Origin
from ksi.workspace.starting import TreeReader
from ksi.workspace.trees import Tree, apply, files_of, tree_of

log = logging.getLogger(__name__)

_KEYWORD_FILES, _KEYWORD_FILE_CHARS, _KEYWORD_CHARS = 8, 400, 4_000


class StoredFiles(NamedTuple):
    digest: str
    """Of the whole tree, in the store."""
    content: str
    """The same for all trees whose files hold the same, whatever their times."""
    keywords: str


class StartingFiles:
    """`earlier` is the experiment that is resumed or regraded, whose store may be another."""

    def __init__(self, database: Database, earlier: Experiment | None) -> None:
        self._database = database
        self._earlier = earlier
        self._read = lru_cache(maxsize=2)(partial(TreeReader(database).read, warn=True))
        self._done: dict[tuple[Origin | None, str | None], StoredFiles] = {}

    def store(
        self, task_id: str, origin: Origin | None, more: Mapping[str, str | bytes]
    ) -> StoredFiles:
        stored = self._earlier.tasks.by_id.get(task_id) if self._earlier else None
        if more:
            return self._store(origin, more, stored)
        key = origin, stored.files if stored else None  # Many tasks may share one folder.
        if key not in self._done:
            self._done[key] = self._store(origin, more, stored)
        return self._done[key]

    def _store(
        self, origin: Origin | None, more: Mapping[str, str | bytes], earlier: StoredTask | None
    ) -> StoredFiles:
        database = self._database
        tree = apply(self._read(origin) if origin else {}, tree_of(more, database))
        if self._earlier and earlier:
            source = self._earlier.database
            old = stored_tree(source, earlier)
            if self._is_same_task(old, tree, origin):
                digest = database.put(source.get(earlier.files))
                return StoredFiles(digest, _content(old), _keywords(old, source))
        digest = database.put_json(tree, keep_dummy_keys=True)
        return StoredFiles(digest, _content(tree), _keywords(tree, database))

    def _is_same_task(self, old: Tree, new: Tree, origin: Origin | None) -> bool:
        """Logs and notes pile up in a checkout, so files that git does not track may differ."""

        def is_only_left_out(path: str) -> bool:
            return bool(origin and not origin.commit and os.path.lexists(origin.folder / path))

        def differs(path: str) -> bool:
            if path not in new:
                return not is_only_left_out(path)
            if path not in old or old[path].git_mode != new[path].git_mode:
                return True
            # The first release masked API keys in the files that it stored.
            masked = redact(self._database.get(new[path].digest).decode("latin-1"))
            return old[path].digest != digest_of(masked.encode("latin-1"))

        paths = list(filter(differs, differing_files(old, new)))
        if not paths:
            return True
        if not origin or origin.commit or not checkouts.root_of(origin.folder):
            return False
        is_gone = any(path not in new for path in paths)
        if is_gone or not checkouts.tracked(origin.folder).isdisjoint(paths):
            return False
        log.warning(
            "the experiment keeps the starting files that it began with, although %s has new or "
            "changed files that git does not track: %s",
            origin.folder,
            clip(", ".join(paths), 300),
        )
        return True


def differing_files(old: Tree, new: Tree) -> list[str]:
    one, other = _modes_and_digests(old), _modes_and_digests(new)
    return sorted({path for path, _ in one.items() ^ other.items()})


def _modes_and_digests(tree: Tree) -> dict[str, tuple[int, str]]:
    return {path: (entry.git_mode, entry.digest) for path, entry in files_of(tree).items()}


def _content(tree: Tree) -> str:
    """Part of a task's fingerprint, so its form must stay as stored experiments have it."""
    return digest_of(json.dumps(_modes_and_digests(tree), separators=(",", ":")).encode())


def _keywords(tree: Tree, database: Database) -> str:
    names = sorted(files_of(tree), key=lambda path: (path.count("/"), path))
    heads = (
        database.get(tree[path].digest)[:_KEYWORD_FILE_CHARS] for path in names[:_KEYWORD_FILES]
    )
    texts = [head.decode(errors="ignore") for head in heads if b"\0" not in head]
    return storable(clip("\n".join([*texts, *names[:100]]), _KEYWORD_CHARS))
