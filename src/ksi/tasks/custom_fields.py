"""The keys of a custom task, as its author writes them."""

import json
import posixpath
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from ksi.errors import InputError
from ksi.files.inputs import ModelT, normalize_keys, validated
from ksi.sandbox.base import WORKSPACE

COMMIT_KEYS = ("commit", "solution_commit", "setup_commit")
_TEXTS = ("prompt", "command", "workspace_dir", "image", "dockerfile", "setup", "setup_files")

SecretFiles = dict[str, str | None] | str | list[str]
"""Files with their text, the name of a folder, or paths in the task's `solution_commit`."""


class _Fields(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    @field_validator(*_TEXTS, *COMMIT_KEYS, "source", check_fields=False)
    @classmethod
    def _is_usable_text(cls, text: str) -> str:
        if not text.strip():
            raise InputError("must not be empty")
        if "\0" in text:
            raise InputError("must not hold a NUL character")
        return text

    @field_validator("command", "setup", check_fields=False)
    @classmethod
    def _has_plain_line_ends(cls, script: str) -> str:
        """A shell takes a carriage return for a part of the line's last word."""
        return script.replace("\r\n", "\n").removesuffix("\r")

    @field_validator("hidden_files", "reference", mode="before", check_fields=False)
    @classmethod
    def _is_files_or_text(cls, value: Any) -> Any:
        if isinstance(value, list) and all(isinstance(path, str) for path in value):
            return value
        texts = value.values() if isinstance(value, dict) else [value]
        if not all(isinstance(text, str | None) for text in texts):
            raise InputError("must be {relative path: text}, or the name of a folder")
        return value


class GradingFields(_Fields):
    command: str
    timeout_sec: float = Field(300.0, gt=0)
    feedback: Literal["output", "none"] | None = None
    hidden_files: SecretFiles = {}
    known_failures: list[str] = []
    min_passed: int | None = Field(None, ge=1)
    protected: list[str] | None = None
    env: list[str] = []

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

    @field_validator("protected", mode="before")
    @classmethod
    def _may_be_one_glob(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("env", mode="before")
    @classmethod
    def _are_names(cls, value: Any) -> Any:
        names = value.replace(",", " ").split() if isinstance(value, str) else value
        if not isinstance(names, list) or not all(str(it).isidentifier() for it in names):
            raise InputError('must list names of your variables, as in ["JUDGE_TOKEN"]')
        return names

    @field_validator("protected")
    @classmethod
    def _stay_inside(cls, globs: list[str]) -> list[str]:
        for glob in globs:
            if not glob.strip() or ".." in glob.split("/") or glob.startswith("!"):
                raise InputError(f"{glob!r} must name files of the repo, without '..' or '!'")
        return globs


class MountFields(_Fields):
    source: str
    target: str

    @field_validator("target")
    @classmethod
    def _is_a_place_of_its_own(cls, target: str) -> str:
        place = posixpath.normpath(f"/{target.lstrip('/')}")
        if not target.startswith("/") or place == "/" or "\0" in target:
            raise InputError(f"{target!r} must be an absolute path, such as /data")
        if f"{place}/".startswith(f"{WORKSPACE}/"):
            raise InputError(f"{target!r} must lie outside {WORKSPACE}")
        return place


class MinedFields(_Fields):
    message: str = ""
    commands: dict[str, str] = {}
    companions: dict[str, str] = {}


class TaskFields(_Fields):
    task_id: Any
    prompt: str
    files: dict[str, str] = {}
    workspace_dir: str | None = None
    commit: str | None = None
    solution_commit: str | None = None
    setup_commit: str | None = None
    include_ignored: list[str] = []
    eval: dict[str, Any] = {}
    rubric: str | None = None
    answer_only: bool = False
    tags: dict[str, str | bool | int | float | list[str]] = {}
    passes_untouched: bool = False
    toolchains: list[str] = []
    image: str | None = None
    dockerfile: str | None = None
    network: bool = False
    setup: str | None = None
    setup_files: str | None = None
    mounts: list[dict[str, Any]] = []
    reference: SecretFiles = {}
    mined: MinedFields | None = None

    @field_validator("toolchains", "include_ignored", mode="before")
    @classmethod
    def _may_be_one_pattern(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("eval", mode="before")
    @classmethod
    def _is_an_object(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            command = json.dumps(value if isinstance(value, str) else "pytest")
            raise InputError(f'must be an object, as in {{"command": {command}}}')
        return value

    @field_validator("image")
    @classmethod
    def _is_one_word(cls, image: str) -> str:
        if len(image.split()) > 1 or image.strip().startswith(("-", ".", "/")):
            raise InputError(f"{image!r} is no name of an image; a path goes in `dockerfile`")
        return image.strip()

    @field_validator("mounts", mode="before")
    @classmethod
    def _may_be_spelt_as_for_docker(cls, mounts: Any) -> Any:
        if not isinstance(mounts, list):
            raise InputError('must be a list, as in [{"source": "data", "target": "/data"}]')
        return [_split_mount(each) if isinstance(each, str) else each for each in mounts]


def parse(model: type[ModelT], data: dict[str, Any], where: str) -> ModelT:
    return validated(model, normalize_keys(data, where, model.model_fields), where)


def _split_mount(text: str) -> dict[str, str]:
    if text.endswith(":rw"):
        raise InputError(f"{text!r}: a mount is always read-only")
    source, _, target = text.removesuffix(":ro").rpartition(":")
    return {"source": source or target, "target": target}
