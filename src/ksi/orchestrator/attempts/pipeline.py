"""The one way in which a task is attempted and graded: in a run, a check, a trial or a regrade."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from ksi.errors import TransientError
from ksi.memory.attempts import Attempt, Grade
from ksi.models import RETRIES_KEY, RETRY_KEY, RuntimeResult
from ksi.orchestrator.attempts.control import Unsupervised
from ksi.orchestrator.attempts.retries import with_retries
from ksi.orchestrator.services.cancellation import Cancellation
from ksi.orchestrator.services.jobs import AttemptJob, Executor, GradeJob
from ksi.orchestrator.services.waiting import waiting_for
from ksi.protocols import AttemptControl
from ksi.workspace.blobs import Blobs

T = TypeVar("T")


@dataclass(frozen=True)
class Harness:
    """Where jobs run and keep their files, how often a fault is retried, and what stops them."""

    executor: Executor
    blobs: Blobs
    retries: int
    cancellation: Cancellation


class Supervisor:
    """Meters both halves of an attempt, and may keep it between them. This one does neither."""

    def attempt(self, make: Callable[[AttemptControl], Attempt]) -> Attempt:
        """Return the attempt that `make` gives under a control, or one that was kept earlier."""
        return make(Unsupervised())

    def before_try(self) -> None:
        """Called before each try of the attempt."""

    def on_retry(self) -> None:
        """Called when a fault of the machine has either half tried again."""

    def grading_meter(self) -> AttemptControl:
        return Unsupervised()


class _NoVerdictYet(TransientError):
    def __init__(self, verdict: Grade) -> None:
        super().__init__(verdict.error)
        self.verdict = verdict


def attempt_and_grade(
    job: AttemptJob, harness: Harness, supervisor: Supervisor | None = None
) -> tuple[Attempt, Grade]:
    """A fault that outlasts the retries gives a grade with no score. `RunStopped` is raised."""
    watcher = supervisor or Supervisor()
    attempt = watcher.attempt(lambda control: _attempt(job, control, harness, watcher))
    return attempt, grade(GradeJob(job.task, job.files, attempt, job.baseline), harness, watcher)


def grade(job: GradeJob, harness: Harness, supervisor: Supervisor) -> Grade:
    """The second half alone, for an attempt that is already there."""
    if job.attempt.error:
        return Grade(error=job.attempt.error)

    def try_once() -> Grade:
        with waiting_for(f"the grading of {job.task.id}"):
            verdict = harness.executor.grade(job, supervisor.grading_meter(), harness.blobs)
        if verdict.score is None and verdict.result.get(RETRY_KEY):
            raise _NoVerdictYet(verdict)
        return verdict

    try:
        verdict = _retried(try_once, job.task.id, harness, supervisor)
    except _NoVerdictYet as error:
        verdict = error.verdict
    except TransientError as error:
        verdict = Grade(error=str(error))
    harness.cancellation.check_undisturbed()
    return verdict


def _attempt(
    job: AttemptJob, control: AttemptControl, harness: Harness, supervisor: Supervisor
) -> Attempt:
    tries = 0

    def try_once() -> Attempt:
        nonlocal tries
        tries += 1
        supervisor.before_try()
        with waiting_for(f"the attempt at {job.task.id}"):
            return harness.executor.attempt(job, control, harness.blobs)

    try:
        attempt = _retried(try_once, job.task.id, harness, supervisor)
    except TransientError as error:
        attempt = Attempt(RuntimeResult(""), error=str(error))
    if tries > 1:
        attempt.result.runtime_meta[RETRIES_KEY] = tries - 1
    return attempt


def _retried(work: Callable[[], T], task_id: str, harness: Harness, supervisor: Supervisor) -> T:
    return with_retries(work, task_id, harness.retries, harness.cancellation, supervisor.on_retry)
