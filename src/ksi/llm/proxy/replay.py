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

# Times and ids differ on each run. A lone digit stays, since it may be an exit code.
_TIME_OR_ID = re.compile(r"[0-9a-f][0-9a-f.-]+")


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
    newest, tools = newest_messages(call), tool_names(call)
    # An agent's first request also describes the machine and the day.
    is_opening = bool(tools) and len(newest) == len(call.messages)
    told = "" if is_opening else _TIME_OR_ID.sub("", json.dumps(newest))
    return digest(call.protocol, call.streams, tools, len(call.messages), told)
