"""Stopping a run, and running work on threads in a way that can be stopped."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import copy_context
from typing import TypeVar

from ksi.config.machine import awake_time
from ksi.errors import BudgetExhausted, Cancelled

T = TypeVar("T")
R = TypeVar("R")

_INTERRUPT_GRACE_SEC = 2.0
_POLL_SEC = 0.1


class Cancellation:
    """Once set, no new unit and no new model call starts. The first cause is kept."""

    def __init__(self, on_interrupt: Callable[[], None] = lambda: None) -> None:
        self.cause: BaseException | None = None
        self.interrupted = False
        self._event = threading.Event()
        self._on_interrupt = on_interrupt

    def set(self, cause: BaseException) -> None:
        self.cause = self.cause or cause
        self._event.set()

    def interrupt(self) -> None:
        self.interrupted = True
        self.set(Cancelled("interrupted"))
        self._on_interrupt()

    def check(self) -> None:
        if self.cause:
            raise Cancelled(f"the run stopped: {self.cause}")

    def raise_if_interrupted(self) -> None:
        """Raise `Cancelled` after an interrupt, which kills sandboxes and so spoils results."""
        if self.interrupted:
            self.check()

    def wait(self, seconds: float) -> None:
        self._event.wait(seconds)
        self.check()


def run_all(
    work: Callable[[T], R], items: Sequence[T], workers: int, cancellation: Cancellation
) -> list[R]:
    """Map in order. After an error, work under way may finish and the first error is raised.

    At the budget's cap the other items still get their turn, since some of them cost nothing.
    The standard thread pool joins its threads at exit, where one blocked call would hang Ctrl-C.
    """
    results: dict[int, R] = {}
    capped: list[BudgetExhausted] = []
    waiting = enumerate(items)
    idle = [threading.Event() for _ in range(min(workers, len(items)))]

    def serve(finished: threading.Event) -> None:
        try:
            for position, item in waiting:
                cancellation.check()
                try:
                    results[position] = work(item)
                except BudgetExhausted as error:
                    capped[:] = [error]
        except BaseException as error:  # noqa: BLE001
            cancellation.set(error)
        finally:
            finished.set()

    threads = [
        threading.Thread(target=copy_context().run, args=[serve, it], daemon=True) for it in idle
    ]
    notices = Notices(threads)
    try:
        for thread in threads:
            thread.start()
        for finished in idle:
            while not (finished.wait(_POLL_SEC) or cancellation.interrupted):
                notices.give_if_due(done=len(results))
    except KeyboardInterrupt:
        cancellation.interrupt()
        raise
    finally:
        _wait_briefly(idle)
    if cause := cancellation.cause or next(iter(capped), None):
        raise cause
    return [results[position] for position in range(len(items))]


def on_a_thread(work: Callable[[], R]) -> Future[R]:
    """Start work that may be left behind: its thread does not keep the program from exiting."""
    outcome: Future[R] = Future()
    outcome.set_running_or_notify_cancel()

    def fulfil() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:  # noqa: BLE001 (whoever waits for the outcome raises it)
            outcome.set_exception(error)

    threading.Thread(target=copy_context().run, args=[fulfil], daemon=True).start()
    return outcome


def _wait_briefly(events: Sequence[threading.Event]) -> None:
    deadline = time.monotonic() + _INTERRUPT_GRACE_SEC
    for event in events:
        event.wait(max(deadline - time.monotonic(), 0))


log = logging.getLogger(__name__)

_MOST_NAMED = 3
_FIRST_PAUSE_SEC, _LONGEST_PAUSE_SEC = 10.0, 300.0

_by_thread: dict[threading.Thread, tuple[float, str]] = {}


@contextmanager
def waiting_for(what: str) -> Iterator[None]:
    """Name what this thread is doing, as in "the grading of task-1"."""
    thread = threading.current_thread()
    _by_thread[thread] = (awake_time(), what)
    try:
        yield
    finally:
        del _by_thread[thread]


class Notices:
    """While no work ends, names what these threads have been at longest, ever more rarely."""

    # Pools that work side by side, such as a trial's two arms, give one notice between them.
    _lock = threading.Lock()
    _last_given = -math.inf

    def __init__(self, threads: Sequence[threading.Thread]) -> None:
        self._threads = threads
        self._done = 0
        self._last_named: list[tuple[float, str]] = []
        self._quiet_since = awake_time()
        self._pause_sec = _FIRST_PAUSE_SEC

    def give_if_due(self, *, done: int) -> None:
        now = awake_time()
        if done > self._done:
            self._done, self._quiet_since = done, now
        if now - self._quiet_since < self._pause_sec:
            return
        self._quiet_since, self._pause_sec = now, min(2 * self._pause_sec, _LONGEST_PAUSE_SEC)
        under_way = sorted(filter(None, map(_by_thread.get, self._threads)))
        with Notices._lock:
            if not under_way or now - Notices._last_given < _FIRST_PAUSE_SEC:
                return
            Notices._last_given = now
        if under_way == self._last_named:
            log.info("still waiting (%.0f s)", now - under_way[0][0])
            return
        self._last_named = under_way
        named = [f"{what} ({now - since:.0f} s)" for since, what in under_way[:_MOST_NAMED]]
        more = f" and {len(under_way) - len(named)} more" if len(under_way) > len(named) else ""
        log.info("waiting for %s%s", ", ".join(named), more)
