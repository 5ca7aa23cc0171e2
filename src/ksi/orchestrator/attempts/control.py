"""The engine's end of the `control` that a runtime receives."""

from collections.abc import Callable
from typing import Any

from ksi.attempts.jobs import NO_MEMORY, Unsupervised
from ksi.config.machine import awake_time
from ksi.errors import AttemptCapReached
from ksi.orchestrator.attempts.records import AttemptRecord
from ksi.orchestrator.services.run import Run, UnitMeter

_QUEUE_POLL_SEC = 0.05


class Control(UnitMeter):
    """One attempt's meter, clock, lesson search and journal."""

    def __init__(
        self,
        run: Run,
        generation: int,
        phase: str,
        agent_id: str,
        *,
        time_limit_sec: float | None,
        record: AttemptRecord,
        search: Callable[[str], str] | None,
    ) -> None:
        super().__init__(run, generation, phase, agent_id)
        self.spend = run.experiment.ledger.of_unit(generation, phase, agent_id)
        self.is_running = False
        self._earlier_calls = self.spend.calls
        self._queued_at: int | None = None
        self._record = record
        self._search = search
        self._time_limit_sec = time_limit_sec
        self._started = awake_time()

    @property
    def has_charged(self) -> bool:
        return self.spend.calls > self._earlier_calls

    def wait_for_budget(self) -> None:
        super().check()
        while self.run.spend_limit.must_wait(self):
            self.wait(_QUEUE_POLL_SEC)
            super().check()
        self._queued_at = self.spend.calls

    def mark_waiting(self) -> None:
        """Near the cap, running attempts go first. This one counts as running again at `check`."""
        self.is_running = False

    def check(self) -> None:
        self.is_running = True
        cap = self.run.config.max_attempt_cost_usd
        if cap is not None and self.spend.priced_usd >= cap:
            raise AttemptCapReached(f"the attempt has cost its cap of ${cap:g}")
        # Once for each call: a later check may come from inside a lock that the others need.
        if self._queued_at == self.spend.calls:
            super().check()
        else:
            self.wait_for_budget()

    def wait(self, seconds: float) -> None:
        super().wait(seconds)
        self.extend_deadline(seconds)

    def extend_deadline(self, seconds: float) -> None:
        """Time that went to the provider's faults, or to waiting, is not the agent's."""
        self._started += seconds

    def restart_clock(self) -> None:
        self._started = awake_time()

    def seconds_left(self) -> float | None:
        if self._time_limit_sec is None:
            return None
        return self._time_limit_sec - (awake_time() - self._started)

    def search(self, query: str) -> str:
        return self._search(query) if self._search else NO_MEMORY

    def journal(self) -> list[Any]:
        return self._record.journal()

    def record(self, step: int, entry: Any) -> None:
        self._record.add_to_journal(step, entry)


class GradingMeter(UnitMeter, Unsupervised):
    """Puts an evaluator's model calls on the run's bill."""
