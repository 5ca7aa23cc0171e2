"""The attempt phase: each task is attempted, stored, graded and stored again."""

import json
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from ksi.errors import StoreError, TransientError
from ksi.knowledge.recall import Recall
from ksi.memory.attempts import Attempt, Grade
from ksi.memory.tasks import StoredTask
from ksi.models import AgentState, RuntimeResult, TaskTrace
from ksi.orchestrator.attempts.control import Control
from ksi.orchestrator.attempts.gating import admit
from ksi.orchestrator.attempts.retries import require_room_for_workspaces, with_retries
from ksi.orchestrator.services.jobs import AttemptJob, GradeJob, stored_tree
from ksi.orchestrator.services.run import Run
from ksi.redaction import redact
from ksi.tasks.registry import source_of
from ksi.text import digest
from ksi.tokens import Charge

log = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass(frozen=True)
class AttemptRunner:
    """Runs one agent's attempt at one task. Whatever is stored of it already is not repeated."""

    run: Run
    recall: Recall
    task: StoredTask
    agent: AgentState

    def attempt_and_grade(self) -> None:
        attempts, generation = self.run.experiment.attempts, self.recall.generation
        attempt = attempts.get(generation, self.task.id)
        if attempt is None:
            attempt = self._attempt_and_store()
        else:
            self._report("started")
        grade = Grade(error=attempt.error) if attempt.error else self._grade(attempt)
        self.run.cancellation.check_undisturbed()
        require_room_for_workspaces()
        trace = self._trace(attempt.result, grade)
        visible = admit(
            self.run.gate, self.run.tasks[self.task.id], trace, holdout=self.task.holdout
        )
        attempts.grade(generation, self.task.id, grade, visible)
        self._announce(trace)

    def _attempt_and_store(self) -> Attempt:
        run = self.run
        control = Control(run, self.recall, self.task, self._time_limit_sec())
        with run.spend_limit.queueing(control):
            control.wait_for_budget()
            require_room_for_workspaces()
            self._report("started")
            attempt = self._attempt(control)
            try:
                require_room_for_workspaces()
            except StoreError:
                self._settled(attempt, control)  # Its work is not to be trusted, but was paid for.
                raise
            # Together, so that no kill can leave a paid attempt to be paid for again.
            with run.experiment.database.transaction():
                attempt = self._settled(attempt, control)
                if not run.cancellation.interrupted:
                    run.experiment.attempts.add(self.recall.generation, self.task.id, attempt)
        run.cancellation.check_undisturbed()
        return attempt

    def _attempt(self, control: Control) -> Attempt:
        run, generation = self.run, self.recall.generation
        job = AttemptJob(
            experiment_name=run.experiment.name,
            generation=generation,
            agent_id=self.agent.id,
            task=run.tasks[self.task.id],
            statement=self.task.statement,
            files=stored_tree(run.experiment.database, self.task),
            seed_package=self.agent.seed_package,
            seed=int(digest(run.config.seed, generation, self.task.id)[:7], 16),
        )

        def try_once() -> Attempt:
            control.wait_for_budget()
            control.mark_waiting()
            control.restart_clock()
            return run.executor.attempt(job, control, run.experiment.database)

        try:
            return self._with_retries(try_once)
        except TransientError as error:
            return Attempt(RuntimeResult(""), error=str(error))

    def _settled(self, attempt: Attempt, control: Control) -> Attempt:
        """A runtime may charge each call, or only report its total at the end."""
        result = attempt.result
        if not result.token_usage.total:
            return replace(attempt, result=replace(result, token_usage=control.usage))
        replayed = control.spend.calls and control.journal()
        if not control.has_charged and not replayed:
            model = result.runtime_meta.get("model") or (self.run.model and self.run.model.name)
            control.charge(Charge(result.token_usage, str(model or "")))
        return attempt

    def _grade(self, attempt: Attempt) -> Grade:
        database = self.run.experiment.database
        job = GradeJob(self.run.tasks[self.task.id], stored_tree(database, self.task), attempt)
        try:
            return self._with_retries(lambda: self.run.executor.grade(job, database))
        except TransientError as error:
            return Grade(error=str(error))

    def _with_retries(self, work: Callable[[], T]) -> T:
        retries, cancellation = self.run.config.max_task_retries, self.run.cancellation
        return with_retries(
            work, self.task.id, retries, cancellation, lambda: self._report("retrying")
        )

    def _time_limit_sec(self) -> float | None:
        config, task = self.run.config, self.run.tasks[self.task.id]
        if config.runtime_timeout_sec < 0:
            return source_of(task).environment(task, config.to_args()).time_limit_sec()
        return config.runtime_timeout_sec or None

    def _trace(self, result: RuntimeResult, grade: Grade) -> TaskTrace:
        return TaskTrace(
            generation=self.recall.generation,
            agent_id=self.agent.id,
            task_id=self.task.id,
            model_output=result.output,
            eval_result=grade.result,
            native_score=grade.score,
            tool_trace=result.tool_trace,
            runtime_meta=result.runtime_meta | ({"holdout": True} if self.task.holdout else {}),
            token_usage=result.token_usage,
            error=grade.error,
            repo=self.run.tasks[self.task.id].repo,
        )

    def _announce(self, trace: TaskTrace) -> None:
        run = self.run
        self.agent.tasks_completed, self.agent.token_usage = 1, trace.token_usage.total
        if trace.error:
            log.warning("%s is unscored: %s", self.task.id, redact(trace.error))
        if run.config.is_solved(trace.native_score):
            with run.lock:
                run.progress.count_solved(holdout=self.task.holdout)
        run.observers.on_task_trace(trace)
        if run.observers.listens_to("on_native_memory"):
            steps = [json.dumps(step) for step in trace.tool_trace] or [trace.model_output or ""]
            run.observers.on_native_memory(
                generation=trace.generation, agent_id=self.agent.id, content="\n".join(steps)
            )
        self._report("failed" if trace.error else "completed")

    def _report(self, status: str) -> None:
        self.run.observers.on_task_status(
            generation=self.recall.generation,
            agent_id=self.agent.id,
            task_id=self.task.id,
            status=status,
        )
