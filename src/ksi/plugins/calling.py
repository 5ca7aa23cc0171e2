"""Calls a plugin's functions: imported late, given the keywords that they take, and blamed."""

import inspect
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
