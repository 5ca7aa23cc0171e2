"""The engine's end of the `control` that a runtime receives."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any, Protocol

from ksi.attempts.jobs import NO_MEMORY, AttemptLost, Unsupervised
from ksi.attempts.pipeline import AttemptRecorder
from ksi.config.machine import awake_time
from ksi.errors import AttemptCapReached
from ksi.memory.attempts import Attempt, Attempts, Grade
from ksi.memory.ledger import CUT_SHORT, UNREPORTED
from ksi.memory.steps import Steps
from ksi.models import RuntimeResult
from ksi.orchestrator.run import Run, UnitMeter
from ksi.protocols import AttemptControl
from ksi.tokens import TokenUsage

_QUEUE_POLL_SEC = 0.05


class AttemptRecord(Protocol):
    def load(self) -> Attempt | None: ...

    def save(self, attempt: Attempt) -> None: ...

    def journal(self) -> list[Any]: ...

    def add_to_journal(self, step: int, entry: Any) -> None: ...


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


@dataclass(frozen=True)
class GenerationRecord:
    """A task's own attempt in a generation, which counts toward its score."""

    attempts: Attempts
    generation: int
    task_id: str

    def load(self) -> Attempt | None:
        return self.attempts.get(self.generation, self.task_id)

    def save(self, attempt: Attempt) -> None:
        self.attempts.add(self.generation, self.task_id, attempt)

    def journal(self) -> list[Any]:
        return self.attempts.journal(self.generation, self.task_id)

    def add_to_journal(self, step: int, entry: Any) -> None:
        self.attempts.record(self.generation, self.task_id, step, entry)


@dataclass(frozen=True)
class SideRecord:
    """Any other attempt and its grade, as steps whose keys start with `key`."""

    steps: Steps
    key: str

    def load(self) -> Attempt | None:
        if (stored := self._get("attempt")) is None:
            return None
        result = stored.pop("result")
        result["token_usage"] = TokenUsage(**result["token_usage"])
        return Attempt(RuntimeResult(**result), **stored)

    def save(self, attempt: Attempt) -> None:
        # Its charges are on the ledger by now.
        kept = replace(attempt, result=replace(attempt.result, usage=None)).redacted()
        self._put("attempt", asdict(kept), keep_dummy_keys=True)
        self._forget_journal(0)

    def load_grade(self) -> Grade | None:
        stored = self._get("grade")
        return stored and Grade(**stored)

    def save_grade(self, grade: Grade) -> None:
        self._put("grade", asdict(grade))

    def journal(self) -> list[Any]:
        entries: list[Any] = []
        while self.steps.has(key := self._journal_key(len(entries))):
            entries.append(self.steps.get(key))
        return entries

    def add_to_journal(self, step: int, entry: Any) -> None:
        with self.steps.database.transaction():
            self._forget_journal(step)
            self.steps.put(self._journal_key(step), entry)

    def _forget_journal(self, step: int) -> None:
        while self.steps.has(key := self._journal_key(step)):
            self.steps.delete(key)
            step += 1

    def _journal_key(self, step: int) -> str:
        return f"{self.key}/journal/{step}"

    def _put(self, part: str, value: Any, *, keep_dummy_keys: bool = False) -> None:
        digest = self.steps.database.put_json(value, keep_dummy_keys=keep_dummy_keys)
        self.steps.put(f"{self.key}/{part}", digest)

    def _get(self, part: str) -> Any:
        digest = self.steps.get(f"{self.key}/{part}")
        return digest and self.steps.database.get_json(digest)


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
