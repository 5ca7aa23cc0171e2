"""Builds runtimes, evaluators and strategies from their names and the run's options."""

from argparse import Namespace
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ksi.config import GenerationConfig, declared_options
from ksi.errors import KsiError, PluginError, UnknownOptionError
from ksi.eval.registry import EVALUATORS
from ksi.inputs import suggest
from ksi.options import Option
from ksi.orchestrator.strategy import STRATEGIES, ImprovementStrategy
from ksi.protocols import Evaluator, RuntimeExecutor
from ksi.registry import Registry, call_accepting
from ksi.runtime.registry import RUNTIMES
from ksi.tasks.registry import TASK_SOURCES
from ksi.text import describe

REGISTRIES: tuple[Registry[Any], ...] = (TASK_SOURCES, EVALUATORS, RUNTIMES, STRATEGIES)


def plugin_options() -> dict[str, Option]:
    """The options that registered specs declare. Several specs may share one."""
    specs = [spec for registry in REGISTRIES for spec in registry.specs()]
    return {option.name: option for spec in specs for option in spec.options}


def all_options() -> dict[str, Option]:
    return plugin_options() | {option.name: option for _, _, option in declared_options()}


def complete(config: GenerationConfig, working_dir: str | Path = ".") -> GenerationConfig:
    """A copy in which every option has a checked value, and every path is absolute."""
    options = all_options()
    values = {name: option.default for name, option in options.items()} | vars(config.to_args())
    for name, value in values.items():
        if name not in options:
            raise UnknownOptionError(f"unknown option {name!r}{suggest(name, options)}")
        if name in config.options:
            options[name].check(value)
        if options[name].parser is Path and value:
            values[name] = str(Path(working_dir, Path(value).expanduser()).absolute())
    return GenerationConfig.from_flags(values)


def args_with(overrides: Mapping[str, Any]) -> Namespace:
    """The defaults of the command line, with some of them overridden."""
    return complete(GenerationConfig.from_flags(dict(overrides))).to_args()


def make_evaluator(name: str, args: Namespace) -> Evaluator:
    evaluator: Evaluator = _make(EVALUATORS, name, "evaluate", lambda factory: factory(args))
    return evaluator


def make_runtime(
    name: str, args: Namespace, provider_env: dict[str, str], **offered: Any
) -> RuntimeExecutor:
    def build(factory: Callable[..., object]) -> object:
        return call_accepting(factory, args, provider_env, **offered)

    runtime: RuntimeExecutor = _make(RUNTIMES, name, "run_task", build)
    return runtime


def make_strategy(name: str) -> ImprovementStrategy:
    strategy: ImprovementStrategy = _make(STRATEGIES, name, "distill", lambda factory: factory())
    return strategy


def _make(registry: Registry[Any], name: str, method: str, build: Callable[[Any], object]) -> Any:
    spec = registry.get(name)
    factory = f"the factory of the {registry.seam} {spec.name!r}"
    try:
        component = build(spec.factory)
    except KsiError:
        raise
    except Exception as error:
        raise PluginError(f"{factory} failed: {describe(error)}") from error
    if isinstance(component, type) or not callable(getattr(component, method, None)):
        raise PluginError(f"{factory} returned {component!r}; expected an object with {method}()")
    return component
