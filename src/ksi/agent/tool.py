"""What the agent's loop needs to know of a tool."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any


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
