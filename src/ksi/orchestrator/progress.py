"""Runs the units of a phase side by side, and tells observers where the run stands."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from ksi.attempts.cancellation import run_all
from ksi.memory.ledger import Spend
from ksi.orchestrator.budget import SpendLimit
from ksi.orchestrator.persistence import CompositePersistence

T = TypeVar("T")
R = TypeVar("R")


@dataclass
class Progress:
    """`done` and `total` count the units of the phase. Hold-outs count for one generation."""

    experiment: str
    generations: int
    tasks: int
    holdouts: int
    generation: int = 0
    phase: str = ""
    done: int = 0
    total: int = 0
    solved: int = 0
    holdouts_solved: int = 0
    lessons: int = 0
    spend: Spend = field(default_factory=Spend)


class Workers:
    """Runs phases. Those that run at the same time are reported as one."""

    def __init__(
        self, progress: Progress, observers: CompositePersistence, spend_limit: SpendLimit
    ) -> None:
        self.progress = progress
        self.observers = observers
        self._spend_limit = spend_limit
        self._is_watched = observers.listens_to("on_progress")
        self._phases = 0
        self._lock = threading.Lock()

    def phase(self, name: str, work: Callable[[T], R], items: Sequence[T], workers: int) -> list[R]:
        """Do `work` for each item, on at most `workers` threads. The results are in order."""

        def unit(item: T) -> R:
            result = work(item)
            with self._lock:
                self.progress.done += 1
                self._report()
            return result

        with self._lock:
            if items:
                if not self._phases:
                    self.progress.phase, self.progress.done, self.progress.total = name, 0, 0
                self.progress.total += len(items)
                self._report()
            self._phases += 1
        try:
            return run_all(unit, items, workers, self._spend_limit.cancellation)
        finally:
            with self._lock:
                self._phases -= 1

    def count_solved(self, *, holdout: bool) -> None:
        with self._lock:
            if holdout:
                self.progress.holdouts_solved += 1
            else:
                self.progress.solved += 1

    def _report(self) -> None:
        if self._is_watched:
            progress = replace(self.progress, spend=self._spend_limit.spend)
            self.observers.on_progress(progress=progress)
