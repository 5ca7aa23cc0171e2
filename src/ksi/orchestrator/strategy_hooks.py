"""Runs a strategy's hooks after a generation's attempts."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ksi.errors import KsiError, PluginError
from ksi.knowledge.lesson_set import LessonSet
from ksi.memory.records import Lesson, VisibleAttempt
from ksi.memory.steps import state_key
from ksi.models import TaskSpec, TaskTrace
from ksi.orchestrator.gating import gated_trace
from ksi.orchestrator.learning.knowledge_view import KnowledgeView
from ksi.orchestrator.learning.phases import Phases
from ksi.orchestrator.learning.state import GenerationState
from ksi.orchestrator.run import Memory, Run
from ksi.orchestrator.strategy import (
    GenerationContext,
    ImprovementStrategy,
    SeedSchedulePlan,
    memory_policy_of,
)
from ksi.plugins.calling import as_json, blame


def learn(
    run: Run, generation: int, strategy: ImprovementStrategy
) -> tuple[SeedSchedulePlan, dict[str, Any]]:
    """Return the strategy's plan, with the next generation's tasks filled in, and its state."""
    state = GenerationState(run, generation)
    if generation == 1 and memory_policy_of(strategy).imported_lessons:
        state.add_observed_lessons()
    ctx = _context(state)
    remaining = ctx.next_remaining_tasks(_gated_task(run, each) for each in ctx.training_task_ids)
    ctx = replace(ctx, next_task_pool_size=len(remaining))
    try:
        strategy.per_task_forum(ctx)
        strategy.cross_task_forum(ctx)
        strategy.distill(ctx)
        plan = strategy.plan_seed_next_generation(ctx, remaining_tasks=list(remaining))
        if not isinstance(plan, SeedSchedulePlan):
            raise PluginError(f"its plan is {type(plan).__name__}; expected a SeedSchedulePlan")
        plan = replace(plan, next_tasks=list(plan.next_tasks or remaining))
        _check_next_tasks(plan, remaining)
        if plan.action == "seed":
            strategy.seed_next_generation(ctx)
        return plan, as_json(ctx.state, "ctx.state")
    except Exception as error:
        if isinstance(error, KsiError) and not isinstance(error, PluginError):
            raise
        raise PluginError(blame("strategy", strategy, error)) from error


def _gated_task(run: Run, task_id: str) -> TaskSpec:
    """Return the task without its metadata, which may hold its answer, but for its source."""
    task = run.tasks[task_id]
    metadata = {key: it for key, it in task.metadata.items() if key == "task_source"}
    return TaskSpec(task.id, task.repo, task.prompt, metadata)


def _check_next_tasks(plan: SeedSchedulePlan, remaining: Sequence[TaskSpec]) -> None:
    allowed = {task.id for task in remaining}
    for task_id, count in Counter(task.id for task in plan.next_tasks).items():
        if count > 1 or task_id not in allowed:
            problem = " twice" if count > 1 else ", which is not among the remaining tasks"
            raise PluginError(
                f"its next_tasks name {task_id!r}{problem}. A generation attempts each remaining "
                "task at most once; for more attempts, use ctx.attempt"
            )


def _attempt(
    run: Run,
    task_ids: Iterable[str],
    memory: Memory | Callable[[str], Memory] = None,
    repeats: int = 1,
) -> list[VisibleAttempt]:
    if isinstance(task_ids, str):
        raise PluginError(f"ctx.attempt takes a list of task ids: got {task_ids!r}")
    if not (isinstance(repeats, int) and repeats >= 1):
        raise PluginError(f"repeats must be a whole number from 1: got {repeats!r}")
    validation = {task.id: task for task in run.validation_tasks}
    tasks = [validation.get(each) or run.training_task(each) for each in task_ids]
    if callable(memory):
        return run.attempt(tasks, lambda task: _checked(memory(task.id)), repeats)
    return run.attempt(tasks, _checked(memory), repeats)


def _checked(memory: Any) -> Memory:
    if memory is None or isinstance(memory, str | LessonSet):
        return memory
    if not (isinstance(memory, Sequence) and all(isinstance(each, Lesson) for each in memory)):
        raise PluginError(
            f"memory must be a text, a list of lessons, a LessonSet or None: got {memory!r:.80}"
        )
    return memory


def _context(state: GenerationState) -> GenerationContext:
    run, generation = state.run, state.generation
    best = run.experiment.attempts.best(generation).values()
    holdouts = [task.id for task in run.selection.holdout]

    def step(key: str, compute: Callable[[], Any]) -> Any:
        return run.experiment.steps.once(
            f"strategy/{generation}/{key}", lambda: as_json(compute(), f"the step {key!r}")
        )

    def total_tokens() -> int:
        return run.spend_limit.spend.usage.total

    steps, spent, readings = run.experiment.steps, f"tokens-spent/{generation}", itertools.count()
    at_start = steps.once(spent, total_tokens)

    def tokens_spent() -> int:
        """Each reading is stored, so that a resumed hook decides as it did before."""
        return int(steps.once(f"{spent}/{next(readings)}", total_tokens) - at_start)

    return GenerationContext(
        generation=generation,
        fresh_traces=_fresh_traces(state),
        config=replace(run.config, experiment_name=run.experiment.name, holdout_task_ids=holdouts),
        knowledge=KnowledgeView(state),
        phases=Phases(state),
        llm=run.llm(generation, "strategy", "strategy"),
        step=step,
        attempt=partial(_attempt, run),
        tokens_spent=tokens_spent,
        statement=lambda task_id: run.training_task(task_id).statement,
        state=run.experiment.steps.get(state_key(generation - 1)) or {},
        training_task_ids=tuple(task.id for task in run.experiment.tasks.training),
        validation_task_ids=tuple(task.id for task in run.validation_tasks),
        solved_task_ids=frozenset(
            each.task_id for each in best if run.config.is_solved(each.score)
        ),
    )


def _fresh_traces(state: GenerationState) -> list[TaskTrace]:
    experiment = state.run.experiment
    traces = []
    for each in experiment.attempts.scores(state.generation):
        task = experiment.tasks.by_id[each.task_id]
        if attempt := state.attempts.get(task.id):
            usage = experiment.attempts.usage(each.key)
            repo = state.run.tasks[task.id].repo
            traces.append(gated_trace(attempt, task.agent_id, usage, repo))
        elif not task.holdout and each.carried_from is None:
            traces.append(
                TaskTrace(each.generation, task.agent_id, task.id, native_score=each.score)
            )
    return traces
