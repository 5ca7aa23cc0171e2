"""The attempt phase: each task is attempted, stored, graded and stored again."""

import json
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ksi.attempts.jobs import AttemptJob, stored_tree
from ksi.attempts.pipeline import JobContext, attempt_and_grade
from ksi.knowledge.memory_builder import MemoryBuilder
from ksi.memory.attempts import Grade
from ksi.memory.tasks import StoredTask
from ksi.models import AgentState, RuntimeResult, TaskTrace
from ksi.orchestrator.gating import admit
from ksi.orchestrator.recording import (
    AttemptRecord,
    Control,
    GenerationRecord,
    RunSupervisor,
    SideRecord,
)
from ksi.orchestrator.run import Run
from ksi.tasks.registry import source_of
from ksi.text import digest
from ksi.text.redaction import redact

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AttemptRunner:
    """Runs one agent's attempt at one task. Whatever is stored of it already is not repeated."""

    run: Run
    recall: MemoryBuilder
    task: StoredTask
    agent: AgentState

    def attempt_and_grade(self) -> None:
        run, task, generation = self.run, self.task, self.recall.generation
        record = GenerationRecord(run.experiment.attempts, generation, task.id)
        control = _control(run, task, generation, "attempt", record, self._search)
        job = _job(run, task, generation, self.agent.seed_package)
        supervisor = RunSupervisor(control, record, self._report)
        attempt, grade = attempt_and_grade(job, harness_of(run), supervisor)
        trace = _trace(run, task, generation, attempt.result, grade)
        visible = admit(run.gate, job.task, trace, holdout=task.holdout)
        run.experiment.attempts.grade(generation, task.id, grade, visible)
        self._announce(trace)
        run.faults.note(generation, task.id, grade)

    def _search(self, query: str) -> str:
        text, lessons = self.recall.search(self.task, query)
        shown = [lesson.id for lesson in lessons]
        self.run.experiment.lessons.mark_shown(self.recall.generation, self.task.id, shown)
        return text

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


def side_attempt(
    run: Run,
    task: StoredTask,
    *,
    generation: int,
    phase: str,
    seed_package: dict[str, Any],
    search: Callable[[str], str] | None = None,
) -> TaskTrace:
    """An attempt that only measures: it counts toward no score, and nothing learns from it.

    It is charged to `phase`, and made once for each phase, generation and task.
    """
    record = SideRecord(run.experiment.steps, f"side/{phase}/{generation}/{task.agent_id}")
    attempt, grade = record.load(), record.load_grade()
    if attempt is None or grade is None:
        control = _control(run, task, generation, phase, record, search)
        job = _job(run, task, generation, seed_package)
        attempt, grade = attempt_and_grade(job, harness_of(run), RunSupervisor(control, record))
        record.save_grade(grade)
    return _trace(run, task, generation, attempt.result, grade)


def harness_of(run: Run) -> JobContext:
    retries = run.config.max_task_retries
    return JobContext(run.executor, run.experiment.database, retries, run.cancellation)


def _job(run: Run, task: StoredTask, generation: int, seed_package: dict[str, Any]) -> AttemptJob:
    return AttemptJob(
        experiment_name=run.experiment.name,
        generation=generation,
        agent_id=task.agent_id,
        task=run.tasks[task.id],
        statement=task.statement,
        files=stored_tree(run.experiment.database, task),
        seed_package=seed_package,
        seed=int(digest(run.config.seed, generation, task.id)[:7], 16),
        baseline=run.baselines.get(task.id),
    )


def _control(
    run: Run,
    task: StoredTask,
    generation: int,
    phase: str,
    record: AttemptRecord,
    search: Callable[[str], str] | None,
) -> Control:
    config, spec = run.config, run.tasks[task.id]
    limit = config.runtime_timeout_sec or None
    if config.runtime_timeout_sec < 0:
        limit = source_of(spec).environment(spec, config.to_args()).time_limit_sec()
    return Control(
        run, generation, phase, task.agent_id, time_limit_sec=limit, record=record, search=search
    )


def _trace(
    run: Run, task: StoredTask, generation: int, result: RuntimeResult, grade: Grade
) -> TaskTrace:
    return TaskTrace(
        generation=generation,
        agent_id=task.agent_id,
        task_id=task.id,
        model_output=result.output,
        eval_result=grade.result,
        native_score=grade.score,
        tool_trace=result.tool_trace,
        runtime_meta=result.runtime_meta | ({"holdout": True} if task.holdout else {}),
        token_usage=result.token_usage,
        error=grade.error,
        repo=run.tasks[task.id].repo,
    )
