"""What an agent was told and what it did, as steps. Every `tool_trace` is built here."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

Step = dict[str, Any]
"""An entry of a `tool_trace`, as JSON. Its `type` says which other keys it has:

- `message`: the `text` that the model said
- `user_message`: the `text` that the model was told after its first reply
- `send_back`: the `text` with which the task returned the agent to its work
- `tool_call`: `tool_name`, `tool_input`, `tool_output` and `is_error`. It is `recalled` if it
  searched the memory

A step is `tainted` if it shows hidden test output, or follows one that does. Its key `step` names
the part of an application that it belongs to. A plugin's runtime may return entries of any other
shape, so readers must not rely on a key.
"""


@dataclass
class Transcript:
    """One conversation. `system` and `prompt` are what the model was told before its first reply.

    Stored fingerprints hash these fields and their steps, so their names must not change.
    """

    system: list[str] = field(default_factory=list)
    prompt: list[str] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)

    @property
    def answer(self) -> str:
        """The model's last words."""
        return next((s["text"] for s in reversed(self.steps) if s["type"] == "message"), "")

    def add_message(self, text: str) -> None:
        self.steps.append({"type": "message", "text": text})

    def add_user_message(self, text: str) -> None:
        self.steps.append({"type": "user_message", "text": text})

    def add_tool_call(
        self,
        name: str,
        arguments: dict[str, Any] | str,
        output: str = "",
        *,
        is_error: bool = False,
        recalled: bool = False,
    ) -> Step:
        """Add a call, and return its step, so that an output that comes later can be filled in."""
        step: Step = {
            "type": "tool_call",
            "tool_name": name,
            "tool_input": arguments,
            "tool_output": output,
            "is_error": is_error,
        }
        if recalled:
            step["recalled"] = True
        self.steps.append(step)
        return step

    def add_send_back(self, text: str, later: Iterable[Step], *, hidden: bool) -> None:
        """Add a send-back and the steps after it. From a `hidden` one on, all are tainted."""
        is_tainted = hidden or any(map(is_hidden_send_back, self.steps))
        for step in ({"type": "send_back", "text": text}, *later):
            self.steps.append(step | {"tainted": True} if is_tainted else step)


def is_hidden_send_back(step: Step) -> bool:
    return step.get("type") == "send_back" and bool(step.get("tainted"))
