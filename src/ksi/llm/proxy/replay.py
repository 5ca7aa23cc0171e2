"""Records each reply, so that an interrupted attempt does not pay for it again."""

import json
import re
from dataclasses import dataclass
from typing import Any

from ksi.llm.proxy.policy import Call
from ksi.llm.proxy.transcript import newest_messages, tool_names
from ksi.protocols import AttemptControl
from ksi.text import digest
from ksi.tokens import TokenUsage

_WORD = re.compile(r"\w+")
_DIGIT = re.compile(r"\d")


@dataclass(frozen=True)
class Reply:
    """`sent` is what the agent received, and `response` is the same in its unstreamed form."""

    sent: str
    response: dict[str, Any]
    usage: TokenUsage


class Replay:
    """A resumed agent starts afresh, and gets the recorded replies while it asks as it did before.

    It runs its commands again, which restores its files. That is unsound with a network.
    """

    def __init__(self, control: AttemptControl, *, is_sound: bool) -> None:
        self._control = control
        self._is_sound = is_sound
        self._entries = list(control.journal()) if is_sound else []
        self._step = 0

    def recorded(self, call: Call) -> Reply | None:
        if self._step >= len(self._entries) or self._entries[self._step]["asked"] != _key(call):
            self._entries = []
            return None
        entry = self._entries[self._step]
        self._step += 1
        return Reply(entry["sent"], entry["response"], TokenUsage(**entry["usage"]))

    def record(self, call: Call, reply: Reply) -> None:
        if self._is_sound:
            entry = {**vars(reply), "usage": vars(reply.usage), "asked": _key(call)}
            self._control.record(self._step, entry)
            self._step += 1


def _key(call: Call) -> str:
    """Words with digits are left out, since outputs hold times and ids that differ on each run."""
    newest, tools = newest_messages(call), tool_names(call)
    # An agent's first request also describes the machine and the day.
    is_opening = bool(tools) and len(newest) == len(call.messages)
    words = [] if is_opening else _WORD.findall(json.dumps(newest))
    stable = [word for word in words if not _DIGIT.search(word)]
    return digest(call.protocol, call.streams, tools, len(call.messages), stable)
