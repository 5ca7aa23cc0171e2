"""The `custom` source: the user's own tasks, from a file of JSON records."""

import logging
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from ksi.errors import InputError, WorkspaceError
from ksi.inputs import Record, normalize_id, normalize_key, parse_records, read_text
from ksi.models import TaskSpec
from ksi.sandbox.backends import PRIVATE_PATHS
from ksi.sandbox.blobs import BlobsInMemory
from ksi.sandbox.files import LEFT_OUT, LINK, safe_relative_path, snapshot
from ksi.tasks.checkouts import ignored_names, tracked_copy
from ksi.tasks.custom_environment import CustomEnvironment
from ksi.tasks.custom_fields import GradingFields, MountFields, TaskFields, parse
from ksi.text import clip

log = logging.getLogger(__name__)

_TABLE_HINT = "For a table of questions and answers, pass --task-source table"


def load_tasks(tasks_path: str | Path, **options: Any) -> list[TaskSpec]:
    """Read a JSON array or JSON lines of tasks. `docs/tasks.md` gives the format."""
    tasks: dict[str, TaskSpec] = {}
    records: dict[str, Record] = {}
    secrets = {Path(tasks_path).resolve(): "the task file itself"}
    for record in _read_records(tasks_path):
        task = _Reader(record, secrets).task()
        if first := records.get(task.id):
            raise InputError(f"{record.where}: the task_id {task.id!r} is also on {first.place}")
        tasks[task.id], records[task.id] = task, record
    private = {*secrets, *_run_files(Path(tasks_path), options)}
    holders = {place: what for path, what in secrets.items() for place in (path, *path.parents)}
    starts: dict[str, str] = {}
    for task in tasks.values():
        if folder := task.metadata.get("repo_path"):
            if folder not in starts:
                starts[folder] = str(_starting_folder(Path(folder), holders, private))
            task.metadata["repo_path"] = starts[folder]
        _check_apart(task, holders, records[task.id].where)
    return [*tasks.values()]


def _read_records(path: str | Path) -> list[Record]:
    text = read_text(path)
    if text.lstrip("\ufeff \t\n")[:1] not in ("{", "[", ""):
        raise InputError(f"{path}: not JSON, since it starts with {text[:20]!r}. {_TABLE_HINT}")
    records = parse_records(text, path, TaskFields.model_fields)
    if records and {"answer", "target", "label"} & set(map(normalize_key, records[0].data)):
        raise InputError(
            f"{records[0].where}: a custom task has `eval`, not an answer. {_TABLE_HINT}"
        )
    return records


class _Reader:
    """Turns one record into a task. It adds the folders that no agent may see to `secrets`."""

    def __init__(self, record: Record, secrets: dict[Path, str]) -> None:
        self._record = record
        self._where = record.where
        self._secrets = secrets

    def task(self) -> TaskSpec:
        fields = parse(TaskFields, self._record.data, self._where)
        task_id = normalize_id(fields.task_id, f"{self._where}: task_id")
        for one, other in (("files", "workspace_dir"), ("image", "dockerfile")):
            if getattr(fields, one) and getattr(fields, other):
                raise InputError(f"{self._where}: give {one} or {other}, not both")
        given = {
            "task_source": "custom",
            "files": _checked_files(fields.files, f"{self._where}: files"),
            "repo_path": self._path(fields.workspace_dir, "workspace_dir", "folder"),
            "answer_only": fields.answer_only,
            "image": fields.image,
            "dockerfile": self._path(fields.dockerfile, "dockerfile", "file"),
            "network": fields.network,
            "setup": fields.setup,
            "mounts": self._mounts(fields.mounts),
        }
        if fields.answer_only and isinstance(fields.reference, str):
            given["reference_answer"] = fields.reference
        else:
            given["reference_files"] = self._secret_files(fields.reference, "reference")
        metadata = {key: value for key, value in given.items() if value}
        return TaskSpec(task_id, prompt=fields.prompt, metadata=metadata | self._grading(fields))

    def _grading(self, fields: TaskFields) -> dict[str, Any]:
        if not fields.eval:
            return {}
        grading = parse(GradingFields, fields.eval, f"{self._where}: eval")
        hidden = self._secret_files(grading.hidden_files, "eval: hidden_files")
        metadata = {
            "eval_command": grading.command,
            "eval_timeout_sec": grading.timeout_sec,
            "eval_feedback": grading.feedback,
            "eval_hidden_files": hidden or None,
            "eval_protected": grading.protected,
        }
        return {key: value for key, value in metadata.items() if value is not None}

    def _mounts(self, given: list[dict[str, Any]]) -> list[dict[str, str]]:
        sources: dict[str, str] = {}
        for each in given:
            mount = parse(MountFields, each, f"{self._where}: mounts")
            if mount.target in sources:
                raise InputError(f"{self._where}: mounts: {mount.target!r} is given twice")
            sources[mount.target] = self._path(mount.source, "mounts: source", "file or folder")
        return [{"source": source, "target": target} for target, source in sources.items()]

    def _secret_files(self, given: dict[str, str] | str, key: str) -> dict[str, str]:
        where = f"{self._where}: {key}"
        if isinstance(given, dict):
            return _checked_files(given, where)
        folder = Path(self._path(given or ".", key, "folder"))
        if self._record.path.resolve().is_relative_to(folder):
            raise InputError(f"{where}: {given!r} must be a folder without the task file")
        self._secrets[folder] = f"the {key.removeprefix('eval: ')} of {self._record.place}"
        return _texts_in(folder, where)

    def _path(self, name: str | None, key: str, kind: str) -> str:
        """`kind` is `file`, `folder` or `file or folder`. The name is relative to the task file."""
        if name is None:
            return ""
        where = f"{self._where}: {key} {name!r}"
        try:
            path = (self._record.path.parent / Path(name).expanduser()).resolve()
            found = ("file" in kind and path.is_file()) or ("folder" in kind and path.is_dir())
        except (OSError, RuntimeError, ValueError) as error:
            raise InputError(f"{where}: {error}") from error
        if not found:
            raise InputError(f"{where}: there is no {kind} {path}")
        return str(path)


def _run_files(tasks_path: Path, options: Mapping[str, Any]) -> list[Path]:
    """Those that the options name, and those that `ksi init` puts beside the task file."""
    named = [Path(options[name]) for name in PRIVATE_PATHS if options.get(name)]
    beside = [tasks_path.with_name(name) for name in ("ksi.toml", "provider.env")]
    return [path.resolve() for path in (*named, *beside)]


def _starting_folder(folder: Path, holders: Mapping[Path, str], private: set[Path]) -> Path:
    """The folder itself, or a copy without its secrets if git can tell what belongs in one."""
    if folder in holders:
        return tracked_copy(folder, private) or folder
    if ignored := [name for name in ignored_names(folder) if Path(name).name not in LEFT_OUT]:
        log.warning(
            "agents also get what git ignores in %s: %s. To leave that out, make a clean checkout "
            "with `git worktree add --detach FOLDER`, and name it as workspace_dir",
            folder,
            clip(", ".join(ignored), 200),
        )
    return folder


def _check_apart(task: TaskSpec, holders: Mapping[Path, str], where: str) -> None:
    environment = CustomEnvironment(task, Namespace())
    for shown in environment.host_paths():
        if shown not in holders:
            continue
        remedy = "Move what the agent may see into a folder of its own"
        if shown == environment.starting_folder():
            remedy += ", or `git add` it: the agent then gets only the files that git tracks"
        raise InputError(
            f"{where}: the agent could read {shown}, which holds {holders[shown]}. {remedy}"
        )


def _checked_files(files: dict[str, str], where: str) -> dict[str, str]:
    checked: dict[str, str] = {}
    for name, text in files.items():
        if "\\" in name:
            raise InputError(f"{where}: write {name!r} with / between its folders")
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


def _texts_in(folder: Path, where: str) -> dict[str, str]:
    """Read at once, so that a resumed run notices when they have changed."""
    blobs, texts = BlobsInMemory(), {}
    try:
        tree = snapshot(folder, blobs)
    except WorkspaceError as error:
        raise InputError(f"{where}: {error}") from error
    for path, entry in tree.items():
        try:
            texts[path] = blobs.get(entry.digest).decode()
        except UnicodeDecodeError as error:
            raise InputError(f"{where}: {folder / path} is not UTF-8 text") from error
        if entry.mode == LINK:
            raise InputError(f"{where}: {folder / path} is a link")
    if not texts:
        raise InputError(f"{where}: {folder} holds no files")
    return texts
