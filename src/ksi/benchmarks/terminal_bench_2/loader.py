"""Reads tasks in Harbor's format, and names the parts of it that KSI does not implement."""

import hashlib
import json
import logging
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from ksi.errors import InputError
from ksi.files.inputs import read_bytes, read_text, read_toml, validated
from ksi.models import TaskSpec
from ksi.tasks.selection import provenance_of, read_id_file
from ksi.text import digest

log = logging.getLogger(__name__)

_UNSUPPORTED_KEYS = (
    *("steps", "artifacts", "multi_step_reward_strategy", "agent.allowed_hosts"),
    *("verifier.environment", "verifier.collect", "verifier.allowed_hosts"),
    *("environment.gpu_types", "environment.tpu", "environment.mcp_servers"),
    *("environment.skills_dir", "environment.allowed_hosts"),
)
_DESCRIPTIVE_KEYS = (
    *("version", "schema_version", "task", "metadata", "source"),
    *("environment.storage", "environment.storage_mb"),
)
_MEGABYTES = {"G": 1024, "M": 1, "K": 1 / 1024}
_CANARY_LINES = re.compile(r"\A(?:[ \t]*(?:<!--.*canary.*-->|#.*canary.*)[ \t]*(?:\n|\Z))*", re.I)
_IDLE = ("sh", "-c", "sleep infinity")
_STAGE = re.compile(r"^[ \t]*FROM[ \t]+(?:--\S+[ \t]+)*\S+(?:[ \t]+AS[ \t]+\S+)?\s*$", re.I | re.M)
_ENTRYPOINT = re.compile(r"^[ \t]*ENTRYPOINT[ \t]+([^=\s].*)", re.I | re.M)


def _megabytes(size: object) -> int | None:
    if size is None:
        return None
    if not (match := re.fullmatch(r"(\d{1,15}(?:\.\d*)?) *([GMK])", str(size).strip().upper())):
        raise InputError(f'expected a size such as "2G" or "512M", got {size!r}')
    return int(float(match[1]) * _MEGABYTES[match[2]])


Positive = Annotated[float, Field(gt=0)]
Seconds = Annotated[float, Field(ge=0)]
NetworkMode = Literal["public", "no-network", "allowlist"]


class _Table(BaseModel):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False, coerce_numbers_to_str=True)


class Healthcheck(_Table):
    command: str
    interval_sec: Seconds = 5.0
    timeout_sec: Positive = 30.0
    start_period_sec: Seconds = 0.0
    start_interval_sec: Seconds = 5.0
    retries: int = 3


class Agent(_Table):
    timeout_sec: Positive | None = None
    user: str | None = None
    network_mode: NetworkMode | None = None


class Verifier(_Table):
    timeout_sec: Positive = 600.0
    user: str | None = None
    env: dict[str, str] = {}
    network_mode: NetworkMode | None = None
    environment_mode: Literal["shared", "separate"] = "shared"


class Solution(_Table):
    env: dict[str, str] = {}


class Environment(_Table):
    docker_image: str | None = None
    build_timeout_sec: Positive = 600.0
    os: str = "linux"
    cpus: Positive | None = None
    gpus: int = 0
    memory_mb: Annotated[int, Field(gt=0)] | None = None
    memory: Annotated[int | None, BeforeValidator(_megabytes)] = None
    workdir: str | None = None
    env: dict[str, str] = {}
    healthcheck: Healthcheck | None = None
    network_mode: NetworkMode | None = None
    allow_internet: bool = True

    @property
    def network(self) -> NetworkMode:
        return self.network_mode or ("public" if self.allow_internet else "no-network")


class Settings(_Table):
    agent: Agent = Agent()
    verifier: Verifier = Verifier()
    solution: Solution = Solution()
    environment: Environment = Environment()

    def unsupported(self) -> list[str]:
        """The features of the format that this task uses and that we lack."""
        given = [key for key, value in _other_keys(self) if value not in (0, "", [])]
        found = [key for key in given if key in _UNSUPPORTED_KEYS]
        network = self.environment.network
        uses = {
            "environment.gpus": self.environment.gpus > 0,
            f'environment.os = "{self.environment.os}"': self.environment.os.lower() != "linux",
            'environment.network_mode = "allowlist"': network == "allowlist",
            "agent.network_mode": self.agent.network_mode not in (None, network),
            "verifier.network_mode": self.verifier.network_mode not in (None, network),
            'verifier.environment_mode = "separate"': self.verifier.environment_mode == "separate",
        }
        return found + [feature for feature, used in uses.items() if used]


def read_settings(path: Path) -> dict[str, Any]:
    """The checked content of a `task.toml`, without the parts that only describe the task."""
    data = read_toml(path)
    settings = validated(Settings, data, str(path))
    sizes = {settings.environment.memory, settings.environment.memory_mb} - {None}
    if len(sizes) > 1:
        raise InputError(f"{path}: environment.memory and environment.memory_mb disagree")
    for key, _ in _other_keys(settings):
        if key not in _UNSUPPORTED_KEYS + _DESCRIPTIVE_KEYS:
            log.warning("%s: Harbor ignores the unknown key %s, and so do we", path, key)
    return {key: value for key, value in data.items() if key not in _DESCRIPTIVE_KEYS}


def _other_keys(table: BaseModel, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in table:
        if isinstance(value, BaseModel):
            yield from _other_keys(value, f"{prefix}{name}.")
        elif name not in type(table).model_fields:
            yield prefix + name, value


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
    source = provenance_of(path).get("source_path")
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


def entrypoint_command(dockerfile: Path) -> str:
    """What the entrypoint of the Dockerfile's last stage runs. Empty if it sets none."""
    text = re.sub(r"\\[ \t]*\n", "", read_text(dockerfile)) if dockerfile.is_file() else ""
    *_, argument = "", *_ENTRYPOINT.findall(_STAGE.split(text)[-1])
    words = _words(argument) if argument else []
    return shlex.join([*words, *_IDLE]) if any(words) else ""


def _words(argument: str) -> list[str]:
    """As for Docker, whatever is not a JSON list is a shell command."""
    try:
        words = json.loads(argument)
    except ValueError:
        words = None
    return [*map(str, words)] if isinstance(words, list) else ["/bin/sh", "-c", argument]
