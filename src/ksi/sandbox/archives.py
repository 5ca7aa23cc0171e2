"""Folders as tar archives, the form in which they cross a sandbox's channel."""

import os
import tarfile
from pathlib import Path
from typing import IO

from ksi.errors import WorkspaceError
from ksi.workspace import files, folders, scanning, trees


def pack(folder: Path, archive: IO[bytes]) -> None:
    """Archive a folder's content. Links stay links, and special files are left out."""
    with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for child in sorted(folder.iterdir()):
            tar.add(child, f"./{child.name}", filter=lambda it: None if it.isdev() else it)


def unpack(archive: IO[bytes], folder: Path) -> None:
    """Write out an untrusted archive, less `.git`, special files and links that escape."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    os.close(folders.make_folder(str(folder)))
    links = {}
    total = 0
    with tarfile.open(fileobj=archive, mode="r:") as tar:
        for count, member in enumerate(tar):
            if count > scanning.MAX_FILES:
                raise WorkspaceError(
                    f"There are more than {scanning.MAX_FILES:,} files and folders"
                )
            if ".git" in member.name.split("/"):
                continue
            if member.issym():
                links[trees.safe_relative_path(member.name)] = member.linkname
            elif (member.isreg() or member.islnk()) and (content := tar.extractfile(member)):
                data = content.read(scanning.MAX_FILE_BYTES + 1)
                total += len(data)
                if len(data) > scanning.MAX_FILE_BYTES or total > scanning.MAX_TOTAL_BYTES:
                    raise WorkspaceError(f"The files are too large to keep, at {member.name!r}")
                mode = trees.EXECUTABLE if member.mode & 0o100 else trees.REGULAR
                files.write_file(folder, member.name, data, mode)
    for path, target in links.items():
        if trees.stays_inside(path, links):
            files.write_file(folder, path, os.fsencode(target), trees.LINK)
