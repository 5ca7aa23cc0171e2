"""Changes many files of a folder at once, so that a reader gets all of the change or none of it.

The whole change is first written to one journal. While that exists, readers lay it over the files.
If the writer was killed, the next one completes the change.
"""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ksi.errors import InputError
from ksi.files.exported import checksum
from ksi.files.outputs import replacing

Files = Mapping[str, bytes]
"""Contents, by their paths inside the folder."""


@dataclass(frozen=True)
class JournaledFolder:
    """A folder whose subfolder `own` holds the journal and the lock.

    Only the files that `wanted` accepts are read. Every change must add a file under `own`, by
    which a reader can tell that the folder changed while it read.
    """

    root: Path
    own: str
    wanted: Callable[[str], bool]

    def read(self) -> dict[str, bytes]:
        while True:
            before, journal = self._own_names(), self._journal()
            files = dict(self._contents(""))
            if (before, journal) == (self._own_names(), self._journal()):
                break
        for name, text in self._still_due(journal, files).items():
            if text is None:
                files.pop(name, None)
            else:
                files[name] = text.encode(errors="replace")
        return files

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other writers out, and complete the change of one that was killed."""
        from filelock import FileLock

        (self.root / self.own).mkdir(parents=True, exist_ok=True)
        with FileLock(self.root / self.own / "lock"):
            if not (ignored := self.root / self.own / ".gitignore").exists():
                ignored.write_text("lock\n*.partial\n")
            if journal := self._journal():
                self._apply(self._still_due(journal, dict(self._contents(""))))
            yield

    def change(self, present: Files, changes: Mapping[str, str | None]) -> None:
        """Write these texts, and delete the files whose text is None. The caller holds the lock."""
        entries = {
            name: [checksum(present[name]) if name in present else None, text]
            for name, text in changes.items()
        }
        with replacing(self._journal_path) as file:
            file.write(json.dumps(entries))
        self._apply(changes)

    def _apply(self, changes: Mapping[str, str | None]) -> None:
        root, partial = str(self.root), self.root / self.own / "file.partial"
        for parent in {name.rpartition("/")[0] for name, text in changes.items() if text}:
            (self.root / parent).mkdir(parents=True, exist_ok=True)
        for name, text in changes.items():
            if text is None:
                (self.root / name).unlink(missing_ok=True)
            else:
                partial.write_bytes(text.encode(errors="replace"))
                os.replace(partial, f"{root}/{name}")  # noqa: PTH105 (a Path for each is slow)
        self._journal_path.unlink()

    def _still_due(self, journal: bytes, files: Files) -> dict[str, str | None]:
        """A file that is no longer as the writer found it was written already, or edited since."""
        try:
            entries = [(name, old, new) for name, (old, new) in json.loads(journal or "{}").items()]
        except (ValueError, TypeError, AttributeError) as error:
            raise InputError(
                f"{self._journal_path} is damaged; delete it, and save again"
            ) from error
        return {
            name: new
            for name, old, new in entries
            if self._is_inside(name) and old == (checksum(files[name]) if name in files else None)
        }

    def _is_inside(self, name: str) -> bool:
        path = PurePosixPath(name)
        is_linked = any((self.root / each).is_symlink() for each in path.parents[:-1])
        return self.wanted(name) and not (path.is_absolute() or ".." in path.parts or is_linked)

    def _contents(self, prefix: str) -> Iterator[tuple[str, bytes]]:
        for entry in _entries(self.root / prefix):
            name = prefix + entry.name
            if entry.is_dir(follow_symlinks=False):
                if name == self.own or not entry.name.startswith("."):
                    yield from self._contents(f"{name}/")
            elif self.wanted(name) and entry.is_file() and (found := _read(entry.path)) is not None:
                yield name, found

    def _own_names(self) -> set[str]:
        folders = [self.root / self.own]
        folders += [Path(each.path) for each in _entries(folders[0]) if each.is_dir()]
        return {each.path for folder in folders for each in _entries(folder)}

    def _journal(self) -> bytes:
        return _read(str(self._journal_path)) or b""

    @property
    def _journal_path(self) -> Path:
        return self.root / self.own / "unfinished-save.json"


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []


def _read(path: str) -> bytes | None:
    """None if a writer has just removed the file."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path for each is slow)
            return file.read()
    except (FileNotFoundError, NotADirectoryError):
        return None
