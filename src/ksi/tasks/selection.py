"""Splits a source's tasks into those to train on and those to hold out."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ksi.config.settings import GenerationConfig
from ksi.errors import InputError
from ksi.files.inputs import (
    decode_text,
    normalize_id,
    normalize_key,
    normalize_keys,
    parse_json,
    read_content,
    read_text,
    suggest,
)
from ksi.models import TaskSpec
from ksi.text import digest, listed

HOLDOUT_KEY = "from_holdout_file"
"""The key of the metadata with which a source marks its own hold-outs."""

_LIST_KEYS = ("task_ids", "tasks")


@dataclass(frozen=True)
class Selection:
    """The tasks of a run. `task_map` is the map's provenance, with its `path` and `sha256`.

    The `validation` tasks only judge lessons. They count toward no score, and are not in `tasks`.
    """

    training: list[TaskSpec]
    holdout: list[TaskSpec]
    task_map: dict[str, Any] | None = None
    validation: list[TaskSpec] = field(default_factory=list)

    @property
    def tasks(self) -> list[TaskSpec]:
        return [*self.training, *self.holdout]


def select_tasks(tasks: Sequence[TaskSpec], config: GenerationConfig) -> Selection:
    """Choose tasks as the config says. With no selector, all that are not set aside train."""
    check_unique([task.id for task in tasks], "the tasks")
    by_id = {task.id: task for task in tasks}
    flag = "--validation-task-ids"
    named = _join(_named(flag, config.validation_task_ids, None, by_id), by_id)
    if named and config.validation_fraction:
        raise InputError(f"give either --validation-fraction or {flag}, not both")
    selection = _training_and_holdouts(by_id, config, named)
    if config.validation_fraction:
        training, validation = _split(selection.training, config, "validation")
        return replace(selection, training=training, validation=validation)
    if named and not selection.training:
        raise InputError("every task is set aside, so none is left to train on")
    return replace(selection, validation=[by_id[task_id] for task_id in named])


def _training_and_holdouts(
    by_id: dict[str, TaskSpec], config: GenerationConfig, validation: Collection[str]
) -> Selection:
    tasks = by_id.values()
    named = _named("--task-ids", config.task_ids, config.task_ids_file, by_id)
    task_map = None
    if config.task_map_path:
        ids, task_map = _read_task_map(config.task_map_path, by_id)
        if ids not in named.values():  # Scripts give one map as --task-ids-file too.
            named[f"--task-map-path {config.task_map_path}"] = ids
    selected = _join(named, by_id)
    ids, path = config.holdout_task_ids, config.holdout_task_ids_file
    holdout = _join(_named("--holdout-task-ids", ids, path, by_id), by_id)
    marked = [task.id for task in tasks if task.metadata.get(HOLDOUT_KEY)]
    if len(marked) == len(tasks):  # A trial of a lesson may run the hold-outs alone.
        marked = []
    reserved = {*marked, *holdout}
    if both := [task_id for task_id in selected if task_id in reserved]:
        raise InputError(f"both selected for training and held out: {_listed(both)}")
    if both := [task_id for task_id in validation if task_id in reserved or task_id in selected]:
        raise InputError(f"a validation task can neither train nor be held out: {_listed(both)}")
    aside = {*reserved, *validation}
    training = [by_id[task_id] for task_id in selected or by_id if task_id not in aside]
    if config.holdout_fraction:
        if reserved:
            given = "hold-out task ids" if holdout else "a file of hold-outs"
            raise InputError(f"give either --holdout-fraction or {given}, not both")
        return Selection(*_split(training[: config.max_tasks or None], config, "holdout"), task_map)
    if holdout and not training:
        raise InputError("every task is held out, so none is left to train on")
    held_out = [by_id[task_id] for task_id in holdout or marked]
    return Selection(training[: config.max_tasks or None], held_out, task_map)


def read_id_file(path: str | Path, known: Collection[str] = ()) -> list[str]:
    """The ids in a JSON array, `{"task_ids": [...]}`, `{"tasks": [...]}` or a plain list.

    A line that is one of the `known` ids is that id, even if it holds a comma or a `#`.
    """
    return _read_task_map(path, known)[0]


def provenance_of(task_map: str | Path) -> dict[str, Any]:
    """What a task map says of where its ids come from. A plain list says nothing."""
    text = read_text(task_map)
    data = parse_json(text, task_map) if text.lstrip().startswith("{") else {}
    return normalize_keys(data, str(task_map))


def holdout_file_of(tasks_path: Path) -> Path:
    """Return the file in which `ksi mine` lists the hold-outs of a task file."""
    return tasks_path.parent / f"{tasks_path.stem}.holdout.txt"


def check_unique(ids: Sequence[str], where: str) -> None:
    """Raise an `InputError` that names the ids that occur more than once."""
    if repeated := [task_id for task_id, count in Counter(ids).items() if count > 1]:
        raise InputError(f"{where}: repeated task id: {_listed(repeated)}")


def _split(
    tasks: list[TaskSpec], config: GenerationConfig, purpose: str
) -> tuple[list[TaskSpec], list[TaskSpec]]:
    """Training tasks, and those set aside. The draw depends on the ids, not on their order."""
    fraction = getattr(config, f"{purpose}_fraction")
    count = max(round(min(fraction, 1) * len(tasks)), 1)
    if count >= len(tasks):
        raise InputError(
            f"--{purpose}-fraction {fraction:g} leaves none of the {len(tasks)} "
            "tasks to train on; a fifth is written 0.2"
        )
    ids = sorted((task.id for task in tasks), key=lambda each: digest(config.holdout_seed, each))
    drawn = set(ids[:count])
    return [t for t in tasks if t.id not in drawn], [t for t in tasks if t.id in drawn]


def _named(
    flag: str, ids: Sequence[object], path: str | Path | None, known: Collection[str]
) -> dict[str, list[str]]:
    named = {flag: [normalize_id(each, flag) for each in ids]}
    if path:
        named[f"{flag}-file {path}"] = read_id_file(path, known)
    return named


def _join(named: dict[str, list[str]], known: Collection[str]) -> dict[str, str]:
    """The ids of all the selectors in order, each with the selector that named it."""
    joined: dict[str, str] = {}
    for where, ids in named.items():
        check_unique(ids, where)
        if unknown := [task_id for task_id in ids if task_id not in known]:
            hint = suggest(unknown[0], known) if len(unknown) == 1 else ""
            raise InputError(f"{where}: unknown task id: {_listed(unknown)}{hint}")
        for task_id in ids:
            if task_id in joined:
                raise InputError(
                    f"{where}: repeated task id: {task_id!r} is also in {joined[task_id]}"
                )
            joined[task_id] = where
    return joined


def _read_task_map(path: str | Path, known: Collection[str]) -> tuple[list[str], dict[str, Any]]:
    content = read_content(path)
    text = decode_text(content, path)
    provenance: dict[str, Any] = {}
    if text.lstrip().startswith(("[", "{")):
        entries = parse_json(text, path)
        if isinstance(entries, dict):
            provenance = normalize_keys(entries, str(path))
            entries = _take_list(provenance, path)
        ids = [_entry_id(entry, f"{path}, entry {n}") for n, entry in enumerate(entries, 1)]
    else:
        ids = _plain_list(text, path, known)
    if not ids:
        raise InputError(f"{path}: holds no task ids")
    check_unique(ids, str(path))
    provenance.update(path=str(Path(path).absolute()), sha256=hashlib.sha256(content).hexdigest())
    return ids, provenance


def _plain_list(text: str, path: str | Path, known: Collection[str]) -> list[str]:
    ids = []
    for number, line in enumerate(text.split("\n"), 1):
        words = [line]
        if line.strip() not in known:
            cells = re.split(r"[,;\t]", re.sub(r"(?:^|\s)#.*", "", line))
            words = [cell.strip(" \"'\ufeff") for cell in cells]
        ids += [normalize_id(word, f"{path}, line {number}") for word in words if word.strip()]
    has_header = ids and ids[0] not in known and normalize_key(ids[0]) in ("id", "task_id")
    return ids[1:] if has_header else ids


def _take_list(data: dict[str, Any], path: str | Path) -> list[Any]:
    lists: list[Any] = [data.pop(key) for key in _LIST_KEYS if key in data]
    if len(lists) != 1 or not isinstance(lists[0], list):
        raise InputError(f'{path}: expected one list, under either "task_ids" or "tasks"')
    return lists[0]


def _entry_id(entry: Any, where: str) -> str:
    if isinstance(entry, dict):
        entry = normalize_keys(entry, where).get("task_id")
        if entry is None:
            raise InputError(f'{where}: has no "task_id"')
    return normalize_id(entry, where)


def _listed(ids: Sequence[str]) -> str:
    return listed([repr(each) for each in ids], 5)
