"""Sends the driver's files to workers, which share no file system with it."""

import logging
import os
import tempfile
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray

from ksi.errors import InputError, WorkspaceError
from ksi.text import digest
from ksi.workspace.scanning import MAX_FILE_BYTES, snapshot
from ksi.workspace.starting import TreeReader
from ksi.workspace.trees import (
    EXECUTABLE,
    FOLDER,
    GIT_EXCLUDE,
    GIT_PREFIX,
    REGULAR,
    Blobs,
    BlobsInMemory,
    Entry,
    Origin,
    Tree,
)
from ksi.workspace.writing import materialise

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Upload:
    """Named files and folders of one folder of the driver."""

    folder: Path
    names: tuple[str, ...]
    tree: Tree
    blobs: "ray.ObjectRef[BlobsInMemory]"

    def download(self) -> dict[str, str]:
        """Write it out, once on each node. Maps each of the driver's paths to its copy."""
        context = ray.get_runtime_context()
        cache = Path(context.get_temp_dir(), context.get_session_name(), "ksi")
        place = cache / digest(self.names, *self.tree.items())
        if not place.exists():
            cache.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=cache) as staging:
                materialise(self.tree, Path(staging, "files"), ray.get(self.blobs))
                with suppress(OSError):  # Another worker of this node came first.
                    Path(staging, "files").rename(place)
        return {str(self.folder / name): str(place / name) for name in self.names}


class Uploader:
    """Packs each path once, into Ray's object store."""

    def __init__(self) -> None:
        self._uploaded: dict[Path, Upload | None] = {}
        self._origins: dict[Origin, Upload] = {}
        self._lock = threading.Lock()

    def upload(self, paths: Iterable[Path]) -> list[Upload]:
        uploads = []
        for path in paths:
            with self._lock:
                if path not in self._uploaded:
                    self._uploaded[path] = upload_together(path.parent, [path.name])
            uploads.append(self._uploaded[path])
        return [upload for upload in uploads if upload]

    def upload_origin(self, origin: Origin, folder: Path) -> Upload:
        """Upload a task's starting files, and nothing else of `folder`."""
        with self._lock:
            if origin not in self._origins:
                blobs = BlobsInMemory()
                try:
                    read = TreeReader(blobs).read(origin)
                except WorkspaceError as error:
                    raise InputError(f"the starting folder {folder}: {error}") from error
                tree = {folder.name: Entry(FOLDER, blobs.put(b""))} | {
                    f"{folder.name}/{path}": entry
                    for path, entry in read.items()
                    if path not in (GIT_EXCLUDE, GIT_PREFIX)
                }
                self._origins[origin] = Upload(folder.parent, (folder.name,), tree, ray.put(blobs))
            return self._origins[origin]


def upload_together(folder: Path, names: Iterable[str]) -> Upload | None:
    blobs, tree = BlobsInMemory(), Tree()
    present = tuple(name for name in names if (folder / name).exists())
    try:
        for name in present:
            tree |= _tree_of(folder / name, blobs)
    except (WorkspaceError, OSError) as error:
        log.warning("%s is not sent, so workers need it at that path: %s", folder / name, error)
        return None
    return Upload(folder, present, tree, ray.put(blobs)) if present else None


def _tree_of(path: Path, blobs: Blobs) -> Tree:
    if path.is_dir():
        inside = snapshot(path.resolve(), blobs)
        return {f"{path.name}/{name}": entry for name, entry in inside.items()}
    if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
        raise WorkspaceError(f"it is no file of at most {MAX_FILE_BYTES >> 20} MiB")
    mode = EXECUTABLE if os.access(path, os.X_OK) else REGULAR
    return {path.name: Entry(mode, blobs.put(path.read_bytes()))}


def download(uploads: Iterable[Upload]) -> dict[str, str]:
    return {old: new for upload in uploads for old, new in upload.download().items()}


def relocated(value: Any, copies: Mapping[str, str]) -> Any:
    """The value, with each path that lies in an upload pointing to the copy."""
    if isinstance(value, dict):
        return {key: relocated(each, copies) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(relocated(each, copies) for each in value)
    if isinstance(value, Path):
        return Path(relocated(str(value), copies))
    for old, new in copies.items() if isinstance(value, str) else ():
        if value == old or value.startswith(f"{old}/"):
            return new + value.removeprefix(old)
    return value
