"""Writes files for users, so that a reader never meets half of one."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from ksi.errors import InputError, StoreError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def resolved_destination(path: Path) -> Path:
    """Where `path` leads. Raises if nothing can lie there, as with a loop of links."""
    try:
        with suppress(FileNotFoundError, NotADirectoryError):
            path.stat()
    except (OSError, ValueError) as error:
        raise InputError(f"cannot write {path}: {getattr(error, 'strerror', error)}") from error
    return Path(os.path.realpath(path))


def check_writable(path: Path) -> None:
    """Raise if a file at `path` clearly cannot be written. Nothing is created."""
    resolved_destination(path)
    nearest = next(each for each in (path, *path.parents) if each.exists())
    if nearest == path and not path.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file")
    folder = path.parent if nearest == path else nearest
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"cannot write {path}: {folder} is not a folder that you may write in")


@contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    """Write a new file beside `path`, and put it in its place once it is whole."""
    path = resolved_destination(path)
    check_writable(path)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("w", encoding="utf-8", errors="replace", newline="") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    except OSError as error:
        kind = StoreError if error.errno in _NO_ROOM else InputError
        raise kind(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            partial.unlink()
