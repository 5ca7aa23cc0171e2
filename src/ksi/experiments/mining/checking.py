"""Finds out whether a commit's tests fail before it and pass after it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ksi.attempts.cancellation import Cancellation
from ksi.attempts.executor import LocalExecutor
from ksi.attempts.jobs import AttemptJob
from ksi.attempts.pipeline import JobContext, attempt_and_grade
from ksi.attempts.stand_in import stand_in
from ksi.config.settings import GenerationConfig
from ksi.errors import InputError, WorkspaceError
from ksi.eval.baseline import OBSERVED_KEY
from ksi.eval.command import CommandEvaluator
from ksi.eval.feedback import feedback_from
from ksi.eval.reports import Report, fails_only
from ksi.files.inputs import Record
from ksi.memory.attempts import Grade
from ksi.models import TaskSpec
from ksi.orchestrator.task_check import check_task
from ksi.tasks.custom import tasks_of
from ksi.text.redaction import scrub
from ksi.workspace.blobs import BlobsInMemory
from ksi.workspace.origin import Origin
from ksi.workspace.starting import starting_tree

TaskRecord = dict[str, Any]
"""One line of a task file."""

PASSES_BEFORE = "its tests pass before the fix"
NO_TEST_MENDED = "no failing test passes after the fix"
_DETAIL_CHARS = 600


class Dropped(Exception):
    """A commit gives no task. Unless that `is_final`, the next run tries it again."""

    def __init__(self, reason: str, detail: str = "", *, is_final: bool = True) -> None:
        super().__init__(reason)
        self.reason = reason
        self.detail = scrub(detail).strip()
        self.is_final = is_final


@dataclass(frozen=True)
class _TestRun:
    passes: bool
    report: Report | None
    failed: list[str]
    obstacle: str | None
    said: str

    @classmethod
    def of(cls, grade: Grade) -> "_TestRun":
        tails = (grade.result.get(key, "") for key in ("stdout_tail", "stderr_tail"))
        said = feedback_from("\n".join(tails), _DETAIL_CHARS)
        if grade.score is None:
            raise Dropped("the tests gave no verdict", f"{grade.error}\n{said}", is_final=False)
        seen = grade.result[OBSERVED_KEY]
        report = Report(**seen["report"]) if seen["report"] else None
        failed = seen.get("failed_tests", [])
        return cls(grade.score == 1, report, failed, seen.get("obstacle"), said)


class Checker:
    """Runs a commit's tests twice before its fix and twice after, as a run would grade them."""

    def __init__(self, config: GenerationConfig, tasks_path: Path) -> None:
        args = config.to_args()
        self._config = config
        self._tasks_path = tasks_path
        runtime = stand_in(with_reference=True)
        self._executor = LocalExecutor(args, runtime, CommandEvaluator(args=args))
        self._setup_locks: dict[str | None, threading.Lock] = {}
        self._failed_setups: dict[str | None, str] = {}
        self.cancellation = Cancellation(self._executor.abort)

    def checked(self, record: TaskRecord) -> TaskRecord:
        """The record, with the tests that fail in any case. Raises `Dropped`."""
        blobs = BlobsInMemory()
        harness = JobContext(
            self._executor, blobs, self._config.max_task_retries, self.cancellation
        )
        with _dropping_bad_input():
            task = self._task(record)
            origin = Origin(Path(task.metadata["repo_path"]), record["commit"])
            files = starting_tree(origin, {}, blobs)
        self._set_up(task)
        job = AttemptJob.without_agent(task, files)
        before = _TestRun.of(attempt_and_grade(job, harness)[1])
        if before.passes:
            raise Dropped(PASSES_BEFORE)
        after = _TestRun.of(attempt_and_grade(replace(job, stand_in="reference"), harness)[1])
        record = record | {"eval": record["eval"] | _known_failures(before, after)}

        again = check_task(self._task(record), files, harness, self._config)
        for grade in filter(None, (again.untouched, again.reference)):
            _TestRun.of(grade)
        if problems := [*again.problems(), *again.doubts()]:
            raise Dropped("a second run of its tests ended differently", problems[0])
        return record

    def _task(self, record: TaskRecord) -> TaskSpec:
        line = Record(record, self._tasks_path, record["task_id"])
        return tasks_of([line], self._tasks_path, {})[0]

    def _set_up(self, task: TaskSpec) -> None:
        """A setup that fails is not run again for the other commits that share it."""
        key = task.metadata.get("setup_commit")
        with self._setup_locks.setdefault(key, threading.Lock()):
            if key not in self._failed_setups:
                try:
                    return self._executor.check([task])
                except InputError as error:
                    self._failed_setups[key] = str(error)
        raise Dropped("the setup failed", self._failed_setups[key], is_final=False)


def _known_failures(before: _TestRun, after: _TestRun) -> dict[str, Any]:
    """The keys of `eval` that keep tests which fail with the fix too from counting."""
    if after.passes:
        return {}
    if after.obstacle and not (after.report and after.report.passed):
        detail = f"{after.obstacle}\n{after.said}"
        raise Dropped("the test command cannot start", detail, is_final=False)
    if not (after.report and fails_only(after.failed, 1, after.report, after.failed)):
        raise Dropped("its tests fail after the fix", after.said)
    if fails_only(after.failed, 0, before.report, before.failed):
        raise Dropped(NO_TEST_MENDED, after.said)
    has_run_all = before.report and before.report.is_complete
    if has_run_all and (broken := set(after.failed) - set(before.failed)):
        raise Dropped("the fix breaks a test", min(broken))
    return {"known_failures": sorted(set(after.failed)), "min_passed": after.report.passed}


@contextmanager
def _dropping_bad_input() -> Iterator[None]:
    try:
        yield
    except (InputError, WorkspaceError) as error:
        raise Dropped("its files or its message do not make a task", str(error)) from error
