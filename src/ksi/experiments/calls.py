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
from ksi.text.redaction import redact

# Errors of openai, anthropic, DSPy, httpx, requests and aiohttp, by name so as to import none.
_UNREACHABLE = {"APIConnectionError", "ClientConnectionError", "ConnectionError", "NetworkError"}
_UNREACHABLE |= {"LMServerError", "LMTransportError", "RemoteProtocolError", "gaierror"}
_TIMED_OUT = {"APITimeoutError", "LMTimeoutError", "Timeout", "TimeoutError", "TimeoutException"}
_OF_A_MODEL = {"APIStatusError", "LMProviderError", "ModelHTTPError"}
_REFUSED_ACCOUNT = {"LMAuthError", "LMBillingError"}
_STOPS = {
    "key": AuthenticationFailure,
    "credit": AuthenticationFailure,
    "no_model": ProviderUnavailable,
}
_STOP_GRACE_SEC = 2.0


class Calls:
    """Each call sees the context variables of this object's maker. Async ones run on `loop`."""

    loop: asyncio.AbstractEventLoop

    def __init__(self) -> None:
        self._context = contextvars.copy_context()
        self._running: set[Future[Any]] = set()

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        context = self._context.copy()
        with _exit_as_failure():
            returned = context.run(function, *arguments)
        if not inspect.isawaitable(returned):
            return returned
        future = context.run(asyncio.run_coroutine_threadsafe, _awaited(returned), self.loop)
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
    """Return the outage behind an error, or None if the function itself failed.

    A refused key or an unknown model is raised. A framework may wrap its client's error in one of
    its own, so every cause is looked at.
    """
    outages = []
    for each in _causes(error):
        names, fault = {kind.__name__ for kind in type(each).__mro__}, _http_fault(each)
        # Any service may answer 401 or 404. Only a model's SDK means its model by that.
        stop = _STOPS.get(fault.kind) if fault and names & _OF_A_MODEL else None
        if stop := AuthenticationFailure if names & _REFUSED_ACCOUNT else stop:
            refusal = redact(str(fault or each))
            raise stop(f"a model call of yours was refused: {refusal}") from error
        is_rate_limit = any("RateLimit" in name for name in names)
        if fault:
            if fault.kind in ("crowded", "outage", "key", "credit"):
                outages.append(Outage(fault.retry_after))
        elif names & _TIMED_OUT:
            outages.append(Outage(is_timeout=True))
        elif is_rate_limit or names & _UNREACHABLE or isinstance(each, TransientError):
            outages.append(Outage())
    return outages[0] if outages else None


def _causes(error: BaseException) -> list[BaseException]:
    found = [error]
    for each in found:
        causes = [
            *(each.exceptions if isinstance(each, BaseExceptionGroup) else ()),
            getattr(each, "reason", None),  # Where urllib keeps the cause.
            each.__cause__ if each.__suppress_context__ else each.__context__,
        ]
        found += [it for it in causes if isinstance(it, BaseException) and it not in found]
    return found


def _http_fault(error: BaseException) -> Fault | None:
    response = getattr(error, "response", None)
    for holder in (error, response):
        status = getattr(holder, "status_code", None) or getattr(holder, "status", None)
        if isinstance(status, int) and 400 <= status < 600:
            headers = getattr(response, "headers", None) or getattr(error, "headers", None) or {}
            return Fault.from_response(status, getattr(error, "body", None) or str(error), headers)
    return None
