"""Driving KSI from Python."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ksi.config.settings import GenerationConfig
from ksi.errors import InputError
from ksi.eval.registry import make_evaluator
from ksi.llm.settings import ModelSettings
from ksi.models import TaskSpec, TaskTrace
from ksi.orchestrator.options import complete, config_with
from ksi.orchestrator.strategy import ImprovementStrategy
from ksi.plugins.loading import load_plugins
from ksi.protocols import Evaluator, LLMCaller, RuntimeExecutor
from ksi.runtime.registry import make_runtime
from ksi.tasks.loaders import check_types


def run(
    config: GenerationConfig,
    tasks: Sequence[TaskSpec],
    *,
    runtime: RuntimeExecutor | str | None = None,
    evaluator: Evaluator | str | None = None,
    llm: LLMCaller | str | None = None,
    strategy: ImprovementStrategy | str | None = None,
    persistence: object = None,
    working_dir: str | Path = ".",
) -> list[TaskTrace]:
    """Run the loop, and return every attempt of the experiment.

    A component may be an object, a name, or left to `config`. `persistence` is an observer, or a
    list of them. Relative paths in `config` start at `working_dir`. Without a
    `knowledge_db_path`, the store lies where the command line puts it, under `runtime_state/`.
    """
    from ksi.orchestrator.lifecycle import execute, plan
    from ksi.orchestrator.setup.placing import name_to_resume, with_store

    if not isinstance(config, GenerationConfig):
        raise InputError(f"config must be a GenerationConfig: got {config!r:.80}")
    config = replace(config, plugin=load_plugins(config.plugin, working_dir))
    tasks = list(tasks) if isinstance(tasks, Iterable) else [tasks]
    check_types(tasks, "ksi.run")
    if not tasks:
        return []
    given: dict[str, Any] = {
        "runtime": runtime,
        "evaluator": evaluator,
        "llm": llm,
        "strategy": strategy,
    }
    observers = persistence if isinstance(persistence, list | tuple) else [persistence]
    config = complete(config, working_dir)
    if config.resume:
        name = name_to_resume(
            config.experiment_name, config.flags(), named=True, folder=working_dir
        )
        config = replace(config, experiment_name=name)
    with with_store(config, working_dir) as placed:
        if placed.dry_run:
            plan(placed, tasks, **given)
            return []
        with execute(placed, tasks, observers, **given) as experiment:
            return list(experiment.attempts.traces())


@dataclass(kw_only=True, eq=False)
class GenerationalOrchestrator:
    """`run` as an object, for programs that set the components up first."""

    config: GenerationConfig
    runtime: RuntimeExecutor | str | None = None
    evaluator: Evaluator | str | None = None
    llm: LLMCaller | str | None = None
    strategy: ImprovementStrategy | str | None = None
    persistence: object = None
    working_dir: str | Path = "."

    def set_improvement_strategy(self, strategy: ImprovementStrategy | str) -> None:
        self.strategy = strategy

    def run(self, tasks: Sequence[TaskSpec]) -> list[TaskTrace]:
        return run(
            self.config,
            tasks,
            runtime=self.runtime,
            evaluator=self.evaluator,
            llm=self.llm,
            strategy=self.strategy,
            persistence=self.persistence,
            working_dir=self.working_dir,
        )


def build_evaluator(name: str, /, **overrides: Any) -> Evaluator:
    """Build a registered evaluator from the command line's defaults and these overrides."""
    load_plugins(overrides.get("plugin") or ())
    return make_evaluator(name, config_with(overrides))


def build_runtime(
    name: str, /, provider_env: Mapping[str, str] | None = None, **overrides: Any
) -> RuntimeExecutor:
    """Build a registered runtime from the command line's defaults and these overrides.

    `provider_env` is a provider profile. By default it comes from the overrides and the
    environment.
    """
    from ksi.llm.settings import provider_environment

    load_plugins(overrides.get("plugin") or ())
    config = config_with(overrides)
    if provider_env is None:
        provider_env = provider_environment(ModelSettings.of(config))
    return make_runtime(name, config, dict(provider_env))
