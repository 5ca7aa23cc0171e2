"""Puts files into a workspace, and takes them out, without following a link that lies there."""

import os
import shutil
import stat
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from ksi.errors import WorkspaceError
from ksi.sandbox import files, folders
from ksi.text import well_formed


def overlay(contents: Mapping[str, str | bytes], folder: Path) -> None:
    """Write regular files over a folder. Scripts, and what replaces a program, can be run."""
    for path, content in contents.items():
        data = well_formed(content).encode() if isinstance(content, str) else content
        earlier = folder / files.safe_relative_path(path)
        runs = data.startswith(b"#!") or (os.access(earlier, os.X_OK) and earlier.is_file())
        try:
            files.write_file(folder, path, data, files.EXECUTABLE if runs else files.REGULAR)
        except OSError as error:
            raise WorkspaceError(f"Cannot write {path!r} into {folder}: {error}") from error


def copy_file(source: Path, folder: Path, path: str) -> None:
    """Copy a file or a link. It keeps its age, which build tools go by."""
    status = source.lstat()
    if stat.S_ISLNK(status.st_mode):
        files.write_file(folder, path, bytes(source.readlink()), files.LINK)
        return
    files.write_file(folder, path, source.read_bytes(), files.file_mode(status.st_mode))
    os.utime(folder / path, ns=(status.st_atime_ns, status.st_mtime_ns))


def copy_folder(source: Path, destination: Path) -> None:
    """Links stay links, and special files are left out."""

    def copy_if_regular(file: str, copy: str) -> None:
        if Path(file).is_file():
            shutil.copy2(file, copy)

    shutil.copytree(
        source, destination, symlinks=True, copy_function=copy_if_regular, dirs_exist_ok=True
    )


def remove_file(folder: Path, path: str) -> None:
    """Remove what is at `path`, unless a folder on the way there is gone."""
    *parents, name = path.split("/")
    with folders.unless_gone(), ExitStack() as stack:
        parent = None
        for part in (str(folder), *parents):
            parent = folders.open_writable(part, parent)
            stack.callback(os.close, parent)
        folders.remove(name, parent)
