"""The record of an attempt, which becomes its `tool_trace`."""

from typing import Any

from ksi.agent.standard_tools import SEARCH_MEMORY
from ksi.agent.tool import SendBack, ToolOutput
from ksi.text import well_formed


class Transcript:
    """From a hidden send-back on, entries are `tainted`. Searches of memory are `recalled`."""

    def __init__(self) -> None:
        self.entries: list[dict[str, Any]] = []
        self._tainted = False

    def message(self, text: str) -> None:
        self._add(type="message", text=text)

    def tool_call(self, name: str, arguments: dict[str, Any], output: ToolOutput) -> None:
        self._add(
            type="tool_call",
            tool_name=well_formed(name),
            tool_input=arguments,
            tool_output=output.text,
            is_error=output.is_error,
            **({"recalled": True} if name == SEARCH_MEMORY else {}),
        )

    def send_back(self, send_back: SendBack) -> None:
        self._tainted |= send_back.hidden
        self._add(type="send_back", text=send_back.message)

    def extend(self, steps: list[dict[str, Any]]) -> None:
        for step in steps:
            self._add(**step)

    def _add(self, **entry: Any) -> None:
        self.entries.append({**entry, "tainted": True} if self._tainted else entry)
