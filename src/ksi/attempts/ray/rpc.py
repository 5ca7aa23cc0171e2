"""A job's channel: stand-ins on the worker, a broker, and the driver's handler that answers."""

import asyncio
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ksi.errors import Cancelled, KsiError, ModelError, TransientError
from ksi.llm.chat import ChatModel, ChatRequest, Reply
from ksi.protocols import AttemptControl, Meter
from ksi.text import describe
from ksi.tokens import Charge


class Request(NamedTuple):
    method: str
    arguments: tuple[Any, ...]


class Response(NamedTuple):
    value: Any = None
    error: KsiError | None = None
    seconds_left: float | None = None


_CLOSED = Response(error=Cancelled("the driver no longer waits for this job"))


class RpcBroker:
    """A Ray actor on the driver's node. Each job has a channel, for one request at a time."""

    def __init__(self) -> None:
        self._requests = defaultdict[int, asyncio.Queue[Request | None]](asyncio.Queue)
        self._responses = defaultdict[int, asyncio.Queue[Response]](asyncio.Queue)
        self._closed: set[int] = set()

    async def call(self, channel: int, request: Request) -> Response:
        if channel in self._closed:
            return _CLOSED
        self._requests[channel].put_nowait(request)
        return await self._responses[channel].get()

    async def listen(self, channel: int, response: Response | None) -> Request | None:
        """Respond to the last request, and wait for the next."""
        if channel in self._closed:
            return None
        if response:
            self._responses[channel].put_nowait(response)
        return await self._requests[channel].get()

    async def close(self, channel: int) -> None:
        self._closed.add(channel)
        self._requests.pop(channel, asyncio.Queue()).put_nowait(None)
        self._responses.pop(channel, asyncio.Queue()).put_nowait(_CLOSED)


class ModelFacts(NamedTuple):
    name: str
    context_tokens: int
    supports_tools: bool
    supports_json_schema: bool
    call_defaults: ChatRequest

    @classmethod
    def of(cls, model: ChatModel) -> "ModelFacts":
        return cls(*(getattr(model, name) for name in cls._fields))


class RemoteControl:
    """The `control` of the job that a worker process is running."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._deadline: float | None = None

    def connect(self, broker: Any, channel: int) -> None:
        self._broker, self._channel = broker, channel

    def call(self, method: str, *arguments: Any) -> Any:
        with self._lock:
            pending = self._broker.call.remote(self._channel, Request(method, arguments))
            # `ray.get` would lend the job's CPUs to others, while its sandbox still runs.
            value, error, left = pending.future().result()
            self._deadline = None if left is None else time.monotonic() + left
        if error:
            raise error
        return value

    def seconds_left(self) -> float | None:
        return None if self._deadline is None else self._deadline - time.monotonic()

    def check(self) -> None:
        self.call("check")

    def charge(self, charge: Charge) -> None:
        self.call("charge", charge)

    def wait(self, seconds: float) -> None:
        self.call("wait", seconds)

    def extend_deadline(self, seconds: float) -> None:
        self.call("extend_deadline", seconds)

    def mark_waiting(self) -> None:
        self.call("mark_waiting")

    def search(self, query: str) -> str:
        return str(self.call("search", query))

    def journal(self) -> list[Any]:
        return list(self.call("journal"))

    def record(self, step: int, entry: Any) -> None:
        self.call("record", step, entry)


class RemoteModel(ChatModel):
    """The driver makes each call, so the key, the rate limit and the bill stay in one place."""

    def __init__(self, control: RemoteControl, facts: ModelFacts, other: str | None = None) -> None:
        vars(self).update(facts._asdict())
        self._control = control
        self._other = other

    def chat(self, request: ChatRequest, meter: Meter) -> Reply:
        reply: Reply = self._control.call("chat", self._other, request)
        return reply

    def sibling(self, name: str) -> ChatModel:
        return RemoteModel(self._control, self._control.call("sibling", name), name)


@dataclass
class RequestHandler:
    """Answers one attempt's requests on the driver: its own methods, then those of `control`."""

    control: AttemptControl
    model: ChatModel | None
    waiting_since: float
    _last_call: tuple[object, Reply] | None = None
    _undelivered: tuple[object, Reply] | None = None

    def lose_worker(self) -> None:
        """Keep the last reply, which was paid for and may not have reached the journal."""
        self._undelivered = self._last_call
        self.control.mark_waiting()
        self.control.wait(0)

    def handle(self, request: Request) -> Response:
        try:
            method = getattr(self, request.method, None) or getattr(self.control, request.method)
            return Response(method(*request.arguments), None, self.control.seconds_left())
        except Exception as error:  # noqa: BLE001 (it is raised again on the worker)
            return Response(None, portable(error), self.control.seconds_left())

    def start(self) -> None:
        """Give back the time spent in Ray's queue, or on a node that was lost."""
        self.extend_deadline(time.monotonic() - self.waiting_since)

    def extend_deadline(self, seconds: float) -> None:
        self.control.extend_deadline(seconds)
        self.waiting_since += seconds

    def chat(self, name: str | None, request: ChatRequest) -> Reply:
        call = (name, replace(request, timeout_sec=None))
        if self._undelivered and self._undelivered[0] == call:
            self._last_call, self._undelivered = self._undelivered, None
        else:
            self._last_call = (call, self._model(name).chat(request, self.control))
        return self._last_call[1]

    def sibling(self, name: str) -> ModelFacts:
        return ModelFacts.of(self._model(name))

    def _model(self, name: str | None) -> ChatModel:
        if self.model is None:
            raise ModelError("this run has no model")
        return self.model.sibling(name) if name else self.model


def portable(error: Exception) -> KsiError:
    """An error that any machine can unpickle. Sent as a value, it stays out of Ray's logs."""
    if isinstance(error, KsiError):
        return error
    return (TransientError if isinstance(error, ConnectionError) else KsiError)(describe(error))
