"""The agent's side of the proxy: an HTTP server on a Unix socket, and the replies it passes on."""

import asyncio
import json
import os
import re
import socket
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import uvicorn

from ksi.text.json_values import json_object
from ksi.text.redaction import redact

MAX_REQUEST_BYTES = 32 * 2**20
_LONGEST_SOCKET_PATH = 100
_KEEP_ALIVE_SEC = 3600

_Event = dict[str, Any]
_Receive = Callable[[], Awaitable[_Event]]
_Send = Callable[[_Event], Awaitable[None]]
_EVENT_END = re.compile(rb"\r?\n\r?\n")
_ERROR_EVENTS = ("error", "response.failed")


@dataclass(frozen=True)
class Request:
    """An agent's request, with header names in lower case. `body` is None if it is too large."""

    method: str
    path: str
    headers: Mapping[str, str]
    body: bytes | None


class Response:
    """The reply to an agent's request.

    Writing never blocks or fails, so a client that leaves cannot keep a call off the ledger.
    """

    def __init__(self, put: Callable[[_Event], None]) -> None:
        self.started = False
        self._put = put

    def start(self, status: int, content_type: str) -> None:
        self.started = True
        headers = [(b"content-type", content_type.encode())]
        self._put({"type": "http.response.start", "status": status, "headers": headers})

    def write(self, data: bytes) -> None:
        self._put({"type": "http.response.body", "body": data, "more_body": True})


Handler = Callable[[Request, Response], None]


@contextmanager
def serving(path: Path, handle: Handler, *, at_once: int) -> Iterator[None]:
    """Listen at `path`. Beyond `at_once`, requests wait for their turn."""
    config = uvicorn.Config(
        _Application(handle, at_once),
        loop="asyncio",
        http="h11",
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="critical",
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SEC,
    )
    server = uvicorn.Server(config)
    threading.Thread(target=server.run, args=[[_listen(path)]], daemon=True).start()
    try:
        yield
    finally:
        server.should_exit = server.force_exit = True


def _listen(path: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        is_short = len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH
        listener.bind(str(path) if is_short else f"/proc/self/fd/{folder}/{path.name}")
    finally:
        os.close(folder)
    # A container's user may be anyone. The folders above keep other users of the host out.
    path.chmod(0o666)
    listener.listen()
    return listener


class _Application:
    def __init__(self, handle: Handler, at_once: int) -> None:
        self._handle = handle
        self._turns = asyncio.Semaphore(at_once)

    async def __call__(self, scope: _Event, receive: _Receive, send: _Send) -> None:
        headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
        async with self._turns:
            with suppress(ConnectionError):
                body = await _read_body(receive)
                await self._answer(Request(scope["method"], scope["path"], headers, body), send)

    async def _answer(self, request: Request, send: _Send) -> None:
        loop = asyncio.get_running_loop()
        events = asyncio.Queue[_Event | None]()

        def put(event: _Event | None) -> None:
            with suppress(RuntimeError):  # The server has stopped.
                loop.call_soon_threadsafe(events.put_nowait, event)

        def work() -> None:
            try:
                self._handle(request, Response(put))
            finally:
                put(None)

        # A pool would join its threads at exit, where one blocked call would hang Ctrl-C.
        threading.Thread(target=work, daemon=True).start()
        while event := await events.get():
            await send(event)
        await send({"type": "http.response.body"})


async def _read_body(receive: _Receive) -> bytes | None:
    body = bytearray()
    while len(body) <= MAX_REQUEST_BYTES:
        event = await receive()
        if event["type"] == "http.disconnect":
            raise ConnectionError
        body += event["body"]
        if not event["more_body"]:
            break
    return bytes(body) if len(body) <= MAX_REQUEST_BYTES else None


class Relay:
    """Passes a reply to the agent: a stream event by event, and any other once it is whole."""

    def __init__(self, response: Response, *, streams: bool, wants_usage: bool) -> None:
        self._response = response
        self._streams = streams
        self._wants_usage = wants_usage
        self._pending = b""
        self._events: list[str] = []

    @property
    def has_begun(self) -> bool:
        """Whether the agent has had a part of the reply, so that a retry would show."""
        return self._response.started

    def restart(self) -> None:
        self._pending = b""

    def feed(self, chunk: bytes) -> None:
        self._pending += chunk
        if self._streams:
            *events, self._pending = _EVENT_END.split(self._pending)
            if text := "".join(f"{_text(it)}\n\n" for it in events if self._passes(it)):
                self._events.append(text)
                self.send(text)

    def whole(self) -> tuple[str, str]:
        """All of the reply, and the end of it that has not been sent yet."""
        rest = _text(self._pending)
        return "".join([*self._events, rest]), rest

    def send(self, text: str) -> None:
        if not self.has_begun:
            self._response.start(200, "text/event-stream" if self._streams else "application/json")
        self._response.write(text.encode())

    def fail(self, protocol: str, status: int, body: dict[str, Any]) -> None:
        """Send the agent an error: as a response, or as an event once a stream has begun."""
        if not self.has_begun:
            send_error(self._response, status, body)
        elif protocol == "responses":
            failed = {"type": "response.failed", "response": {"error": body.get("error")}}
            self.send(f"event: response.failed\ndata: {json.dumps(body | failed)}\n\n")
        else:
            self.send(f"event: error\ndata: {json.dumps(body)}\n\n")

    def _passes(self, event: bytes) -> bool:
        """Errors go through `fail`. A last chunk that holds only usage can break a client."""
        if b'"error"' not in event and (self._wants_usage or b'"usage"' not in event):
            return True
        data = json_object(event.partition(b"data:")[2])
        is_error = data.get("error") or data.get("type") in _ERROR_EVENTS
        return not is_error and (self._wants_usage or data.get("choices") != [])


def error_body(message: str, kind: str = "invalid_request_error") -> dict[str, Any]:
    """Build an error that the clients of all three protocols can read."""
    return {"type": "error", "error": {"type": kind, "code": kind, "message": message}}


def send_error(response: Response, status: int, body: dict[str, Any]) -> None:
    response.start(status, "application/json")
    response.write(redact(json.dumps(body)).encode())


def _text(data: bytes) -> str:
    return redact(data.decode(errors="replace"))
