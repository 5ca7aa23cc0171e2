"""What a task's sandbox starts with: where its files come from, and its spec under the flags."""

import json
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

from ksi.models import TaskSpec
from ksi.sandbox.backends import PRIVATE_PATHS
from ksi.sandbox.base import SandboxSpec
from ksi.sandbox.toolchains import with_toolchains
from ksi.tasks.environment import TaskEnvironment
from ksi.tasks.registry import source_of
from ksi.text import digest
from ksi.workspace.starting import HiddenContent, HiddenFiles
from ksi.workspace.temporary import make_temporary_folder
from ksi.workspace.trees import Origin
from ksi.workspace.writing import overlay

ORIGIN_KEYS = ("repo_commit", "repo_include_ignored", "repo_left_out")
"""The keys of a task's metadata that say which files of its `repo_path` it starts with."""
_HOLDER = "ksi-inline-files"


def origin_of(environment: TaskEnvironment) -> Origin | None:
    """Where a task's files come from. The run's own files and workspaces are left out."""
    if (folder := environment.starting_folder()) is None:
        return None
    commit, include_ignored, left_out = map(environment.task.metadata.get, ORIGIN_KEYS)
    own = [getattr(environment.args, name, None) for name in PRIVATE_PATHS]
    private = [*filter(None, own), *(left_out or ()), tempfile.gettempdir()]
    return Origin(
        folder.resolve(),
        commit,
        tuple(include_ignored or ()),
        frozenset(Path(each).resolve() for each in private),
    )


def hidden_by_folder(tasks: Iterable[TaskSpec]) -> dict[Path, HiddenContent]:
    """For each starting folder, the hidden files and references of the tasks that start from it."""
    found: dict[str, list[HiddenFiles]] = {}
    for task in tasks:
        groups = (task.metadata.get(key) or {} for key in ("eval_hidden_files", "reference_files"))
        files = [(path, content or "") for group in groups for path, content in group.items()]
        if files and (folder := task.metadata.get("repo_path")):
            found.setdefault(folder, []).append(HiddenFiles(task.id, task.prompt, files))
    return {Path(folder).resolve(): HiddenContent(hidden) for folder, hidden in found.items()}


def sandbox_spec_of(environment: TaskEnvironment) -> SandboxSpec:
    """The task's spec under the run's flags. A source that `is_offline` never gets the network."""
    spec, args, task = environment.sandbox_spec(), environment.args, environment.task
    wanted = spec.network or getattr(args, "allow_network", False)
    spec = replace(spec, network=wanted and not source_of(task).is_offline)
    # A task that brings an image has its own programs.
    shared = () if spec.needs_container else getattr(args, "toolchains", ())
    if names := [*task.metadata.get("toolchains", ()), *shared]:
        return with_toolchains(spec, names, mounted=getattr(args, "sandbox", None) != "local")
    return spec


def add_inline_folder(task: TaskSpec) -> None:
    """Write a task's inline `files` to a folder, and name it as `repo_path` for plugins.

    The folder lasts as long as the process, and a second load of the task gets the same one.
    """
    if (files := task.metadata.get("files")) and "repo_commit" not in task.metadata:
        folder = _holder() / digest(json.dumps([task.id, files]))[:32]
        if not folder.is_dir():
            folder.mkdir(parents=True, exist_ok=True)
            overlay(files, folder)
        task.metadata["repo_path"] = str(folder)


def is_inline_folder(folder: Path) -> bool:
    """Whether `add_inline_folder` made it. KSI itself reads the task's `files` instead."""
    return folder.parent.name == _HOLDER


@cache
def _holder() -> Path:
    return make_temporary_folder() / _HOLDER
