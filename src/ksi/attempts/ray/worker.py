"""What runs on a worker: each process builds the components once, and takes one job at a time."""

import atexit
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ksi.attempts.executor import LocalExecutor
from ksi.attempts.factories import close_runtime
from ksi.attempts.jobs import AttemptJob, GradeJob
from ksi.attempts.ray.rpc import RemoteControl, portable
from ksi.attempts.ray.uploads import Upload, download, relocated
from ksi.attempts.ray.worker_setup import WorkerSetup
from ksi.memory.attempts import Attempt, Grade
from ksi.models import TaskSpec
from ksi.sandbox.base import SandboxSpec
from ksi.sandbox.containers import DEFAULT_MEMORY_MB
from ksi.tasks.environment import GradesApart
from ksi.tasks.origins import ORIGIN_KEYS
from ksi.tasks.registry import source_of
from ksi.workspace.blobs import BlobsInMemory

# An agent outside a container mostly waits for its model.
_LIGHT_CPUS = 0.25

_control = RemoteControl()
_executors: dict[str, LocalExecutor] = {}


class Needs(NamedTuple):
    cpus: float = _LIGHT_CPUS
    memory_mb: int = 0


def serve(
    setup: WorkerSetup, broker: Any, channel: int, work: Callable[..., Any], *arguments: Any
) -> Any:
    """The one function that Ray runs. It returns the work's result, or its error."""
    _control.connect(broker, channel)
    try:
        if setup.id not in _executors:
            _executors[setup.id] = setup.build(_control)
            atexit.register(close_runtime, _executors[setup.id].runtime)
        return work(_executors[setup.id], *arguments)
    except Exception as error:  # noqa: BLE001 (it is raised again on the driver)
        return portable(error)


def check(
    executor: LocalExecutor, sent: Sequence[tuple[TaskSpec, list[Upload]]]
) -> dict[str, tuple[Needs, Needs]]:
    """What each task needs for its attempt, and for its grading."""
    tasks = [_local(task, uploads) for task, uploads in sent]
    executor.check(tasks)
    return {task.id: _needs(executor, task) for task in tasks}


def attempt(
    executor: LocalExecutor, job: AttemptJob, uploads: list[Upload], blobs: BlobsInMemory
) -> tuple[Attempt, BlobsInMemory]:
    job = replace(job, task=_local(job.task, uploads))
    _control.call("start")
    result = executor.attempt(job, _control, blobs)
    return result, BlobsInMemory.holding(result.change.values(), blobs)


def grade(
    executor: LocalExecutor, job: GradeJob, uploads: list[Upload], blobs: BlobsInMemory
) -> Grade:
    return executor.grade(replace(job, task=_local(job.task, uploads)), _control, blobs)


def _local(task: TaskSpec, uploads: list[Upload]) -> TaskSpec:
    """The copy of a starting folder holds just the task's files, and is no checkout."""
    metadata = {key: value for key, value in task.metadata.items() if key not in ORIGIN_KEYS}
    return replace(task, metadata=relocated(metadata, download(uploads)))


def _needs(executor: LocalExecutor, task: TaskSpec) -> tuple[Needs, Needs]:
    spec = source_of(task).environment(task, executor.args).sandbox_spec()
    evaluator = executor.evaluator
    for_grading = evaluator.sandbox_spec(task) if isinstance(evaluator, GradesApart) else spec
    return _needs_of(spec, executor.args), _needs_of(for_grading, executor.args)


def _needs_of(spec: SandboxSpec, args: Namespace) -> Needs:
    usual = Needs()
    if spec.needs_container or args.container_image:
        usual = Needs(args.container_cpus, args.container_memory_mb or DEFAULT_MEMORY_MB)
    return Needs(spec.cpus or usual.cpus, spec.memory_mb or usual.memory_mb)
