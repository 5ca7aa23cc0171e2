"""Calls a plugin's functions: imported late, given the keywords they take, checked and blamed."""

import inspect
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pkgutil import resolve_name
from types import FunctionType, MethodType
from typing import Any, TypeVar

from ksi.errors import KsiError, PluginError, TransientError
from ksi.text import describe

T = TypeVar("T")


@dataclass(frozen=True)
class Lazy:
    """A callable named as `module:attribute`, and imported when it is first called."""

    target: str

    def load(self) -> Any:
        return resolve_name(self.target)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.load()(*args, **kwargs)


def call_accepting(function: Callable[..., T], /, *args: Any, **offered: Any) -> T:
    """Call a plugin's function with those of the offered keywords that it takes."""
    return function(*args, **(offered and accepted(function, offered)))


def accepted(function: Callable[..., object], offered: dict[str, Any]) -> dict[str, Any]:
    parameters = signature_of(function).parameters
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return offered
    return {name: value for name, value in offered.items() if name in parameters}


def signature_of(function: Callable[..., object]) -> inspect.Signature:
    """Like `inspect.signature`, which is too slow to run for every call of a plugin."""
    target = function.load() if isinstance(function, Lazy) else function
    if isinstance(target, MethodType) and isinstance(target.__func__, FunctionType):
        return _cached_signature(target.__func__, bound=True)
    if isinstance(target, FunctionType):
        return _cached_signature(target, bound=False)
    return inspect.signature(target)


@lru_cache(maxsize=256)
def _cached_signature(function: FunctionType, *, bound: bool) -> inspect.Signature:
    """A method is cached without its object, which may be large and must be free to go."""
    return inspect.signature(MethodType(function, object()) if bound else function)


@contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """Turn a plugin's exception into a `KsiError` that names it."""
    try:
        yield
    except KsiError:
        raise
    except Exception as error:
        kind = TransientError if isinstance(error, ConnectionError) else PluginError
        raise kind(f"{culprit} failed: {describe(error)}") from error


def blame(seam: str, component: object, error: Exception, name: str | None = None) -> str:
    """Say that a component failed, and why. `name` is the one by which it was selected."""
    kind = type(component).__name__
    label = kind if not name or name == kind else f"{name!r} ({kind})"
    cause = str(error) if isinstance(error, PluginError) else describe(error)
    return f"the {seam} {label} failed: {cause}"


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


def as_json(value: Any, what: str) -> Any:
    try:
        return json.loads(json.dumps(value, allow_nan=False, default=_plain))
    except (TypeError, ValueError, RecursionError) as error:
        raise PluginError(f"{what} must be JSON: {error}") from error


def _plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return str(value)
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        return value.tolist()
    raise PluginError(f"it holds a {type(value).__name__}")
