"""The components of a run. Each is taken as given, or built from its name on first use."""

from argparse import Namespace
from collections.abc import Sequence
from contextlib import ExitStack
from copy import copy
from dataclasses import FrozenInstanceError, fields
from functools import cached_property
from typing import Any

from ksi.attempts.cancellation import Cancellation
from ksi.attempts.executor import LocalExecutor, stand_in
from ksi.attempts.jobs import Executor
from ksi.config.options import Option
from ksi.config.settings import ATTEMPTS, MODEL, GenerationConfig, declared_options
from ksi.errors import ProviderConfigError
from ksi.eval.registry import EVALUATORS, make_evaluator, visible_keys_of
from ksi.llm.build import as_chat_model, build_model
from ksi.llm.chat import ChatModel
from ksi.llm.settings import ModelSettings, provider_environment
from ksi.memory.parity import Gate
from ksi.models import TaskSpec
from ksi.orchestrator.budget import SpendLimit
from ksi.plugins.registry import Registry
from ksi.protocols import Evaluator, GradesByModel, LLMCaller, RuntimeExecutor
from ksi.runtime.registry import RUNTIMES, close_runtime, make_runtime
from ksi.tasks.registry import TASK_SOURCES, get_task_source_spec, source_of, wrapped_for
from ksi.text import digest
from ksi.text.templates import current_replacements

# A run may be resumed with other values of these, and still has the attempts that it paid for.
_NOT_IN_THE_KEY = ("base_url", "llm_temperature", "max_task_retries", "reasoning_effort")
_ALSO_OF_ATTEMPTS = ("evaluator", "solved_threshold", "max_attempt_cost_usd")


class _FrozenConfig(GenerationConfig):
    """The settings of a run that has begun. Its attempts' keys rest on them, so none may change."""

    __slots__ = ("_args",)

    @classmethod
    def of(cls, config: GenerationConfig, **changes: Any) -> "_FrozenConfig":
        return cls(**{each.name: getattr(config, each.name) for each in fields(config)} | changes)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._args = super().to_args()

    def __setattr__(self, name: str, value: object) -> None:
        if hasattr(self, "_args"):
            raise FrozenInstanceError(f"{name} cannot change once the run has begun")
        super().__setattr__(name, value)

    def to_args(self) -> Namespace:
        return copy(self._args)  # Each attempt needs some, and copying is quicker than building.


class Components:
    """`config` has the names of the components, or the class of one that came as an object.

    Args:
        config: The run's settings.
        tasks: All that the run may attempt.
        cleanup: Closes what is built here.
        with_agent: If false, no runtime is built, and a model only for a judge.
        comparison: The name of the comparison that the run belongs to.
        runtime, evaluator, llm: An object or a name, in the place of the one in `config`.
    """

    def __init__(
        self,
        config: GenerationConfig,
        tasks: Sequence[TaskSpec],
        cleanup: ExitStack,
        *,
        with_agent: bool = True,
        comparison: str | None = None,
        runtime: RuntimeExecutor | str | None = None,
        evaluator: Evaluator | str | None = None,
        llm: LLMCaller | str | None = None,
    ) -> None:
        source = source_of(tasks[0]) if tasks else None
        self.source = source if source and source.name else get_task_source_spec(config.task_source)
        if evaluator is None:
            evaluator = config.evaluator or self.source.default_evaluator
        has_runtime = with_agent or runtime is not None
        runtime = config.runtime if runtime is None else runtime
        self.config: GenerationConfig = _FrozenConfig.of(
            config,
            evaluator=EVALUATORS.name_of(evaluator, Evaluator),
            runtime=RUNTIMES.name_of(runtime, RuntimeExecutor) if has_runtime else config.runtime,
            model=llm if isinstance(llm, str) else config.model,
        )
        self.cancellation = Cancellation(on_interrupt=self._abort)
        self.spend_limit = SpendLimit(self.config, self.cancellation)
        self._tasks, self._cleanup, self._with_agent = tasks, cleanup, with_agent
        self._comparison = comparison
        if not has_runtime:
            runtime = stand_in(with_reference=True)
        self._runtime = None if isinstance(runtime, str) else runtime
        self._evaluator = None if isinstance(evaluator, str) else evaluator
        self._llm = None if isinstance(llm, str) else llm
        if self._runtime is not None:
            cleanup.callback(close_runtime, self._runtime)

    @cached_property
    def evaluator(self) -> Evaluator:
        if self._evaluator is not None:
            return self._evaluator
        return make_evaluator(str(self.config.evaluator), self.config)

    @cached_property
    def gate(self) -> Gate:
        is_given, config = self._evaluator is not None, self.config
        declared = () if is_given else EVALUATORS.get(config.evaluator).visible_keys
        visible_keys = (*declared, *visible_keys_of(self.evaluator))
        return Gate(config.solved_threshold, visible_keys, config.learn_from_hidden_output)

    @cached_property
    def model(self) -> ChatModel | None:
        """The agents' model. A run may leave it to its runtime, unless a judge needs it."""
        # Reading the environment also makes its keys known as secrets.
        is_named = provider_environment(ModelSettings.of(self.config)).get("MODEL")
        if self._llm is not None or (is_named and self._with_agent):
            return self._required_model
        return self._required_model if isinstance(self.evaluator, GradesByModel) else None

    @cached_property
    def knowledge_model(self) -> ChatModel:
        """The model that writes posts and lessons: `--knowledge-model`, or else the agents'."""
        if not self.config.knowledge_model:
            return self._required_model
        settings = ModelSettings.of_learner(self.config, self.model.name if self.model else "")
        try:
            return self._priced(build_model(settings), settings)
        except ProviderConfigError as error:
            problem = settings.with_own_flags(str(error))
            raise ProviderConfigError(f"the knowledge model: {problem}") from error

    @property
    def judge(self) -> ChatModel | None:
        """The model that gives the scores, if one does."""
        if not (isinstance(self.evaluator, GradesByModel) and self.model):
            return None
        name = self.evaluator.judge_model
        return self.model.sibling(name) if name else self.model

    @cached_property
    def runtime(self) -> RuntimeExecutor:
        if self._runtime is not None:
            return self._runtime
        environment = provider_environment(ModelSettings.of(self.config))
        runtime = make_runtime(self.config.runtime, self.config, environment, self.model)
        runtime = wrapped_for(self.source, runtime, self.config)
        self._cleanup.callback(close_runtime, runtime)
        return runtime

    @cached_property
    def executor(self) -> Executor:
        """Building it finds out whether the tasks can run here."""
        evaluator, model, runtime = self.evaluator, self.model, self.runtime
        if judge := self.judge:
            self.check_model(judge)
        if self.config.executor == "threads":
            executor: Executor = LocalExecutor(self.config, runtime, evaluator, model)
        else:
            executor = self._ray_executor()
        executor.check(self._tasks)
        return executor

    def check_model(self, model: ChatModel) -> None:
        """Have a missing key or price show before any money is spent."""
        model.look_up()
        self.spend_limit.require_prices([model.name])

    @cached_property
    def settings_digest(self) -> str:
        """A hash of the settings that describe an attempt. Those at their default are left out."""
        values = self._attempt_settings()
        chosen = {name: value for name, value in values.items() if name not in _NOT_IN_THE_KEY}
        model = self.model
        resolved = {"model": model and model.name, "effort": getattr(model, "reasoning_effort", "")}
        prompts = (each for each in current_replacements() if not each[0].startswith("knowledge/"))
        return digest(*sorted((chosen | resolved).items()), *prompts)

    @cached_property
    def origin(self) -> str | None:
        """What an attempt must have in common with another run's, to be shared with it.

        Only the runs of one comparison share attempts. Between two commands, a program that the
        runtime or the grader starts may have changed, which no key can see.
        """
        settings = sorted(self._attempt_settings().items())
        return self._comparison and digest(self._comparison, settings)[:16]

    @cached_property
    def _required_model(self) -> ChatModel:
        settings = ModelSettings.of(self.config)
        if self._llm is not None:
            return self._priced(as_chat_model(self._llm, settings.max_output_tokens), settings)
        return self._priced(build_model(settings), settings)

    def _priced(self, model: ChatModel, settings: ModelSettings) -> ChatModel:
        self.spend_limit.add_model(model.name, settings)
        return model

    def _attempt_settings(self) -> dict[str, Any]:
        flags = self.config.flags()
        values = ((it, flags.get(it.name)) for it in _options_of_attempts())
        return {it.name: value for it, value in values if value not in (it.default, None, [])}

    def _ray_executor(self) -> Executor:
        from ksi.attempts.ray import connected

        started_here = self._cleanup.enter_context(connected(self.config.ray_address))
        from ksi.attempts.ray.executor import RayExecutor

        parts = {"runtime": self._runtime, "evaluator": self._evaluator}
        given: dict[str, object] = {seam: it for seam, it in parts.items() if it is not None}
        source = self.source.name
        return RayExecutor(
            self.config, source, given, self.model, self._tasks, may_grow=not started_here
        )

    def _abort(self) -> None:
        if "executor" in vars(self):
            self.executor.abort()


def _options_of_attempts() -> list[Option]:
    """The options, KSI's and its plugins', that bear on what an attempt does or scores."""
    registries: tuple[Registry[Any], ...] = (TASK_SOURCES, RUNTIMES, EVALUATORS)
    of_plugins = (option for each in registries for spec in each.specs() for option in spec.options)
    own = (
        option
        for _, group, option in declared_options()
        if group in (MODEL, ATTEMPTS) or option.name in _ALSO_OF_ATTEMPTS
    )
    return [each for each in (*own, *of_plugins) if each.on_resume not in ("free", "reset")]
