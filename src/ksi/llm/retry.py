"""When to send a request again, and when to give up."""

import logging
import random
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import TypeVar

from ksi.llm.faults import Fault, Kind
from ksi.protocols import Meter

log = logging.getLogger(__name__)

T = TypeVar("T")

PATIENCE_SEC = 300.0
_FLEX_PATIENCE_SEC = 3600.0
_TRIES: dict[Kind, int] = {"outage": 8, "malformed": 4, "over_rate": 4, "silent": 3}
_TRIES_OF_A_NEW_ADDRESS = 4
_FIRST_DELAY_SEC, _LONGEST_DELAY_SEC = 0.25, 30.0
_SHORTEST_GAP_SEC, _LONGEST_GAP_SEC = 0.05, 10.0


class Limiter:
    """Paces all workers of one model.

    When the provider is crowded they pause together and then start one at a time. The gap between
    starts doubles with each new pause, and shrinks to nothing as replies arrive.
    """

    def __init__(self) -> None:
        self.replies = 0
        self._paused_until = 0.0
        self._next_start = 0.0
        self._gap = 0.0
        self._lock = threading.Lock()

    def wait_for_turn(self, meter: Meter) -> None:
        while True:
            with self._lock:
                start = max(time.monotonic(), self._next_start)
                self._next_start = start + self._gap
            if (seconds := start - time.monotonic()) > 0:
                meter.wait(seconds)
            if start >= self._paused_until:
                return

    def pause(self, seconds: float) -> None:
        with self._lock:
            now = time.monotonic()
            # Requests that were in flight together fail together, and count once.
            if now >= self._paused_until:
                self._gap = min(max(2 * self._gap, _SHORTEST_GAP_SEC), seconds, _LONGEST_GAP_SEC)
            self._paused_until = max(self._paused_until, now + seconds)
            self._next_start = max(self._next_start, self._paused_until)

    def replied(self) -> None:
        with self._lock:
            self.replies += 1
            self._gap = self._gap * 0.8 if self._gap > _SHORTEST_GAP_SEC / 10 else 0.0


class Retries:
    """The tries of one call. `host_answers` sends a tiny request, to test the host itself."""

    def __init__(
        self, limiter: Limiter, meter: Meter, host_answers: Callable[[], bool], is_flex: bool
    ) -> None:
        self._patience_sec = _FLEX_PATIENCE_SEC if is_flex else PATIENCE_SEC
        self.request_is_to_blame = False
        self._limiter = limiter
        self._meter = meter
        self._host_answers = host_answers
        self._faults = Counter[Kind]()
        self._last_reply = (limiter.replies, 0.0)

    def run(self, try_once: Callable[[], T | Fault]) -> T | Fault:
        """The first outcome that is no passing fault, or the fault at which we gave up."""
        started, waited = time.monotonic(), 0.0
        while isinstance(outcome := self._try(try_once), Fault) and outcome.may_pass:
            self._faults[outcome.kind] += 1
            if self._is_hopeless(outcome, max(waited, time.monotonic() - started)):
                break
            delay = _delay(outcome, self._faults.total())
            log.info("trying again in %.1f s after %s", delay, outcome)
            # The meter does the waiting, so that a run can stop meanwhile.
            wait = self._limiter.pause if outcome.kind == "crowded" else self._meter.wait
            wait(delay)
            waited += delay
        return outcome

    def _try(self, try_once: Callable[[], T | Fault]) -> T | Fault:
        self._limiter.wait_for_turn(self._meter)
        self._meter.check()
        started = time.monotonic()
        outcome = try_once()
        if isinstance(outcome, Fault):
            self._meter.extend_deadline(time.monotonic() - started)
        else:
            self._limiter.replied()
        return outcome

    def _is_hopeless(self, fault: Fault, waited: float) -> bool:
        if (fault.retry_after or 0) > 2 * self._patience_sec:
            return True
        if fault.kind == "outage" and fault.status is None and not self._limiter.replies:
            return self._faults[fault.kind] >= _TRIES_OF_A_NEW_ADDRESS
        if fault.kind in _TRIES and self._faults[fault.kind] >= _TRIES[fault.kind]:
            self.request_is_to_blame = fault.kind != "over_rate" and self._host_answers()
            if self.request_is_to_blame or fault.kind != "outage":
                return True
        # Patience starts anew whenever any worker has had a reply.
        if self._limiter.replies > self._last_reply[0]:
            self._last_reply = (self._limiter.replies, waited)
        return waited - self._last_reply[1] >= self._patience_sec


def _delay(fault: Fault, tries: int) -> float:
    if fault.retry_after is None:
        return _usual_delay(tries) * random.uniform(1, 2)
    # A host that keeps asking for no wait at all must not be sent requests without end.
    return max(fault.retry_after * random.uniform(1, 1.1), 0.01 * tries)


def _usual_delay(tries: int) -> float:
    return min(_FIRST_DELAY_SEC * 2.0 ** min(tries - 1, 10), _LONGEST_DELAY_SEC)
