"""Serves HTTP on a Unix socket, and hands each request to a function that may block."""

import asyncio
import os
import socket
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import uvicorn

MAX_REQUEST_BYTES = 32 * 2**20
_LONGEST_SOCKET_PATH = 100
_KEEP_ALIVE_SEC = 3600

_Event = dict[str, Any]
_Receive = Callable[[], Awaitable[_Event]]
_Send = Callable[[_Event], Awaitable[None]]


@dataclass(frozen=True)
class Request:
    """`body` is None if it is larger than `MAX_REQUEST_BYTES`. Header names are in lower case."""

    method: str
    path: str
    headers: Mapping[str, str]
    body: bytes | None


class Response:
    """Writing never blocks or fails, so a client that leaves cannot keep a call off the ledger."""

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
