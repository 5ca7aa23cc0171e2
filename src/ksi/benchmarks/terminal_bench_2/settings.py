"""The part of Harbor's `task.toml` that we implement, and the names of what we do not."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from ksi.errors import InputError
from ksi.files.inputs import read_toml
from ksi.tasks.records import validated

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
