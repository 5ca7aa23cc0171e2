"""Tool calls as Markdown code blocks, for a model that has no tool calling.

A block is named after its tool. It holds the tool's one required text argument, or the second of
two with the first beside the name, or all the arguments as a JSON object.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ksi.agent.tool import Tool, required_parameters
from ksi.llm.chat import Reply, ToolCall, Turn, UserTurn
from ksi.text.json_values import find_json_object
from ksi.text.templates import render

_OPENING = re.compile(r"( *)(`{3,}) *([^`\s]*) *([^`]*)")
_ALIASES = {"sh": "bash", "shell": "bash"}


def system_prompt(system: str, tools: Mapping[str, Tool]) -> str:
    examples = [(tool, _example(tool)) for tool in tools.values()]
    return render("ksi.agent", "text_protocol.j2", system=system, tools=examples)


def find_calls(text: str, tools: Mapping[str, Tool], step: int) -> tuple[ToolCall, ...]:
    """The calls in a reply. A block that is named after no tool is just text."""
    calls: list[ToolCall] = []
    for name, beside, body in _blocks(text):
        if tool := tools.get(name) or tools.get(_ALIASES.get(name.lower(), name.lower())):
            arguments = _arguments(tool, beside, body)
            calls.append(ToolCall(f"call_{step}_{len(calls)}", tool.name, arguments))
    return tuple(calls)


def as_text(turn: Turn) -> Turn:
    """The turn without native calls and results."""
    if isinstance(turn, Reply):
        return replace(turn, tool_calls=())
    results = [f"{'Error' if it.is_error else 'Result'}:\n{it.content}" for it in turn.results]
    return UserTurn("\n\n".join(filter(None, [*results, turn.text])))


def _blocks(text: str) -> Iterator[tuple[str, str, str]]:
    """Each block's name, the text beside that, and its body. The last may be left open."""
    lines = iter(text.replace("\r\n", "\n").split("\n"))
    for line in lines:
        if opening := _OPENING.fullmatch(line):
            indent, fence, name, beside = opening.groups()
            body = ""
            for inner in lines:
                if inner.strip().startswith(fence) and not inner.strip().strip("`"):
                    break
                body += inner.removeprefix(indent) + "\n"
            yield name, beside.strip(), body


def _plain_parameters(tool: Tool) -> list[str]:
    """The parameters that can be given without JSON."""
    names = required_parameters(tool)
    all_text = all(tool.parameters[name].get("type") == "string" for name in names)
    return names if all_text and len(names) <= 2 else []


def _arguments(tool: Tool, beside: str, body: str) -> str:
    names = _plain_parameters(tool)
    if len(names) == 2 and beside:
        return json.dumps({names[0]: beside, names[1]: body})
    text = f"{beside}\n{body}".strip()
    is_json = text.startswith('{"') or (text.startswith("{") and find_json_object(text))
    return json.dumps({names[0]: text}) if len(names) == 1 and not is_json else text


def _example(tool: Tool) -> str:
    if names := _plain_parameters(tool):
        *beside, body = (name.upper() for name in names)
        return f"{' '.join([tool.name, *beside])}\n{body}"
    # Where a parameter is more than text, its schema stands in for the value.
    values = {
        name: "..." if schema == {"type": "string"} else f"<{json.dumps(schema)}>".replace('"', "")
        for name, schema in tool.parameters.items()
    }
    return f"{tool.name}\n{json.dumps(values)}"
