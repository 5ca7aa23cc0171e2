"""Puts a run's tasks and their starting files into the store, or checks that they are there."""

import json
import logging
import os
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from ksi.config.settings import GenerationConfig
from ksi.errors import InputError, WorkspaceError
from ksi.memory.database import Database, storable
from ksi.memory.store import Experiment
from ksi.memory.tasks import StoredTask, stored_tree
from ksi.models import AS_WRITTEN_KEY, EXAMPLE_KEY, TaskSpec
from ksi.tasks.environment import TaskEnvironment
from ksi.tasks.registry import environment_of, source_of
from ksi.tasks.selection import Selection
from ksi.tasks.starting import ORIGIN_KEYS, hidden_by_folder, origin_of
from ksi.text import clip, digest, listed, without_attachments
from ksi.text.redaction import redact
from ksi.workspace import checkouts
from ksi.workspace.starting import TreeReader
from ksi.workspace.trees import BinaryFile, Entry, Origin, Tree, apply, digest_of, files_of, tree_of

log = logging.getLogger(__name__)

MAX_TASKS = 100_000

_KEYWORD_FILES, _KEYWORD_FILE_CHARS, _KEYWORD_CHARS = 8, 400, 4_000


class StoredFiles(NamedTuple):
    digest: str
    """Of the whole tree, in the store."""
    content: str
    """The same for all trees whose files hold the same, whatever their times."""
    keywords: str


class StartingFiles:
    """Stores tasks' starting files. A task of the experiment `earlier` keeps those it has."""

    def __init__(
        self, database: Database, earlier: Experiment | None, tasks: Sequence[TaskSpec]
    ) -> None:
        self._database = database
        self._earlier = earlier
        reader = TreeReader(database, hidden_by_folder(tasks))
        self._read = lru_cache(maxsize=2)(partial(reader.read, warn=True))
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
            if self._is_same_task(source, old, tree, origin):
                digest = database.put(source.get(earlier.files))
                return StoredFiles(digest, _content(old), _keywords(old, source))
        digest = database.put_json(tree, keep_dummy_keys=True)
        return StoredFiles(digest, _content(tree), _keywords(tree, database))

    def _is_same_task(self, source: Database, old: Tree, new: Tree, origin: Origin | None) -> bool:
        """Files may differ in an API key, and so may those that git does not track, such as logs.

        `source` holds the blobs of the `old` tree.
        """

        def is_only_left_out(path: str) -> bool:
            return bool(origin and not origin.commit and os.path.lexists(origin.folder / path))

        def differs(path: str) -> bool:
            if path not in new:
                return not is_only_left_out(path)
            if path not in old or old[path].git_mode != new[path].git_mode:
                return True
            return _without_keys(source, old[path]) != _without_keys(self._database, new[path])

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


def _without_keys(database: Database, entry: Entry) -> str:
    return redact(database.get(entry.digest).decode("latin-1"))


def check_count(selection: Selection) -> None:
    if (count := len(selection.tasks)) > MAX_TASKS:
        raise InputError(
            f"{count:,} tasks are more than the limit of {MAX_TASKS:,} for one experiment; "
            "choose some with --max-tasks or --task-ids-file"
        )


def describe_tasks(
    selection: Selection,
    config: GenerationConfig,
    database: Database,
    earlier: Experiment | None = None,
) -> list[StoredTask]:
    """Store each task's content as blobs, and return the rows that point to them.

    A task that the experiment `earlier` holds keeps its starting files, if they mean the same.
    """
    starting_files = StartingFiles(database, earlier, selection.tasks)
    holdout_ids = {task.id for task in selection.holdout}
    described = []
    for position, task in enumerate(selection.tasks):
        environment = environment_of(task, config)
        files = _store_files(environment, starting_files)
        builder, spec = source_of(task).task_markdown_builder, _as_json(task)
        described.append(
            StoredTask(
                id=task.id,
                position=position,
                holdout=task.id in holdout_ids,
                fingerprint=_fingerprint(spec, files),
                statement=storable(
                    without_attachments(builder(task) if builder else task.prompt),
                    keep_dummy_keys=True,
                ),
                keywords=storable(environment.keywords()) or files.keywords,
                spec=database.put_json(spec),
                files=files.digest,
            )
        )
    return described


def store_tasks(
    experiment: Experiment, tasks: list[StoredTask], database: Database | None = None
) -> None:
    """Store the tasks of a new experiment, or refuse those that differ from a resumed one's.

    `database` holds the blobs of `tasks`, if the experiment's store does not.
    """
    stored = experiment.tasks.by_id
    if not stored:
        experiment.tasks.add(tasks)
        return
    given = {task.id: task for task in tasks}
    given |= _matched_anew(given, database or experiment.database, experiment)
    differences = {
        "added": [each for each in given if each not in stored],
        "removed": [each for each in stored if each not in given],
        "changed": [
            each for each in given if each in stored and _differ(given[each], stored[each])
        ],
    }
    for task_id in differences["changed"][:1]:
        old = stored_tree(experiment.database, stored[task_id])
        new = stored_tree(database or experiment.database, given[task_id])
        differences[f"starting files of {task_id} that differ"] = differing_files(old, new)
    if found := [f"{how}: {listed(ids, 5)}" for how, ids in differences.items() if ids]:
        remedy = "Restore them, or start a new experiment"
        if differences["added"] and len(found) == 1:
            remedy += ". To train on the new ones too, pass --add-tasks"
        raise InputError(
            f"cannot resume {experiment.name!r} with other tasks ({'; '.join(found)}). {remedy}"
        )


def _matched_anew(
    given: dict[str, StoredTask], database: Database, experiment: Experiment
) -> dict[str, StoredTask]:
    """The stored rows that differ only in how `auto` matches them, as it may with more rows."""
    same = {}
    for old in experiment.tasks.by_id.values():
        new = given.get(old.id, old)
        if new.fingerprint != old.fingerprint and new.holdout == old.holdout:
            specs = experiment.database.get_json(old.spec), database.get_json(new.spec)
            was, now = (each["metadata"] for each in specs)
            is_same_row = all(was.get(key) == now.get(key) for key in ("answer", "explanation"))
            is_same_row &= (new.statement, new.files) == (old.statement, old.files)
            if is_same_row and was.get("answer_match") != now.get("answer_match"):
                same[old.id] = old
    if same:
        log.warning("answers are now matched in another way; ksi regrade mends the earlier scores")
    return same


def _differ(one: StoredTask, other: StoredTask) -> bool:
    return (one.fingerprint, one.holdout) != (other.fingerprint, other.holdout)


def _store_files(environment: TaskEnvironment, starting_files: StartingFiles) -> StoredFiles:
    task_id, folder = environment.task.id, environment.starting_folder()
    if folder and not folder.is_dir():
        raise InputError(f"task {task_id!r}: its starting folder {folder} does not exist")
    try:
        return starting_files.store(task_id, origin_of(environment), environment.starting_files())
    except WorkspaceError as error:
        raise InputError(f"task {task_id!r}: its starting folder {folder}: {error}") from error


def _fingerprint(spec: Any, files: StoredFiles) -> str:
    """Hash a task and the content of its starting files, wherever those come from."""
    # An example's id has its digest already, and the other keys follow from the task or the flags.
    ignored = (*ORIGIN_KEYS, EXAMPLE_KEY, AS_WRITTEN_KEY, "mined", "column_roles", "answer_request")
    metadata = {key: it for key, it in spec["metadata"].items() if key not in ignored}
    without_origin = {**spec, "metadata": {**metadata, "repo_path": None}}
    return digest(json.dumps(without_origin, sort_keys=True), files.content)


def _as_json(task: TaskSpec) -> Any:
    """Programs may keep live objects in a task's metadata. Only their type is recorded."""

    def stand_in(value: object) -> str:
        if isinstance(value, BinaryFile):
            return f"<file {digest_of(value)}>"
        return str(value) if isinstance(value, os.PathLike) else f"<{type(value).__name__}>"

    return json.loads(json.dumps(vars(task), default=stand_in, skipkeys=True))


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
