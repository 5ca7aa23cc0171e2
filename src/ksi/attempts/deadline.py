"""Holds a runtime to its attempt's time limit, whether or not it watches the clock."""

from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from typing import Any, TypeVar

from ksi.attempts.cancellation import on_a_thread
from ksi.config.machine import awake_time
from ksi.errors import Cancelled, KsiError
from ksi.plugins.calling import Proxy
from ksi.protocols import AttemptControl

T = TypeVar("T")

_POLL_SEC = 0.25
# A runtime that knows of the deadline gets time to wind up and return its steps.
_GRACE_SEC = 10.0


class TimeIsUp(KsiError):
    """The runtime did not return by the deadline."""


class Deadline(Proxy):
    """The `control` that a runtime receives. Once the runtime is given up on, it allows no call."""

    _target: AttemptControl

    def __init__(self, control: AttemptControl) -> None:
        super().__init__(control, _pauses=[], _is_watched=False, _is_over=False, has_journal=True)

    def seconds_left(self) -> float | None:
        self._is_watched = True
        return self._target.seconds_left()

    def check(self) -> None:
        with self._paused():
            self._target.check()

    def wait(self, seconds: float) -> None:
        with self._paused():
            self._target.wait(seconds)

    def journal(self) -> list[Any]:
        return self._target.journal() if self.has_journal else []

    def record(self, step: int, entry: Any) -> None:
        if self.has_journal and not self._is_over:
            self._target.record(step, entry)

    @contextmanager
    def clock_paused(self) -> Iterator[None]:
        """The time spent inside is not the agent's."""
        started = awake_time()
        with self._paused():
            try:
                yield
            finally:
                self._target.extend_deadline(awake_time() - started)

    def enforce(self, work: Callable[[], T]) -> T:
        """A thread cannot be killed, so one that runs past the deadline is left behind."""
        if self._target.seconds_left() is None:
            return work()
        outcome = on_a_thread(work)
        while not wait([outcome], _POLL_SEC).done:
            overdue_sec = -(self._target.seconds_left() or 0)
            if not self._pauses and overdue_sec > (_GRACE_SEC if self._is_watched else 0):
                self._is_over = True
                raise TimeIsUp
        return outcome.result()

    @contextmanager
    def _paused(self) -> Iterator[None]:
        """The deadline moves only after a wait, so it must not be enforced during one."""
        if self._is_over:
            raise Cancelled("the attempt's time is up")
        self._pauses.append(None)
        try:
            yield
        finally:
            self._pauses.pop()
