"""The engine's end of the `control` that a runtime receives."""

import time
from typing import Any

from ksi.knowledge.recall import Recall
from ksi.memory.tasks import StoredTask
from ksi.orchestrator.run import Run, UnitMeter


class Control(UnitMeter):
    def __init__(
        self, run: Run, recall: Recall, task: StoredTask, time_limit_sec: float | None
    ) -> None:
        super().__init__(run, recall.generation, "attempt", task.agent_id)
        self._recall = recall
        self._task = task
        self._time_limit_sec = time_limit_sec
        self._started = time.monotonic()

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
