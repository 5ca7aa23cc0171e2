"""The engine's end of the `control` that a runtime receives."""

import time
from typing import Any

from ksi.errors import AttemptCapReached
from ksi.knowledge.recall import Recall
from ksi.llm.chat import Unmetered
from ksi.memory.tasks import StoredTask
from ksi.orchestrator.services.run import Run, UnitMeter

_QUEUE_POLL_SEC = 0.05


class Control(UnitMeter):
    """One attempt's meter, clock, lesson search and journal."""

    def __init__(
        self, run: Run, recall: Recall, task: StoredTask, time_limit_sec: float | None
    ) -> None:
        super().__init__(run, recall.generation, "attempt", task.agent_id)
        self.spend = run.experiment.ledger.of_attempt(self.generation, self.agent_id)
        self.is_running = False
        self._earlier_calls = self.spend.calls
        self._queued_at: int | None = None
        self._recall = recall
        self._task = task
        self._time_limit_sec = time_limit_sec
        self._started = time.monotonic()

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
        self._started = time.monotonic()

    def seconds_left(self) -> float | None:
        if self._time_limit_sec is None:
            return None
        return self._time_limit_sec - (time.monotonic() - self._started)

    def search(self, query: str) -> str:
        text, lessons = self._recall.search(self._task, query)
        shown = [lesson.id for lesson in lessons]
        self.run.experiment.lessons.mark_shown(self.generation, self._task.id, shown)
        return text

    def journal(self) -> list[Any]:
        return self.run.experiment.attempts.journal(self.generation, self._task.id)

    def record(self, step: int, entry: Any) -> None:
        self.run.experiment.attempts.record(self.generation, self._task.id, step, entry)


class Unsupervised(Unmetered):
    """The control of work that belongs to no run: no bill, deadline, memory or journal."""

    def seconds_left(self) -> float | None:
        return None

    def mark_waiting(self) -> None:
        pass

    def search(self, query: str) -> str:
        return "This attempt has no memory to search."

    def journal(self) -> list[Any]:
        return []

    def record(self, step: int, entry: Any) -> None:
        """Nothing resumes such an attempt."""
