"""Builds runtimes and evaluators from their names and the run's options."""

import logging
from contextlib import suppress
from typing import Any

from ksi.attempts.checks import blame
from ksi.config.settings import GenerationConfig
from ksi.errors import PluginError
from ksi.eval.registry import EVALUATORS, visible_keys_of
from ksi.plugins.calling import blaming, call_accepting
from ksi.plugins.registry import Registry
from ksi.protocols import Closes, Evaluator, RuntimeExecutor
from ksi.runtime.registry import RUNTIMES
from ksi.tasks.registry import TaskSourceSpec

log = logging.getLogger(__name__)


def make_evaluator(name: str, config: GenerationConfig) -> Evaluator:
    evaluator: Evaluator = make_component(EVALUATORS, name, Evaluator, config.to_args())
    if declared := EVALUATORS.get(name).visible_keys:
        # The keys travel with the object, which a program may hand to `ksi.run` later.
        with suppress(AttributeError):
            evaluator.visible_keys = (*declared, *visible_keys_of(evaluator))  # type: ignore[attr-defined]
    return evaluator


def make_runtime(
    name: str, config: GenerationConfig, provider_env: dict[str, str], model: object = None
) -> RuntimeExecutor:
    offered = {"model": model} if RUNTIMES.get(name).takes_model else {}
    runtime: RuntimeExecutor = make_component(
        RUNTIMES, name, RuntimeExecutor, config.to_args(), provider_env, **offered
    )
    return runtime


def wrapped_for(
    source: TaskSourceSpec, runtime: RuntimeExecutor, config: GenerationConfig
) -> RuntimeExecutor:
    """Return the runtime, wrapped if the task source delegates it."""
    if source.delegates_runtime and source.wrap_runtime:
        runtime = source.wrap_runtime(runtime, config.to_args())
        check_protocol(runtime, RuntimeExecutor, f"wrap_runtime of {source.name!r} returned")
    return runtime


def check_protocol(component: object, protocol: type, origin: str) -> None:
    """Raise `PluginError` unless the component has the protocol's methods.

    `origin` starts the message, as in "the factory returned".
    """
    methods = [name for name in vars(protocol) if not name.startswith("_")]
    missing = [name for name in methods if not callable(getattr(component, name, None))]
    if isinstance(component, type):
        raise PluginError(f"{origin} the class {component.__name__}; expected an instance of it")
    if missing:
        expected = ", ".join(f"{name}()" for name in missing)
        raise PluginError(f"{origin} {component!r:.80}; expected an object with {expected}")


def make_component(
    registry: Registry[Any], name: str, protocol: type, *args: Any, **offered: Any
) -> Any:
    spec = registry.get(name)
    factory = f"the factory of the {registry.seam} {spec.name!r}"
    with blaming(factory):
        component = call_accepting(spec.factory, *args, **offered)
    check_protocol(component, protocol, f"{factory} returned")
    return component


def close_runtime(runtime: RuntimeExecutor) -> None:
    """Close a runtime. A failure is only logged, so that it does not cost the results."""
    try:
        if isinstance(runtime, Closes):
            runtime.close()
    except Exception as error:  # noqa: BLE001
        log.warning("while closing, %s", blame("runtime", runtime, error))
