"""Marks an experiment as live with a file lock, which the system frees when its process dies."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from ksi.errors import InputError, StoreError

# `is_held` takes the lock for a moment, so one refusal does not yet mean a live run.
_TRIES, _PAUSE_SEC = 20, 0.025


@contextmanager
def holding(path: Path, experiment_name: str) -> Iterator[None]:
    try:
        file = path.open("a")
    except OSError as error:
        raise StoreError(f"cannot lock {path}: {error.strerror}") from error
    with file:
        for _ in range(_TRIES):
            if _take(file, fcntl.LOCK_EX):
                break
            time.sleep(_PAUSE_SEC)
        else:
            raise InputError(
                f"the experiment {experiment_name!r} is running in another process; "
                "wait for it to end, or stop it"
            )
        yield


def is_held(path: Path) -> bool:
    with suppress(OSError), path.open() as file:
        return not _take(file, fcntl.LOCK_SH)
    return False


def _take(file: IO[str], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        raise StoreError(f"cannot lock {file.name}: {error.strerror}") from error
    return True
