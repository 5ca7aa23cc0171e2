"""Grades each task untouched and with its reference, on the path that an attempt takes."""

import logging
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ksi.config import GenerationConfig
from ksi.errors import TransientError
from ksi.memory.attempts import Grade
from ksi.memory.store import Store
from ksi.models import RuntimeResult, TaskSpec
from ksi.orchestrator.attempts.control import Unsupervised
from ksi.orchestrator.attempts.executor import LocalExecutor
from ksi.orchestrator.attempts.retries import with_retries
from ksi.orchestrator.services.cancellation import Cancellation, run_all
from ksi.orchestrator.services.jobs import AttemptJob, GradeJob, stored_tree
from ksi.orchestrator.setup.factories import make_evaluator, wrapped_for
from ksi.orchestrator.setup.tasks import describe_tasks
from ksi.sandbox import copying, files
from ksi.sandbox.base import SandboxFactory
from ksi.tasks.environment import Reference, TaskEnvironment
from ksi.tasks.network import sandbox_spec_of
from ksi.tasks.registry import get_task_source_spec, source_of
from ksi.tasks.selection import select_tasks

log = logging.getLogger(__name__)

_WITH_REFERENCE = "with_reference"


@dataclass(frozen=True)
class Validation:
    """`reference` is None for a task that has none."""

    task_id: str
    untouched: Grade
    reference: Grade | None


def validate(config: GenerationConfig, tasks: Sequence[TaskSpec]) -> list[Validation]:
    """Grade the selected tasks, hold-outs included. Needs no model, and keeps nothing."""
    selection, args = select_tasks(tasks, config), config.to_args()
    specs = {task.id: task for task in selection.tasks}
    source = get_task_source_spec(args.task_source)
    evaluator = make_evaluator(args.evaluator or source.default_evaluator, args)
    executor = LocalExecutor(args, wrapped_for(source, _ReferenceRuntime(), args), evaluator)
    executor.check(selection.tasks)
    stop = Cancellation(executor.abort)
    with files.temporary_workspace() as scratch, Store(scratch / "store") as store:
        with store.database.transaction():
            described = describe_tasks(selection, args, store.database)
        jobs = [
            AttemptJob(
                experiment_name="validate",
                generation=0,
                agent_id="validate",
                task=specs[task.id],
                statement=task.statement,
                files=stored_tree(store.database, task),
                seed_package={_WITH_REFERENCE: with_reference},
                seed=config.seed,
            )
            for task in described
            for with_reference in _trials(specs[task.id], args)
        ]
        grades = run_all(
            lambda job: _grade(job, executor, store.database, config.max_task_retries, stop),
            jobs,
            config.max_concurrent_tasks,
            stop,
        )
    keys = [(job.task.id, job.seed_package[_WITH_REFERENCE]) for job in jobs]
    found = dict(zip(keys, grades, strict=True))
    return [Validation(each, found[each, False], found.get((each, True))) for each in specs]


def _trials(task: TaskSpec, args: Namespace) -> list[bool]:
    has_reference = source_of(task).environment(task, args).reference() is not None
    return [False, True] if has_reference else [False]


def _grade(
    job: AttemptJob, executor: LocalExecutor, blobs: files.Blobs, retries: int, stop: Cancellation
) -> Grade:
    def try_once() -> Grade:
        attempt = executor.attempt(job, Unsupervised(), blobs)
        if attempt.error:
            return Grade(error=attempt.error)
        meta = {**attempt.result.runtime_meta, "validation": True}
        attempt = replace(attempt, result=replace(attempt.result, runtime_meta=meta))
        return executor.grade(GradeJob(job.task, job.files, attempt), blobs)

    try:
        grade = with_retries(try_once, job.task.id, retries, stop)
    except TransientError as error:
        grade = Grade(error=str(error))
    trial = "with its reference" if job.seed_package[_WITH_REFERENCE] else "untouched"
    log.info("%s %s: %s", job.task.id, trial, "unscored" if grade.score is None else grade.score)
    return grade


class _ReferenceRuntime:
    """Stands where the agent would, and does nothing or what the reference says."""

    def check_task(
        self, task: TaskSpec, environment: TaskEnvironment, sandbox_factory: SandboxFactory
    ) -> None:
        if _needs_sandbox(environment, environment.reference() or Reference()):
            sandbox_factory.check(sandbox_spec_of(environment))

    def run_task(self, **given: Any) -> RuntimeResult:
        environment: TaskEnvironment = given["environment"]
        workspace: Path = given["workspace"]
        wanted = given["agent_seed_package"][_WITH_REFERENCE]
        reference = (environment.reference() if wanted else None) or Reference()
        copying.overlay(reference.files, workspace / "repo")
        if not _needs_sandbox(environment, reference):
            return RuntimeResult(reference.output)
        with given["sandbox_factory"](workspace, sandbox_spec_of(environment)) as sandbox:
            environment.prepare(sandbox)
            if reference.act:
                reference.act(sandbox)
            return RuntimeResult(reference.output, runtime_meta=environment.capture(sandbox))


def _needs_sandbox(environment: TaskEnvironment, reference: Reference) -> bool:
    kind = type(environment)
    has_hooks = (kind.prepare, kind.capture) != (TaskEnvironment.prepare, TaskEnvironment.capture)
    return bool(reference.act) or (has_hooks and not environment.answer_only)
