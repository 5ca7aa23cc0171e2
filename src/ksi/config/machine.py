"""What this machine lets KSI use."""

import os
import resource
import threading
import time
from pathlib import Path

_TICK_SEC = 0.25
_LONGEST_STALL_SEC = 1.0
# macOS refuses more, even where it reports no hard limit.
_MOST_OPEN_FILES = 10_240


def cache_folder() -> Path:
    """Where KSI keeps what it can make again. It may not exist yet."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "ksi"


def usable_cores() -> int:
    """Under Slurm, `taskset` or a container's CPU set, these are fewer than the machine has."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def raise_open_file_limit() -> None:
    """Each worker holds several sockets, and macOS starts programs with room for only 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_OPEN_FILES)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


class _AwakeClock:
    """A thread reads the clock all the time, so a long gap between two readings is a suspension."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._ticker: threading.Thread | None = None
        self._last_reading = 0.0
        self._suspended_sec = 0.0

    def read(self) -> float:
        with self._lock:
            now = time.monotonic()
            if self._ticker is None or not self._ticker.is_alive():
                self._ticker = threading.Thread(target=self._tick, name="ksi-clock", daemon=True)
                self._ticker.start()
            elif now - self._last_reading > _LONGEST_STALL_SEC:
                self._suspended_sec += now - self._last_reading
            self._last_reading = now
            return now - self._suspended_sec

    def _tick(self) -> None:
        never = threading.Event()
        while not never.wait(_TICK_SEC):
            self.read()


_clock = _AwakeClock()


def awake_time() -> float:
    """Like `time.monotonic`, but it stands still while this process is stopped, as by Ctrl-Z."""
    return _clock.read()
