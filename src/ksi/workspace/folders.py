"""Reading and removing folders that untrusted code wrote, and may still be writing.

Every step is relative to an open folder, so a link that appears midway is never followed.
"""

import errno
import logging
import os
import stat
import sys
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

log = logging.getLogger(__name__)

FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO, errno.EINVAL)
_MAX_WAIT_FOR_TURN_SEC = 1.0
_turn = threading.Lock()


@contextmanager
def taking_turns() -> Iterator[None]:
    """Keep other threads' batches of short system calls from interleaving with this one.

    Threads would hand Python's global lock over at each call, which costs more than the call.
    """
    has_turn = _turn.acquire(timeout=_MAX_WAIT_FOR_TURN_SEC)
    try:
        yield
    finally:
        if has_turn:
            _turn.release()


@contextmanager
def unless_gone() -> Iterator[None]:
    """Skip the rest of the block if an entry has vanished, or has become another kind."""
    try:
        yield
    except OSError as error:
        if error.errno not in _GONE:
            raise


@contextmanager
def opened(name: str, flags: int, parent: int | None = None) -> Iterator[int]:
    """Open an entry for reading. One that its owner locked is unlocked for that long."""
    mode = os.lstat(name, dir_fd=parent).st_mode
    needed = stat.S_IRUSR | (stat.S_IXUSR if flags & os.O_DIRECTORY else 0)
    unlock = mode & needed != needed and os.geteuid() != 0
    if unlock:
        _chmod(name, stat.S_IMODE(mode) | needed, parent)
    descriptor = os.open(name, flags, dir_fd=parent)
    try:
        yield descriptor
    finally:
        if unlock:
            os.fchmod(descriptor, stat.S_IMODE(mode))
        os.close(descriptor)


@contextmanager
def reachable(path: Path) -> Iterator[None]:
    """Unlock the folder above `path`, if need be: commands can change its mode too."""
    locked = path.parent.is_dir() and not os.access(path.parent, os.X_OK)
    with opened(str(path.parent), FOLDER) if locked else nullcontext():
        yield


def read_file(name: str, parent: int, max_bytes: int) -> bytes | None:
    """A file's content, or `None` if it is no regular file."""
    with opened(name, FILE, parent) as descriptor:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            return None
        if status.st_size > max_bytes:
            raise OSError(errno.EFBIG, os.strerror(errno.EFBIG), name)
        with os.fdopen(descriptor, "rb", closefd=False) as file:
            return file.read(status.st_size)


def discard(folder: Path) -> None:
    """Remove a temporary folder. A failure must not cost the work that was done in it."""
    try:
        remove(str(folder))
    except OSError as error:
        log.warning("Could not remove %s: %s", folder, error)


def make_folder(name: str, parent: int | None = None) -> int:
    """Open a writable folder, in place of whatever else has its name."""
    if not _is_folder(name, parent):
        remove(name, parent)
        os.mkdir(name, dir_fd=parent)
    return open_writable(name, parent)


def remove(name: str, parent: int | None = None) -> None:
    """Remove an entry, whatever its kind, modes and depth."""
    if _unlink(name, parent):
        return
    top = open_writable(name, parent)
    try:
        while subfolders := _remove_files(top):
            for child in subfolders:
                _dissolve(child, top)
    finally:
        os.close(top)
    os.rmdir(name, dir_fd=parent)


def _dissolve(name: str, top: int) -> None:
    """Remove one folder of `top`. Its own folders move up into `top`, so depth costs no stack."""
    folder = open_writable(name, top)
    try:
        for child in _remove_files(folder):
            os.close(open_writable(child, folder))
            os.rename(child, uuid.uuid4().hex, src_dir_fd=folder, dst_dir_fd=top)
    finally:
        os.close(folder)
    os.rmdir(name, dir_fd=top)


def _remove_files(folder: int) -> list[str]:
    """Remove a folder's files and empty folders. Returns the names of the folders that are left."""
    with taking_turns(), os.scandir(folder) as entries:
        listed = [(entry.name, entry.is_dir(follow_symlinks=False)) for entry in entries]
        return [
            name
            for name, is_folder in listed
            if not (_remove_if_empty if is_folder else _unlink)(name, folder)
        ]


def _remove_if_empty(name: str, parent: int | None) -> bool:
    try:
        os.rmdir(name, dir_fd=parent)
    except OSError as error:
        if error.errno != errno.ENOTEMPTY:
            raise
        return False
    return True


def _unlink(name: str, parent: int | None) -> bool:
    """Remove an entry unless it is a folder. Returns whether it is gone."""
    try:
        os.unlink(name, dir_fd=parent)
    except FileNotFoundError:
        pass
    except OSError:
        if _is_folder(name, parent):
            return False
        raise
    return True


def _is_folder(name: str, parent: int | None) -> bool:
    try:
        return stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode)
    except FileNotFoundError:
        return False


def open_writable(name: str, parent: int | None) -> int:
    mode = os.lstat(name, dir_fd=parent).st_mode
    if mode & stat.S_IRWXU != stat.S_IRWXU:
        _chmod(name, stat.S_IMODE(mode) | stat.S_IRWXU, parent)
    return os.open(name, FOLDER, dir_fd=parent)


def _chmod(name: str, mode: int, parent: int | None) -> None:
    if sys.platform != "linux":
        os.chmod(name, mode, dir_fd=parent, follow_symlinks=False)
    else:
        # Older C libraries cannot change a mode without following links.
        handle = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)
        try:
            os.chmod(f"/proc/self/fd/{handle}", mode)  # noqa: PTH101
        finally:
            os.close(handle)
