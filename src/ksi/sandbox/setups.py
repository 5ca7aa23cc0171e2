"""Runs a task's `setup` once, with the network, and gives each sandbox a copy of its work."""

import json
import logging
import os
import posixpath
import stat
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from shlex import join, quote

from ksi.config.machine import cache_folder
from ksi.errors import InputError, SandboxError, SandboxFileError, WorkspaceError
from ksi.sandbox.base import Sandbox, SandboxSpec
from ksi.sandbox.channel import HeadAndTail
from ksi.sandbox.package_settings import DISTINCT_LENGTH, PackageSettings
from ksi.text import clip, digest
from ksi.workspace import folders, scanning, writing
from ksi.workspace.forks import note_dropped
from ksi.workspace.starting import starting_tree
from ksi.workspace.trees import (
    GIT_EXCLUDE,
    LINK,
    START_NS,
    Blobs,
    BlobsInMemory,
    Origin,
    Tree,
    digest_of,
    files_of,
)
from ksi.workspace.writing import materialise_with_git

log = logging.getLogger(__name__)

# After every starting file, and before any edit of an agent, whenever the setup really ran.
_SETUP_NS = START_NS + 365 * 86_400 * 10**9
_OUTDATED_NS = START_NS - 365 * 86_400 * 10**9
_MAX_SCRIPT_BYTES = 2**20
_CHANGED_BY_AGENT = "the setup makes it, so every sandbox gets it afresh"

_SETUP_VARIABLES = {
    # A distribution's pip would refuse to install, although nothing of the host's is at stake.
    "PIP_BREAK_SYSTEM_PACKAGES": "1",
    # Otherwise npm prints nothing while it waits for a registry.
    "NPM_CONFIG_LOGLEVEL": "http",
}
_CHORE_SEC = 600
_MAX_ERASED_BYTES = 2**28
_SHORTEST_SECRET = 5
_DOWNLOADS = ("/site-packages/", "/node_modules/", "/.m2/repository/", "/pkg/mod/", "/registry/")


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
        with _using_files_in(self.folder):
            listing = _Listing(**json.loads(self._listing_file.read_text()))
            originals = self._lend_edits(repo, listing.edited)
            added = [path for path in listing.added if not self._is_folder_in_both(repo, path)]
            for path in added:
                self._copy(path, repo)
            if home:
                writing.copy_folder(self.home, home)
                self._relocate(listing.naming_paths, workspace.resolve(), home)
            lent = {path: _state_of(repo, path) for path in originals}
        try:
            yield
        finally:
            with _using_files_in(self.folder), folders.reachable(repo):
                changed = [path for path in reversed(added) if self._take_back(repo, path)]
                note_dropped(workspace, dict.fromkeys(changed, _CHANGED_BY_AGENT))
                for path, (data, status) in originals.items():
                    if _state_of(repo, path) == lent[path]:
                        writing.write_file(repo, path, data, status.st_mode, status.st_mtime_ns)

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
        for path, original in edited.items():
            data = scanning.read_file(repo, path)
            if data is None or digest_of(data) != original:
                continue
            status = (repo / path).lstat()
            originals[path] = data, status
            writing.remove_file(repo, path)
            if os.path.lexists(self.workspace / "repo" / path):
                self._copy(path, repo, not_before_ns=status.st_mtime_ns)
        return originals

    def _copy(self, path: str, repo: Path, not_before_ns: int = 0) -> None:
        source = self.workspace / "repo" / path
        status = scanning.Status.of(source.lstat())
        data = b"" if stat.S_ISDIR(status.mode) else _content(source)
        writing.write_file(repo, path, data, status.mode, max(status.mtime_ns, not_before_ns))

    def _take_back(self, repo: Path, path: str) -> bool:
        """Remove what was lent, but no folder that holds more. Returns whether it was changed."""
        own = (self.workspace / "repo" / path).lstat()
        with folders.unless_gone(), writing.parent_of(repo, path) as (parent, name):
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
                    writing.write_file(new, name, data, status.mode, status.mtime_ns)


@contextmanager
def _using_files_in(folder: Path) -> Iterator[None]:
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


class Setups:
    """One back end's installations. Other threads and processes wait for one that is under way."""

    def __init__(self) -> None:
        self._locks: dict[str, threading.Lock] = {}
        self._found: dict[str, Installation] = {}

    def get(
        self,
        spec: SandboxSpec,
        system: str,
        install: Callable[[Installation, SandboxSpec], None],
        is_intact: Callable[[Installation], bool] = lambda installation: True,
    ) -> Installation:
        """Return the spec's installation, and run its setup if that is not cached.

        `system` names what the setup builds on. `install` runs it, with `run_setup`.
        """
        recipe = (system, spec.setup, spec.user, spec.mounts, sorted(spec.env.items()))
        key = digest(*recipe, spec.setup_folder, spec.setup_files)
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._found or not self._found[key].is_complete:
                from filelock import FileLock

                blobs = BlobsInMemory()
                tree = _starting_tree(spec, blobs)
                content = sorted((path, entry.mode, entry.digest) for path, entry in tree.items())
                mounted = [_mount_digest(Path(mount.source)) for mount in spec.mounts]
                cache = cache_folder().resolve() / "setup"
                found = Installation(cache / digest(*recipe, content, mounted)[:32])
                with _using_files_in(found.folder):
                    cache.mkdir(parents=True, exist_ok=True, mode=0o700)
                    with FileLock(found.folder.with_suffix(".lock")):
                        if not (found.is_complete and is_intact(found)):
                            _install(found, spec, tree, blobs, install)
                self._found[key] = found
            return self._found[key]


def spec_for_setup(spec: SandboxSpec, settings: PackageSettings) -> SandboxSpec:
    """The spec of the sandbox in which `spec`'s setup runs."""
    return replace(spec, network=True, runtime_mounts=tuple(settings.mounts), workdir=None)


def run_setup(
    sandbox: Sandbox,
    spec: SandboxSpec,
    settings: PackageSettings,
    installation: Installation,
    also_kept: Sequence[str] = (),
) -> None:
    """Run the setup with the user's settings, and then remove their credentials.

    `also_kept` names the sandbox's folders that outlast it, besides its home and workspace.
    """
    home = sandbox.run('printf %s "$HOME"', timeout_sec=_CHORE_SEC).stdout
    eraser = _Eraser(sandbox, settings.credentials, [home, sandbox.workspace, *also_kept])
    lent = [name for name, text in settings.files.items() if _lend(sandbox, f"{home}/{name}", text)]
    _run_and_show(sandbox, spec, settings, installation.workspace)
    for name in lent:
        _take_back(
            sandbox, f"{home}/{name}", settings.files[name], settings.offline_files.get(name)
        )
    eraser.erase()


def _lend(sandbox: Sandbox, path: str, text: str) -> bool:
    """Write a settings file, unless the image has its own or gives its user no home."""
    file, folder = quote(path), quote(posixpath.dirname(path))
    create = f"[ ! -e {file} ] && mkdir -p {folder} && umask 077 && : >{file}"
    if sandbox.run(create, timeout_sec=_CHORE_SEC).exit_code:
        return False
    sandbox.write(path, text.encode())
    return True


def _take_back(sandbox: Sandbox, path: str, lent: str, offline: str | None) -> None:
    """Replace a lent file with its offline version, and the lines that the setup added."""
    try:
        now = sandbox.read(path, max_bytes=_MAX_ERASED_BYTES).decode(errors="replace")
    except SandboxFileError:
        return
    added = now.removeprefix(lent) if now.startswith(lent) else ""
    if offline or added:
        sandbox.write(path, f"{offline or ''}{added}".encode())
    else:
        sandbox.run(f"rm -f {quote(path)}", timeout_sec=_CHORE_SEC)


def _run_and_show(
    sandbox: Sandbox, spec: SandboxSpec, settings: PackageSettings, workspace: Path
) -> None:
    variables = _SETUP_VARIABLES | settings.variables
    exports = [f"export {k}={quote(v)}\n" for k, v in variables.items() if k not in spec.env]
    # In a command, the credentials would show in the machine's list of processes.
    script, output = f"{sandbox.workspace}/setup.env", f"{sandbox.workspace}/setup.log"
    sandbox.write(script, os.fsencode("".join(exports)))
    opening = f". {quote(script)}; rm {quote(script)}; exec >{quote(output)} 2>&1"
    shown = _Output(workspace / "setup.log", settings.credentials)
    result = sandbox.run(
        f"{opening}\n{spec.setup}", timeout_sec=spec.build_timeout_sec, until=shown.follow
    )
    shown.follow(to_the_end=True)
    sandbox.run(f"rm -f {quote(output)}", timeout_sec=_CHORE_SEC)
    if result.exit_code:
        how = "took too long" if result.timed_out else f"ended with exit code {result.exit_code}"
        said = f"{shown.kept.text()}{result.output}".rstrip()
        raise InputError(f"The setup command {spec.setup!r:.200} {how}:\n{said}")


class _Output:
    """Logs the lines of a file as it grows, without the credentials."""

    def __init__(self, path: Path, credentials: set[str]) -> None:
        self.kept = HeadAndTail(2000)
        self._path = path
        self._credentials = credentials
        self._position = 0

    def follow(self, to_the_end: bool = False) -> bool:
        """Log the new lines. Returns False, so that as a command's `until` it never stops it."""
        # The setup could put a link to one of the host's files here.
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with suppress(OSError), os.fdopen(os.open(self._path, flags), "rb") as file:
            file.seek(self._position)
            for line in file:
                if line.endswith(b"\n") or to_the_end:
                    self._position += len(line)
                    self._show(_masked(line, self._credentials))
        return False

    def _show(self, line: bytes) -> None:
        self.kept.write(line)
        # A progress bar redraws its line.
        if text := line.decode(errors="replace").rstrip().rpartition("\r")[2]:
            log.info("setup: %.300s", text)


class _Eraser:
    """Overwrites credentials wherever a setup copied them, as into a lock file or a log.

    Create it before the setup runs, so that it sees which `places` held a short password anyway.
    """

    def __init__(self, sandbox: Sandbox, credentials: set[str], places: list[str]) -> None:
        self._sandbox = sandbox
        self._places = places
        self._began = time.time()
        self._distinct = {it for it in credentials if len(it) >= DISTINCT_LENGTH or it[-1:] == "@"}
        short = (it for it in credentials - self._distinct if len(it) >= _SHORTEST_SECRET)
        self._held_before = {it: self._files_with({it}, as_word=True) for it in short}

    def erase(self) -> None:
        self._overwrite(self._distinct, self._files_with(self._distinct))
        for password, before in self._held_before.items():
            after = self._files_with({password}, as_word=True)
            by_chance = before | {it for it in after if any(name in it for name in _DOWNLOADS)}
            if not (by_chance and password.isalpha()):
                self._overwrite({password}, after - by_chance)
            elif after - by_chance:
                # What the setup built from these files needs the word as much as they do.
                log.warning("a password of yours is a common word, so the setup's files keep it")

    def _files_with(self, credentials: set[str], *, as_word: bool = False) -> set[str]:
        """The recently written files that hold any of these."""
        if not credentials:
            return set()
        patterns = f"{self._sandbox.workspace}/setup.patterns"
        self._sandbox.write(patterns, os.fsencode("\n".join(credentials)))
        minutes = int(time.time() - self._began) // 60 + 2
        search = (
            f"find {join(self._places)} -xdev -type f -mmin -{minutes} -exec grep "
            f"{'-lFw' if as_word else '-lF'} -f {quote(patterns)} {{}} + 2>/dev/null; "
            f"rm {quote(patterns)}"
        )
        found = self._sandbox.run(search, timeout_sec=_CHORE_SEC, max_output_bytes=2**24)
        if found.exit_code:
            raise SandboxError(f"Cannot search the setup's files for credentials: {found.stderr}")
        return set(found.stdout.splitlines()) - {patterns}

    def _overwrite(self, credentials: set[str], paths: set[str]) -> None:
        try:
            for path in paths:
                data = self._sandbox.read(path, max_bytes=_MAX_ERASED_BYTES)
                self._sandbox.run(f"chmod u+w {quote(path)}", timeout_sec=_CHORE_SEC)
                self._sandbox.write(path, _masked(data, credentials))
        except SandboxFileError as error:
            raise InputError(f"The setup left a credential of yours in a file. {error}") from error


def _masked(data: bytes, credentials: set[str]) -> bytes:
    """Each credential keeps its length, so that a binary file stays whole."""
    for credential in sorted(credentials, key=len, reverse=True):
        if len(secret := os.fsencode(credential.removesuffix("@"))) >= _SHORTEST_SECRET:
            end = b"@" if credential.endswith("@") else b""
            data = data.replace(secret + end, b"x" * len(secret) + end)
    return data


def _starting_tree(spec: SandboxSpec, blobs: Blobs) -> Tree:
    folder = spec.setup_folder or None
    origin = folder if folder is None or isinstance(folder, Origin) else Origin(Path(folder))
    try:
        return starting_tree(origin, spec.setup_files, blobs)
    except WorkspaceError as error:
        raise InputError(f"The files for the setup {spec.setup!r:.200}: {error}") from error


def _mount_digest(mount: Path) -> str:
    """Changes with what a mount holds, without reading what may be gigabytes."""
    paths = [mount, *sorted(mount.rglob("*"))]
    found = ((path, path.stat()) for path in paths if path.exists())
    return digest(*((bytes(path), it.st_size, it.st_ctime_ns) for path, it in found))


def _install(
    installation: Installation,
    spec: SandboxSpec,
    tree: Tree,
    blobs: Blobs,
    install: Callable[[Installation, SandboxSpec], None],
) -> None:
    log.info("running the setup command: %s", clip(spec.setup or "", 200))
    folders.remove(str(installation.folder))
    installation.home.mkdir(parents=True)
    materialise_with_git(tree, installation.workspace / "repo", blobs)
    began_ns = time.time_ns()
    try:
        install(installation, spec)
    except BaseException:
        folders.remove(str(installation.folder))  # It may hold credentials.
        raise
    installation.finish(tree, began_ns, is_outdated=bool(spec.setup_folder and spec.setup_files))
