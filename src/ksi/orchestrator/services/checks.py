"""Checks what runtimes and evaluators return, and names their mistakes."""

import json
import os
from typing import Any

from ksi.errors import PluginError
from ksi.memory.attempts import Attempt
from ksi.models import RuntimeResult
from ksi.protocols import RuntimeExecutor
from ksi.text import describe
from ksi.tokens import TokenUsage


def checked_attempt(returned: object, runtime: RuntimeExecutor, name: str = "") -> Attempt:
    """Keep what is sound of a runtime's result, since it was paid for, and name what is not."""
    result = RuntimeResult(returned) if isinstance(returned, str) else returned
    if not isinstance(result, RuntimeResult):
        raise PluginError(f"it returned {type(result).__name__}; expected str or RuntimeResult")
    kept = RuntimeResult(str(result.output or ""))
    try:
        kept.token_usage = _of_type(result.token_usage, TokenUsage, "token_usage")
        steps = _of_type(result.tool_trace, list, "tool_trace")
        kept.tool_trace = [_of_type(s, dict, "a step") for s in as_json(steps, "tool_trace")]
        meta = _of_type(result.runtime_meta, dict, "runtime_meta")
        kept.runtime_meta = as_json(meta, "runtime_meta")
    except PluginError as error:
        return Attempt(kept, error=blame("runtime", runtime, error, name))
    return Attempt(kept)


def _of_type(value: Any, expected: type, what: str) -> Any:
    if not isinstance(value, expected):
        raise PluginError(f"{what} is {type(value).__name__}; expected {expected.__name__}")
    return value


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


def blame(seam: str, component: object, error: Exception, name: str = "") -> str:
    """`name` is the one under which the component was selected."""
    cause = str(error) if isinstance(error, PluginError) else describe(error)
    return f"the {seam} {label(component, name)} failed: {cause}"


def label(component: object, name: str = "") -> str:
    kind = type(component).__name__
    return kind if name in ("", kind) else f"{name!r} ({kind})"
