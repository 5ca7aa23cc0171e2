"""An attempt's exchange with its model, kept inside the context window.

Each request extends the one before, which provider caches reward. The exception is trimming, so
that happens in rare, big steps.
"""

from collections.abc import Callable
from dataclasses import asdict, replace

from ksi.agent import text_protocol
from ksi.agent.tool import Toolbox
from ksi.errors import ContextOverflow
from ksi.llm.chat import ChatModel, ChatRequest, Reply, ToolCall, ToolsUnsupported, Turn, UserTurn
from ksi.llm.written_calls import find_written_calls
from ksi.protocols import AttemptControl, Meter
from ksi.text import CHARS_PER_TOKEN, clip, well_formed
from ksi.tokens import TokenUsage

DROPPED = "[Dropped to save room. Run it again if you need it.]"
_SHORTEST_CLIP = 400


class Conversation:
    """The turns of one attempt.

    `opening` holds the system prompt, the first turn and the sampling settings.
    """

    def __init__(
        self, model: ChatModel, opening: ChatRequest, toolbox: Toolbox, tool_protocol: str = "auto"
    ) -> None:
        self.model = model
        self.toolbox = toolbox
        self.turns: list[Turn] = list(opening.turns)
        is_native = model.supports_tools and tool_protocol != "text"
        self.plain_text = bool(toolbox.tools) and not is_native
        longest_reply = min(opening.max_output_tokens, model.context_tokens // 3)
        self._opening = replace(opening, max_output_tokens=longest_reply)
        self._fixed_size = len(opening.system) + len(str(toolbox.schemas))
        self._room = (model.context_tokens - longest_reply) * CHARS_PER_TOKEN

    def add(self, turn: Turn) -> None:
        if isinstance(turn, Reply) and not (turn.text.strip() or turn.tool_calls):
            turn = Reply("(no reply)")  # Providers refuse an empty turn.
        self.turns.append(turn)

    def ask(self, meter: Meter, seconds_left: float | None = None) -> Reply:
        """Get the next reply. `ContextOverflow` means that nothing is left to trim."""
        # The model may be silent for as long as the whole attempt may take. A call that is cut
        # off at the deadline is billed all the same, and looks like a provider that hangs.
        if self._opening.timeout_sec is None and seconds_left is not None:
            self._opening = replace(self._opening, timeout_sec=max(seconds_left, 0.001))
        if self._size() > self._room:
            self._drop_old_output(target=self._room // 2)
        while True:
            try:
                return self._read(self.model.chat(self._request(), meter))
            except ToolsUnsupported:
                if self.plain_text or not self.toolbox.tools:
                    raise
                self.plain_text = True
            except ContextOverflow:
                size = self._size()
                if not (self._drop_old_output(target=size // 2) or self._clip_newest_output()):
                    raise
                # The estimate was too hopeful for this text, so trim sooner from now on.
                self._room = min(self._room, size * 3 // 4)

    def _request(self) -> ChatRequest:
        request = self._opening
        if not self.plain_text:
            return replace(request, turns=tuple(self.turns), tools=self.toolbox.schemas)
        system = text_protocol.system_prompt(request.system, self.toolbox.tools)
        return replace(request, system=system, turns=tuple(map(text_protocol.as_text, self.turns)))

    def _read(self, reply: Reply) -> Reply:
        text = well_formed(reply.text)
        calls = reply.tool_calls if self.toolbox.tools else ()
        if self.plain_text:
            calls = text_protocol.find_calls(text, self.toolbox.tools, step=len(self.turns) // 2)
            calls = calls or find_written_calls(text, self.toolbox.schemas)
        return replace(reply, text=text, tool_calls=calls)

    def _size(self) -> int:
        return self._fixed_size + sum(map(_size_of, self.turns))

    def _drop_old_output(self, target: int) -> bool:
        """Drop output, oldest first and never the newest. Returns whether any went."""
        size = before = self._size()
        for index in range(len(self.turns) - 1):
            if size > target:
                size -= self._shorten(index, lambda output: min(output, DROPPED, key=len))
        return size < before

    def _clip_newest_output(self) -> bool:
        newest = self.turns[-1]
        results = newest.results if isinstance(newest, UserTurn) else ()
        longest = max((len(result.content) for result in results), default=0)
        limit = max(longest // 4, _SHORTEST_CLIP)
        return self._shorten(-1, lambda output: clip(output, limit)) > 0

    def _shorten(self, index: int, shorter: Callable[[str], str]) -> int:
        """Shorten each tool output of a turn. Returns the characters saved."""
        turn = self.turns[index]
        if isinstance(turn, Reply):
            return 0
        results = tuple(replace(it, content=shorter(it.content)) for it in turn.results)
        self.turns[index] = replace(turn, results=results)
        return _size_of(turn) - _size_of(self.turns[index])


def _size_of(turn: Turn) -> int:
    if isinstance(turn, Reply):
        return len(turn.text) + sum(len(call.arguments) for call in turn.tool_calls)
    return len(turn.text) + sum(len(result.content) for result in turn.results)


class Journal:
    """Records each reply, so that an interrupted attempt does not pay for it again.

    Replies are replayed for as long as their commands succeed and fail as before.
    """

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
