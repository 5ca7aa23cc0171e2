"""Marks an experiment as live with a file lock, which the system frees when its process dies."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ksi.errors import InputError, StoreError

# `is_held` takes the lock for a moment, so one refusal does not yet mean a live run.
_WAIT_TO_HOLD_SEC, _WAIT_TO_LOOK_SEC, _POLL_SEC = 0.5, 0.05, 0.01


@contextmanager
def holding(path: Path, experiment_name: str) -> Iterator[None]:
    from filelock import FileLock, Timeout

    lock = FileLock(path, thread_local=False)
    try:
        lock.acquire(_WAIT_TO_HOLD_SEC, _POLL_SEC)
    except Timeout as error:
        raise InputError(
            f"the experiment {experiment_name!r} is running in another process; "
            "wait for it to end, or stop it"
        ) from error
    except OSError as error:
        raise StoreError(f"cannot lock {path}: {error.strerror}") from error
    try:
        yield
    finally:
        lock.release()


def is_held(path: Path) -> bool:
    from filelock import FileLock, Timeout

    try:
        if path.exists():
            with FileLock(path).acquire(_WAIT_TO_LOOK_SEC, _POLL_SEC):
                pass
    except OSError as error:
        return isinstance(error, Timeout)
    return False
