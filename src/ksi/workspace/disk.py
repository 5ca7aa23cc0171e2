"""Keeps a full disk from passing for a verdict: on one, commands fail whatever the agent did."""

import errno
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ksi.errors import StoreError, WorkspaceError

MIN_FREE_BYTES = 16 * 2**20
_MIN_FREE_INODES = 64
_SAMPLE_SEC = 0.02

_lock = threading.Lock()
_watches: set[threading.Event] = set()
_sampler: threading.Thread | None = None


def require_room() -> None:
    try:
        full = _is_full()
    except OSError as error:
        raise StoreError(f"no room for workspaces: {error}") from error
    if full:
        raise _full_disk()


@contextmanager
def watching() -> Iterator[None]:
    """Raise `StoreError` at the end if the temporary disk was seen full at any time meanwhile.

    One look at the end would not do, since programs that fail remove what they wrote.
    """
    global _sampler
    require_room()
    was_full = threading.Event()
    with _lock:
        _watches.add(was_full)
        if _sampler is None:
            _sampler = threading.Thread(target=_keep_sampling, name="ksi-disk", daemon=True)
            _sampler.start()
    try:
        yield
    except Exception as error:
        if was_full.is_set():
            raise _full_disk() from error
        raise
    finally:
        with _lock:
            _watches.remove(was_full)
    if was_full.is_set():
        raise _full_disk()


def sample() -> None:
    """Look at the disk now. Call it before freeing space."""
    with suppress(OSError):
        if _is_full():
            with _lock:
                for watch in _watches:
                    watch.set()


@contextmanager
def writing(place: Path) -> Iterator[None]:
    """Raise a block's `OSError` as `StoreError` if the disk is full, or else `WorkspaceError`."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise _full_disk(place) from error
        raise WorkspaceError(f"Cannot write {place}: {error}") from error


def _keep_sampling() -> None:
    global _sampler
    while True:
        time.sleep(_SAMPLE_SEC)
        with _lock:
            if not _watches:
                _sampler = None
                return
        sample()


def _is_full() -> bool:
    """Some file systems report no totals, and then nothing is known."""
    disk = os.statvfs(tempfile.gettempdir())
    no_bytes = disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < MIN_FREE_BYTES
    return no_bytes or (disk.f_files > 0 and disk.f_favail < _MIN_FREE_INODES)


def _full_disk(place: Path | None = None) -> StoreError:
    return StoreError(
        f"the disk that holds {place or tempfile.gettempdir()} is full, or was during an attempt. "
        "Free some space, lower --max-concurrent-tasks, or point TMPDIR elsewhere"
    )
