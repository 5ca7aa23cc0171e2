"""`ctx.phases`: the built-in knowledge phases, for strategies to call."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from ksi.errors import InternalError, KsiError, PluginError
from ksi.knowledge.forums import Author
from ksi.memory.steps import seeded_key
from ksi.models import TaskTrace
from ksi.orchestrator.learning.distillation import distil_lessons
from ksi.orchestrator.learning.forum_rounds import hold_cross_task_forum, hold_task_forum
from ksi.orchestrator.learning.state import GenerationState
from ksi.orchestrator.learning.trials import try_lessons
from ksi.text import describe


@contextmanager
def _own_work(phase: str) -> Iterator[None]:
    """A bug in a built-in phase must not be laid on the strategy that called it."""
    try:
        yield
    except KsiError:
        raise
    except Exception as error:
        raise InternalError(
            f"a bug in KSI stopped {phase}: {describe(error)} (-v shows where it arose)"
        ) from error


class Phases:
    """`traces` only say which attempts take part. Their content is read through the gate."""

    def __init__(self, state: GenerationState) -> None:
        self._state = state

    def per_task_forum(self, generation: int, traces: Iterable[TaskTrace]) -> None:
        self._check(generation)
        authors = self._authors(traces)
        with _own_work("the task forum"):
            hold_task_forum(self._state, authors)

    def cross_task_forum(self, *, generation: int, traces: Iterable[TaskTrace]) -> None:
        self._check(generation)
        authors = self._authors(traces)
        with _own_work("the cross-task forum"):
            hold_cross_task_forum(self._state, authors)

    def distill(self, *, generation: int, task_ids: Iterable[str]) -> None:
        self._check(generation)
        task_ids = sorted(task_ids)
        if self._state.run.config.distill_enabled:
            with _own_work("distillation"):
                distil_lessons(self._state, task_ids)

    def try_lessons(self, *, generation: int) -> bool:
        """Race candidates, and keep those that gain. Returns whether more trials could gain."""
        self._check(generation)
        if not self._state.run.config.distill_enabled:
            return False
        with _own_work("the trials"):
            return try_lessons(self._state)

    def seed_next_generation(self, generation: int) -> None:
        """Let the next generation's agents have the lessons."""
        self._check(generation)
        self._state.run.experiment.steps.put(seeded_key(generation), True)

    def _authors(self, traces: Iterable[TaskTrace]) -> list[Author]:
        chosen = {trace.task_id for trace in traces}
        return [author for task_id, author in self._state.authors.items() if task_id in chosen]

    def _check(self, generation: int) -> None:
        if generation != self._state.generation:
            raise PluginError(
                f"a phase was called for generation {generation} in {self._state.generation}"
            )
