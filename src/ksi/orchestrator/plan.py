"""What `--dry-run` reports: the work that a run has before it, and what that typically costs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from ksi.config.settings import GenerationConfig
from ksi.knowledge.cases import FEWEST_CASES
from ksi.llm.chat import ChatModel
from ksi.memory.ledger import Spend
from ksi.memory.steps import generation_key
from ksi.memory.tasks import StoredTask
from ksi.models import TaskSpec
from ksi.orchestrator.components import Components
from ksi.orchestrator.learning.trials import allowance
from ksi.orchestrator.run import Run
from ksi.orchestrator.strategy import (
    ImprovementStrategy,
    TestedStrategy,
    calls_a_model,
    holds_forums,
)
from ksi.tasks.registry import environment_of
from ksi.text import counted, estimate_tokens
from ksi.tokens import Charge, TokenUsage

_STEPS = 15
_TRIALS_OF_A_PROPOSAL = 4
_FEWEST_TOKENS_BESIDE_AN_ANSWER, _FEWEST_TOKENS_BESIDE_A_STEP = 25, 500
_FEWEST_TOKENS_OF_A_PROPOSAL = 150
_CALLS_OF_IDLE_ROUNDS = 16  # The last rounds may propose without trying anything.
_TOKENS_BESIDE_THE_TASK = 1_500  # The instructions, the tools and the memory.
_TOKENS_ADDED_BY_A_STEP = 1_000
_REPLY_TOKENS = 400
_KNOWLEDGE_CALL = TokenUsage(input_tokens=4_000, output_tokens=600)
_JUDGE_CALL = TokenUsage(input_tokens=2_000, output_tokens=300)
_KNOWLEDGE_PHASES = ("task_forum", "cross_task_forum", "distill")


@dataclass(frozen=True)
class Forecast:
    """For one generation. `cost_usd` is None if a model has no known price."""

    tokens: int
    cost_usd: float | None
    assumptions: str


@dataclass(frozen=True)
class Plan:
    """`calls` holds the fewest and the most model calls of each phase in the next generation.

    It leaves out retries and repairs, and takes the strategy to use the built-in phases.
    """

    experiment: str
    config: GenerationConfig
    model: ChatModel | None
    knowledge_model: ChatModel | None
    tasks: int
    holdouts: int
    generations_done: int
    calls: dict[str, tuple[int, int]]
    spend: Spend
    forecast: Forecast | None

    @property
    def generations_left(self) -> int:
        return max(self.config.num_generations - self.generations_done, 0)


def plan_of(run: Run, strategy: ImprovementStrategy, new: Sequence[StoredTask] = ()) -> Plan:
    """Estimate the next generation of a prepared run, with the `new` tasks that it will add."""
    config, components, experiment = run.config, run.components, run.experiment
    selection, learns = run.selection, calls_a_model(strategy, config)
    tasks = experiment.tasks.by_id | {task.id: task for task in new}
    holdout_ids = [task.id for task in tasks.values() if task.holdout]
    done = experiment.finished_generations
    training_ids = [task.id for task in tasks.values() if not task.holdout]
    if done:
        training_ids = experiment.steps.get(generation_key(done))["next"] + [it.id for it in new]
    training, holdouts = len(training_ids), len(holdout_ids)
    attempts = training + holdouts
    coming = {*training_ids, *holdout_ids}
    attempted = [(task, tasks[task.id]) for task in selection.tasks if task.id in coming]
    calls = {"attempt": (attempts, sum(_most_calls(components, [task for task, _ in attempted])))}
    if components.judge:
        calls["grade"] = (attempts, attempts)
    trials = 0
    if learns:
        authors = training if holds_forums(strategy) else 0
        posts = authors * config.cross_task_forum_rounds
        batches = -(-training // min(FEWEST_CASES, run.learner.limits.batch_cases))
        # One more call for every batch but the first is room for merging their duplicates.
        distillations = authors + max(2 * batches - 1, 0)
        calls |= {
            "task_forum": (authors * config.per_task_forum_rounds,) * 2,
            "cross_task_forum": (min(posts, authors), posts),
            "distill": (0, distillations if config.distill_enabled else 0),
        }
        if isinstance(strategy, TestedStrategy) and config.distill_enabled:
            budget = allowance(config.trial_tokens, len(tasks) - holdouts)
            calls |= _calls_of_trials(components, attempted, *budget)
            trials = _typical_trials(components, attempted, *budget)
        if selection.validation:
            calls["validation"] = (0, 2 * sum(_most_calls(components, selection.validation)))
    if config.transfer_memo:
        calls["seed"] = (0, holdouts if done else attempts)
    return Plan(
        experiment=experiment.name,
        config=config,
        model=components.model,
        knowledge_model=components.knowledge_model if learns and config.knowledge_model else None,
        tasks=training,
        holdouts=holdouts,
        generations_done=done,
        calls=calls,
        spend=experiment.ledger.total(),
        forecast=_forecast(components, attempted, calls, trials),
    )


def _most_calls(components: Components, tasks: Sequence[TaskSpec]) -> list[int]:
    """The most calls of one attempt at each task. An answer without tools is a single call."""
    environments = (environment_of(task, components.config) for task in tasks)
    return [1 if each.answer_only else components.config.max_steps for each in environments]


@runtime_checkable
class HasOwnPrompt(Protocol):
    """A runtime whose agent sends this much more than the built-in one with every call."""

    own_prompt_tokens: int


def _forecast(
    components: Components,
    tasks: Sequence[tuple[TaskSpec, StoredTask]],
    calls: Mapping[str, tuple[int, int]],
    trials: int,
) -> Forecast | None:
    """Price the plan's `calls` for the next generation's `tasks`. None if there is no model."""
    model = components.model
    if model is None:
        return None
    steps, attempts = _typical_attempts(components, tasks)
    # Long requests have dearer rates at some hosts, so a typical call is priced, and not the sum.
    attempt_calls = sum(steps)
    parts = [(attempt_calls, _per_call(attempts, attempt_calls), model.name)]
    assumed = [
        f"{counted(max(steps, default=0), 'call')} an attempt, of {parts[0][1].total:,} tokens each"
        + (", mostly cached" if max(steps, default=0) > 2 else "")
    ]
    if trials:
        parts.append((trials * attempt_calls // len(tasks), *parts[0][1:]))
        assumed.append("all of the budget for trials")
    knowledge_calls = sum(calls[phase][1] for phase in _KNOWLEDGE_PHASES if phase in calls)
    if "trial" in calls:  # Most of that budget goes to attempts, and not to proposals.
        knowledge_calls = trials // _TRIALS_OF_A_PROPOSAL
    if knowledge_calls:
        parts.append((knowledge_calls, _KNOWLEDGE_CALL, components.knowledge_model.name))
        assumed.append(f"{counted(knowledge_calls, 'knowledge call')} of {_KNOWLEDGE_CALL.total:,}")
    if judge := components.judge:
        parts.append((len(tasks) + trials, _JUDGE_CALL, judge.name))
        assumed.append(f"a judge's call of {_JUDGE_CALL.total:,} for each attempt")
    costs = [
        (n, components.spend_limit.priced(Charge(usage, name)).cost_usd) for n, usage, name in parts
    ]
    is_priced = all(cost is not None for count, cost in costs if count)
    return Forecast(
        tokens=sum(count * usage.total for count, usage, _ in parts),
        cost_usd=sum(count * (cost or 0.0) for count, cost in costs) if is_priced else None,
        assumptions=", and ".join(assumed),
    )


def _typical_attempts(
    components: Components, tasks: Sequence[tuple[TaskSpec, StoredTask]]
) -> tuple[list[int], TokenUsage]:
    """Return the calls of an attempt at each task, and the usage of them all."""
    config, runtime = components.config, components.runtime
    steps = [min(_STEPS, most) for most in _most_calls(components, [task for task, _ in tasks])]
    own_prompt = runtime.own_prompt_tokens if isinstance(runtime, HasOwnPrompt) else 0
    beside = own_prompt + estimate_tokens(config.instructions)
    statements = [beside + estimate_tokens(stored.statement) for _, stored in tasks]
    return steps, sum(map(_attempt_usage, statements, steps), TokenUsage())


def _calls_of_trials(
    components: Components, tasks: Sequence[tuple[TaskSpec, StoredTask]], tokens: int, attempts: int
) -> dict[str, tuple[int, int]]:
    """Bound the calls of trials and proposals, which go on until both allowances are used up.

    The shorter the calls are, the more of them the `tokens` cover.
    """
    steps = max(_most_calls(components, [task for task, _ in tasks]), default=1)
    beside = _FEWEST_TOKENS_BESIDE_AN_ANSWER if steps == 1 else _FEWEST_TOKENS_BESIDE_A_STEP
    shortest = beside + min((estimate_tokens(it.statement) for _, it in tasks), default=0)
    trial_calls = max(attempts * steps, tokens // shortest)
    gradings = max(attempts, tokens // shortest) if components.judge else 0
    proposals = max(attempts, tokens // _FEWEST_TOKENS_OF_A_PROPOSAL) + _CALLS_OF_IDLE_ROUNDS
    return {"trial": (0, trial_calls + gradings), "distill": (0, proposals)}


def _typical_trials(
    components: Components, tasks: Sequence[tuple[TaskSpec, StoredTask]], tokens: int, attempts: int
) -> int:
    """Return how many typical attempts the allowances for trials cover."""
    usage = _typical_attempts(components, tasks)[1]
    return max(attempts, tokens * len(tasks) // usage.total) if tasks else 0


def _attempt_usage(statement_tokens: int, steps: int) -> TokenUsage:
    """Estimate an attempt's usage.

    Each step reads the conversation from the cache, and adds to it.
    """
    opening = statement_tokens + _TOKENS_BESIDE_THE_TASK
    if steps == 1:
        return TokenUsage(opening, _REPLY_TOKENS)
    sizes = [opening + step * _TOKENS_ADDED_BY_A_STEP for step in range(steps)]
    return TokenUsage(0, steps * _REPLY_TOKENS, sizes[-1], sum(sizes[:-1]))


def _per_call(usage: TokenUsage, calls: int) -> TokenUsage:
    return TokenUsage(*(tokens // max(calls, 1) for tokens in vars(usage).values()))
