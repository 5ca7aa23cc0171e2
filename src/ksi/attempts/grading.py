"""Grades one attempt, with the task's protected files restored."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from ksi.attempts.jobs import GradeJob, works_in_memory
from ksi.config.settings import GenerationConfig
from ksi.errors import PluginError
from ksi.eval.score import UnreadableVerdict, score_attempt
from ksi.memory.attempts import Grade
from ksi.plugins.calling import as_json, blame, call_accepting
from ksi.protocols import Evaluator, GradesByModel
from ksi.tasks.environment import TaskEnvironment
from ksi.tasks.restoring import Protection
from ksi.workspace.forks import fork
from ksi.workspace.git import readable_diff
from ksi.workspace.trees import Blobs, edited_paths
from ksi.workspace.writing import overlay

Result = dict[str, Any]


class Grading:
    """Calls the evaluator once, and again only to find out what a doubtful edit of a test does.

    `offered` are further keywords that the evaluator may take.
    """

    def __init__(
        self,
        job: GradeJob,
        evaluator: Evaluator,
        environment: TaskEnvironment,
        config: GenerationConfig,
        blobs: Blobs,
        offered: Mapping[str, Any],
    ) -> None:
        self._job = job
        self._evaluator = evaluator
        self._config = config
        self._blobs = blobs
        self._offered = offered
        self._environment = environment
        self._restoration = Protection(environment, job.files, blobs).restoration(
            job.attempt.change
        )

    def grade(self) -> Grade:
        restoration = self._restoration
        result = self._evaluate(restoration.undone)
        # A model's grade costs money, and may differ from one time to the next.
        if restoration.doubtful and not isinstance(self._evaluator, GradesByModel):
            if self._may_pass_the_references_tests(result):
                other = self._evaluate(restoration.undone, restoration.from_reference)
                result = max(result, other, key=self._score)
            if self._edits_help(result):
                restoration.tampered += restoration.doubtful
        return self._scored(restoration.noted_in(result, self._job.task.id))

    def _may_pass_the_references_tests(self, restored: Result) -> bool:
        """Where the task makes a test outdated, an honest solution fails the restored one."""
        if self._restoration.tampered or not self._restoration.from_reference:
            return False
        return not (self._is_solved(restored) or self._edits_pass_alone)

    def _edits_help(self, restored: Result) -> bool:
        """Whether the doubtful edits would have improved a failure, or made the work needless."""
        if self._is_solved(restored):
            return self._edits_pass_alone
        edited = self._evaluate({*self._restoration.undone} - {*self._restoration.doubtful})
        fails_no_more = edited.get("exit_code") == 0 and restored.get("exit_code") != 0
        return fails_no_more or self._score(edited) > self._score(restored)

    @cached_property
    def _edits_pass_alone(self) -> bool:
        """Whether the starting files pass with the doubtful edits, and no other change."""
        if self._job.task.metadata.get("passes_untouched"):
            return False
        edited = self._evaluate(self._job.attempt.change.keys() - {*self._restoration.doubtful})
        return self._is_solved(edited)

    def _evaluate(
        self, undone: Collection[str], laid_over: Mapping[str, str | bytes | None] | None = None
    ) -> Result:
        """Call the evaluator on a fresh copy of the attempt's files, but for those `undone`."""
        job, blobs = self._job, self._blobs
        result, change = job.attempt.result, job.attempt.change

        @contextmanager
        def fresh_copy(without: Collection[str] = ()) -> Iterator[Path]:
            with fork(job.files, blobs, change, {*undone, *without}) as workspace:
                overlay(laid_over or {}, workspace.repo)
                yield workspace.repo

        with nullcontext("") if works_in_memory(self._evaluator) else fresh_copy() as repo:
            returned = call_accepting(
                self._evaluator.evaluate,
                task=job.task,
                model_output=result.output,
                runtime_meta={**result.runtime_meta, "host_workspace_repo_dir": str(repo)},
                tool_trace=result.tool_trace,
                environment=self._environment,
                changed_files=sorted({*edited_paths(job.files, change)} - {*undone}),
                diff=partial(readable_diff, job.files, change, blobs),
                fresh_copy=fresh_copy,
                **self._offered,
            )
        if not isinstance(returned, Mapping):
            raise PluginError(f"it returned {type(returned).__name__}; expected a dict")
        return dict(returned)

    def _scored(self, result: Result) -> Grade:
        fault = result.get("error")
        try:
            score = score_attempt(result, self._job.task, self._config.solved_threshold)
        except UnreadableVerdict as error:
            score = None
            fault = fault or blame("evaluator", self._evaluator, error, self._config.evaluator)
        kept = as_json(result, "its result")
        return Grade(score, kept, str(fault) if fault and score is None else None)

    def _score(self, result: Result) -> float:
        return self._scored(result).score or 0.0

    def _is_solved(self, result: Result) -> bool:
        return self._config.is_solved(self._score(result))
