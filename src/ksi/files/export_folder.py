"""Exports into a folder, where a manifest records what KSI wrote."""

import json
import os
import shutil
import stat
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from ksi.errors import InputError
from ksi.files.exported import MANIFEST, checksum, listed_in
from ksi.files.outputs import (
    check_safe_to_overwrite,
    check_writable,
    replacing,
    resolved_destination,
)

# Programs leave these behind when somebody only looks at an export, or runs its tests.
_LITTER = {"__pycache__", ".pytest_cache", ".DS_Store"}
_NAMED = 5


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
