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

    def as_addition_to_prompt(self, answer: str) -> str:
        """For an agent that starts anew, and so does not remember its `answer`."""
        return (
            "\n\n# Your work was sent back\n\nYour files are as you left them. "
            f"Your final message was:\n\n{answer}\n\nThe reply to it:\n\n{self.message}"
        )
