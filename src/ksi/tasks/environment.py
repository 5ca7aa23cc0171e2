"""The hook through which a task source shapes the place where its tasks are attempted."""

from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from ksi.agent.tool import SendBack, Tool
from ksi.errors import InputError
from ksi.models import TaskSpec
from ksi.sandbox.base import Sandbox, SandboxFactory, SandboxSpec
from ksi.tasks.protection import matches, protected_by_default


@dataclass(frozen=True)
class Reference:
    """A known solution, which `ksi validate` puts in the agent's place.

    `files` are laid over `repo/`, where None deletes a file. Then `act` runs in the live sandbox,
    and `output` is the final message.
    """

    files: Mapping[str, str | bytes | None] = field(default_factory=dict)
    act: Callable[[Sandbox], None] | None = None
    output: str = ""


class TaskEnvironment:
    """One task's surroundings. Subclass it, and name the class as a source's `environment`.

    Each attempt and each grading builds its own instance, so it may keep an attempt's state.
    `args` holds the run's options.
    """

    def __init__(self, task: TaskSpec, args: Namespace) -> None:
        self.task = task
        self.args = args

    @property
    def answer_only(self) -> bool:
        """Whether the model just answers, with no tools and no sandbox."""
        return bool(self.task.metadata.get("answer_only"))

    def time_limit_sec(self) -> float | None:
        """The task's own limit, which applies when `--runtime-timeout-sec` is negative."""
        return None

    def sandbox_spec(self) -> SandboxSpec:
        return SandboxSpec()

    def check(self, sandbox_factory: SandboxFactory) -> None:
        """Raise a `KsiError` if this machine cannot run the task. Precedes any model call."""

    def starting_folder(self) -> Path | None:
        """The folder whose content `repo/` starts with. Its git history is left out."""
        folder = self.task.metadata.get("repo_path")
        return Path(folder) if folder else None

    def starting_files(self) -> Mapping[str, str | bytes]:
        """More starting files, by relative path."""
        return {}

    def host_paths(self) -> Sequence[Path]:
        """The files and folders that the task's metadata names. A Ray worker gets a copy."""
        return [*filter(None, [self.starting_folder()])]

    def keywords(self) -> str:
        """Words that tell this task from others, drawn only from what its solver can see.

        Lessons and peers are found by them. If empty, the starting files supply them.
        """
        return ""

    def prepare(self, sandbox: Sandbox) -> None:
        """Runs in the started sandbox, before the agent does."""

    def tools(self, sandbox: Sandbox) -> list[Tool]:
        """Tools that the agent gets besides the usual ones."""
        return []

    def on_submit(
        self, sandbox: Sandbox, answer: str, sandbox_factory: SandboxFactory
    ) -> SendBack | None:
        """Runs when the agent gives its final message, and may send it back to work."""
        return None

    def capture(self, sandbox: Sandbox) -> dict[str, Any]:
        """Runs last in the live sandbox. Its JSON result joins the attempt's `runtime_meta`."""
        return {}

    def is_protected(self, path: str, *, existed: bool) -> bool:
        """Whether a change to this file of `repo/` is undone before grading, and flagged.

        A task that a command grades protects its `eval_protected` globs, or else its tests.
        """
        if (globs := self.task.metadata.get("eval_protected")) is not None:
            return matches(path, globs)
        by_command = bool(self.task.metadata.get("eval_command"))
        return by_command and protected_by_default(path, existed=existed)

    def reference(self) -> Reference | None:
        return None

    def reference_text(self, *, with_solution: bool) -> str:
        """What the learner reads of the reference, beside an attempt.

        `with_solution` is `--learn-from-references`. Without it, nothing may give the task away.
        """
        if not (with_solution and (reference := self.reference())):
            return ""
        files = (f"{path}:\n{it}" for path, it in reference.files.items() if isinstance(it, str))
        return "\n".join([reference.output, *files])

    def background(self) -> str:
        """What the learner should know of where this task comes from. No agent reads it."""
        return ""

    def commands(self) -> Mapping[str, str]:
        """Commands that were seen to work here, by purpose. They become a run's first lesson."""
        return {}

    def companions(self) -> Mapping[str, str]:
        """Paths that most real fixes changed too, each with how many did. They become a lesson."""
        return {}


def defines(environment: TaskEnvironment, *hooks: str) -> bool:
    """Whether the environment's class overrides any of these methods."""
    kind = type(environment)
    return any(getattr(kind, name) is not getattr(TaskEnvironment, name) for name in hooks)


class UnloadedEnvironment(TaskEnvironment):
    """For a task that names a source, but lacks what the source needs to set up a sandbox."""

    def __init__(self, task: TaskSpec, args: Namespace, *, missing_key: str) -> None:
        super().__init__(task, args)
        self._missing_key = missing_key

    def sandbox_spec(self) -> SandboxSpec:
        raise InputError(
            f"task {self.task.id!r} has no {self._missing_key!r} in its metadata: load it with the "
            f"task source {self.task.metadata['task_source']!r}, or use your own runtime"
        )


@runtime_checkable
class ChecksTasks(Protocol):
    """An optional hook of a runtime or an evaluator, called for each task before any model call."""

    def check_task(
        self, task: TaskSpec, environment: TaskEnvironment, sandbox_factory: SandboxFactory, /
    ) -> None:
        """Raise a `KsiError` if this component cannot handle the task on this machine."""


@runtime_checkable
class GradesApart(Protocol):
    """An optional hook of an evaluator whose sandbox needs more than the attempt's."""

    def sandbox_spec(self, task: TaskSpec, /) -> SandboxSpec:
        """A cluster reserves its processors and memory for each grading."""
