"""Reads tasks in Harbor's format."""

import hashlib
import re
from pathlib import Path

from ksi.benchmarks.terminal_bench_2.entrypoint import entrypoint_command
from ksi.benchmarks.terminal_bench_2.settings import Settings, read_settings
from ksi.errors import InputError
from ksi.files.inputs import normalize_keys, read_bytes, read_json, read_text
from ksi.models import TaskSpec
from ksi.tasks.selection import read_id_file
from ksi.text import digest

_CANARY_LINES = re.compile(r"\A(?:[ \t]*(?:<!--.*canary.*-->|#.*canary.*)[ \t]*(?:\n|\Z))*", re.I)


def load_tasks(tasks_path: Path) -> list[TaskSpec]:
    folders = _folders_in(tasks_path) if tasks_path.is_dir() else _folders_of_map(tasks_path)
    return [_load(folder) for folder in folders]


def _folders_in(path: Path) -> list[Path]:
    if _is_task(path):
        return [path.resolve()]
    folders = sorted(each.absolute() for each in path.iterdir() if _is_task(each))
    if not folders:
        raise InputError(f"{path} holds no task folders: each has task.toml and instruction.md")
    return folders


def _is_task(folder: Path) -> bool:
    return (folder / "task.toml").exists() or (folder / "instruction.md").exists()


def _folders_of_map(path: Path) -> list[Path]:
    data = read_json(path)
    source = normalize_keys(data, str(path)).get("source_path") if isinstance(data, dict) else None
    if not isinstance(source, str):
        raise InputError(f'{path}: a map needs "source_path", the folder of the task folders')
    root = _locate(Path(source).expanduser(), path)
    present = {folder.name: folder for folder in _folders_in(root)}
    ids = read_id_file(path)
    if missing := [task_id for task_id in ids if task_id not in present]:
        raise InputError(
            f"{path}: {root} lacks {len(missing)} of its tasks, such as {missing[0]!r}"
        )
    return [present[task_id] for task_id in ids]


def _locate(source: Path, map_path: Path) -> Path:
    """A published map's path starts at the root of the repository that holds the map."""
    beside, *above = map_path.absolute().parents
    for start in (beside, Path.cwd(), *above):
        if (start / source).is_dir():
            return start / source
    raise InputError(
        f"{map_path}: found no folder {source} beside the map, above it or in the current folder. "
        "Put the tasks there, or give their folder as --tasks-path and the map as --task-map-path"
    )


def _load(folder: Path) -> TaskSpec:
    data = read_settings(folder / "task.toml")
    settings = Settings.model_validate(data)
    # Refused only once selected, so that such a task does not keep the others from running.
    unsupported = settings.unsupported() + _unsupported_files(folder, settings)
    metadata = {"task_dir": str(folder), "settings": data, "unsupported": unsupported}
    if unsupported:
        return TaskSpec(folder.name, metadata={**metadata, "settings": {}})
    needed = ["tests/test.sh"]
    if not settings.environment.docker_image:
        needed.append("environment/Dockerfile")
    if missing := [name for name in needed if not (folder / name).is_file()]:
        raise InputError(f"{folder}: the task has no {' and no '.join(missing)}")
    instruction = _CANARY_LINES.sub("", read_text(folder / "instruction.md")).lstrip("\n")
    if not instruction.strip():
        raise InputError(f"{folder / 'instruction.md'}: the instruction is empty")
    metadata["content_digest"] = _content_digest(folder)
    return TaskSpec(folder.name, prompt=instruction, metadata=metadata)


def _unsupported_files(folder: Path, settings: Settings) -> list[str]:
    names = ("environment/docker-compose.yaml", "**/.harborignore")
    found = [str(path.relative_to(folder)) for name in names for path in folder.glob(name)]
    dockerfile = folder / "environment/Dockerfile"
    loose_files = not dockerfile.exists() and any(folder.glob("environment/*"))
    if settings.environment.docker_image and loose_files and not found:
        found.append("files in environment/ without a Dockerfile")
    if settings.agent.user and entrypoint_command(dockerfile):
        found.append("an ENTRYPOINT together with agent.user")
    return found


def _content_digest(folder: Path) -> str:
    """With it, a resumed run notices that the tests or the image's recipe have changed."""
    paths = sorted([*folder.glob("tests/**/*"), *folder.glob("environment/**/*")])
    return digest(
        *(
            (path.relative_to(folder).as_posix(), hashlib.sha256(read_bytes(path)).hexdigest())
            for path in paths
            if path.is_file() and "__pycache__" not in path.parts
        )
    )
