"""Finds the tool calls that a model wrote as text, and its server did not recognise."""

import json
import re
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

from ksi.llm.chat import ToolCall, ToolSchema
from ksi.text.json_values import value_at

# What marks a call in the chat templates of Hermes and Qwen, Mistral, and Llama.
_MARKER = re.compile(r"<tool_call>|\[TOOL_CALLS\]|<\|python_tag\|>")
_FENCE = re.compile(r"^```(?:json|tool_call)?[ \t]*\n", re.MULTILINE)
_FUNCTION = re.compile(r"<function=([\w.-]+)>(.*?)</function>", re.DOTALL)
_PARAMETER = re.compile(r"<parameter=([\w.-]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_BETWEEN_CALLS = re.compile(r"[\s;,]*")


def new_call_id() -> str:
    """Nine letters and digits, the only form that Mistral accepts."""
    return uuid.uuid4().hex[:9]


def find_written_calls(text: str, tools: Sequence[ToolSchema]) -> tuple[ToolCall, ...]:
    """JSON that names no tool on offer is an answer, and not a call."""
    offered = {tool.name: tool for tool in tools}
    calls = [call for value in _values(text) if (call := _as_call(value))]
    if not calls and "</function>" in text:
        functions = _FUNCTION.findall(text)
        calls = [(n, _arguments_in(body, offered[n])) for n, body in functions if n in offered]
    return tuple(ToolCall(new_call_id(), name, given) for name, given in calls if name in offered)


def _values(text: str) -> Iterator[Any]:
    """The JSON values that start the text, follow a marker, or fill a block that ends the text."""
    starts = [0, *(marker.end() for marker in _MARKER.finditer(text))]
    if len(starts) == 1 and text.rstrip().endswith("```"):
        starts += [fence.end() for fence in _FENCE.finditer(text.rstrip())]
    decoder = json.JSONDecoder(strict=False)
    for position in starts:
        while gap := _BETWEEN_CALLS.match(text, position):
            if text[gap.end() : gap.end() + 1] not in ("{", "["):
                break
            try:
                value, position = decoder.raw_decode(text, gap.end())
            except (ValueError, RecursionError):
                break
            yield from value if isinstance(value, list) else [value]


def _as_call(value: Any) -> tuple[str, str] | None:
    function = value_at(value, "function") or value
    name = value_at(function, "name")
    for key in ("arguments", "parameters"):
        if isinstance(name, str) and isinstance(given := function.get(key), dict | str):
            return name, given if isinstance(given, str) else json.dumps(given)
    return None


def _arguments_in(body: str, tool: ToolSchema) -> str:
    if body.lstrip().startswith("{"):
        return body
    pairs = []
    for name, value in _PARAMETER.findall(body):
        is_text = value_at(tool.parameters, "properties", name, "type") in ("string", None)
        pairs.append(f"{json.dumps(name)}: {json.dumps(value) if is_text else value}")
    return f"{{{', '.join(pairs)}}}"
