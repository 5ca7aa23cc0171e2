"""Where a run's attempts and their grading take place."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ksi.models import TaskSpec
from ksi.orchestrator.attempts.jobs import Executor, LocalExecutor
from ksi.orchestrator.setup.cast import Cast


@contextmanager
def on_threads(cast: Cast, tasks: Sequence[TaskSpec]) -> Iterator[Executor]:
    yield LocalExecutor(cast.config.to_args(), cast.runtime, cast.evaluator)


@contextmanager
def on_ray(cast: Cast, tasks: Sequence[TaskSpec]) -> Iterator[Executor]:
    from ksi.orchestrator.cluster.connection import connected

    with connected(cast.config.ray_address) as started_here:
        from ksi.orchestrator.cluster.executor import RayExecutor

        yield RayExecutor(cast, tasks, may_grow=not started_here)


@contextmanager
def checked_executor(cast: Cast, tasks: Sequence[TaskSpec]) -> Iterator[Executor]:
    """The chosen executor, once it has found that it can run these tasks."""
    start = {"threads": on_threads, "ray": on_ray}[cast.config.executor]
    with start(cast, tasks) as executor:
        executor.check(tasks)
        yield executor
