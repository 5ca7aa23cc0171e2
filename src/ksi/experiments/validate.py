"""Grades each task untouched and with its reference, on the path that an attempt takes."""

import logging
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass

from ksi.config import GenerationConfig
from ksi.memory.attempts import Grade
from ksi.memory.store import Store
from ksi.models import TaskSpec
from ksi.orchestrator.attempts.executor import LocalExecutor
from ksi.orchestrator.attempts.pipeline import Harness, attempt_and_grade
from ksi.orchestrator.attempts.stand_in import stand_in
from ksi.orchestrator.services.cancellation import Cancellation, run_all
from ksi.orchestrator.services.jobs import AttemptJob, stored_tree
from ksi.orchestrator.setup.factories import make_evaluator
from ksi.orchestrator.setup.tasks import describe_tasks
from ksi.tasks.registry import get_task_source_spec, source_of
from ksi.tasks.selection import select_tasks
from ksi.workspace.temporary import temporary_folder

log = logging.getLogger(__name__)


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
    executor = LocalExecutor(args, stand_in(with_reference=True), evaluator)
    executor.check(selection.tasks)
    stop = Cancellation(executor.abort)
    with temporary_folder() as scratch, Store(scratch / "store") as store:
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
                seed_package={},
                stand_in="reference" if with_reference else "untouched",
                seed=config.seed,
            )
            for task in described
            for with_reference in _trials(specs[task.id], args)
        ]
        grades = run_all(
            lambda job: _grade(
                job, Harness(executor, store.database, config.max_task_retries, stop)
            ),
            jobs,
            config.max_concurrent_tasks,
            stop,
        )
    keys = [(job.task.id, job.stand_in == "reference") for job in jobs]
    found = dict(zip(keys, grades, strict=True))
    return [Validation(each, found[each, False], found.get((each, True))) for each in specs]


def _trials(task: TaskSpec, args: Namespace) -> list[bool]:
    has_reference = source_of(task).environment(task, args).reference() is not None
    return [False, True] if has_reference else [False]


def _grade(job: AttemptJob, harness: Harness) -> Grade:
    _, grade = attempt_and_grade(job, harness)
    log.info("%s %s: %s", job.task.id, job.stand_in, grade.score)
    return grade
