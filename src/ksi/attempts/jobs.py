"""Attempting and grading as jobs: plain data in, plain data out, and no access to the store.

`JobContext` is the one way to run them, be it in a run, a check, a trial or a regrade.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeVar

from ksi.attempts.cancellation import Cancellation, waiting_for
from ksi.errors import StoreError, TransientError
from ksi.eval.forgery import Baseline
from ksi.llm.chat import Unmetered
from ksi.memory.attempts import Attempt, Grade
from ksi.models import RETRIES_KEY, RETRY_KEY, RuntimeResult, TaskSpec
from ksi.protocols import AttemptControl
from ksi.text.redaction import redact
from ksi.text.templates import Replacements, current_replacements
from ksi.workspace.trees import Blobs, Tree

log = logging.getLogger(__name__)

T = TypeVar("T")

NO_MEMORY = "This attempt has no memory to search."
_FIRST_RETRY_SEC, _LONGEST_RETRY_SEC = 0.2, 30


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


class _NoVerdictYet(TransientError):
    def __init__(self, verdict: Grade) -> None:
        super().__init__(verdict.error)
        self.verdict = verdict


@dataclass(frozen=True)
class JobContext:
    """Runs jobs on an executor, and tries them again after a fault of the machine.

    A fault that outlasts the `retries` gives a result with an error. `RunStopped` is raised.
    """

    executor: Executor
    blobs: Blobs
    retries: int
    cancellation: Cancellation

    def attempt_and_grade(self, job: AttemptJob) -> tuple[Attempt, Grade]:
        """Do both with no bill and no record, as the task check does."""
        attempt = self.attempt(job, Unsupervised())
        return attempt, self.grade(GradeJob(job.task, job.files, attempt))

    def attempt(
        self,
        job: AttemptJob,
        control: AttemptControl,
        before_try: Callable[[], None] = lambda: None,
        on_retry: Callable[[], None] = lambda: None,
    ) -> Attempt:
        tries = 0

        def try_once() -> Attempt:
            nonlocal tries
            tries += 1
            before_try()
            with waiting_for(f"the attempt at {job.task.id}"):
                return self.executor.attempt(job, control, self.blobs)

        try:
            attempt = self._retried(try_once, job.task.id, on_retry)
        except TransientError as error:
            attempt = Attempt(RuntimeResult(""), error=str(error))
        if tries > 1:
            attempt.result.runtime_meta[RETRIES_KEY] = tries - 1
        return attempt

    def grade(
        self,
        job: GradeJob,
        meter: AttemptControl | None = None,
        on_retry: Callable[[], None] = lambda: None,
    ) -> Grade:
        if job.attempt.error:
            return Grade(error=job.attempt.error)

        def try_once() -> Grade:
            with waiting_for(f"the grading of {job.task.id}"):
                verdict = self.executor.grade(job, meter or Unsupervised(), self.blobs)
            if verdict.score is None and verdict.result.get(RETRY_KEY):
                raise _NoVerdictYet(verdict)
            return verdict

        try:
            verdict = self._retried(try_once, job.task.id, on_retry)
        except _NoVerdictYet as error:
            verdict = error.verdict
        except TransientError as error:
            verdict = Grade(error=str(error))
        self.cancellation.raise_if_interrupted()
        return verdict

    def _retried(self, work: Callable[[], T], task_id: str, on_retry: Callable[[], None]) -> T:
        """Try again after a `TransientError`, with growing pauses. The last one is raised."""
        for retry in range(self.retries):
            try:
                return work()
            except TransientError as error:
                self.cancellation.wait(min(_FIRST_RETRY_SEC * 2**retry, _LONGEST_RETRY_SEC))
                log.warning("trying %s again after %s", task_id, redact(str(error)))
                on_retry()
        return work()


def works_in_memory(component: object) -> bool:
    """Whether a runtime or an evaluator declares that it reads and writes no file of a task."""
    return getattr(component, "works_in_memory", False) is True
