"""What the engine gives an attempt, and stand-ins for a program that calls a runtime itself."""

import time
import weakref
from argparse import Namespace
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from ksi.llm.chat import Unmetered
from ksi.models import TaskSpec
from ksi.protocols import AttemptControl
from ksi.sandbox import files
from ksi.sandbox.backends import sandbox_factory
from ksi.sandbox.base import SandboxFactory
from ksi.sandbox.blobs import BlobsInMemory
from ksi.tasks.environment import TaskEnvironment
from ksi.tasks.registry import source_of
from ksi.text import digest


@dataclass(frozen=True)
class AttemptContext:
    workspace: Path
    prompt: str
    memory: str
    environment: TaskEnvironment
    sandbox_factory: SandboxFactory
    seed: int
    control: AttemptControl


class StandIns:
    """Fills in the keywords that a call of `run_task` left out."""

    def __init__(self, args: Namespace, *, containers_only: bool) -> None:
        self._args = args
        self._sandboxes = cache(partial(sandbox_factory, args, containers_only=containers_only))
        self._workspaces = ExitStack()
        weakref.finalize(self, self._workspaces.close)

    def complete(
        self, task: TaskSpec, generation: int, memory: str, given: Mapping[str, Any]
    ) -> AttemptContext:
        environment = given.get("environment") or source_of(task).environment(task, self._args)
        seed = given.get("seed")
        if seed is None:
            seed = int(digest(self._args.seed, task.id, generation)[:7], 16)
        return AttemptContext(
            workspace=given.get("workspace") or self._workspace(environment, memory),
            prompt=given.get("prompt") or _prompt(task, bool(memory), generation),
            memory=memory.strip(),
            environment=environment,
            sandbox_factory=given.get("sandbox_factory") or self._sandboxes(),
            seed=seed,
            control=given.get("control") or Unsupervised(self._time_limit(environment)),
        )

    def close(self) -> None:
        self._workspaces.close()

    def _workspace(self, environment: TaskEnvironment, memory: str) -> Path:
        workspace = self._workspaces.enter_context(files.temporary_workspace())
        blobs = BlobsInMemory()
        folder = environment.starting_folder()
        tree = files.starting_tree(folder, environment.starting_files(), blobs)
        files.materialise(tree, workspace / "repo", blobs)
        notes = {"TASK.md": _task_markdown(environment.task), "MEMORY.md": memory}
        files.materialise(files.tree_of(notes, blobs), workspace, blobs)
        return workspace

    def _time_limit(self, environment: TaskEnvironment) -> float | None:
        limit: float = self._args.runtime_timeout_sec
        return environment.time_limit_sec() if limit < 0 else limit or None


def _task_markdown(task: TaskSpec) -> str:
    builder = source_of(task).task_markdown_builder
    return builder(task) if builder else task.prompt


def _prompt(task: TaskSpec, has_memory: bool, generation: int) -> str:
    if builder := source_of(task).execution_prompt_builder:
        return builder(task, has_memory=has_memory, generation=generation)
    return _task_markdown(task)


class Unsupervised(Unmetered):
    """The control of an attempt that belongs to no run: it has only a deadline."""

    def __init__(self, limit_sec: float | None) -> None:
        self._deadline = None if limit_sec is None else time.monotonic() + limit_sec

    def seconds_left(self) -> float | None:
        return None if self._deadline is None else self._deadline - time.monotonic()

    def search(self, query: str) -> str:
        return "This attempt has no memory to search."

    def journal(self) -> list[Any]:
        return []

    def record(self, step: int, entry: Any) -> None:
        """Nothing resumes such an attempt."""
