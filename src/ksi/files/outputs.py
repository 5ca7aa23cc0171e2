"""Writes files and folders for users, so that nothing of theirs is lost or left half written."""

import errno
import json
import os
import re
import shutil
import stat
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import TextIO

from ksi.errors import InputError, StoreError
from ksi.files.exported import HEAD_BYTES, MANIFEST, checksum, kind_of, listed_in

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_DATABASE = b"SQLite format 3\0"

# Programs leave these behind when somebody only looks at an export, or runs its tests.
_LITTER = {"__pycache__", ".pytest_cache", ".DS_Store"}
_NAMED = 5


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


@contextmanager
def exporting_folder(
    root: Path,
    *,
    force: bool = False,
    whole: Collection[str] = (),
    inputs: Mapping[Path, str] | None = None,
) -> Iterator[Path]:
    """Yield an empty folder to write into, whose files then replace those of the last export.

    Nothing changes if that would lose a file that the user wrote or edited, or if the user added
    one to a subfolder that must be `whole`. With `force`, edits are lost and added files stay.
    """
    root = resolved_destination(root)
    check_writable(root / MANIFEST)
    try:
        with TemporaryDirectory(prefix="ksi-export-") as temporary:
            staging = Path(temporary)
            yield staging
            new = {name: _checksum(staging / name) for name in _files_in(staging, staging)}
            old = _recorded(root)
            for name in sorted(old.keys() | new.keys()):
                _check_path(root, name, old, inputs or {})
            if not force:
                _refuse_losses(root, old, new, whole)
            _replace(root, staging, old, new)
    except OSError as error:
        raise InputError(f"cannot write {error.filename or root}: {error.strerror}") from error


def _recorded(root: Path) -> dict[str, str]:
    """The last export's files that are still there. A manifest cannot name one outside."""
    path = root / MANIFEST
    listed = listed_in(path.read_bytes()) if path.exists() else {}
    return (
        {name: listed[name] for name in _files_in(root, root) if name in listed} if listed else {}
    )


def _files_in(folder: Path, root: Path) -> Iterator[str]:
    """Links count as files, and are not followed."""
    for parent, folders, files in os.walk(folder):
        for name in files + [each for each in folders if Path(parent, each).is_symlink()]:
            yield Path(parent, name).relative_to(root).as_posix()


def _checksum(path: Path) -> str:
    return f"-> {path.readlink()}" if path.is_symlink() else checksum(path.read_bytes())


def _check_path(root: Path, name: str, old: Collection[str], inputs: Mapping[Path, str]) -> None:
    path = root / name
    for parent in PurePosixPath(name).parents[:-1]:
        if str(parent) in old:
            return
        if (root / parent).is_symlink() or (root / parent).is_file():
            raise InputError(f"{root / parent} is in the way: the export needs a folder there")
    if path.is_dir() and not path.is_symlink():
        if not all(each in old for each in _files_in(path, root)):
            raise InputError(f"{path} is in the way: the export needs a file there")
    elif path.exists() and not path.is_symlink():
        check_safe_to_overwrite(
            path, inputs, is_store=name in old
        )  # A solution may hold a database.


def _refuse_losses(
    root: Path, old: Mapping[str, str], new: Mapping[str, str], whole: Collection[str]
) -> None:
    problems = {}
    for name in old.keys() | new.keys():
        path = root / name
        present = path.is_symlink() or path.is_file()
        if present and _checksum(path) not in (old.get(name), new.get(name)):
            problems[name] = "was changed since the export" if name in old else "is in the way"
    for name in (each for folder in whole for each in _files_in(root / folder, root)):
        if name not in old and name not in new and _LITTER.isdisjoint(name.split("/")):
            problems[name] = "was not written by KSI"
    if problems:
        named = [f"{root / name} {problems[name]}" for name in sorted(problems)[:_NAMED]]
        more = [f"and {len(problems) - _NAMED} more"] if len(problems) > _NAMED else []
        raise InputError(
            f"{'; '.join(named + more)}. Move your work elsewhere, or export over it with --force"
        )


def _replace(root: Path, staging: Path, old: Collection[str], new: Mapping[str, str]) -> None:
    for name in [each for each in old if each not in new]:
        (root / name).unlink()
        with suppress(OSError):
            for parent in PurePosixPath(name).parents[:-1]:
                (root / parent).rmdir()
    for folder, _, _ in os.walk(staging):
        (root / Path(folder).relative_to(staging)).mkdir(parents=True, exist_ok=True)
    for name in new:
        path = root / name
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)  # It holds no file, as `_check_path` has made sure.
        path.unlink(missing_ok=True)
        shutil.move(staging / name, path)
        if not path.is_symlink():  # A read-only file would stop the next export.
            path.chmod(path.stat().st_mode | stat.S_IWUSR)
    with replacing(root / MANIFEST) as file:
        file.write(json.dumps({"files": new}, indent=2, sort_keys=True) + "\n")
