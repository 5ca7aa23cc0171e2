"""Turns the dataset's rows into tasks, and finds a task's row again."""

import ast
import hashlib
import json
import logging
import re
from argparse import Namespace
from contextlib import suppress
from dataclasses import asdict, fields
from functools import lru_cache
from pathlib import Path
from typing import Any

from ksi.benchmarks.swebench_pro.instance import LIST_COLUMNS, Instance
from ksi.errors import InputError
from ksi.files.inputs import normalize_id, normalize_keys, parse_json, read_bytes, read_text
from ksi.models import TaskSpec
from ksi.tasks.table_reader import read_table
from ksi.text.templates import render

log = logging.getLogger(__name__)

Row = dict[str, Any]
_STATEMENT_COLUMNS = ("problem_statement", "requirements", "interface")
_COLUMNS = (*_STATEMENT_COLUMNS, *(each.name for each in fields(Instance)))
_VERBATIM_COLUMNS = (*_STATEMENT_COLUMNS, "patch")


def load_tasks(
    tasks_path: Path,
    *,
    evals_path: Path | None = None,
    task_map_path: str | Path | None = None,
    swebench_pro_raw_sample_path: str | Path | None = None,
    strict_swebench_dataset_integrity: bool = False,
) -> list[TaskSpec]:
    """The raw sample's columns win over the dataset's, and `evals_path` fills what both lack."""
    if task_map_path:
        _check_integrity(tasks_path, task_map_path, strict=strict_swebench_dataset_integrity)
    fallback = _read_rows(evals_path) if evals_path else {}
    sample = _read_rows(Path(swebench_pro_raw_sample_path)) if swebench_pro_raw_sample_path else {}
    return [
        _task(fallback.get(key, {}) | row | sample.get(key, {}), row["where"])
        for key, row in _read_rows(tasks_path).items()
    ]


def instance_of(task: TaskSpec, args: Namespace | None = None) -> Instance:
    """The task's own row. A task that was made by hand is looked up in the raw sample."""
    row = {"instance_id": task.id, "repo": task.repo, **task.metadata}
    where = f"the task {task.id!r}"
    sample = getattr(args, "swebench_pro_raw_sample_path", None)
    if sample and "fail_to_pass" not in row:
        if task.id not in _sample_rows(sample):
            raise InputError(f"{sample}: has no row for {where}")
        row |= _sample_rows(sample)[task.id]
    return Instance.of(_parsed(row, where), where)


def _task(row: Row, where: str) -> TaskSpec:
    if "problem_statement" not in row:
        raise InputError(f"{where}: has no problem_statement")
    instance = Instance.of(row, where)
    parts = {name: row.get(name, "") for name in _STATEMENT_COLUMNS}
    prompt = render("ksi.benchmarks.swebench_pro", "task.j2", **parts)
    return TaskSpec(instance.instance_id, instance.repo, prompt, asdict(instance))


@lru_cache(maxsize=1)
def _sample_rows(path: str) -> dict[str, Row]:
    return _read_rows(Path(path))


def _read_rows(path: Path) -> dict[str, Row]:
    rows: dict[str, Row] = {}
    table = read_table(path, ["instance_id"])
    if "instance_id" not in table.columns:
        raise table.missing("a column 'instance_id'")
    for record in table.rows:
        where, row = record.where, record.data
        if "instance_id" not in row:
            raise InputError(f"{where}: has no instance_id")
        key = normalize_id(row["instance_id"], where)
        if key in rows:
            raise InputError(f"{where}: repeats the instance {key!r} of {rows[key]['where']}")
        rows[key] = _parsed(row | {"instance_id": key}, where) | {"where": where}
    return rows


def _parsed(row: Row, where: str) -> Row:
    """The columns that KSI uses, each checked. An empty cell is no value."""
    parsed: Row = {}
    for name in _COLUMNS:
        value = row.get(name, "")
        if isinstance(value, str) and not value.strip():
            continue
        if name in LIST_COLUMNS:
            parsed[name] = _names(value, f"{where}: {name}")
        elif isinstance(value, str):
            parsed[name] = value if name in _VERBATIM_COLUMNS else value.strip()
        else:
            raise InputError(f"{where}: {name} must be text, got {value!r:.60}")
    commit = parsed.get("base_commit")
    if commit and not re.fullmatch("[0-9a-fA-F]{7,64}", commit):
        raise InputError(f"{where}: base_commit must be a commit's hash, got {commit!r:.60}")
    return parsed


def _names(value: Any, where: str) -> list[str]:
    """A list, or one that is spelled in JSON or Python. Spaces at a name's ends belong to it."""
    for parse in (json.loads, ast.literal_eval):
        if isinstance(value, str):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                value = parse(value.strip())
    if not (isinstance(value, list | tuple) and all(isinstance(name, str) for name in value)):
        raise InputError(f'{where} must be a list such as ["a", "b"], got {value!r:.60}')
    return list(value)


def _check_integrity(dataset: Path, task_map: str | Path, *, strict: bool) -> None:
    text = read_text(task_map).lstrip()
    provenance = parse_json(text, task_map) if text.startswith("{") else {}
    expected = normalize_keys(provenance, str(task_map)).get("source_sha256")
    if not expected:
        if strict:
            log.warning("%s has no source_sha256, so the dataset cannot be checked", task_map)
        return
    actual = hashlib.sha256(read_bytes(dataset)).hexdigest()
    if actual != str(expected).strip().lower():
        message = (
            f"{task_map} was drawn from a file with SHA-256 {expected}; {dataset} has {actual}"
        )
        if strict:
            raise InputError(message)
        log.warning("%s", message)
