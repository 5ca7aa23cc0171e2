"""Puts a run's tasks into the store, or checks that they are the ones already there."""

import json
import os
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from ksi.attempts.jobs import stored_tree
from ksi.errors import InputError, WorkspaceError
from ksi.memory.database import Database, storable
from ksi.memory.store import Experiment
from ksi.memory.tasks import StoredTask
from ksi.models import TaskSpec
from ksi.orchestrator.setup.starting_files import StartingFiles, StoredFiles, differing_files
from ksi.tasks.environment import TaskEnvironment
from ksi.tasks.origins import ORIGIN_KEYS, origin_of
from ksi.tasks.registry import source_of
from ksi.tasks.selection import Selection
from ksi.text import digest
from ksi.workspace.blobs import BinaryFile, digest_of

MAX_TASKS = 100_000


def check_count(selection: Selection) -> None:
    if (count := len(selection.tasks)) > MAX_TASKS:
        raise InputError(
            f"{count:,} tasks are more than the limit of {MAX_TASKS:,} for one experiment; "
            "choose some with --max-tasks or --task-ids-file"
        )


def describe_tasks(
    selection: Selection, args: Namespace, database: Database, earlier: Experiment | None = None
) -> list[StoredTask]:
    """Store each task's content as blobs, and return the rows that point to them.

    A task that the experiment `earlier` holds keeps its starting files, if they mean the same.
    """
    starting_files = StartingFiles(database, earlier)
    holdout_ids = {task.id for task in selection.holdout}
    described = []
    for position, task in enumerate(selection.tasks):
        source = source_of(task)
        environment = source.environment(task, args)
        files = _store_files(environment, starting_files)
        builder, spec = source.task_markdown_builder, _as_json(task)
        described.append(
            StoredTask(
                id=task.id,
                position=position,
                holdout=task.id in holdout_ids,
                fingerprint=_fingerprint(spec, files),
                statement=storable(builder(task) if builder else task.prompt, keep_dummy_keys=True),
                keywords=storable(environment.keywords()) or files.keywords,
                spec=database.put_json(spec),
                files=files.digest,
            )
        )
    return described


def store_tasks(
    experiment: Experiment, tasks: list[StoredTask], database: Database | None = None
) -> None:
    """`database` holds the blobs of `tasks`, if the experiment's store does not."""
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
        old = stored_tree(experiment.database, stored[task_id])
        new = stored_tree(database or experiment.database, given[task_id])
        differences[f"starting files of {task_id} that differ"] = differing_files(old, new)
    if found := [f"{how}: {_listed(ids)}" for how, ids in differences.items() if ids]:
        remedy = "Restore them, or start a new experiment"
        if differences["added"] and len(found) == 1:
            remedy += ". To train on the new ones too, pass --add-tasks"
        raise InputError(
            f"cannot resume {experiment.name!r} with other tasks ({'; '.join(found)}). {remedy}"
        )


def _differ(one: StoredTask, other: StoredTask) -> bool:
    return (one.fingerprint, one.holdout) != (other.fingerprint, other.holdout)


def _listed(ids: Sequence[str]) -> str:
    return ", ".join(ids[:5]) + (f" and {len(ids) - 5} more" if len(ids) > 5 else "")


def _store_files(environment: TaskEnvironment, starting_files: StartingFiles) -> StoredFiles:
    task_id, folder = environment.task.id, environment.starting_folder()
    if folder and not folder.is_dir():
        raise InputError(f"task {task_id!r}: its starting folder {folder} does not exist")
    try:
        return starting_files.store(task_id, origin_of(environment), environment.starting_files())
    except WorkspaceError as error:
        raise InputError(f"task {task_id!r}: its starting folder {folder}: {error}") from error


def _fingerprint(spec: Any, files: StoredFiles) -> str:
    """Where the starting files come from does not matter, only what they hold."""
    metadata = {key: it for key, it in spec["metadata"].items() if key not in ORIGIN_KEYS}
    without_origin = {**spec, "metadata": {**metadata, "repo_path": None}}
    return digest(json.dumps(without_origin, sort_keys=True), files.content)


def _as_json(task: TaskSpec) -> Any:
    """Programs may keep live objects in a task's metadata. Only their type is recorded."""

    def stand_in(value: object) -> str:
        if isinstance(value, BinaryFile):
            return f"<file {digest_of(value)}>"
        return str(value) if isinstance(value, os.PathLike) else f"<{type(value).__name__}>"

    return json.loads(json.dumps(vars(task), default=stand_in, skipkeys=True))
