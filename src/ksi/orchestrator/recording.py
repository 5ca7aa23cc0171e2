"""An attempt inside a run: on the bill, under the caps, and never paid for twice."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from ksi.attempts.jobs import Unsupervised
from ksi.config.machine import awake_time
from ksi.errors import AttemptCapReached
from ksi.memory.attempts import Attempt, Effort
from ksi.memory.ledger import CUT_SHORT, UNREPORTED, Account, Ledger, Spend
from ksi.memory.store import Experiment
from ksi.orchestrator.budget import QUEUE_POLL_SEC, SpendLimit, UnitMeter
from ksi.tokens import Charge


class Control(UnitMeter):
    """The `control` that a runtime receives: its attempt's meter, clock, search and journal.

    None for `seconds` or `cost_usd` means no limit. If the attempt `is_new`, the store is known to
    hold nothing of it, and is not asked.
    """

    def __init__(
        self,
        spend_limit: SpendLimit,
        experiment: Experiment,
        account: Account,
        search: Callable[[str], str],
        *,
        seconds: float | None,
        cost_usd: float | None,
        is_new: bool,
    ) -> None:
        super().__init__(spend_limit, experiment.ledger, account)
        self.key = account.attempt
        self.attempts = experiment.attempts
        self.spend = Spend() if is_new else experiment.ledger.of_attempt(self.key)
        self._journal_length = 0 if is_new else None
        self.is_running = False
        self._earlier_calls = self.spend.calls
        self._queued_at: int | None = None
        self._search = search
        self._seconds, self._cost_usd = seconds, cost_usd
        self._started = awake_time()

    @property
    def seconds_used(self) -> float:
        return awake_time() - self._started

    def wait_for_budget(self) -> None:
        super().check()
        while self.limit.must_wait(self):
            self.wait(QUEUE_POLL_SEC)
            super().check()
        self._queued_at = self.spend.calls

    def mark_waiting(self) -> None:
        """Near the cap, running attempts go first. This one counts as running again at `check`."""
        self.is_running = False

    def check(self) -> None:
        self.is_running = True
        cap = self._cost_usd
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

    def start_try(self) -> None:
        """Wait for room under the cap, and start the attempt's clock anew."""
        self.wait_for_budget()
        self.mark_waiting()
        self._started = awake_time()

    def seconds_left(self) -> float | None:
        return None if self._seconds is None else self._seconds - self.seconds_used

    def search(self, query: str) -> str:
        return self._search(query)

    def journal(self) -> list[Any]:
        return [] if self._journal_length == 0 else self.attempts.journal(self.key)

    def record(self, step: int, entry: Any) -> None:
        self.attempts.record(self.key, step, entry, is_last=step == self._journal_length)
        self._journal_length = step + 1

    def store(self, attempt: Attempt, model: str, origin: str | None) -> Attempt:
        """Settle the attempt's bill and store it, so that no kill can have it paid for again.

        `origin` is what other experiments must have in common with this one to share it.
        """
        seconds = round(self.seconds_used, 3)
        with self.attempts.database.transaction():
            attempt = self.settle(attempt, model)
            if not self.limit.cancellation.interrupted:
                effort = Effort(self.spend.calls, self.spend.cost_usd, seconds)
                self.attempts.add(self.key, attempt, effort, origin)
        self.limit.cancellation.raise_if_interrupted()
        return attempt

    def settle(self, attempt: Attempt, model: str) -> Attempt:
        """Charge what the runtime reported at the end, unless it has charged each call itself.

        The charges go to `model`, unless the runtime names another.
        """
        result = attempt.result
        priced = any(charge.cost_usd is not None for charge in result.usage or ())
        if not (result.token_usage.total or priced):
            if not (self.spend.calls or self.spend.cut_short or attempt.error):
                timed_out = result.runtime_meta.get("stop_reason") == "timeout"
                self.charge(CUT_SHORT if timed_out else UNREPORTED)
            return replace(attempt, result=replace(result, token_usage=self.usage))
        has_charged = self.spend.calls > self._earlier_calls
        was_replayed = self.spend.calls and self.journal()
        if not (has_charged or was_replayed):
            model = str(result.runtime_meta.get("model") or model)
            for charge in result.usage:
                self.charge(replace(charge, model=charge.model or model))
        return attempt


class GradingMeter(UnitMeter, Unsupervised):
    """Bills an evaluator's model calls. Each counts as in flight from `check` until `release`."""

    def __init__(self, limit: SpendLimit, ledger: Ledger, account: Account) -> None:
        super().__init__(limit, ledger, account)
        self._reservation: ExitStack | None = None

    def check(self) -> None:
        if self._reservation is None:
            self._reservation = ExitStack()
            self._reservation.enter_context(self.limit.reserving(None))
        super().check()

    def charge(self, charge: Charge) -> None:
        super().charge(charge)
        self.limit.note_grading_call(self.spend)
        self.release()

    def release(self) -> None:
        if reservation := self._reservation:
            self._reservation = None
            reservation.close()
