"""Temporary folders, which are removed however their process ends, and who owns them."""

import atexit
import logging
import os
import re
import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from ksi.errors import Cancelled
from ksi.text import counted, digest
from ksi.workspace import disk, folders

log = logging.getLogger(__name__)
_exiting = threading.Event()
_made: set[Path] = set()
_swept: set[str] = set()
_lock = threading.Lock()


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
    with disk.writing(Path(tempfile.gettempdir())):
        _remove_abandoned(tempfile.gettempdir())
        folder = Path(tempfile.mkdtemp(prefix=f"ksi-{machine_id()}-{os.getpid()}-")).resolve()
    _made.add(folder)
    return folder


def remove_temporary_folder(folder: Path) -> None:
    disk.sample()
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
        with disk.writing(workspace):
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
