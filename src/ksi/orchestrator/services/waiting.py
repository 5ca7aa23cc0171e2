"""Lets a quiet run say what it waits for."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ksi.config.machine import awake_time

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

    def __init__(self, threads: Sequence[threading.Thread]) -> None:
        self._threads = threads
        self._done = 0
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
        named = [f"{what} ({now - since:.0f} s)" for since, what in under_way[:_MOST_NAMED]]
        more = f" and {len(under_way) - len(named)} more" if len(under_way) > len(named) else ""
        if named:
            log.info("waiting for %s%s", ", ".join(named), more)
