"""The components of a run: each is taken as given, or built from its name."""

import re
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from ksi.attempts.factories import (
    check_protocol,
    choose_runtime,
    close_runtime,
    make_component,
    make_evaluator,
)
from ksi.config.settings import GenerationConfig
from ksi.errors import ProviderConfigError
from ksi.eval.registry import EVALUATORS, visible_keys_of
from ksi.llm.adapter import as_chat_model
from ksi.llm.build import model_from_env
from ksi.llm.chat import ChatModel
from ksi.llm.settings import provider_environment, split_model
from ksi.orchestrator.strategy import (
    STRATEGIES,
    DeclaresModelUse,
    ImprovementStrategy,
    holds_forums,
)
from ksi.plugins.registry import Registry
from ksi.protocols import Evaluator, GradesByModel, LLMCaller, RuntimeExecutor
from ksi.runtime.registry import RUNTIMES
from ksi.tasks.registry import TaskSourceSpec, get_task_source_spec, source_of
from ksi.tasks.selection import Selection


@dataclass(frozen=True)
class Components:
    """`given` names the runtime or evaluator that came as an object: `config` has its class."""

    config: GenerationConfig
    source: TaskSourceSpec
    given: tuple[str, ...]
    runtime: RuntimeExecutor
    evaluator: Evaluator
    strategy: ImprovementStrategy
    model: ChatModel | None
    visible_keys: tuple[str, ...]
    learns: bool
    """Whether the strategy calls the model."""
    knowledge_model: ChatModel | None = None

    @property
    def judge(self) -> ChatModel | None:
        """The model that gives the scores, if one does."""
        if not (self.model and isinstance(self.evaluator, GradesByModel)):
            return None
        name = self.evaluator.judge_model
        return self.model.sibling(name) if name else self.model


@contextmanager
def assemble(
    config: GenerationConfig,
    selection: Selection,
    *,
    runtime: RuntimeExecutor | str | None = None,
    evaluator: Evaluator | str | None = None,
    llm: LLMCaller | str | None = None,
    strategy: ImprovementStrategy | str | None = None,
) -> Iterator[Components]:
    source = source_of(selection.tasks[0])
    if not source.name:
        source = get_task_source_spec(config.task_source)
    if evaluator is None:
        evaluator = config.evaluator or source.default_evaluator
    runtime = config.runtime if runtime is None else runtime
    strategy = config.improvement_strategy if strategy is None else strategy
    parts = {"runtime": runtime, "evaluator": evaluator}
    given = tuple(seam for seam, part in parts.items() if not isinstance(part, str))
    config = replace(
        config,
        evaluator=_name(evaluator, EVALUATORS, Evaluator),
        runtime=_name(runtime, RUNTIMES, RuntimeExecutor),
        improvement_strategy=_name(strategy, STRATEGIES, ImprovementStrategy),
        model=llm if isinstance(llm, str) else config.model,
    )
    args = config.to_args()
    visible_keys: tuple[str, ...] = ()
    if isinstance(strategy, str):
        strategy = make_strategy(strategy)
    if isinstance(evaluator, str):
        visible_keys = EVALUATORS.get(evaluator).visible_keys
        evaluator = make_evaluator(evaluator, args)
    visible_keys = (*visible_keys, *visible_keys_of(evaluator))
    learns = _learns(config, strategy)
    needed = (learns and not config.knowledge_model) or isinstance(evaluator, GradesByModel)
    model = _model(config, llm, needed=needed)
    knowledge_model = _knowledge_model(config, model) if learns else None
    if isinstance(runtime, str):
        runtime = choose_runtime(args, provider_environment(args), source=source, model=model)
    try:
        yield Components(
            config,
            source,
            given,
            runtime,
            evaluator,
            strategy,
            model,
            visible_keys,
            learns,
            knowledge_model,
        )
    finally:
        close_runtime(runtime)


def make_strategy(name: str) -> ImprovementStrategy:
    strategy: ImprovementStrategy = make_component(STRATEGIES, name, ImprovementStrategy)
    return strategy


def _learns(config: GenerationConfig, strategy: ImprovementStrategy) -> bool:
    if config.no_memory or config.memory_seed_raw_attempts:
        return False
    if isinstance(strategy, DeclaresModelUse) and not strategy.needs_model:
        return False
    has_rounds = bool(config.per_task_forum_rounds or config.cross_task_forum_rounds)
    return config.distill_enabled or (has_rounds and holds_forums(strategy))


def _model(
    config: GenerationConfig, llm: LLMCaller | str | None, *, needed: bool
) -> ChatModel | None:
    """The run's model. A run whose strategy calls none may leave the model to its runtime."""
    args = config.to_args()
    provider_env = provider_environment(args)  # This also makes its keys known as secrets.
    if llm is not None and not isinstance(llm, str):
        return as_chat_model(llm, config.max_output_tokens)
    if not needed and not provider_env.get("MODEL"):
        return None
    return model_from_env(provider_env, args)


def _knowledge_model(config: GenerationConfig, agents_model: ChatModel | None) -> ChatModel | None:
    """It shares the agents' address only if it has their provider, and no settings of its own."""
    if not config.knowledge_model:
        return None
    agents_provider, _ = split_model(agents_model.name if agents_model else "")
    provider, name = split_model(config.knowledge_model, agents_provider)
    shares_address = provider == agents_provider and not config.knowledge_provider_profile
    args = Namespace(
        model=f"{provider}/{name}" if provider else name,
        base_url=config.knowledge_base_url or (config.base_url if shares_address else None),
        provider_profile=config.knowledge_provider_profile or config.provider_profile,
        context_tokens=config.knowledge_context_tokens,
        max_output_tokens=config.max_output_tokens,
    )
    try:
        return model_from_env(provider_environment(args), args)
    except ProviderConfigError as error:
        problem = re.sub(r"--(model|base-url|provider-profile)", r"--knowledge-\1", str(error))
        raise ProviderConfigError(f"the knowledge model: {problem}") from error


def _name(component: object, registry: Registry[Any], protocol: type) -> str:
    if isinstance(component, str):
        return str(registry.get(component).name)
    check_protocol(component, protocol, f"the {registry.seam} is")
    return type(component).__name__
