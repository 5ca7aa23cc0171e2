"""What a task's `setup` did to its folders, and how each sandbox gets a copy of that."""

import json
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from ksi.errors import SandboxError
from ksi.workspace import files, folders, scanning
from ksi.workspace.forks import note_dropped
from ksi.workspace.trees import GIT_EXCLUDE, LINK, START_NS, Tree, digest_of, files_of

# After every starting file, and before any edit of an agent, whenever the setup really ran.
_SETUP_NS = START_NS + 365 * 86_400 * 10**9
_OUTDATED_NS = START_NS - 365 * 86_400 * 10**9
_MAX_SCRIPT_BYTES = 2**20
_CHANGED_BY_AGENT = "the setup makes it, so every sandbox gets it afresh"


@dataclass(frozen=True)
class _Listing:
    added: list[str]
    """Files, links and folders of `repo/`, each folder before its content."""
    edited: dict[str, str]
    """The starting files that were changed or deleted, with their digests from before."""
    naming_paths: list[str]
    """The files that hold the installation's own path, relative to its folder."""


@dataclass(frozen=True)
class Installation:
    """A folder of the cache. It holds the workspace and the home in which the setup ran."""

    folder: Path

    @property
    def workspace(self) -> Path:
        return self.folder / "workspace"

    @property
    def home(self) -> Path:
        return self.folder / "home"

    @property
    def is_complete(self) -> bool:
        return self._listing_file.exists()

    def finish(self, start: Tree, began_ns: int, *, is_outdated: bool = False) -> None:
        """Record how `repo/` differs from `start`, now that the setup has run.

        What `is_outdated` was built from other sources than a task's. It is dated before them, so
        that build tools make it again.
        """
        repo, before = self.workspace / "repo", files_of(start)
        found = list(_entries(repo, skip=".git" if GIT_EXCLUDE in start else ""))
        for path in found:
            if (time := (repo / path).lstat().st_mtime_ns) >= began_ns - 10**9:
                time += (_OUTDATED_NS if is_outdated else _SETUP_NS) - began_ns
                os.utime(repo / path, ns=(time, time), follow_symlinks=False)
        listing = _Listing(
            added=[path for path in found if path not in before],
            edited={
                path: entry.digest
                for path, entry in before.items()
                if entry.mode != LINK and _state_of(repo, path) != (entry.mode, entry.digest)
            },
            naming_paths=[path for path in _entries(self.folder) if self._names_itself(path)],
        )
        partial = self._listing_file.with_suffix(".partial")
        partial.write_text(json.dumps(asdict(listing)))
        partial.replace(self._listing_file)

    @contextmanager
    def lent_to(self, workspace: Path, home: Path | None = None) -> Iterator[None]:
        """Copy the setup's files into a workspace for the length of a block.

        `repo/` holds the setup's work only for this long, so that is no part of an attempt.
        """
        repo = workspace / "repo"
        with reporting(self.folder):
            listing = _Listing(**json.loads(self._listing_file.read_text()))
            originals = self._lend_edits(repo, listing.edited)
            added = [path for path in listing.added if not self._is_folder_in_both(repo, path)]
            for path in added:
                self._copy(path, repo)
            if home:
                files.copy_folder(self.home, home)
                self._relocate(listing.naming_paths, workspace.resolve(), home)
            lent = {path: _state_of(repo, path) for path in originals}
        try:
            yield
        finally:
            with reporting(self.folder), folders.reachable(repo):
                changed = [path for path in reversed(added) if self._take_back(repo, path)]
                note_dropped(workspace, dict.fromkeys(changed, _CHANGED_BY_AGENT))
                for path, (data, status) in originals.items():
                    if _state_of(repo, path) == lent[path]:
                        files.write_file(repo, path, data, status.st_mode, status.st_mtime_ns)

    @property
    def _listing_file(self) -> Path:
        return self.folder / "listing.json"

    def _is_folder_in_both(self, repo: Path, path: str) -> bool:
        return all(_is_folder(each / path) for each in (self.workspace / "repo", repo))

    def _lend_edits(
        self, repo: Path, edited: Mapping[str, str]
    ) -> dict[str, tuple[bytes, os.stat_result]]:
        """Returns what was replaced. An agent's version was made from the setup's, so it stays."""
        originals = {}
        for path, digest in edited.items():
            data = scanning.read_file(repo, path)
            if data is None or digest_of(data) != digest:
                continue
            status = (repo / path).lstat()
            originals[path] = data, status
            files.remove_file(repo, path)
            if os.path.lexists(self.workspace / "repo" / path):
                self._copy(path, repo, not_before_ns=status.st_mtime_ns)
        return originals

    def _copy(self, path: str, repo: Path, not_before_ns: int = 0) -> None:
        source = self.workspace / "repo" / path
        status = scanning.Status.of(source.lstat())
        data = b"" if stat.S_ISDIR(status.mode) else _content(source)
        files.write_file(repo, path, data, status.mode, max(status.mtime_ns, not_before_ns))

    def _take_back(self, repo: Path, path: str) -> bool:
        """Remove what was lent, but no folder that holds more. Returns whether it was changed."""
        own = (self.workspace / "repo" / path).lstat()
        with folders.unless_gone(), files.parent_of(repo, path) as (parent, name):
            if stat.S_ISDIR(own.st_mode):
                with suppress(OSError):
                    os.rmdir(name, dir_fd=parent)
                return False
            changed = os.lstat(name, dir_fd=parent).st_mtime_ns != own.st_mtime_ns
            folders.remove(name, parent)
            return changed
        return False

    def _names_itself(self, path: str) -> bool:
        file = self.folder / path
        if _is_folder(file) or file.lstat().st_size > _MAX_SCRIPT_BYTES:
            return False
        data = _content(file)
        return bytes(self.folder) in data and b"\0" not in data

    def _relocate(self, paths: list[str], workspace: Path, home: Path) -> None:
        """Without isolation, `pip install -e .` and the like write the cache's paths down."""
        copies = {self.workspace: workspace, self.home: home}
        for path in paths:
            source = self.folder / path
            data, status = _content(source), scanning.Status.of(source.lstat())
            for old, new in copies.items():
                data = data.replace(bytes(old), bytes(new))
            for old, new in copies.items():
                if source.is_relative_to(old):
                    name = str(source.relative_to(old))
                    files.write_file(new, name, data, status.mode, status.mtime_ns)


@contextmanager
def reporting(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SandboxError(f"Cannot use the setup's files in {folder}: {error}") from error


def _entries(folder: Path, skip: str = "") -> Iterator[str]:
    for parent, subfolders, names in os.walk(folder):
        unwanted = ("__pycache__", skip if parent == str(folder) else "")
        subfolders[:] = [name for name in subfolders if name not in unwanted]
        for path in (Path(parent, name) for name in (*subfolders, *names)):
            if path.is_symlink() or path.is_file() or path.is_dir():
                yield path.relative_to(folder).as_posix()


def _state_of(repo: Path, path: str) -> tuple[int, str] | None:
    data = scanning.read_file(repo, path)
    return None if data is None else ((repo / path).lstat().st_mode, digest_of(data))


def _content(path: Path) -> bytes:
    return bytes(path.readlink()) if path.is_symlink() else path.read_bytes()


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
