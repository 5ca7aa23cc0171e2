"""Temporary folders, which are removed however their process ends, and the disk that holds them.

A full disk must not pass for a verdict: on one, commands fail whatever the agent did.
"""

import atexit
import errno
import logging
import os
import re
import socket
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from ksi.errors import Cancelled, StoreError, WorkspaceError
from ksi.text import counted, digest
from ksi.workspace import folders

log = logging.getLogger(__name__)

_exiting = threading.Event()
_made: set[Path] = set()
_swept: set[str] = set()
_lock = threading.Lock()

MIN_FREE_BYTES = 16 * 2**20
_MIN_FREE_INODES = 64
_SAMPLE_SEC = 0.02

_watches_lock = threading.Lock()
_watches: set[threading.Event] = set()
_sampler: threading.Thread | None = None


@cache
def machine_id() -> str:
    """Identify this machine's process ids, since machines may share a disk or an engine."""
    namespace = Path("/proc/self/ns/pid")
    processes = namespace.readlink() if namespace.is_symlink() else ""
    return digest(socket.gethostname(), str(processes))[:16]


def is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except (OSError, OverflowError) as error:
        return isinstance(error, PermissionError)
    return True


def make_temporary_folder() -> Path:
    """A private folder. Its name tells its owner, so a later run can remove it after a kill."""
    check_not_exiting()
    with writing_to(Path(tempfile.gettempdir())):
        _remove_abandoned(tempfile.gettempdir())
        folder = Path(tempfile.mkdtemp(prefix=f"ksi-{machine_id()}-{os.getpid()}-")).resolve()
    _made.add(folder)
    return folder


def remove_temporary_folder(folder: Path) -> None:
    _sample_disk()
    if not _exiting.is_set():
        folders.discard(folder)
        _made.discard(folder)


@contextmanager
def temporary_folder() -> Iterator[Path]:
    folder = make_temporary_folder()
    try:
        yield folder
    finally:
        remove_temporary_folder(folder)


@contextmanager
def temporary_workspace() -> Iterator[Path]:
    """A private folder that holds an empty `repo/`, and is removed whatever is left in it."""
    with temporary_folder() as holder:
        # One level down, it stays private even if a command opens up its modes.
        workspace = holder / "workspace"
        with writing_to(workspace):
            workspace.mkdir(mode=0o700)
            (workspace / "repo").mkdir()
        yield workspace


def check_not_exiting() -> None:
    """Raise `Cancelled` at exit, so that worker threads do not refill what is being removed."""
    if _exiting.is_set():
        raise Cancelled("interrupted")


def _remove_abandoned(parent: str) -> None:
    with _lock:
        if parent in _swept:
            return
        _swept.add(parent)
    removed = 0
    for folder in Path(parent).glob(f"ksi-{machine_id()}-*"):
        owner = re.match(r"ksi-\w+-(\d+)-", folder.name)
        with suppress(OSError):  # Another run may be removing it too.
            if owner and not is_alive(int(owner[1])) and folder.lstat().st_uid == os.geteuid():
                folders.remove(str(folder))
                removed += 1
    if removed:
        log.info("removed %s that killed runs left in %s", counted(removed, "folder"), parent)


@atexit.register
def _remove_own() -> None:
    _exiting.set()
    for folder in tuple(_made):
        try:
            folders.remove(str(folder))
        except OSError:  # A worker thread was writing or removing in it.
            folders.discard(folder)


os.register_at_fork(after_in_child=_made.clear)


def require_room() -> None:
    try:
        full = _is_full()
    except OSError as error:
        raise StoreError(f"no room for workspaces: {error}") from error
    if full:
        raise _full_disk()


@contextmanager
def watching_disk() -> Iterator[None]:
    """Raise `StoreError` at the end if the temporary disk was seen full at any time meanwhile.

    One look at the end would not do, since programs that fail remove what they wrote.
    """
    global _sampler
    require_room()
    was_full = threading.Event()
    with _watches_lock:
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
        with _watches_lock:
            _watches.remove(was_full)
    if was_full.is_set():
        raise _full_disk()


def _sample_disk() -> None:
    """Look at the disk now. Call it before freeing space."""
    with suppress(OSError):
        if _is_full():
            with _watches_lock:
                for watch in _watches:
                    watch.set()


@contextmanager
def writing_to(place: Path) -> Iterator[None]:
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
        with _watches_lock:
            if not _watches:
                _sampler = None
                return
        _sample_disk()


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
