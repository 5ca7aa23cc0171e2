"""Writes files for users, so that nothing of theirs is lost and no reader meets half a file."""

import errno
import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from ksi.errors import InputError, StoreError
from ksi.files.exported import HEAD_BYTES, kind_of

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_DATABASE = b"SQLite format 3\0"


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
    if nearest == path and not (path.stat().st_mode & stat.S_IWUSR and os.access(path, os.W_OK)):
        raise InputError(f"cannot write {path}: it is read-only")


def check_safe_to_overwrite(
    path: Path, inputs: Mapping[Path, str], *, is_store: bool = False
) -> None:
    """Raise if `path` is read-only, a database, or one of `inputs`, which says what each is."""
    check_writable(path)
    for other, what in inputs.items():
        both_exist = os.path.exists(path) and os.path.exists(other)  # noqa: PTH110 (Path's may raise)
        if path.samefile(other) if both_exist else _real(path) == _real(other):
            raise InputError(f"{path} would overwrite {what}; choose another path")
    if not is_store and _is_database(_real(path)):
        raise InputError(f"{path} would overwrite a database or store; choose another path")


def is_foreign(path: Path, *kinds: str) -> bool:
    """Whether a file with content lies there that is not KSI's own, of one of these kinds."""
    head = _head(path)
    return bool(head.strip()) and kind_of(head) not in kinds


def check_own(path: Path, kind: str, *, force: bool) -> None:
    """Raise if `path` holds anything but an earlier export of this kind."""
    if not force and is_foreign(path, kind):
        raise InputError(
            f"{path} is in the way, and is not a {kind} file that KSI wrote; "
            "choose another path, or replace it with --force"
        )


def is_inside(path: Path, folders: Iterable[Path]) -> bool:
    return not set(_real(path).parents).isdisjoint(map(_real, folders))


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _is_database(path: Path) -> bool:
    """An open one is known by its log, since closing it here would drop SQLite's locks."""
    main = Path(re.sub(r"-(wal|shm|journal)$", "", str(path)))
    return os.path.exists(f"{main}-wal") or _head(main).startswith(_DATABASE)  # noqa: PTH110


def _head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(HEAD_BYTES)
    except OSError:
        return b""


@contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[TextIO]:
    """Write a new file beside `path`, and put it in its place once it is whole.

    A `private` file is readable by its owner alone.
    """
    path = resolved_destination(path)
    check_safe_to_overwrite(path, {})
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.touch(0o600 if private else 0o666)
        with partial.open("w", encoding="utf-8", errors="replace", newline="") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists() and not private:
            shutil.copymode(path, partial)
        partial.replace(path)
    except OSError as error:
        kind = StoreError if error.errno in _NO_ROOM else InputError
        raise kind(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            partial.unlink()
