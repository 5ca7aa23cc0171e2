"""What this machine lets KSI use."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """Where KSI keeps what it can make again. It may not exist yet."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "ksi"


def usable_cores() -> int:
    """Under Slurm, `taskset` or a container's CPU set, these are fewer than the machine has."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
