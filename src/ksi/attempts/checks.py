"""Checks what runtimes and evaluators return, and names their mistakes."""

import json
import os
from collections.abc import Mapping
from typing import Any

from ksi.errors import InputError, PluginError
from ksi.memory.attempts import Attempt
from ksi.models import PROMPTS_KEY, RuntimeResult
from ksi.protocols import RuntimeExecutor
from ksi.text import describe, without_attachments, without_lines_of
from ksi.tokens import TokenUsage
from ksi.transcripts.messages import are_messages, read_messages, read_usage
from ksi.transcripts.transcript import Transcript


def checked_attempt(
    returned: object, runtime: RuntimeExecutor, name: str = "", *, memory: str = ""
) -> Attempt:
    """Keep what is sound of a runtime's result, since it was paid for, and name what is not.

    The kept result's `usage` is a list of charges, one for each model call that it reported.
    Its prompts are kept without the `memory` that the runtime was given.
    """
    result = RuntimeResult(returned) if isinstance(returned, str) else returned
    if not isinstance(result, RuntimeResult):
        raise PluginError(f"it returned {type(result).__name__}; expected str or RuntimeResult")
    kept = RuntimeResult(str(result.output or ""))
    try:
        kept.usage = read_usage(result.token_usage if result.usage is None else result.usage)
        kept.token_usage = sum((charge.usage for charge in kept.usage), TokenUsage())
        transcripts = _transcripts(result)
        steps = as_json(_steps_of(transcripts), "tool_trace")
        kept.tool_trace = [_of_type(step, dict, "a step") for step in steps]
        meta = _of_type(result.runtime_meta, dict, "runtime_meta")
        kept.runtime_meta = as_json(meta, "runtime_meta")
        prompts = [it for key, each in transcripts.items() for it in _prompts(each, memory, key)]
        if prompts:
            kept.runtime_meta[PROMPTS_KEY] = prompts
    except InputError as error:
        return Attempt(kept, error=blame("runtime", runtime, PluginError(error), name))
    return Attempt(kept, error=str(result.error) if result.error else None)


def _prompts(transcript: Transcript, memory: str, step: str) -> list[dict[str, str]]:
    """Return what the model was told before its first reply, less the memory that KSI served."""
    texts = {"system": transcript.system, "user": transcript.prompt}
    return [
        {"role": role, "text": text, "step": step}
        for role, parts in texts.items()
        if parts and (text := without_lines_of(memory, without_attachments("\n\n".join(parts))))
    ]


def _transcripts(result: RuntimeResult) -> dict[str, Transcript]:
    """Return the transcript of each named step of an application, after that of the rest as "".

    Chat messages become steps, also where they were given as the `tool_trace`.
    """
    given = _of_type(result.tool_trace, list, "tool_trace")
    traced = read_messages(given) if are_messages(given) else Transcript(steps=given)
    messages = result.messages or ()
    if isinstance(messages, Mapping) and "role" not in messages:
        named = {str(name): _read_step(each) for name, each in messages.items()}
        return {"": traced} | named
    said = read_messages(messages)
    parts = traced.system + said.system, traced.prompt + said.prompt, traced.steps + said.steps
    return {"": Transcript(*parts)}


def _read_step(given: Any) -> Transcript:
    """A text alone is what the step replied."""
    is_reply = isinstance(given, str)
    return read_messages([{"role": "assistant", "content": given}] if is_reply else given)


def _steps_of(transcripts: Mapping[str, Transcript]) -> list[Any]:
    return [
        entry | {"step": name} if name else entry
        for name, transcript in transcripts.items()
        for entry in transcript.steps
    ]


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


def blame(seam: str, component: object, error: Exception, name: str | None = None) -> str:
    """Say that a component failed, and why. `name` is the one by which it was selected."""
    cause = str(error) if isinstance(error, PluginError) else describe(error)
    return f"the {seam} {label(component, name)} failed: {cause}"


def label(component: object, name: str | None = None) -> str:
    kind = type(component).__name__
    return kind if not name or name == kind else f"{name!r} ({kind})"


def works_in_memory(component: object) -> bool:
    """Whether a runtime or an evaluator declares that it reads and writes no file of a task."""
    return getattr(component, "works_in_memory", False) is True
