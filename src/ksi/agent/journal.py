"""Records each reply, so that an interrupted attempt does not pay for it again."""

from dataclasses import asdict

from ksi.agent.conversation import Conversation
from ksi.llm.chat import Reply, ToolCall, UserTurn
from ksi.protocols import AttemptControl
from ksi.tokens import TokenUsage


class Journal:
    """Replays recorded replies for as long as their commands succeed and fail as before."""

    def __init__(self, control: AttemptControl, *, replay: bool) -> None:
        self._control = control
        self._entries = list(control.journal()) if replay else []

    def reply(self, step: int, conversation: Conversation) -> Reply:
        """The recorded reply of this step if it still holds, or else a new one."""
        newest = conversation.turns[-1]
        errors = [it.is_error for it in newest.results] if isinstance(newest, UserTurn) else []
        if step < len(self._entries) and self._entries[step]["errors"] == errors:
            entry = self._entries[step]
            conversation.plain_text = entry["plain_text"]
            fields = entry["reply"]
            calls = tuple(ToolCall(**call) for call in fields["tool_calls"])
            return Reply(**{**fields, "tool_calls": calls, "usage": TokenUsage(**fields["usage"])})
        self._entries = []
        reply = conversation.ask(self._control, self._control.seconds_left())
        self._control.record(
            step, {"errors": errors, "plain_text": conversation.plain_text, "reply": asdict(reply)}
        )
        return reply
