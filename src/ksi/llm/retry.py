"""When to send a request again, and when to give up."""

import logging
import math
import random
import threading
import time
from typing import NoReturn

from ksi.errors import ModelError, ProviderUnavailable, TransientError
from ksi.llm.chat import CallTimeout
from ksi.llm.faults import Fault
from ksi.protocols import Meter

log = logging.getLogger(__name__)

_PATIENCE_SEC = 300.0
_MOST_FAULTS = 120
_FAULTS_OF_A_SILENT_ADDRESS = 4
_FAULTS_OF_A_BAD_REQUEST = 8
_MALFORMED_IN_A_ROW = 12
_ROUNDS_OF_SILENCE = 3
_FIRST_BACK_OFF_SEC, _LONGEST_BACK_OFF_SEC = 0.5, 60.0
_SHORTEST_GAP_SEC, _LONGEST_GAP_SEC = 0.05, 10.0


class _Unanswered(CallTimeout, TransientError):
    """An attempt that meets it is tried again, so an outage does not use up a generation."""


class Limiter:
    """Paces all workers of one model.

    When the provider is crowded they pause together and then start one at a time. The gap between
    starts doubles with each new pause, and shrinks to nothing as replies arrive.
    """

    def __init__(self) -> None:
        self.reached = False
        self.replies = 0
        self.paused_until = 0.0
        self._next_start = 0.0
        self._gap = 0.0
        self._silent_rounds = 0
        self._silent_at = 0.0
        self._malformed = 0
        self._lock = threading.Lock()

    def reserve(self) -> float:
        """The moment at which the caller may send."""
        with self._lock:
            start = max(time.monotonic(), self._next_start)
            self._next_start = start + self._gap
            return start

    def pause(self, seconds: float) -> None:
        with self._lock:
            now = time.monotonic()
            # Requests that were in flight together fail together, and count once.
            if now >= self.paused_until:
                self._gap = min(max(2 * self._gap, _SHORTEST_GAP_SEC), seconds, _LONGEST_GAP_SEC)
            self.paused_until = max(self.paused_until, now + seconds)
            self._next_start = max(self._next_start, self.paused_until)

    def timed_out(self, sent_at: float) -> int:
        """How many requests in a row, one after the other, have now gone unanswered."""
        with self._lock:
            if sent_at >= self._silent_at:
                self._silent_rounds += 1
                self._silent_at = time.monotonic()
            return self._silent_rounds

    def malformed(self) -> int:
        """How many responses in a row have now held no reply."""
        with self._lock:
            self._malformed += 1
            return self._malformed

    def replied(self) -> None:
        with self._lock:
            self._malformed = 0
            self._silent_rounds, self._silent_at = 0, time.monotonic()
            self.reached = True
            self.replies += 1
            self._gap = self._gap * 0.8 if self._gap > _SHORTEST_GAP_SEC / 10 else 0.0


class RetryState:
    """The waits and the faults of one call. Only a request that hangs uses up its timeout."""

    def __init__(self, model: str, limiter: Limiter, meter: Meter, timeout: float | None) -> None:
        self._model = model
        self._limiter = limiter
        self._meter = meter
        self._timeout = math.inf if timeout is None else timeout
        self._sent_at = time.monotonic()
        self._replies_seen = limiter.replies
        self._faults = 0
        self._failing_since = math.inf
        self._backed_off = 0.0

    def take_turn(self) -> float:
        """Wait until a request may start, and return the seconds that it may take."""
        while True:
            start = self._limiter.reserve()
            self._wait(start - time.monotonic())
            if start >= self._limiter.paused_until:
                break
        self._meter.check()
        self._sent_at = time.monotonic()
        return self._timeout

    def back_off(self, fault: Fault) -> None:
        """Prepare to try again after a fault that may pass, or raise if that is hopeless."""
        self._limiter.reached |= fault.status is not None
        lost = time.monotonic() - self._sent_at
        self._meter.extend_deadline(lost)
        if fault.status is None and lost >= self._timeout:
            self._time_out()
        self._faults += 1
        self._failing_since = min(self._failing_since, time.monotonic())
        self._give_up_if_hopeless(fault)
        if fault.retry_after is None:
            longest = min(_FIRST_BACK_OFF_SEC * 2 ** (self._faults - 1), _LONGEST_BACK_OFF_SEC)
            delay = longest * random.uniform(0.5, 1)
        else:
            delay = fault.retry_after * random.uniform(1, 1.1)
        self._backed_off += delay
        log.info("%s: trying again in %.1f s after %s", self._model, delay, fault)
        if fault.crowded:
            self._limiter.pause(delay)
        else:
            self._wait(delay)

    def suspects_the_request(self, fault: Fault) -> bool:
        """Whether one more such fault would be the request's own, if others get their replies."""
        is_server_error = fault.status is not None and not fault.crowded
        return is_server_error and self._faults >= _FAULTS_OF_A_BAD_REQUEST - 1

    def bear_malformed(self) -> None:
        """Pause after a response that held no reply, or raise if the provider sends no others."""
        self._meter.extend_deadline(time.monotonic() - self._sent_at)
        if (count := self._limiter.malformed()) >= _MALFORMED_IN_A_ROW:
            raise ProviderUnavailable(
                f"{self._model} sent {count} responses in a row that held no reply; check its URL"
            )
        self._wait(_FIRST_BACK_OFF_SEC * random.uniform(0.5, 1))

    def _give_up_if_hopeless(self, fault: Fault) -> None:
        serves_others = self._limiter.replies > self._replies_seen
        self._replies_seen = self._limiter.replies
        if not self._limiter.reached and self._faults >= _FAULTS_OF_A_SILENT_ADDRESS:
            raise ProviderUnavailable(f"{self._model} cannot be reached; check its URL. {fault}")
        if (fault.retry_after or 0) > 2 * _PATIENCE_SEC:
            raise ProviderUnavailable(
                f"{self._model} asks for a pause of {fault.retry_after:.0f} s. {fault}"
            )
        if serves_others:
            self._backed_off, self._failing_since = 0, time.monotonic()
            if fault.crowded:
                self._faults = min(self._faults, 3)
            elif self._faults >= _FAULTS_OF_A_BAD_REQUEST:
                raise ModelError(f"{self._model} keeps failing on this request alone. {fault}")
        # The clock counts requests that hang, which the back-off alone would miss.
        spent = max(self._backed_off, time.monotonic() - self._failing_since)
        if spent >= _PATIENCE_SEC or self._faults >= _MOST_FAULTS:
            raise ProviderUnavailable(f"{self._model} failed {self._faults} times. {fault}")

    def _wait(self, seconds: float) -> None:
        if seconds > 0:
            self._meter.wait(seconds)

    def _time_out(self) -> NoReturn:
        problem = f"{self._model} gave no reply in {self._timeout:.3g} s"
        if (rounds := self._limiter.timed_out(self._sent_at)) >= _ROUNDS_OF_SILENCE:
            raise ProviderUnavailable(f"{problem}, {rounds} times in a row")
        raise _Unanswered(problem)
