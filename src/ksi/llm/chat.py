"""A conversation with a model, in a form that belongs to no provider."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from ksi.errors import ModelError
from ksi.protocols import Meter
from ksi.text.json_values import read_json_object
from ksi.tokens import Charge, LLMResponse, TokenUsage

StopReason = Literal["end", "length", "refusal"]


class ToolsUnsupported(ModelError):
    """The server refuses tools for this model, whose `supports_tools` is now false."""


class CallTimeout(ModelError):
    """A request's `timeout_sec` ran out."""


@dataclass(frozen=True)
class ToolSchema:
    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True)
class ToolCall:
    """A call of a tool.

    `arguments` is the JSON text as the model wrote it, which may be malformed.
    """

    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class ToolResult:
    call_id: str
    content: str
    is_error: bool = False


@dataclass(frozen=True)
class UserTurn:
    """What the model is told: the answers to its tool calls, then any text."""

    text: str = ""
    results: tuple[ToolResult, ...] = ()


@dataclass(frozen=True)
class Reply:
    """What the model said, without its thinking. `thought` tells whether there was any.

    `opaque` is JSON that its provider wants back unchanged.
    """

    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    stop: StopReason = "end"
    usage: TokenUsage = field(default_factory=TokenUsage)
    opaque: Any = None
    thought: bool = False


Turn = UserTurn | Reply


@dataclass(frozen=True)
class ChatRequest:
    """One request to a model.

    `json_schema` is `{"name", "schema"}`. `timeout_sec` bounds a silence of the model.

    With `room_to_think`, `max_output_tokens` is for the answer alone. The model adds what its
    thinking needs, or goes by `--max-output-tokens` if the user gave that.
    """

    system: str
    turns: Sequence[Turn]
    tools: Sequence[ToolSchema] = ()
    json_schema: dict[str, Any] | None = None
    max_output_tokens: int = 4096
    temperature: float | None = None
    seed: int | None = None
    timeout_sec: float | None = None
    room_to_think: bool = False
    shared_chars: int = field(default=0, repr=False)
    """How much of the first turn other conversations start with too."""


class Unmetered:
    """The meter of a call that belongs to no run."""

    def check(self) -> None:
        pass

    def charge(self, charge: Charge) -> None:
        pass

    def wait(self, seconds: float) -> None:
        time.sleep(seconds)

    def extend_deadline(self, seconds: float) -> None:
        pass


class ChatModel(ABC):
    """A model that holds a conversation. It is also an `LLMCaller`."""

    name: str
    """`PROVIDER/NAME`, as the ledger records it."""
    context_tokens: int
    window_note: str = ""
    """For the user: where `context_tokens` comes from, if not simply from the model."""
    supports_tools: bool = True
    supports_json_schema: bool = True
    call_defaults: ChatRequest = ChatRequest("", ())

    @abstractmethod
    def chat(self, request: ChatRequest, meter: Meter) -> Reply:
        """Get one reply. Every request starts after `meter.check`, and every bill is charged."""

    @abstractmethod
    def sibling(self, name: str) -> "ChatModel":
        """Another model: `NAME` at the same provider, or `PROVIDER/NAME`."""

    def look_up(self) -> None:  # noqa: B027 (most models have nobody to ask)
        """Ask the host for the model's window and price now, and not at the first call."""

    def call(
        self, system: str, user: str, *, json_schema: dict[str, Any] | None = None, **kwargs: Any
    ) -> LLMResponse:
        """Answer one prompt. Takes `max_tokens`, `temperature`, `seed`, `model` and `meter`."""
        request = ChatRequest(
            system,
            [UserTurn(user)],
            json_schema=json_schema,
            max_output_tokens=kwargs.get("max_tokens", self.call_defaults.max_output_tokens),
            temperature=kwargs.get("temperature", self.call_defaults.temperature),
            seed=kwargs.get("seed", self.call_defaults.seed),
        )
        model = self.sibling(kwargs["model"]) if kwargs.get("model") else self
        reply = model.chat(request, kwargs.get("meter") or Unmetered())
        parsed = None
        with suppress(ValueError):
            parsed = read_json_object(reply.text) if json_schema else None
        return LLMResponse(reply.text, reply.usage, parsed, truncated=reply.stop == "length")
