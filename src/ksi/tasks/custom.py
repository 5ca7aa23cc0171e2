"""The `custom` source: the user's own tasks, from a file of JSON records."""

import os
import re
import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from ksi.config.settings import GenerationConfig
from ksi.errors import InputError, WorkspaceError
from ksi.files.inputs import (
    Record,
    json_values,
    normalize_id,
    normalize_key,
    parse_records,
    read_text,
)
from ksi.models import COLUMNS_KEY, TaskSpec
from ksi.sandbox.backends import PRIVATE_PATHS
from ksi.sandbox.base import Mount, SandboxFactory, SandboxSpec
from ksi.sandbox.engines import reads_its_folder
from ksi.tasks import mined
from ksi.tasks.custom_fields import (
    COMMIT_KEYS,
    GradingFields,
    MountFields,
    SecretFiles,
    TaskFields,
    parse,
)
from ksi.tasks.environment import Reference, TaskEnvironment
from ksi.tasks.starting import add_inline_folder, is_inline_folder, origin_of
from ksi.text import clip
from ksi.workspace import checkouts, scanning
from ksi.workspace.trees import (
    LINK,
    BinaryFile,
    BlobsInMemory,
    files_of,
    folders_of,
    safe_relative_path,
)

FileContent = str | bytes | None
"""None stands for a file that is deleted."""

_DEFAULT_ARGS = GenerationConfig().to_args()
_TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx", ".xlsm", ".xls", ".ods")
_ANSWER_KEYS = {"answer", "target", "label", "ideal"}
_TABLE_HINT = "For a table of questions and answers, pass --task-source table"
_INSTALLER = r"(?:python3? -m )?pip3? install|apt-get|apk"
_PACKAGE_WORD = r"""-y|-q+|-U|--user|--quiet|--no-[\w-]+|['"]?\w[\w-]*(?:[=<>~]=[\d.]+)?['"]?"""
_INSTALLS_BY_NAME = re.compile(rf"(?:{_INSTALLER})(?: +(?:{_PACKAGE_WORD}))+")


def load_tasks(tasks_path: str | Path, **options: Any) -> list[TaskSpec]:
    """Read a JSON array or JSON lines of tasks. `docs/tasks.md` gives the format."""
    tasks = tasks_of(_read_records(tasks_path), tasks_path, options)
    for task in tasks:
        add_inline_folder(task)
    return tasks


def tasks_of(
    given: Iterable[Record], tasks_path: str | Path, options: Mapping[str, Any]
) -> list[TaskSpec]:
    """The tasks of records that stand in this file, or are going to."""
    tasks: dict[str, TaskSpec] = {}
    records: dict[str, Record] = {}
    secrets = {Path(tasks_path).resolve(): "the task file itself"}
    for record in given:
        task = _Reader(record, secrets).task()
        if first := records.get(task.id):
            raise InputError(f"{record.where}: the task_id {task.id!r} is also on {first.place}")
        tasks[task.id], records[task.id] = task, record
    private = {*secrets, *_run_files(Path(tasks_path), options)}
    holders = {place: what for path, what in secrets.items() for place in (path, *path.parents)}
    root_of = cache(checkouts.root_of)
    left_out = cache(lambda folder: sorted(str(it) for it in private if folder in it.parents))
    for task in tasks.values():
        where = records[task.id].where
        if folder := task.metadata.get("repo_path"):
            try:
                _settle_checkout(task.metadata, root_of(Path(folder)), left_out(Path(folder)))
            except WorkspaceError as error:
                raise InputError(f"{where}: workspace_dir {folder}: {error}") from error
        _check_apart(task, holders, secrets, where)
    return [*tasks.values()]


def is_table(path: str | Path) -> bool:
    """Whether the file holds rows of questions and answers, and not tasks of this source."""
    path = Path(os.path.expanduser(path))  # noqa: PTH111 (Path's raises on ~typo)
    if path.suffix.lower() in _TABLE_SUFFIXES:
        return True
    try:
        _, first = next(json_values(read_text(path), path), (0, None))
    except InputError:
        return False
    row = first[0] if first and isinstance(first, list) else first
    keys = set(map(normalize_key, row)) if isinstance(row, dict) else {"eval"}
    return "eval" not in keys and bool(keys & _ANSWER_KEYS or not keys & {"prompt", "task_id"})


def _read_records(path: str | Path) -> list[Record]:
    text = read_text(path)
    if text.lstrip("\ufeff \t\n")[:1] not in ("{", "[", ""):
        raise InputError(f"{path}: not JSON, since it starts with {text[:20]!r}. {_TABLE_HINT}")
    records = parse_records(text, path, TaskFields.model_fields)
    if records and _ANSWER_KEYS & set(map(normalize_key, records[0].data)):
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
        if fields.image and fields.dockerfile:
            raise InputError(f"{self._where}: give image or dockerfile, not both")
        if fields.files and fields.workspace_dir and not fields.commit:
            raise InputError(
                f"{self._where}: give files or workspace_dir, not both, unless the files are laid "
                "over a commit"
            )
        for key in (*COMMIT_KEYS, "include_ignored", "setup_files", "mined"):
            if getattr(fields, key) and not fields.workspace_dir:
                raise InputError(f"{self._where}: {key} needs a workspace_dir, the repository")
        given = {
            "task_source": "custom",
            "files": _checked_files(fields.files, f"{self._where}: files"),
            "repo_path": self._path(fields.workspace_dir, "workspace_dir", "folder"),
            "repo_commit": fields.commit,
            "repo_include_ignored": fields.include_ignored,
            "rubric": fields.rubric,
            "answer_only": fields.answer_only,
            COLUMNS_KEY: fields.tags,
            "passes_untouched": fields.passes_untouched,
            "toolchains": [self._toolchain(name) for name in fields.toolchains],
            "image": fields.image,
            "dockerfile": self._path(fields.dockerfile, "dockerfile", "file"),
            "network": fields.network,
            "setup": fields.setup,
            "setup_commit": fields.setup_commit,
            "mined": fields.mined and fields.mined.model_dump(),
            "mounts": self._mounts(fields.mounts),
        }
        if fields.setup_files:
            given["setup_files"] = self._secret_files(fields.setup_files, "setup_files", fields)
        if fields.answer_only and isinstance(fields.reference, str):
            given["reference_answer"] = fields.reference
        else:
            given["reference_files"] = self._secret_files(fields.reference, "reference", fields)
        metadata = {key: value for key, value in given.items() if value}
        return TaskSpec(task_id, prompt=fields.prompt, metadata=metadata | self._grading(fields))

    def _grading(self, fields: TaskFields) -> dict[str, Any]:
        if not fields.eval:
            return {}
        grading = parse(GradingFields, fields.eval, f"{self._where}: eval")
        hidden = self._secret_files(grading.hidden_files, "eval: hidden_files", fields)
        metadata = {
            "eval_command": grading.command,
            "eval_timeout_sec": grading.timeout_sec,
            "eval_feedback": grading.feedback,
            "eval_hidden_files": hidden or None,
            "eval_known_failures": grading.known_failures or None,
            "eval_min_passed": grading.min_passed,
            "eval_protected": grading.protected,
            "eval_env": grading.env or None,
        }
        return {key: value for key, value in metadata.items() if value is not None}

    def _toolchain(self, name: str) -> str:
        """A program's name stays as it is. Links stay too, since a virtual environment has them."""
        path = self._record.path.parent / Path(name).expanduser()
        return os.path.abspath(path) if "/" in name or name.startswith(".") else name  # noqa: PTH100

    def _mounts(self, given: list[dict[str, Any]]) -> list[dict[str, str]]:
        sources: dict[str, str] = {}
        for each in given:
            mount = parse(MountFields, each, f"{self._where}: mounts")
            if mount.target in sources:
                raise InputError(f"{self._where}: mounts: {mount.target!r} is given twice")
            sources[mount.target] = self._path(mount.source, "mounts: source", "file or folder")
        return [{"source": source, "target": target} for target, source in sources.items()]

    def _secret_files(
        self, given: SecretFiles, key: str, task: TaskFields
    ) -> dict[str, FileContent]:
        where = f"{self._where}: {key}"
        if isinstance(given, dict):
            return _checked_files(given, where)
        if isinstance(given, list):
            if not task.solution_commit:
                raise InputError(
                    f"{where}: must be {{relative path: text}}, or the name of a folder. "
                    "A list of paths needs a solution_commit to take them from"
                )
            repository = Path(self._path(task.workspace_dir, "workspace_dir", "folder"))
            return _committed_files(repository, task, given, where)
        folder = Path(self._path(given or ".", key, "folder"))
        if self._record.path.resolve().is_relative_to(folder):
            raise InputError(f"{where}: {given!r} must be a folder without the task file")
        self._secrets[folder] = f"the {key.removeprefix('eval: ')} of {self._record.place}"
        return _files_in(folder, where)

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


def _settle_checkout(metadata: dict[str, Any], root: Path | None, left_out: list[str]) -> None:
    """A branch or tag becomes a commit now, so that it cannot move during the run."""
    if name := metadata.get("repo_commit"):
        metadata["repo_commit"] = checkouts.resolve_commit(Path(metadata["repo_path"]), name)
    if for_setup := metadata.get("setup_commit"):
        metadata["setup_commit"] = checkouts.resolve_commit(Path(metadata["repo_path"]), for_setup)
    if root or name:
        metadata["repo_left_out"] = left_out


def _check_apart(
    task: TaskSpec, holders: Mapping[Path, str], secrets: Collection[Path], where: str
) -> None:
    environment = CustomEnvironment(task, _DEFAULT_ARGS)
    folder = environment.starting_folder()
    for shown in [*environment.shown_whole(), *([folder] if folder and folder in secrets else [])]:
        if shown not in holders:
            continue
        remedy = "Move what the agent may see into a folder of its own"
        if shown == folder and folder not in secrets:
            remedy += ", or run `git init` there: of a checkout, KSI leaves such files out"
        raise InputError(
            f"{where}: the agent could read {shown}, which holds {holders[shown]}. {remedy}"
        )


def _checked_files(files: Mapping[str, str | None], where: str) -> dict[str, FileContent]:
    checked: dict[str, FileContent] = {}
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
    written = {path for path, text in checked.items() if text is not None}
    if clashes := folders_of(written) & written:
        raise InputError(f"{where}: {min(clashes)!r} is both a file and a folder")
    return checked


def _files_in(folder: Path, where: str) -> dict[str, FileContent]:
    """Read at once, so that a resumed run notices when they have changed."""
    blobs, dropped = BlobsInMemory(), scanning.Dropped()
    try:
        tree = files_of(scanning.snapshot(folder, blobs, dropped))
    except WorkspaceError as error:
        raise InputError(f"{where}: {error}") from error
    links = {path: "a link" for path, entry in tree.items() if entry.mode == LINK}
    for path, reason in (dropped | links).items():
        if reason not in (scanning.HISTORY, scanning.CACHE):
            raise InputError(f"{where}: {clip(str(folder / path), 300)} is {reason}")
    if not tree:
        raise InputError(f"{where}: {folder} holds no files")
    return {path: _as_text_if_possible(blobs.get(entry.digest)) for path, entry in tree.items()}


def _committed_files(
    repository: Path, task: TaskFields, paths: list[str], where: str
) -> dict[str, FileContent]:
    """These paths as the solution's commit has them. One that it has removed is deleted."""

    def files_at(name: str | None) -> dict[str, checkouts.Committed]:
        return checkouts.files_at(repository, checkouts.resolve_commit(repository, name or "HEAD"))

    try:
        solved = files_at(task.solution_commit)
        present = {path: solved[path] for path in paths if path in solved}
        deleted = [path for path in paths if path not in solved]
        if deleted and (unknown := set(deleted) - files_at(task.commit).keys()):
            raise InputError(f"{where}: neither commit has a file {min(unknown)!r}")
        if links := [path for path, file in present.items() if file.mode == LINK]:
            raise InputError(f"{where}: {links[0]!r} is a link")
        files = {path: _as_text_if_possible(data) for path, data in checkouts.contents(present)}
    except WorkspaceError as error:
        raise InputError(f"{where}: {error}") from error
    return dict.fromkeys(deleted) | files


def _as_text_if_possible(data: bytes) -> FileContent:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return BinaryFile(data)


class CustomEnvironment(TaskEnvironment):
    def starting_folder(self) -> Path | None:
        folder = super().starting_folder()
        return None if folder and is_inline_folder(folder) else folder

    def starting_files(self) -> Mapping[str, str | bytes]:
        return dict(self.task.metadata.get("files") or {})

    def sandbox_spec(self) -> SandboxSpec:
        metadata = self.task.metadata
        spec = SandboxSpec(
            image=metadata.get("image"),
            dockerfile=metadata.get("dockerfile"),
            network=bool(metadata.get("network")),
            mounts=tuple(Mount(**each) for each in metadata.get("mounts", ())),
            setup=metadata.get("setup"),
        )
        if not spec.setup or _reads_no_file(spec.setup):
            return spec
        origin = origin_of(self)
        if origin and (commit := metadata.get("setup_commit")):
            origin = replace(origin, commit=commit)
        files = metadata.get("setup_files") or self.starting_files()
        return replace(spec, setup_files=files, setup_folder=origin)

    def host_paths(self) -> Sequence[Path]:
        return [*super().host_paths(), *self._mounted_or_built()]

    def shown_whole(self) -> list[Path]:
        """The host's folders of which the agent gets everything. Of a checkout it gets a part."""
        is_checkout = "repo_left_out" in self.task.metadata
        return self._mounted_or_built() if is_checkout else [*self.host_paths()]

    def _mounted_or_built(self) -> list[Path]:
        spec = self.sandbox_spec()
        paths = [Path(mount.source) for mount in spec.mounts]
        if spec.dockerfile:
            dockerfile = Path(spec.dockerfile)
            paths.append(dockerfile.parent if reads_its_folder(dockerfile) else dockerfile)
        return paths

    def check(self, sandbox_factory: SandboxFactory) -> None:
        private = {
            f"--{name.replace('_', '-')}": getattr(self.args, name, None) for name in PRIVATE_PATHS
        }
        private["the other attempts' workspaces"] = tempfile.gettempdir()
        for shown in self.shown_whole():
            for what, path in private.items():
                if path and Path(path).resolve().is_relative_to(shown.resolve()):
                    raise InputError(
                        f"task {self.task.id!r}: its agent could read {shown}, which holds {what} "
                        f"({path}). Choose a place outside that folder for it"
                    )

    def reference(self) -> Reference | None:
        files = self.task.metadata.get("reference_files") or {}
        answer = self.task.metadata.get("reference_answer") or ""
        return Reference(files=files, output=answer) if files or answer else None

    def reference_text(self, *, with_solution: bool) -> str:
        metadata = self.task.metadata
        if "mined" not in metadata:
            return super().reference_text(with_solution=with_solution)
        solved, commit = metadata.get("reference_files", {}), metadata.get("repo_commit", "HEAD")
        start = mined.texts_at(Path(metadata["repo_path"]), commit, solved)
        start |= metadata.get("files", {})
        message = metadata["mined"]["message"]
        return mined.real_change(message, start, solved, with_code=with_solution)

    def background(self) -> str:
        metadata = self.task.metadata
        return mined.background(Path(metadata["repo_path"])) if "mined" in metadata else ""

    def commands(self) -> Mapping[str, str]:
        return dict(self.task.metadata.get("mined", {}).get("commands", {}))

    def companions(self) -> Mapping[str, str]:
        return dict(self.task.metadata.get("mined", {}).get("companions", {}))


def _reads_no_file(setup: str) -> bool:
    """Such a setup runs without the starting files, so all tasks that have it share one run."""
    return all(_INSTALLS_BY_NAME.fullmatch(part.strip()) for part in setup.split("&&"))
