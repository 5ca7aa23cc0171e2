"""Attempting and grading as jobs: plain data in, plain data out, and no access to the store."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from ksi.memory.attempts import Attempt, Grade
from ksi.memory.database import Database
from ksi.memory.tasks import StoredTask
from ksi.models import TaskSpec
from ksi.protocols import AttemptControl
from ksi.sandbox import files


@dataclass(frozen=True)
class AttemptJob:
    experiment_name: str
    generation: int
    agent_id: str
    task: TaskSpec
    statement: str
    files: files.Tree
    seed_package: dict[str, Any]
    seed: int
    stand_in: Literal["untouched", "reference"] | None = None
    """What takes the agent's place, when it is the task that is being checked."""


@dataclass(frozen=True)
class GradeJob:
    task: TaskSpec
    files: files.Tree
    attempt: Attempt


class Executor(Protocol):
    """Runs jobs. A fault that may pass is raised as `TransientError`; any other is a result."""

    def check(self, tasks: Sequence[TaskSpec]) -> None:
        """Find out, before any money is spent, whether these tasks can run."""

    def attempt(self, job: AttemptJob, control: AttemptControl, blobs: files.Blobs) -> Attempt: ...

    def grade(self, job: GradeJob, meter: AttemptControl, blobs: files.Blobs) -> Grade: ...

    def abort(self) -> None:
        """End the jobs under way."""


def stored_tree(database: Database, task: StoredTask) -> files.Tree:
    return {path: files.Entry(*entry) for path, entry in database.get_json(task.files).items()}
