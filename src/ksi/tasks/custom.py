"""The `custom` source: the user's own tasks, from a file of JSON records."""

from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from ksi.errors import InputError
from ksi.inputs import Record, normalize_id, normalize_keys, read_records
from ksi.models import TaskSpec
from ksi.sandbox.files import safe_relative_path
from ksi.tasks.environment import TaskEnvironment


class _Fields(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    @field_validator("prompt", "command", "workspace_dir", check_fields=False)
    @classmethod
    def _is_usable_text(cls, text: str) -> str:
        if not text.strip():
            raise InputError("must not be empty")
        if "\0" in text:
            raise InputError("must not hold a NUL character")
        return text


class _Grading(_Fields):
    command: str
    timeout_sec: float = Field(300.0, gt=0)
    feedback: Literal["output", "none"] = "output"

    @field_validator("timeout_sec", mode="before")
    @classmethod
    def _is_not_a_bool(cls, value: Any) -> Any:
        if isinstance(value, bool):
            raise InputError("must be a number of seconds")
        return value

    @field_validator("feedback", mode="before")
    @classmethod
    def _ignores_case(cls, value: Any) -> Any:
        return value.strip().lower() if isinstance(value, str) else value


class _Task(_Fields):
    task_id: Any
    prompt: str
    files: dict[str, str] = {}
    workspace_dir: str | None = None
    eval: dict[str, Any] = {}
    answer_only: bool = False


FieldsT = TypeVar("FieldsT", bound=_Fields)


class CustomEnvironment(TaskEnvironment):
    """Starts `repo/` with the task's inline files."""

    def starting_files(self) -> Mapping[str, str | bytes]:
        return dict(self.task.metadata.get("files") or {})


def load_tasks(tasks_path: str | Path, **options: Any) -> list[TaskSpec]:
    """Read a JSON array or JSON lines of tasks. `docs/tasks.md` gives the format."""
    tasks = []
    first_lines: dict[str, int] = {}
    for record in read_records(tasks_path):
        task = _to_task(record)
        if task.id in first_lines:
            raise InputError(
                f"{record.where}: the task_id {task.id!r} is also on line {first_lines[task.id]}"
            )
        first_lines[task.id] = record.line
        tasks.append(task)
    return tasks


def _to_task(record: Record) -> TaskSpec:
    fields = _parse(_Task, record.data, record.where)
    task_id = normalize_id(fields.task_id, f"{record.where}: task_id")
    metadata: dict[str, Any] = {"task_source": "custom"}
    if fields.files and fields.workspace_dir:
        raise InputError(f"{record.where}: give files or workspace_dir, not both")
    if fields.files:
        metadata["files"] = _checked_files(fields.files, f"{record.where}: files")
    if fields.workspace_dir:
        metadata["repo_path"] = str(_checked_folder(fields.workspace_dir, record))
    if fields.answer_only:
        metadata["answer_only"] = True
    if fields.eval:
        grading = _parse(_Grading, fields.eval, f"{record.where}: eval")
        metadata["eval_command"] = grading.command
        metadata["eval_timeout_sec"] = grading.timeout_sec
        metadata["eval_feedback"] = grading.feedback
    return TaskSpec(id=task_id, prompt=fields.prompt, metadata=metadata)


def _parse(model: type[FieldsT], data: dict[str, Any], where: str) -> FieldsT:
    try:
        return model.model_validate(normalize_keys(data, where, model.model_fields))
    except ValidationError as error:
        causes = "; ".join(
            f"{'.'.join(map(str, each['loc']))}: {each['msg'].removeprefix('Value error, ')}"
            for each in error.errors()
        )
        raise InputError(f"{where}: {causes}") from error


def _checked_files(files: dict[str, str], where: str) -> dict[str, str]:
    checked: dict[str, str] = {}
    for name, text in files.items():
        try:
            path = safe_relative_path(name)
        except InputError as error:
            raise InputError(f"{where}: {error}") from error
        if path in checked:
            raise InputError(f"{where}: {path!r} is given twice")
        checked[path] = text
    folders = {str(folder) for path in checked for folder in PurePosixPath(path).parents}
    if clashes := folders & checked.keys():
        raise InputError(f"{where}: {min(clashes)!r} is both a file and a folder")
    return checked


def _checked_folder(name: str, record: Record) -> Path:
    where = f"{record.where}: workspace_dir {name!r}"
    try:
        folder = (record.path.parent / Path(name).expanduser()).resolve()
        is_folder = folder.is_dir()
    except (OSError, RuntimeError) as error:
        raise InputError(f"{where}: {error}") from error
    if not is_folder:
        raise InputError(f"{where}: there is no folder {folder}")
    if record.path.resolve().is_relative_to(folder):
        raise InputError(
            f"{where} holds the task file itself, which would show the agent how every task is "
            "graded; move the starting files into a folder of their own"
        )
    return folder
