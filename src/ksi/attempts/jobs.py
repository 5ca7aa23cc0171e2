"""Attempting and grading as jobs: plain data in, plain data out, and no access to the store."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from ksi.errors import StoreError
from ksi.eval.forgery import Baseline
from ksi.llm.chat import Unmetered
from ksi.memory.attempts import Attempt, Grade
from ksi.models import TaskSpec
from ksi.protocols import AttemptControl
from ksi.text.templates import Replacements, current_replacements
from ksi.workspace.trees import Blobs, Tree

NO_MEMORY = "This attempt has no memory to search."


@dataclass(frozen=True)
class AttemptJob:
    experiment_name: str
    generation: int
    agent_id: str
    task: TaskSpec
    statement: str
    files: Tree
    seed_package: dict[str, Any]
    seed: int
    stand_in: Literal["untouched", "reference"] | None = None
    """What takes the agent's place, when it is the task that is being checked."""
    baseline: Baseline | None = None
    prompts: Replacements = field(default_factory=current_replacements)

    @classmethod
    def without_agent(cls, task: TaskSpec, files: Tree) -> "AttemptJob":
        return cls("validate", 0, "validate", task, task.prompt, files, {}, 0, "untouched")


@dataclass(frozen=True)
class GradeJob:
    task: TaskSpec
    files: Tree
    attempt: Attempt
    baseline: Baseline | None = None
    """What the task check saw. Without it, the executor finds that out if the evaluator asks."""
    prompts: Replacements = field(default_factory=current_replacements)


class AttemptLost(StoreError):
    """The disk failed. An `attempt` that came to its end is unsound, but was paid for."""

    def __init__(self, message: str, attempt: Attempt | None = None) -> None:
        super().__init__(message)
        self.attempt = attempt


class Executor(Protocol):
    """Runs jobs. A fault that may pass is raised as `TransientError`; any other is a result."""

    def check(self, tasks: Sequence[TaskSpec]) -> None:
        """Find out, before any money is spent, whether these tasks can run."""

    def attempt(self, job: AttemptJob, control: AttemptControl, blobs: Blobs) -> Attempt: ...

    def grade(self, job: GradeJob, meter: AttemptControl, blobs: Blobs) -> Grade: ...

    def abort(self) -> None:
        """End the jobs under way."""


class Unsupervised(Unmetered):
    """The control of work that belongs to no run: no bill, deadline, memory or journal."""

    def seconds_left(self) -> float | None:
        return None

    def mark_waiting(self) -> None:
        pass

    def search(self, query: str) -> str:
        return NO_MEMORY

    def journal(self) -> list[Any]:
        return []

    def record(self, step: int, entry: Any) -> None:
        """Nothing resumes such an attempt."""
