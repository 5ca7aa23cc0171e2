"""What a script for `ModelServer` is given, and what it may return."""

import json
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Call:
    """A tool call. Text as `arguments` is sent as it is, where the API can carry it."""

    name: str
    arguments: dict | str = field(default_factory=dict)

    @property
    def text(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@dataclass(frozen=True)
class Message:
    """`role` is `user`, `assistant` or `tool`."""

    role: str
    text: str = ""
    calls: tuple[Call, ...] = ()


@dataclass
class Asked:
    """One request, the same for every API. `body` and `headers` are as they arrived."""

    model: str
    system: str
    messages: list[Message]
    tools: list[str]
    schema: dict | None
    max_tokens: int | None
    body: dict
    headers: dict = field(default_factory=dict)

    @property
    def text(self):
        """Everything that the model can read."""
        return "\n".join([self.system, *(message.text for message in self.messages)])

    @property
    def last(self):
        return self.messages[-1].text

    @property
    def results(self):
        return [message.text for message in self.messages if message.role == "tool"]

    @property
    def step(self):
        """How many replies the conversation already holds."""
        return sum(message.role == "assistant" for message in self.messages)


@dataclass(frozen=True)
class Say:
    """A reply. `stop` is `end`, `length` or `refusal`."""

    text: str = ""
    calls: tuple[Call, ...] = ()
    stop: str = "end"
    thinking: str = ""
    report_usage: bool = True


@dataclass(frozen=True)
class Fail:
    """An error in the API's own format. With status 200, it shows only in the body."""

    status: int
    message: str = "something went wrong"
    code: str | None = None
    retry_after: float | str | None = None


@dataclass(frozen=True)
class Raw:
    """Exactly this body: JSON, bytes, or a generator of bytes that are sent as they come."""

    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


class Reset:
    """Closes the connection without a response."""


class Rejected(Exception):
    """The real API would answer this request with a 400."""


def require(condition, message):
    if not condition:
        raise Rejected(message)
