"""Tells a run's observers what it does, and how far each phase has come."""

import logging
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partialmethod
from typing import Any, TypeVar

from ksi.attempts.cancellation import run_all
from ksi.memory.ledger import Spend
from ksi.orchestrator.budget import SpendLimit
from ksi.plugins.calling import call_accepting
from ksi.text import describe

__all__ = ["CompositePersistence"]

log = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")


class CompositePersistence:
    """Passes each `on_*` call to the observers that have it, one call at a time.

    An observer's error is logged, and stops neither the others nor the run.
    """

    def __init__(self, observers: Iterable[object] = ()) -> None:
        self.observers = [observer for observer in observers if observer is not None]
        self._lock = threading.RLock()

    def listens_to(self, event: str) -> bool:
        return any(hasattr(each, event) for each in self.observers)

    def _notify(self, event: str, /, *args: Any, **kwargs: Any) -> None:
        with self._lock:
            for observer in self.observers:
                try:
                    if method := getattr(observer, event, None):
                        call_accepting(method, *args, **kwargs)
                except Exception as error:  # noqa: BLE001
                    name = type(observer).__name__
                    log.warning("the observer %s failed in %s: %s", name, event, describe(error))

    on_generation_start = partialmethod(_notify, "on_generation_start")
    on_assignment = partialmethod(_notify, "on_assignment")
    on_task_status = partialmethod(_notify, "on_task_status")
    on_task_trace = partialmethod(_notify, "on_task_trace")
    on_forum_message = partialmethod(_notify, "on_forum_message")
    on_native_memory = partialmethod(_notify, "on_native_memory")
    on_insight = partialmethod(_notify, "on_insight")
    on_trial = partialmethod(_notify, "on_trial")
    on_generation_end = partialmethod(_notify, "on_generation_end")
    on_metrics = partialmethod(_notify, "on_metrics")
    on_run_end = partialmethod(_notify, "on_run_end")
    on_progress = partialmethod(_notify, "on_progress")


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
