"""What a generation typically costs, from assumptions that the user is shown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from ksi.memory.tasks import StoredTask
from ksi.models import TaskSpec
from ksi.orchestrator.services.spending import SpendLimit
from ksi.orchestrator.setup.components import Components
from ksi.tasks.registry import source_of
from ksi.text import counted, estimate_tokens
from ksi.tokens import Charge, TokenUsage

_STEPS = 15
_TOKENS_BESIDE_THE_TASK = 1_500  # The instructions, the tools and the memory.
_TOKENS_ADDED_BY_A_STEP = 1_000
_REPLY_TOKENS = 400
_KNOWLEDGE_CALL = TokenUsage(input_tokens=4_000, output_tokens=600)
_JUDGE_CALL = TokenUsage(input_tokens=2_000, output_tokens=300)
_KNOWLEDGE_PHASES = ("task_forum", "cross_task_forum", "distill")


@runtime_checkable
class HasOwnPrompt(Protocol):
    """A runtime whose agent sends this much more than the built-in one with every call."""

    own_prompt_tokens: int


@dataclass(frozen=True)
class Forecast:
    """For one generation. `cost_usd` is None if a model has no known price."""

    tokens: int
    cost_usd: float | None
    assumptions: str


def forecast_of(
    components: Components,
    tasks: Sequence[tuple[TaskSpec, StoredTask]],
    calls: Mapping[str, tuple[int, int]],
    spend_limit: SpendLimit,
) -> Forecast | None:
    """`tasks` are those of the next generation, and `calls` is the plan's. None without a model."""
    config, model = components.config, components.model
    if model is None:
        return None
    args, most_steps = config.to_args(), min(_STEPS, config.max_steps)
    steps = [1 if source_of(t).environment(t, args).answer_only else most_steps for t, _ in tasks]
    runtime = components.runtime
    own_prompt = runtime.own_prompt_tokens if isinstance(runtime, HasOwnPrompt) else 0
    beside = own_prompt + estimate_tokens(config.instructions)
    statements = [beside + estimate_tokens(stored.statement) for _, stored in tasks]
    # Long requests have dearer rates at some hosts, so a typical call is priced, and not the sum.
    attempt_calls = sum(steps)
    attempts = sum(map(_attempt, statements, steps), TokenUsage())
    parts = [(attempt_calls, _per_call(attempts, attempt_calls), model.name)]
    assumed = [
        f"{counted(max(steps, default=0), 'call')} an attempt, of {parts[0][1].total:,} tokens each"
        + (", mostly cached" if max(steps, default=0) > 2 else "")
    ]
    if knowledge_calls := sum(calls[phase][1] for phase in _KNOWLEDGE_PHASES if phase in calls):
        parts.append((knowledge_calls, _KNOWLEDGE_CALL, (components.knowledge_model or model).name))
        assumed.append(f"{counted(knowledge_calls, 'knowledge call')} of {_KNOWLEDGE_CALL.total:,}")
    if judge := components.judge:
        parts.append((len(tasks), _JUDGE_CALL, judge.name))
        assumed.append(f"a judge's call of {_JUDGE_CALL.total:,} for each attempt")
    costs = [(n, spend_limit.priced(Charge(usage, name)).cost_usd) for n, usage, name in parts]
    is_priced = all(cost is not None for count, cost in costs if count)
    return Forecast(
        tokens=sum(count * usage.total for count, usage, _ in parts),
        cost_usd=sum(count * (cost or 0.0) for count, cost in costs) if is_priced else None,
        assumptions=", and ".join(assumed),
    )


def _attempt(statement_tokens: int, steps: int) -> TokenUsage:
    """Each step reads the conversation so far from the cache, and writes what is new to it."""
    opening = statement_tokens + _TOKENS_BESIDE_THE_TASK
    if steps == 1:
        return TokenUsage(opening, _REPLY_TOKENS)
    sizes = [opening + step * _TOKENS_ADDED_BY_A_STEP for step in range(steps)]
    return TokenUsage(0, steps * _REPLY_TOKENS, sizes[-1], sum(sizes[:-1]))


def _per_call(usage: TokenUsage, calls: int) -> TokenUsage:
    return TokenUsage(*(tokens // max(calls, 1) for tokens in vars(usage).values()))
