"""Turns the dataset's rows into tasks. Of a row, only the statement may reach an agent."""

import ast
import hashlib
import json
import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, Self

from ksi.errors import InputError
from ksi.files.inputs import normalize_id, read_bytes
from ksi.models import TaskSpec
from ksi.tasks.selection import provenance_of
from ksi.tasks.table_reader import read_table
from ksi.text.templates import render

log = logging.getLogger(__name__)

LIST_COLUMNS = ("fail_to_pass", "pass_to_pass", "selected_test_files_to_run")
_NEEDED_COLUMNS = ("base_commit", "before_repo_set_cmd", *LIST_COLUMNS)
_LONGEST_TAG = 128
# The one instance whose image's tag shortens neither the project's name nor its own.
_UNABRIDGED_ID = "instance_element-hq__element-web-ec0f940ef0e8e3b61078f145f34dc40d1938e6c5-vnan"

Row = dict[str, Any]
_STATEMENT_COLUMNS = ("problem_statement", "requirements", "interface")
_VERBATIM_COLUMNS = (*_STATEMENT_COLUMNS, "patch")


def is_conftest(path: str) -> bool:
    return PurePosixPath(path).name == "conftest.py"


@dataclass(frozen=True)
class Instance:
    """The columns that attempting and grading need, under the dataset's names."""

    instance_id: str
    base_commit: str
    before_repo_set_cmd: str
    fail_to_pass: list[str]
    pass_to_pass: list[str]
    selected_test_files_to_run: list[str]
    repo: str = ""
    dockerhub_tag: str = ""
    patch: str = ""

    @classmethod
    def of(cls, row: Mapping[str, Any], where: str) -> Self:
        """Take a parsed row, or name what it lacks."""
        missing = [name for name in _NEEDED_COLUMNS if name not in row]
        if not row.get("dockerhub_tag") and "/" not in row.get("repo", ""):
            missing.append("repo (as OWNER/NAME) or dockerhub_tag")
        if missing:
            raise InputError(f"{where}: has no {', '.join(missing)}")
        if not row["fail_to_pass"]:
            raise InputError(f"{where}: fail_to_pass is empty, so no test could show a fix")
        return cls(**{each.name: row[each.name] for each in fields(cls) if each.name in row})

    def image(self, dockerhub_username: str) -> str:
        return f"{dockerhub_username}/sweap-images:{self.dockerhub_tag or self._derived_tag()}"

    @property
    def test_checkout(self) -> str:
        """The command that brings in the hidden tests. The lines before it would undo a patch."""
        return self.before_repo_set_cmd.strip().split("\n")[-1]

    def is_protected(self, path: str) -> bool:
        """Whether the file decides how tests go, and the reference does without changing it."""
        hidden_tests = self.test_checkout.partition(" -- ")[2].split()
        decides = path in hidden_tests or is_conftest(path)
        return decides and f"diff --git a/{path} " not in self.patch

    def _derived_tag(self) -> str:
        project = self.repo.lower().replace("/", ".")
        name = self.instance_id.removeprefix("instance_")
        if self.instance_id != _UNABRIDGED_ID:
            project = project.replace("element-hq.element-web", "element-hq.element")
            name = name.removesuffix("-vnan")
        return f"{project}-{name}"[:_LONGEST_TAG]


_COLUMNS = (*_STATEMENT_COLUMNS, *(each.name for each in fields(Instance)))


def load_tasks(
    tasks_path: Path,
    *,
    evals_path: Path | None = None,
    task_map_path: str | Path | None = None,
    swebench_pro_raw_sample_path: str | Path | None = None,
    strict_swebench_dataset_integrity: bool = False,
) -> list[TaskSpec]:
    """Make a task of each of the dataset's rows.

    The raw sample's columns win over the dataset's, and `evals_path` fills what both lack.
    """
    if task_map_path:
        _check_integrity(tasks_path, task_map_path, strict=strict_swebench_dataset_integrity)
    fallback = _read_rows(evals_path) if evals_path else {}
    sample = _read_rows(Path(swebench_pro_raw_sample_path)) if swebench_pro_raw_sample_path else {}
    return [
        _task(fallback.get(key, {}) | row | sample.get(key, {}), row["where"])
        for key, row in _read_rows(tasks_path).items()
    ]


def instance_of(task: TaskSpec, sample: str | None = None) -> Instance:
    """Return the task's row. A task that was made by hand is looked up in the file `sample`."""
    row = {"instance_id": task.id, "repo": task.repo, **task.metadata}
    where = f"the task {task.id!r}"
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
    expected = provenance_of(task_map).get("source_sha256")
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
