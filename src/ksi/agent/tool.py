"""Tools as the agent's loop knows them, and the check of a model's calls to them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any

from ksi.errors import InputError
from ksi.files.inputs import parse_json
from ksi.llm.chat import ToolCall, ToolSchema
from ksi.text import clip

_MOST_PROBLEMS, _PROBLEM_CHARS = 5, 200


@dataclass(frozen=True)
class ToolOutput:
    text: str
    is_error: bool = False


@dataclass(frozen=True)
class Tool:
    """A function that the agent can call.

    `parameters` maps each argument to its JSON schema. The loop checks a call's argument names
    and their outer types, then calls `run` with keywords.
    """

    name: str
    description: str
    parameters: Mapping[str, dict[str, Any]]
    run: Callable[..., ToolOutput]
    optional: tuple[str, ...] = ()


@dataclass(frozen=True)
class SendBack:
    """Returns an agent to its task after it submitted.

    Set `hidden` if the message shows hidden test output. Forums then do not read what follows.
    """

    message: str
    hidden: bool = False

    def as_addition_to_prompt(self, answer: str) -> str:
        """Word it for an agent that starts anew, and so does not remember its `answer`."""
        return (
            "\n\n# Your work was sent back\n\nYour files are as you left them. "
            f"Your final message was:\n\n{answer}\n\nThe reply to it:\n\n{self.message}"
        )


class Toolbox:
    """The tools of one attempt. Of two with one name, the later counts."""

    def __init__(self, tools: Iterable[Tool]) -> None:
        self.tools = {tool.name: tool for tool in tools}
        self.schemas = [
            ToolSchema(it.name, it.description, _schema(it)) for it in self.tools.values()
        ]

    def resolve(self, call: ToolCall) -> tuple[Tool, dict[str, Any]]:
        """The tool and the arguments of a call. An `InputError` says what is wrong with it."""
        tool = self.tools.get(call.name)
        if tool is None:
            raise InputError(f"there is no tool {call.name!r}; use: {', '.join(self.tools)}")
        given = parse_json(call.arguments.strip() or "{}", "the arguments")
        if not isinstance(given, dict):
            raise InputError("the arguments must be one JSON object")
        # Some models fill in every parameter, with null for those they do not mean.
        given = {k: v for k, v in given.items() if v is not None or k not in tool.optional}
        if problems := _problems(tool, given):
            takes = ", ".join(tool.parameters) or "no arguments"
            raise InputError(f"{'; '.join(problems)} ({tool.name} takes {takes})")
        return tool, given


def required_parameters(tool: Tool) -> list[str]:
    return [name for name in tool.parameters if name not in tool.optional]


def _schema(tool: Tool) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": dict(tool.parameters),
        "required": required_parameters(tool),
        "additionalProperties": False,
    }


def _problems(tool: Tool, given: dict[str, Any]) -> list[str]:
    errors = _validator()(_schema(tool)).iter_errors(given)
    return [
        ": ".join([*map(str, list(each.path)[:1]), clip(each.message, _PROBLEM_CHARS)])
        for each in islice(errors, _MOST_PROBLEMS)
    ]


@cache
def _validator() -> Any:
    from jsonschema import Draft4Validator, Draft202012Validator, validators

    # From draft 6 on, 1.0 counts as an integer, and would reach a tool as a float.
    return validators.extend(Draft202012Validator, type_checker=Draft4Validator.TYPE_CHECKER)  # type: ignore[no-untyped-call]
