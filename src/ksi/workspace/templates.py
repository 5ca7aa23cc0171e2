"""Starting trees that are written out once, so that each fork is a plain copy."""

import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from ksi.workspace.blobs import Blobs
from ksi.workspace.temporary import make_temporary_folder, remove_temporary_folder
from ksi.workspace.trees import Tree
from ksi.workspace.writing import materialise_with_git

# Those not in use. So the disk holds at most this many more templates than there are workers.
MAX_IDLE = 4
_CHUNK_BYTES = 2**30


@dataclass(eq=False)
class _Template:
    tree: Tree
    users: int = 0
    folder: Path | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


_lock = threading.Lock()
_templates: list[_Template] = []  # The most recently used is last.


@contextmanager
def template_of(tree: Tree, blobs: Blobs) -> Iterator[Path]:
    """A folder that holds the tree. Copy from it, and never let a sandbox see it."""
    with _lock:
        template = next((it for it in _templates if it.tree is tree or it.tree == tree), None)
        if template is None:
            _templates.append(template := _Template(tree))
        template.users += 1
    try:
        with template.lock:
            if not (template.folder and template.folder.exists()):
                template.folder = _written(tree, blobs)
        yield template.folder
    finally:
        with _lock:
            template.users -= 1
            _templates.remove(template)
            _templates.append(template)
        remove_idle_templates(keep=MAX_IDLE)


def remove_idle_templates(keep: int = 0) -> None:
    with _lock:
        idle = [each for each in reversed(_templates) if not each.users][keep:]
        for each in idle:
            _templates.remove(each)
    for each in idle:
        if each.folder:
            remove_temporary_folder(each.folder)


def copy_content(source: int, destination: int) -> None:
    """Between open files. Where the file system can, the two share blocks until one changes."""
    try:
        while os.copy_file_range(source, destination, _CHUNK_BYTES):
            pass
    except (AttributeError, OSError):  # Only Linux has it, and not on every file system.
        with (
            os.fdopen(source, "rb", closefd=False) as reader,
            os.fdopen(destination, "wb", closefd=False) as writer,
        ):
            shutil.copyfileobj(reader, writer)


def _written(tree: Tree, blobs: Blobs) -> Path:
    folder = make_temporary_folder()
    try:
        materialise_with_git(tree, folder, blobs)
    except BaseException:
        remove_temporary_folder(folder)
        raise
    return folder
