"""Builds runtimes and evaluators from their names and the run's options."""

import logging
from argparse import Namespace
from contextlib import suppress
from typing import Any

from ksi.attempts.checks import blame
from ksi.config.options import LOGGING_FLAGS
from ksi.errors import PluginError
from ksi.eval.registry import EVALUATORS, visible_keys_of
from ksi.plugins.calling import blaming, call_accepting
from ksi.plugins.registry import Registry
from ksi.protocols import Closes, Evaluator, RuntimeExecutor
from ksi.runtime.registry import RUNTIMES
from ksi.tasks.registry import TaskSourceSpec

log = logging.getLogger(__name__)


def _with_logging_flags(args: Namespace) -> Namespace:
    """A factory may read any flag, also those that are no part of a run's settings."""
    return Namespace(**LOGGING_FLAGS | vars(args))


def make_evaluator(name: str, args: Namespace) -> Evaluator:
    evaluator: Evaluator = make_component(EVALUATORS, name, Evaluator, _with_logging_flags(args))
    if declared := EVALUATORS.get(name).visible_keys:
        # The keys travel with the object, which a program may hand to `ksi.run` later.
        with suppress(AttributeError):
            evaluator.visible_keys = (*declared, *visible_keys_of(evaluator))  # type: ignore[attr-defined]
    return evaluator


def make_runtime(
    name: str, args: Namespace, provider_env: dict[str, str], *, model: object = None
) -> RuntimeExecutor:
    offered = {"model": model} if RUNTIMES.get(name).takes_model else {}
    args = _with_logging_flags(args)
    runtime: RuntimeExecutor = make_component(
        RUNTIMES, name, RuntimeExecutor, args, provider_env, **offered
    )
    return runtime


def choose_runtime(
    args: Namespace,
    provider_env: dict[str, str],
    *,
    source: TaskSourceSpec,
    model: object,
) -> RuntimeExecutor:
    """The runtime that `args` names, wrapped if the task source delegates it."""
    runtime = make_runtime(args.runtime, args, provider_env, model=model)
    return wrapped_for(source, runtime, args)


def wrapped_for(
    source: TaskSourceSpec, runtime: RuntimeExecutor, args: Namespace
) -> RuntimeExecutor:
    if source.delegates_runtime and source.wrap_runtime:
        runtime = source.wrap_runtime(runtime, args)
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
