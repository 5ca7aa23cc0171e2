"""Improvement strategies: what happens between one generation's attempts and the next's."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol, runtime_checkable

from ksi.config.options import Option
from ksi.config.settings import GenerationConfig
from ksi.errors import PluginError
from ksi.models import TaskSpec, TaskTrace
from ksi.plugins.calling import blaming
from ksi.plugins.registry import Registry
from ksi.protocols import LLMCaller

if TYPE_CHECKING:
    from ksi.memory.records import Lesson, VisibleAttempt
    from ksi.orchestrator.learning.knowledge_view import KnowledgeView
    from ksi.orchestrator.learning.phases import Phases
    from ksi.orchestrator.run import Memory

__all__ = [
    "DefaultKnowledgeStrategy",
    "DirectStrategy",
    "GenerationContext",
    "ImprovementStrategy",
    "MemoryPolicy",
    "MemoryRequest",
    "PooledStrategy",
    "RawAttemptsStrategy",
    "RetryStrategy",
    "SeedSchedulePlan",
    "StrategySpec",
    "TestedStrategy",
    "get_strategy_spec",
    "register_strategy",
    "resolve_strategy",
    "supported_strategies",
]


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


@dataclass(frozen=True)
class SeedSchedulePlan:
    """What follows a generation.

    `seed` passes the lessons on, `skip` goes on without them, and `stop` ends the run.
    `next_tasks` are the training tasks to attempt next; if empty, all that remain.
    """

    action: Literal["seed", "skip", "stop"]
    next_tasks: Sequence[TaskSpec] = ()
    reason: str = ""

    def __post_init__(self) -> None:
        if self.action not in ("seed", "skip", "stop"):
            raise PluginError(f"a plan's action must be seed, skip or stop: got {self.action!r}")


@runtime_checkable
class ImprovementStrategy(Protocol):
    """The hooks run in this order after each generation's attempts, and again on resume."""

    def should_enrich(self) -> bool:
        """Whether agents see their own task's earlier attempts."""
        return True

    def per_task_forum(self, ctx: GenerationContext) -> None: ...

    def cross_task_forum(self, ctx: GenerationContext) -> None: ...

    def distill(self, ctx: GenerationContext) -> None: ...

    def plan_seed_next_generation(
        self, ctx: GenerationContext, *, remaining_tasks: Sequence[TaskSpec]
    ) -> SeedSchedulePlan:
        """Whether to go on, and with which tasks."""
        next_tasks = tuple(ctx.next_remaining_tasks(remaining_tasks))
        if not next_tasks and not ctx.config.holdout_task_ids:
            return SeedSchedulePlan("stop", reason="every task is solved")
        return SeedSchedulePlan("seed", next_tasks)

    def seed_next_generation(self, ctx: GenerationContext) -> None:
        """Runs if the plan's action is `seed`."""
        ctx.phases.seed_next_generation(ctx.generation)


@runtime_checkable
class HasMemoryPolicy(Protocol):
    """An optional hook of a strategy. Without it, `should_enrich` decides what agents are given."""

    def memory_policy(self) -> MemoryPolicy: ...


@runtime_checkable
class DeclaresModelUse(Protocol):
    """An optional attribute of a strategy: false if it calls no model."""

    needs_model: bool


class DefaultKnowledgeStrategy(ImprovementStrategy):
    """Task forum, cross-task forum, distillation, seeding. Subclass it to change one of them."""

    needs_model = True
    holds_forums = True

    def memory_policy(self) -> MemoryPolicy:
        return MemoryPolicy(own_attempts=self.should_enrich(), imported_lessons=True)

    def per_task_forum(self, ctx: GenerationContext) -> None:
        ctx.phases.per_task_forum(ctx.generation, ctx.fresh_traces)

    def cross_task_forum(self, ctx: GenerationContext) -> None:
        ctx.phases.cross_task_forum(generation=ctx.generation, traces=ctx.fresh_traces)

    def distill(self, ctx: GenerationContext) -> None:
        ctx.phases.distill(generation=ctx.generation, task_ids=ctx.distill_task_ids())


class DirectStrategy(DefaultKnowledgeStrategy):
    """No forums: batches of attempts go straight to the distiller, for cross-task lessons."""

    holds_forums = False

    def per_task_forum(self, ctx: GenerationContext) -> None:
        pass

    def cross_task_forum(self, ctx: GenerationContext) -> None:
        pass

    def distill(self, ctx: GenerationContext) -> None:
        ctx.phases.distill(generation=ctx.generation, task_ids=())


class TestedStrategy(DirectStrategy):
    """Proposes lessons in several forms, tries them on training tasks, and keeps what gains."""

    __test__ = False  # Or pytest would collect it wherever it is imported.
    measures_final_lessons = True

    def should_enrich(self) -> bool:
        """An agent gets the lessons alone, since that is what trials measure and users ship."""
        return False

    def distill(self, ctx: GenerationContext) -> None:
        ctx.state["can_gain"] = ctx.phases.try_lessons(generation=ctx.generation)

    def plan_seed_next_generation(
        self, ctx: GenerationContext, *, remaining_tasks: Sequence[TaskSpec]
    ) -> SeedSchedulePlan:
        if not ctx.state.get("can_gain", True):
            return SeedSchedulePlan("stop", remaining_tasks, "trials find no further gain")
        return super().plan_seed_next_generation(ctx, remaining_tasks=remaining_tasks)


class RawAttemptsStrategy(DefaultKnowledgeStrategy):
    """Every attempt starts with no memory."""

    needs_model = False

    def should_enrich(self) -> bool:
        return False

    def memory_policy(self) -> MemoryPolicy:
        return MemoryPolicy(own_attempts=self.should_enrich())

    def per_task_forum(self, ctx: GenerationContext) -> None:
        pass

    def cross_task_forum(self, ctx: GenerationContext) -> None:
        pass

    def distill(self, ctx: GenerationContext) -> None:
        pass


class RetryStrategy(RawAttemptsStrategy):
    """An attempt sees only its own task's earlier attempts."""

    def should_enrich(self) -> bool:
        return True


class PooledStrategy(RetryStrategy):
    """An attempt sees the most relevant earlier attempts of all training tasks, undigested."""

    def memory_policy(self) -> MemoryPolicy:
        return MemoryPolicy(own_attempts=True, all_attempts=True)


class _PlanOnly(RawAttemptsStrategy):
    """Learns nothing, and leaves to another strategy only the plan for the next generation."""

    def __init__(self, planner: ImprovementStrategy, *, own_attempts: bool) -> None:
        self._planner = planner
        self._own_attempts = own_attempts

    def should_enrich(self) -> bool:
        return self._own_attempts

    def plan_seed_next_generation(
        self, ctx: GenerationContext, *, remaining_tasks: Sequence[TaskSpec]
    ) -> SeedSchedulePlan:
        return self._planner.plan_seed_next_generation(ctx, remaining_tasks=remaining_tasks)

    def seed_next_generation(self, ctx: GenerationContext) -> None:
        pass


def as_configured(
    strategy: ImprovementStrategy, config: GenerationConfig
) -> tuple[ImprovementStrategy, str]:
    """The strategy that runs, and what a message should name as the cause of its memory."""
    if config.no_memory:
        return _PlanOnly(strategy, own_attempts=False), "--no-memory"
    if config.memory_seed_raw_attempts:
        return _PlanOnly(strategy, own_attempts=True), "--memory-seed-raw-attempts"
    return strategy, f"the strategy {config.improvement_strategy}"


def make_strategy(name: str) -> ImprovementStrategy:
    strategy: ImprovementStrategy = STRATEGIES.build(name, ImprovementStrategy)
    return strategy


def calls_a_model(strategy: ImprovementStrategy, config: GenerationConfig) -> bool:
    if isinstance(strategy, DeclaresModelUse) and not strategy.needs_model:
        return False
    has_rounds = bool(config.per_task_forum_rounds or config.cross_task_forum_rounds)
    return config.distill_enabled or (has_rounds and holds_forums(strategy))


def holds_forums(strategy: ImprovementStrategy) -> bool:
    return not isinstance(strategy, DefaultKnowledgeStrategy) or strategy.holds_forums


def memory_policy_of(strategy: ImprovementStrategy) -> MemoryPolicy:
    with blaming(f"the strategy {type(strategy).__name__}"):
        if isinstance(strategy, HasMemoryPolicy):
            return strategy.memory_policy()
        return MemoryPolicy(own_attempts=strategy.should_enrich(), imported_lessons=True)


@dataclass(frozen=True)
class StrategySpec:
    """A strategy's name and its `factory()`. Its options reach it in `ctx.config.options`."""

    name: str
    factory: Callable[[], ImprovementStrategy]
    aliases: tuple[str, ...] = ()
    description: str = ""
    options: tuple[Option, ...] = ()


STRATEGIES = Registry("strategy", StrategySpec)

register_strategy = STRATEGIES.register
resolve_strategy = STRATEGIES.resolve
get_strategy_spec = STRATEGIES.get
supported_strategies = STRATEGIES.names

for _spec in (
    StrategySpec("knowledge", DefaultKnowledgeStrategy, (), "forums, distillation and lessons"),
    StrategySpec("tested", TestedStrategy, (), "lessons that are tried before they are kept"),
    StrategySpec("direct", DirectStrategy, (), "lessons straight from the attempts, no forums"),
    StrategySpec("raw_attempts", RawAttemptsStrategy, ("raw",), "no memory at all"),
    StrategySpec("retry", RetryStrategy, (), "only the task's own earlier attempts"),
    StrategySpec("pooled", PooledStrategy, (), "the most relevant attempts of all training tasks"),
):
    register_strategy(_spec)
