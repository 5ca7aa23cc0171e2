"""Grades each task untouched and with its reference, on the path that an attempt takes."""

import logging
from collections.abc import Sequence

from ksi.attempts.cancellation import Cancellation, run_all
from ksi.attempts.executor import LocalExecutor
from ksi.attempts.factories import make_evaluator
from ksi.attempts.jobs import stored_tree
from ksi.attempts.pipeline import JobContext
from ksi.attempts.stand_in import stand_in
from ksi.config.settings import GenerationConfig
from ksi.errors import InputError
from ksi.memory.store import Store
from ksi.memory.tasks import StoredTask
from ksi.models import TaskSpec
from ksi.orchestrator.setup.tasks import describe_tasks
from ksi.orchestrator.task_check import TaskCheck, check_task
from ksi.protocols import GradesByModel
from ksi.tasks.registry import get_task_source_spec
from ksi.tasks.selection import select_tasks
from ksi.workspace.temporary import temporary_folder

log = logging.getLogger(__name__)


def validate(config: GenerationConfig, tasks: Sequence[TaskSpec]) -> list[TaskCheck]:
    """Grade the selected tasks, hold-outs included. Needs no model, and keeps nothing."""
    selection, args = select_tasks(tasks, config), config.to_args()
    specs = {task.id: task for task in selection.tasks}
    source = get_task_source_spec(args.task_source)
    evaluator = make_evaluator(args.evaluator or source.default_evaluator, args)
    if isinstance(evaluator, GradesByModel):
        raise InputError(
            "ksi validate calls no model, and this evaluator needs one for each grade. "
            "To try it under a cap, run a few tasks: ksi run --max-tasks 3 --generations 1"
        )
    executor = LocalExecutor(args, stand_in(with_reference=True), evaluator)
    executor.check(selection.tasks)
    stop = Cancellation(executor.abort)
    with temporary_folder() as scratch, Store(scratch / "store") as store:
        with store.database.transaction():
            described = describe_tasks(selection, args, store.database)
        harness = JobContext(executor, store.database, config.max_task_retries, stop)

        def check_one(task: StoredTask) -> TaskCheck:
            files = stored_tree(store.database, task)
            check = check_task(specs[task.id], files, harness, config, twice=True)
            log.info("checked %s", task.id)
            return check

        return run_all(check_one, described, config.max_concurrent_tasks, stop)
