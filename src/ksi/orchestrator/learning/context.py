"""What a strategy can see and do in one generation."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from ksi.config.settings import GenerationConfig
    from ksi.memory.records import Lesson, VisibleAttempt
    from ksi.models import TaskSpec, TaskTrace
    from ksi.orchestrator.learning.knowledge_view import KnowledgeView
    from ksi.orchestrator.learning.phases import Phases
    from ksi.orchestrator.run import Memory
    from ksi.protocols import LLMCaller


@dataclass(frozen=True)
class MemoryRequest:
    """A task whose memory a strategy writes itself. Keep nothing of it: it may be a hold-out."""

    statement: str
    task_id: str | None
    """None for a hold-out."""
    lessons: Sequence[Lesson]
    """All that the task may be given."""
    text: str
    """What it would be given otherwise."""
    state: dict[str, Any]
    """`ctx.state`, as the last generation left it."""
    llm: LLMCaller


@dataclass(frozen=True)
class MemoryPolicy:
    """What an agent is given and may search, besides the lessons that the strategy seeds."""

    own_attempts: bool = False
    all_attempts: bool = False
    imported_lessons: bool = False
    write: Callable[[MemoryRequest], str] | None = None
    """Writes each task's memory in every generation, in place of KSI's selector."""


class Attempting(Protocol):
    def __call__(
        self,
        task_ids: Iterable[str],
        memory: Memory | Callable[[str], Memory] = None,
        repeats: int = 1,
    ) -> list[VisibleAttempt]:
        """Attempt and grade tasks, and return `repeats` gated attempts for each, task by task.

        They are billed and capped like any attempt. One that the store has is free.

        Args:
            task_ids: Training or validation tasks.
            memory: A text, lessons, a `LessonSet` or None; or a function of a task's id that
                returns one of these.
            repeats: How many attempts each task gets.
        """


@dataclass(frozen=True)
class GenerationContext:
    """A strategy's view of a generation. All of it has passed the gate."""

    generation: int
    """Counts from 1."""
    fresh_traces: list[TaskTrace]
    """This generation's training attempts. An unscored one has no content."""
    config: GenerationConfig
    knowledge: KnowledgeView
    phases: Phases
    llm: LLMCaller
    """The run's model. Its calls go on the bill."""
    step: Callable[[str, Callable[[], Any]], Any]
    """`step(key, fn)` runs `fn` once in this generation, resumes included, and stores its JSON."""
    attempt: Attempting
    """Attempts tasks with a memory of the strategy's choice. They count toward no score."""
    statement: Callable[[str], str]
    """`statement(task_id)` is what the solver is told of a training task."""
    tokens_spent: Callable[[], int]
    """`tokens_spent()` is what the hooks have paid for in this generation, attempts included."""
    state: dict[str, Any]
    """JSON that lasts across generations. A resumed hook finds it as its generation began."""
    training_task_ids: tuple[str, ...]
    """All of them, solved or not."""
    validation_task_ids: tuple[str, ...] = ()
    """These may be attempted too, but only their scores and costs pass the gate."""
    solved_task_ids: frozenset[str] = frozenset()
    next_task_pool_size: int | None = None
    """How many training tasks go on to the next generation, unless the plan chooses fewer."""

    def next_remaining_tasks(self, tasks: Iterable[TaskSpec]) -> list[TaskSpec]:
        """Those of the tasks that the next generation holds."""
        dropped = self.solved_task_ids if self.config.drop_solved else frozenset()
        return [task for task in tasks if task.id not in dropped]

    def distill_task_ids(self) -> list[str]:
        """The tasks whose own lessons can still help: scored in this generation, and unsolved."""
        scored = (trace.task_id for trace in self.fresh_traces if trace.native_score is not None)
        return [task_id for task_id in scored if task_id not in self.solved_task_ids]
