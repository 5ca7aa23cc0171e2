"""An attempt inside a run: on the bill, under the caps, and never paid for twice."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from ksi.attempts.jobs import AttemptLost, Unsupervised
from ksi.attempts.pipeline import AttemptRecorder
from ksi.config.machine import awake_time
from ksi.errors import AttemptCapReached
from ksi.memory.attempts import Attempt, Effort
from ksi.memory.ledger import CUT_SHORT, UNREPORTED, Account, Ledger, Spend
from ksi.memory.store import Experiment
from ksi.orchestrator.budget import QUEUE_POLL_SEC, SpendLimit, UnitMeter
from ksi.protocols import AttemptControl
from ksi.tokens import Charge


@dataclass(frozen=True)
class AttemptLimits:
    """None means no limit."""

    seconds: float | None
    cost_usd: float | None


class Control(UnitMeter):
    """The `control` that a runtime receives: its attempt's meter, clock, search and journal.

    If the attempt `is_new`, the store is known to hold nothing of it, and is not asked.
    """

    def __init__(
        self,
        spend_limit: SpendLimit,
        experiment: Experiment,
        account: Account,
        limits: AttemptLimits,
        search: Callable[[str], str],
        *,
        is_new: bool,
    ) -> None:
        super().__init__(spend_limit, experiment.ledger, account)
        self.key = account.attempt
        self.attempts = experiment.attempts
        self.is_new = is_new
        self.spend = Spend() if is_new else experiment.ledger.of_attempt(self.key)
        self._journal_length = 0 if is_new else None
        self.is_running = False
        self._earlier_calls = self.spend.calls
        self._queued_at: int | None = None
        self._search = search
        self._limits = limits
        self._started = awake_time()

    @property
    def has_charged(self) -> bool:
        return self.spend.calls > self._earlier_calls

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
        cap = self._limits.cost_usd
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
        return None if self._limits.seconds is None else self._limits.seconds - self.seconds_used

    def search(self, query: str) -> str:
        return self._search(query)

    def journal(self) -> list[Any]:
        return [] if self._journal_length == 0 else self.attempts.journal(self.key)

    def record(self, step: int, entry: Any) -> None:
        self.attempts.record(self.key, step, entry, is_last=step == self._journal_length)
        self._journal_length = step + 1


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


class GradingRecorder(AttemptRecorder):
    """Bills the grading of an attempt that is already there."""

    def __init__(self, meter: GradingMeter) -> None:
        self._meter = meter

    def grading_meter(self) -> AttemptControl:
        return self._meter


class RunRecorder(GradingRecorder):
    """Stores an attempt as soon as it ends, and hands out one that is stored already.

    Args:
        control: The attempt's own meter.
        grading: The meter of its grading.
        model: The model that a runtime's usage is charged to, unless it names another.
        origin: What other experiments must have in common with this one to share the attempt.
        report: Hears that the attempt has `started`, or is `retrying`.
    """

    def __init__(
        self,
        control: Control,
        grading: GradingMeter,
        model: str,
        origin: str | None,
        report: Callable[[str], None],
    ) -> None:
        super().__init__(grading)
        self._control = control
        self._model = model
        self._origin = origin
        self._report = report

    def attempt(self, make: Callable[[AttemptControl], Attempt]) -> Attempt:
        control, attempts = self._control, self._control.attempts
        if not control.is_new and (kept := attempts.get(control.key)):
            self._report("started")
            return kept
        with control.limit.queueing(control):
            control.wait_for_budget()
            self._report("started")
            try:
                attempt = make(control)
            except AttemptLost as lost:
                if lost.attempt:
                    self._settled(lost.attempt)
                raise
            seconds = round(control.seconds_used, 3)
            # Together, so that no kill can leave a paid attempt to be paid for again.
            with attempts.database.transaction():
                attempt = self._settled(attempt)
                if not control.limit.cancellation.interrupted:
                    effort = Effort(control.spend.calls, control.spend.cost_usd, seconds)
                    attempts.add(control.key, attempt, effort, self._origin)
        control.limit.cancellation.raise_if_interrupted()
        return attempt

    def before_try(self) -> None:
        self._control.wait_for_budget()
        self._control.mark_waiting()
        self._control.restart_clock()

    def on_retry(self) -> None:
        self._report("retrying")

    def _settled(self, attempt: Attempt) -> Attempt:
        """Charge what the runtime reported at the end, unless it has charged each call itself."""
        result, control = attempt.result, self._control
        priced = any(charge.cost_usd is not None for charge in result.usage or ())
        if not (result.token_usage.total or priced):
            if not (control.spend.calls or control.spend.cut_short or attempt.error):
                timed_out = result.runtime_meta.get("stop_reason") == "timeout"
                control.charge(CUT_SHORT if timed_out else UNREPORTED)
            return replace(attempt, result=replace(result, token_usage=control.usage))
        replayed = control.spend.calls and control.journal()
        if not control.has_charged and not replayed:
            model = str(result.runtime_meta.get("model") or self._model)
            for charge in result.usage:
                control.charge(replace(charge, model=charge.model or model))
        return attempt
