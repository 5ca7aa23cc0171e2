"""Fans a run's events out to its observers."""

import logging
import threading
from collections.abc import Iterable
from typing import Any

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

    def __getattr__(self, event: str) -> Any:
        if not event.startswith("on_"):
            raise AttributeError(f"{type(self).__name__} has no attribute {event!r}")
        return lambda *args, **kwargs: self._notify(event, args, kwargs)

    def listens_to(self, event: str) -> bool:
        return any(hasattr(observer, event) for observer in self.observers)

    def _notify(self, event: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        with self._lock:
            for observer in self.observers:
                try:
                    if method := getattr(observer, event, None):
                        method(*args, **kwargs)
                except Exception as error:  # noqa: BLE001
                    name = type(observer).__name__
                    log.warning("the observer %s failed in %s: %s", name, event, describe(error))
