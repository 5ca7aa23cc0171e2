"""An attempt inside a run: on the bill, under the caps, and never paid for twice."""

from collections.abc import Callable
from dataclasses import replace

from ksi.attempts.jobs import AttemptLost
from ksi.attempts.pipeline import AttemptRecorder
from ksi.memory.attempts import Attempt
from ksi.memory.ledger import CUT_SHORT, UNREPORTED
from ksi.orchestrator.attempts.control import Control, GradingMeter
from ksi.orchestrator.attempts.records import AttemptRecord
from ksi.protocols import AttemptControl


class RunSupervisor(AttemptRecorder):
    """`report` hears that the attempt has `started`, or is `retrying`."""

    def __init__(
        self,
        control: Control,
        record: AttemptRecord,
        report: Callable[[str], None] = lambda status: None,
    ) -> None:
        self._run = control.run
        self._control = control
        self._record = record
        self._report = report

    def attempt(self, make: Callable[[AttemptControl], Attempt]) -> Attempt:
        if kept := self._record.load():
            self._report("started")
            return kept
        run, control = self._run, self._control
        with run.spend_limit.queueing(control):
            control.wait_for_budget()
            self._report("started")
            try:
                attempt = make(control)
            except AttemptLost as lost:
                if lost.attempt:
                    self._settled(lost.attempt)
                raise
            # Together, so that no kill can leave a paid attempt to be paid for again.
            with run.experiment.database.transaction():
                attempt = self._settled(attempt)
                if not run.cancellation.interrupted:
                    self._record.save(attempt)
        run.cancellation.raise_if_interrupted()
        return attempt

    def before_try(self) -> None:
        self._control.wait_for_budget()
        self._control.mark_waiting()
        self._control.restart_clock()

    def on_retry(self) -> None:
        self._report("retrying")

    def grading_meter(self) -> AttemptControl:
        control = self._control
        phase = "grade" if control.phase == "attempt" else control.phase
        return GradingMeter(self._run, control.generation, phase, control.agent_id)

    def _settled(self, attempt: Attempt) -> Attempt:
        """A runtime may charge each call, or only report its calls at the end."""
        result, control = attempt.result, self._control
        priced = any(charge.cost_usd is not None for charge in result.usage or ())
        if not (result.token_usage.total or priced):
            if not (control.spend.calls or control.spend.cut_short or attempt.error):
                timed_out = result.runtime_meta.get("stop_reason") == "timeout"
                control.charge(CUT_SHORT if timed_out else UNREPORTED)
            return replace(attempt, result=replace(result, token_usage=control.usage))
        replayed = control.spend.calls and control.journal()
        if not control.has_charged and not replayed:
            model = result.runtime_meta.get("model") or (self._run.model and self._run.model.name)
            for charge in result.usage:
                control.charge(replace(charge, model=charge.model or str(model or "")))
        return attempt
