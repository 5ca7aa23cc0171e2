"""Puts a run's tasks into the store, or checks that they are the ones already there."""

import json
import os
from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from ksi.errors import InputError, WorkspaceError
from ksi.knowledge.section import USUAL_FILES, without_section
from ksi.memory.database import Database, storable
from ksi.memory.store import Experiment
from ksi.memory.tasks import StoredTask
from ksi.models import TaskSpec
from ksi.orchestrator.services.jobs import stored_tree
from ksi.sandbox import files
from ksi.tasks.registry import source_of
from ksi.tasks.selection import Selection
from ksi.text import clip, digest

MAX_TASKS = 100_000
_KEYWORD_FILES, _KEYWORD_FILE_CHARS, _KEYWORD_CHARS = 8, 400, 4_000


def check_count(selection: Selection) -> None:
    if (count := len(selection.tasks)) > MAX_TASKS:
        raise InputError(
            f"{count:,} tasks are more than the limit of {MAX_TASKS:,} for one experiment; "
            "choose some with --max-tasks or --task-ids-file"
        )


def describe_tasks(selection: Selection, args: Namespace, database: Database) -> list[StoredTask]:
    """Store each task's content as blobs, and return the rows that point to them."""
    snapshot = cache(partial(_snapshot, database))
    holdout_ids = {task.id for task in selection.holdout}
    described = []
    for position, task in enumerate(selection.tasks):
        source = source_of(task)
        environment = source.environment(task, args)
        folder = environment.starting_folder()
        tree = _starting_folder(folder, task, snapshot) if folder else {}
        tree = files.apply(tree, dict(files.tree_of(environment.starting_files(), database)))
        builder = source.task_markdown_builder
        spec, files_digest = _as_json(task), database.put_json(tree)
        # Where the starting files lie does not matter, only what they hold.
        located = {**spec, "metadata": {**spec["metadata"], "repo_path": None}}
        described.append(
            StoredTask(
                id=task.id,
                position=position,
                holdout=task.id in holdout_ids,
                fingerprint=digest(json.dumps(located, sort_keys=True), files_digest),
                statement=storable(builder(task) if builder else task.prompt),
                keywords=storable(environment.keywords() or _file_keywords(tree, database)),
                spec=database.put_json(spec),
                files=files_digest,
            )
        )
    return described


def store_tasks(experiment: Experiment, tasks: list[StoredTask]) -> None:
    stored = experiment.tasks.by_id
    if not stored:
        experiment.tasks.add(tasks)
        return
    given = {task.id: task for task in tasks}
    differences = {
        "added": [each for each in given if each not in stored],
        "removed": [each for each in stored if each not in given],
        "changed": [
            each for each in given if each in stored and _differ(given[each], stored[each])
        ],
    }
    for task_id in differences["changed"][:1]:
        old, new = (stored_tree(experiment.database, each[task_id]) for each in (stored, given))
        differences[f"starting files of {task_id} that differ"] = list(files.diff(old, new))
    if found := [f"{how}: {_listed(ids)}" for how, ids in differences.items() if ids]:
        raise InputError(
            f"cannot resume {experiment.name!r} with other tasks ({'; '.join(found)}). "
            "Restore them, or start a new experiment"
        )


def _differ(one: StoredTask, other: StoredTask) -> bool:
    return (one.fingerprint, one.holdout) != (other.fingerprint, other.holdout)


def _listed(ids: Sequence[str]) -> str:
    return ", ".join(ids[:5]) + (f" and {len(ids) - 5} more" if len(ids) > 5 else "")


def _snapshot(database: Database, folder: Path) -> files.Tree:
    """Lessons that were exported into the folder stay out, or controls would read them too."""
    tree = files.snapshot(folder, database)
    for path in [each for each in tree if each.rpartition("/")[2] in USUAL_FILES]:
        content = database.get(tree[path].digest)
        if rest := without_section(content):
            tree[path] = tree[path]._replace(digest=database.put(rest))
        elif content:
            del tree[path]
    return tree


def _starting_folder(
    folder: Path, task: TaskSpec, snapshot: Callable[[Path], files.Tree]
) -> files.Tree:
    if not folder.is_dir():
        raise InputError(f"task {task.id!r}: its starting folder {folder} does not exist")
    try:
        return snapshot(folder.resolve())
    except WorkspaceError as error:
        raise InputError(f"task {task.id!r}: its starting folder {folder}: {error}") from error


def _as_json(task: TaskSpec) -> Any:
    """Programs may keep live objects in a task's metadata. Only their type is recorded."""

    def stand_in(value: object) -> str:
        return str(value) if isinstance(value, os.PathLike) else f"<{type(value).__name__}>"

    return json.loads(json.dumps(vars(task), default=stand_in, skipkeys=True))


def _file_keywords(tree: files.Tree, database: Database) -> str:
    names = sorted(tree, key=lambda path: (path.count("/"), path))
    heads = (
        database.get(tree[path].digest)[:_KEYWORD_FILE_CHARS] for path in names[:_KEYWORD_FILES]
    )
    texts = [head.decode(errors="ignore") for head in heads if b"\0" not in head]
    return clip("\n".join([*texts, *names[:100]]), _KEYWORD_CHARS)
