"""Calls the user's functions from worker threads, and tells their outages from their failures."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ksi.errors import AuthenticationFailure, ProviderUnavailable, TransientError
from ksi.llm.faults import Fault

# The errors of openai, anthropic, httpx, requests and aiohttp, by name so as to import none.
_UNREACHABLE = {"APIConnectionError", "ClientConnectionError", "ConnectionError", "NetworkError"}
_UNREACHABLE |= {"RemoteProtocolError"}
_TIMED_OUT = {"APITimeoutError", "Timeout", "TimeoutError", "TimeoutException"}
_STOPS = {
    "key": AuthenticationFailure,
    "credit": AuthenticationFailure,
    "no_model": ProviderUnavailable,
}
_STOP_GRACE_SEC = 2.0


class Calls:
    """Each call sees the context variables of this object's maker. Async ones run on `loop`."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._context = contextvars.copy_context()
        self._running: set[Future[Any]] = set()

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        context = self._context.copy()
        with _exit_as_failure():
            returned = context.run(function, *arguments)
        if not inspect.isawaitable(returned):
            return returned
        future = context.run(asyncio.run_coroutine_threadsafe, _awaited(returned), self._loop)
        self._running.add(future)
        try:
            return future.result()
        finally:
            self._running.discard(future)

    def cancel(self) -> None:
        for future in self._running.copy():
            future.cancel()


async def _awaited(awaitable: Awaitable[Any]) -> Any:
    with _exit_as_failure():
        return await awaitable


@contextmanager
def _exit_as_failure() -> Iterator[None]:
    """Code that a model wrote may call `exit()`, which must not end the run."""
    try:
        yield
    except SystemExit as error:
        raise RuntimeError(f"exit({error.code!r}) was called") from error


@contextmanager
def private_loop() -> Iterator[asyncio.AbstractEventLoop]:
    """A loop for a caller that has none. It runs on a thread, since the run blocks the caller's."""
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    loop, finished = runner.get_loop(), asyncio.Event()

    def serve() -> None:
        with runner:
            runner.run(finished.wait())

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(finished.set)
        thread.join(_STOP_GRACE_SEC)


@dataclass(frozen=True)
class Outage:
    """A fault that may pass. A timeout can also be the example's own doing."""

    retry_after: float | None = None
    is_timeout: bool = False


def outage_of(error: BaseException) -> Outage | None:
    """None for a failure of the function itself. A refused key or an unknown model is raised."""
    for each in _causes(error):
        names = {kind.__name__ for kind in type(each).__mro__}
        if fault := _http_fault(each):
            # Any service may answer 401 or 404. Only a model's SDK means its model by that.
            if fault.kind in _STOPS and "APIStatusError" in names:
                raise _STOPS[fault.kind](f"a model call of yours was refused: {fault}") from error
            return Outage(fault.retry_after) if fault.kind in ("crowded", "outage") else None
        if names & _TIMED_OUT:
            return Outage(is_timeout=True)
        is_rate_limit = any("RateLimit" in name for name in names)
        if is_rate_limit or names & _UNREACHABLE or isinstance(each, TransientError):
            return Outage()
    return None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen: list[BaseException] = []
    while error is not None and error not in seen:
        yield error
        seen.append(error)
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        else:
            reason = getattr(error, "reason", None)  # Where urllib keeps the cause.
            error = reason if isinstance(reason, BaseException) else error.__cause__


def _http_fault(error: BaseException) -> Fault | None:
    response = getattr(error, "response", None)
    for holder in (error, response):
        status = getattr(holder, "status_code", None) or getattr(holder, "status", None)
        if isinstance(status, int) and 400 <= status < 600:
            headers = getattr(response, "headers", None) or getattr(error, "headers", None) or {}
            return Fault.from_response(status, getattr(error, "body", None) or str(error), headers)
    return None
