"""Puts single files into a workspace, and takes them out, without following a link there."""

import os
import shutil
import stat
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ksi.workspace import folders
from ksi.workspace.disk import writing
from ksi.workspace.trees import EXECUTABLE, LINK, REGULAR, as_bytes, safe_relative_path

_PROGRAMS = (b"#!", b"\x7fELF")


def overlay(contents: Mapping[str, str | bytes | None], folder: Path) -> None:
    """Write regular files over a folder, and delete those whose content is None.

    Programs, and what replaces a program, can be run.
    """
    for path, content in contents.items():
        earlier = folder / safe_relative_path(path)
        with writing(earlier):
            if content is None:
                remove_file(folder, path)
                continue
            data = as_bytes(content)
            runs = data.startswith(_PROGRAMS) or (os.access(earlier, os.X_OK) and earlier.is_file())
            write_file(folder, path, data, EXECUTABLE if runs else REGULAR)


def write_file(
    folder: Path, path: str, data: bytes, mode: int = REGULAR, mtime_ns: int | None = None
) -> None:
    """Write one file, link or folder below `folder`, replacing what is in its way."""
    *parents, name = safe_relative_path(path).split("/")
    parent = folders.make_folder(str(folder))
    try:
        for part in parents:
            parent, above = folders.make_folder(part, parent), parent
            os.close(above)
        if stat.S_ISDIR(mode):
            os.close(folders.make_folder(name, parent))
            return
        folders.remove(name, parent)
        if mode == LINK:
            os.symlink(data, name, dir_fd=parent)
        else:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with os.fdopen(os.open(name, flags, dir_fd=parent), "wb") as file:
                os.fchmod(file.fileno(), stat.S_IMODE(mode))
                file.write(data)
        if mtime_ns is not None:
            os.utime(name, ns=(mtime_ns, mtime_ns), dir_fd=parent, follow_symlinks=False)
    finally:
        os.close(parent)


def remove_file(folder: Path, path: str) -> None:
    """Remove what is at `path`, unless a folder on the way there is gone."""
    with folders.unless_gone(), parent_of(folder, path) as (parent, name):
        folders.remove(name, parent)


@contextmanager
def parent_of(folder: Path, path: str) -> Iterator[tuple[int, str]]:
    """The open folder that holds `path`, and the last name of `path`."""
    *parts, name = safe_relative_path(path).split("/")
    with ExitStack() as stack:
        parent = folders.open_writable(str(folder), None)
        stack.callback(os.close, parent)
        for part in parts:
            parent = folders.open_writable(part, parent)
            stack.callback(os.close, parent)
        yield parent, name


def copy_folder(source: Path, destination: Path) -> None:
    """Copy a folder's content. Links stay links, and special files are left out."""

    def copy_if_regular(file: str, copy: str) -> None:
        if Path(file).is_file():
            shutil.copy2(file, copy)

    shutil.copytree(
        source, destination, symlinks=True, copy_function=copy_if_regular, dirs_exist_ok=True
    )
