"""The one way in which a task is attempted and graded: in a run, a check, a trial or a regrade."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from ksi.attempts.cancellation import Cancellation, waiting_for
from ksi.attempts.jobs import AttemptJob, Executor, GradeJob, Unsupervised
from ksi.errors import TransientError
from ksi.memory.attempts import Attempt, Grade
from ksi.models import RETRIES_KEY, RETRY_KEY, RuntimeResult
from ksi.protocols import AttemptControl
from ksi.text.redaction import redact
from ksi.workspace.trees import Blobs

log = logging.getLogger(__name__)

T = TypeVar("T")

_FIRST_RETRY_SEC, _LONGEST_RETRY_SEC = 0.2, 30


@dataclass(frozen=True)
class JobContext:
    """Where jobs run and keep their files, how often a fault is retried, and what stops them."""

    executor: Executor
    blobs: Blobs
    retries: int
    cancellation: Cancellation


class AttemptRecorder:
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
    job: AttemptJob, context: JobContext, recorder: AttemptRecorder | None = None
) -> tuple[Attempt, Grade]:
    """Attempt a task and grade the attempt, with retries after faults of the machine.

    A fault that outlasts the retries gives a grade with no score, and `RunStopped` is raised.
    `recorder` meters both halves, and may keep the attempt between them.
    """
    recorder = recorder or AttemptRecorder()
    attempt = recorder.attempt(lambda control: _attempt(job, control, context, recorder))
    return attempt, grade(GradeJob(job.task, job.files, attempt, job.baseline), context, recorder)


def grade(job: GradeJob, context: JobContext, recorder: AttemptRecorder) -> Grade:
    """Grade an attempt, with retries after faults of the machine."""
    if job.attempt.error:
        return Grade(error=job.attempt.error)

    def try_once() -> Grade:
        with waiting_for(f"the grading of {job.task.id}"):
            verdict = context.executor.grade(job, recorder.grading_meter(), context.blobs)
        if verdict.score is None and verdict.result.get(RETRY_KEY):
            raise _NoVerdictYet(verdict)
        return verdict

    try:
        verdict = _retried(try_once, job.task.id, context, recorder)
    except _NoVerdictYet as error:
        verdict = error.verdict
    except TransientError as error:
        verdict = Grade(error=str(error))
    context.cancellation.raise_if_interrupted()
    return verdict


def _attempt(
    job: AttemptJob, control: AttemptControl, context: JobContext, recorder: AttemptRecorder
) -> Attempt:
    tries = 0

    def try_once() -> Attempt:
        nonlocal tries
        tries += 1
        recorder.before_try()
        with waiting_for(f"the attempt at {job.task.id}"):
            return context.executor.attempt(job, control, context.blobs)

    try:
        attempt = _retried(try_once, job.task.id, context, recorder)
    except TransientError as error:
        attempt = Attempt(RuntimeResult(""), error=str(error))
    if tries > 1:
        attempt.result.runtime_meta[RETRIES_KEY] = tries - 1
    return attempt


def _retried(
    work: Callable[[], T], task_id: str, context: JobContext, recorder: AttemptRecorder
) -> T:
    return with_retries(work, task_id, context.retries, context.cancellation, recorder.on_retry)


def with_retries(
    work: Callable[[], T],
    task_id: str,
    retries: int,
    cancellation: Cancellation,
    on_retry: Callable[[], None] = lambda: None,
) -> T:
    """Try again after a `TransientError`, with growing pauses. The last one is raised."""
    for retry in range(retries):
        try:
            return work()
        except TransientError as error:
            cancellation.wait(min(_FIRST_RETRY_SEC * 2**retry, _LONGEST_RETRY_SEC))
            log.warning("trying %s again after %s", task_id, redact(str(error)))
            on_retry()
    return work()
