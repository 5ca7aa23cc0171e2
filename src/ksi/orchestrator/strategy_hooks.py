"""Runs a strategy's hooks after a generation's attempts."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from ksi.attempts.checks import as_json, blame
from ksi.errors import KsiError, PluginError
from ksi.models import TaskTrace
from ksi.orchestrator.gating import gated_trace, whole_attempt
from ksi.orchestrator.learning.context import GenerationContext
from ksi.orchestrator.learning.knowledge_view import KnowledgeView
from ksi.orchestrator.learning.phases import Phases
from ksi.orchestrator.learning.state import GenerationState
from ksi.orchestrator.run import Run, UnitMeter
from ksi.orchestrator.strategy import ImprovementStrategy, SeedSchedulePlan, memory_policy_of
from ksi.tokens import LLMResponse


def learn(run: Run, generation: int, strategy: ImprovementStrategy) -> SeedSchedulePlan:
    """Return the strategy's plan, with the training tasks of the next generation filled in."""
    state = GenerationState(run, generation, partial(whole_attempt, run))
    learns = not (run.config.no_memory or run.config.memory_seed_raw_attempts)
    if learns and generation == 1 and memory_policy_of(strategy).imported_lessons:
        state.add_known_commands()
    ctx = _context(state)
    stored = run.experiment.tasks.by_id.values()
    remaining = ctx.next_remaining_tasks(run.tasks[task.id] for task in stored if not task.holdout)
    ctx = replace(ctx, next_task_pool_size=len(remaining))
    try:
        if learns:
            strategy.per_task_forum(ctx)
            strategy.cross_task_forum(ctx)
            strategy.distill(ctx)
        plan = strategy.plan_seed_next_generation(ctx, remaining_tasks=list(remaining))
        if not isinstance(plan, SeedSchedulePlan):
            raise PluginError(f"its plan is {type(plan).__name__}; expected a SeedSchedulePlan")
        if plan.action == "seed" and not run.config.no_memory:
            strategy.seed_next_generation(ctx)
        chosen = {task.id for task in plan.next_tasks or remaining}
    except Exception as error:
        if isinstance(error, KsiError) and not isinstance(error, PluginError):
            raise
        raise PluginError(blame("strategy", strategy, error)) from error
    return SeedSchedulePlan(plan.action, [t for t in remaining if t.id in chosen], plan.reason)


class _StrategyCaller:
    supports_json_schema = True

    def __init__(self, run: Run, generation: int) -> None:
        self._run = run
        self._meter = UnitMeter(run, generation, "strategy", "strategy")

    def call(
        self, system: str, user: str, *, json_schema: dict[str, Any] | None = None, **kwargs: Any
    ) -> LLMResponse:
        config = self._run.config
        options = {"temperature": config.llm_temperature, "seed": config.seed, **kwargs}
        model = self._run.require_model()
        return model.call(system, user, json_schema=json_schema, meter=self._meter, **options)


def _context(state: GenerationState) -> GenerationContext:
    run, generation = state.run, state.generation
    best = run.experiment.attempts.best(generation).values()

    def step(key: str, compute: Callable[[], Any]) -> Any:
        return run.experiment.steps.once(
            f"strategy/{generation}/{key}", lambda: as_json(compute(), f"the step {key!r}")
        )

    return GenerationContext(
        generation=generation,
        fresh_traces=_fresh_traces(state),
        config=run.config,
        knowledge=KnowledgeView(state),
        phases=Phases(state),
        llm=_StrategyCaller(run, generation),
        step=step,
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
            usage = experiment.attempts.usage(state.generation, task.id)
            repo = state.run.tasks[task.id].repo
            traces.append(gated_trace(attempt, task.agent_id, usage, repo))
        elif not task.holdout and each.carried_from is None:
            traces.append(
                TaskTrace(each.generation, task.agent_id, task.id, native_score=each.score)
            )
    return traces
