"""Finds out whether a commit's tests fail before it and pass after it."""

import json
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ksi.attempts.jobs import AttemptJob, GradeJob, JobContext
from ksi.errors import InputError, WorkspaceError
from ksi.eval.forgery import OBSERVED_KEY
from ksi.eval.reports import Report, fails_only, feedback_from
from ksi.files.inputs import parse_records
from ksi.memory.attempts import Grade
from ksi.models import TaskSpec
from ksi.orchestrator.run import Run
from ksi.orchestrator.task_check import check_task, task_sandbox
from ksi.sandbox.base import Sandbox
from ksi.tasks.custom import tasks_of
from ksi.text.redaction import scrub
from ksi.workspace.starting import starting_tree
from ksi.workspace.trees import BlobsInMemory, Origin

TaskRecord = dict[str, Any]
"""One line of a task file."""

PASSES_BEFORE = "its tests pass before the fix"
NO_TEST_MENDED = "no failing test passes after the fix"
NOT_TESTED = "the tests pass without it"
_FLAKY = "a second run of its tests ended differently"
_DETAIL_CHARS = 600


class Dropped(Exception):
    """A candidate gives no task. Unless that `is_final`, the next run tries it again."""

    def __init__(self, reason: str, detail: str = "", *, is_final: bool = True) -> None:
        super().__init__(reason)
        self.reason = reason
        self.detail = scrub(detail).strip()
        self.is_final = is_final


@dataclass(frozen=True)
class TestRun:
    """`said` is the gist of the output, and `obstacle` what kept the command from starting."""

    passes: bool
    report: Report | None
    failed: list[str]
    obstacle: str | None
    said: str
    has_build_error: bool

    @classmethod
    def of(cls, grade: Grade) -> "TestRun":
        output = "\n".join(grade.result.get(key, "") for key in ("stdout_tail", "stderr_tail"))
        said = feedback_from(output, _DETAIL_CHARS)
        if grade.score is None:
            raise Dropped("the tests gave no verdict", f"{grade.error}\n{said}", is_final=False)
        seen = grade.result[OBSERVED_KEY]
        report = Report(**seen["report"]) if seen["report"] else None
        failed = seen.get("failed_tests", [])
        obstacle = seen.get("obstacle")
        return cls(grade.score == 1, report, failed, obstacle, said, "[build failed]" in output)

    def known_failures(self, reason: str = "its tests fail after the fix") -> dict[str, Any]:
        """The keys of `eval` under which this run passes. Without any, it drops for `reason`."""
        if self.passes:
            return {}
        if self.obstacle and not (self.report and self.report.passed):
            detail = f"{self.obstacle}\n{self.said}"
            raise Dropped("the test command cannot start", detail, is_final=False)
        if not (self.report and fails_only(self.failed, 1, self.report, self.failed)):
            raise Dropped(reason, self.said)
        return {"known_failures": sorted(set(self.failed)), "min_passed": self.report.passed}

    def has_more_failures_than(self, other: "TestRun") -> bool:
        """For a run that failed. A runner that counts nothing is taken at its exit code."""
        if set(self.failed) - set(other.failed):
            return True
        if not other.report:
            return not self.has_build_error
        return bool(self.report and self.report.failed > other.report.failed)


class Checker:
    """Runs a task's tests twice without its solution and twice with it, as a run would."""

    def __init__(self, run: Run, tasks_path: Path) -> None:
        self._run = run
        self._jobs = run.jobs
        self._tasks_path = tasks_path
        self._setup_locks: dict[str, threading.Lock] = {}
        self._failed_setups: dict[str, str] = {}

    def checked(self, record: TaskRecord) -> TaskRecord:
        """A commit's record, with the tests that fail in any case. Raises `Dropped`."""
        job, context = self._job(record)
        before = TestRun.of(context.attempt_and_grade(job)[1])
        if before.passes:
            raise Dropped(PASSES_BEFORE)
        after = TestRun.of(context.attempt_and_grade(replace(job, stand_in="reference"))[1])
        record = record | {"eval": record["eval"] | _known_failures(before, after)}

        again = check_task(self._task(record), job.files, context, self._run.config)
        for each in filter(None, (again.untouched, again.reference)):
            TestRun.of(each)
        if problems := [*again.problems(), *again.doubts()]:
            raise Dropped(_FLAKY, problems[0])
        return record

    def unchanged(self, record: TaskRecord) -> TestRun:
        """Test today's code twice. Every task that is made from it ends there with its solution."""
        first, second = self._two_runs(record)
        first.known_failures("the tests fail on today's code")
        if (first.passes, first.failed) != (second.passes, second.failed):
            raise Dropped(_FLAKY, f"{first.said}\n{second.said}", is_final=False)
        return first

    def checked_against(self, record: TaskRecord, today: TestRun, *, must_run: bool) -> TaskRecord:
        """As `checked`, for a record whose solution gives today's code.

        With `must_run`, a test must fail, and not only the build.
        """
        record = record | {"eval": record["eval"] | today.known_failures()}
        runs = self._two_runs(record)
        first = next(runs)
        if first.passes:
            raise Dropped(NOT_TESTED)
        if must_run and not first.has_more_failures_than(today):
            raise Dropped("no test runs without it", first.said)
        if next(runs).passes:
            raise Dropped(_FLAKY)
        return record

    def sandbox(self, record: TaskRecord) -> AbstractContextManager[Sandbox]:
        """The task's sandbox, as an agent would find it."""
        job, context = self._job(record)
        return task_sandbox(job.task, job.files, context.blobs, self._run.config)

    def _two_runs(self, record: TaskRecord) -> Iterator[TestRun]:
        """The tests on the starting files. The second run is made only if it is asked for."""
        job, context = self._job(record)
        attempt, first = context.attempt_and_grade(job)
        yield TestRun.of(first)
        yield TestRun.of(context.grade(GradeJob(job.task, job.files, attempt)))

    def _job(self, record: TaskRecord) -> tuple[AttemptJob, JobContext]:
        """Its files are kept in memory, for only as long as it is checked."""
        blobs = BlobsInMemory()
        with _dropping_bad_input():
            task = self._task(record)
            origin = Origin(Path(task.metadata["repo_path"]), record["commit"])
            files = starting_tree(origin, record.get("files", {}), blobs)
        self._set_up(task, record.get("setup_commit") or record.get("setup_files", ""))
        return AttemptJob.without_agent(task, files), replace(self._jobs, blobs=blobs)

    def _task(self, record: TaskRecord) -> TaskSpec:
        """By way of the task file's text, so that what its reader would refuse is refused now."""
        lines = parse_records(json.dumps([record]), self._tasks_path, ())
        return tasks_of(lines, self._tasks_path, {})[0]

    def _set_up(self, task: TaskSpec, key: str) -> None:
        """A setup that fails is not run again for the other commits that share it."""
        with self._setup_locks.setdefault(key, threading.Lock()):
            if key not in self._failed_setups:
                try:
                    return self._jobs.executor.check([task])
                except InputError as error:
                    self._failed_setups[key] = str(error)
        raise Dropped("the setup failed", self._failed_setups[key], is_final=False)


def _known_failures(before: TestRun, after: TestRun) -> dict[str, Any]:
    """The keys of `eval` that keep tests which fail with the fix too from counting."""
    if not (keys := after.known_failures()):
        return {}
    if fails_only(after.failed, 0, before.report, before.failed):
        raise Dropped(NO_TEST_MENDED, after.said)
    has_run_all = before.report and before.report.is_complete
    if has_run_all and (broken := set(after.failed) - set(before.failed)):
        raise Dropped("the fix breaks a test", min(broken))
    return keys


@contextmanager
def _dropping_bad_input() -> Iterator[None]:
    try:
        yield
    except (InputError, WorkspaceError) as error:
        raise Dropped("its files or its message do not make a task", str(error)) from error
