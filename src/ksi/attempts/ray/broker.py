"""Carries a worker's requests to the driver, which Ray gives no address of its own."""

import asyncio
from collections import defaultdict
from typing import Any, NamedTuple

from ksi.errors import Cancelled, KsiError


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
