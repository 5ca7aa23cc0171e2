"""Grades each task untouched and with its reference, on the path that an attempt takes."""

import logging
from collections.abc import Sequence

from ksi.attempts.cancellation import run_all
from ksi.config.settings import GenerationConfig
from ksi.errors import InputError
from ksi.memory.tasks import StoredTask, stored_tree
from ksi.models import TaskSpec
from ksi.orchestrator.lifecycle import open_run
from ksi.orchestrator.setup.tasks import describe_tasks
from ksi.orchestrator.task_check import TaskCheck, check_task
from ksi.protocols import GradesByModel

log = logging.getLogger(__name__)


def validate(config: GenerationConfig, tasks: Sequence[TaskSpec]) -> list[TaskCheck]:
    """Grade the selected tasks, hold-outs included. Needs no model, and keeps nothing."""
    with open_run(config, tasks, read_only=True, with_agent=False) as run:
        if isinstance(run.components.evaluator, GradesByModel):
            raise InputError(
                "ksi validate calls no model, and this evaluator needs one for each grade. "
                "To try it under a cap, run a few tasks: ksi run --max-tasks 3 --generations 1"
            )
        jobs = run.jobs
        with run.blobs.transaction():
            described = describe_tasks(run.selection, run.config, run.blobs)

        def check_one(task: StoredTask) -> TaskCheck:
            files = stored_tree(run.blobs, task)
            check = check_task(run.tasks[task.id], files, jobs, config, twice=True)
            log.info("checked %s", task.id)
            return check

        return run_all(check_one, described, config.max_concurrent_tasks, run.cancellation)
