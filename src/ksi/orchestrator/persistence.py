"""Fans a run's events out to its observers."""

import logging
import threading
from collections.abc import Iterable
from functools import partialmethod
from typing import Any

from ksi.plugins.calling import call_accepting
from ksi.text import describe

__all__ = ["CompositePersistence"]

log = logging.getLogger(__name__)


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
