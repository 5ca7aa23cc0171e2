"""Runs a task's `setup` once, with the network, and keeps what it installs."""

import fcntl
import json
import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from ksi.errors import InputError, SandboxError
from ksi.machine import cache_folder
from ksi.sandbox import copying, files, folders, host
from ksi.sandbox.base import Sandbox, SandboxSpec
from ksi.sandbox.blobs import BlobsInMemory
from ksi.text import clip, digest

log = logging.getLogger(__name__)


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
    def listing(self) -> Path:
        """The files that the setup added to `repo/`. It is written last."""
        return self.folder / "added.json"

    @contextmanager
    def lent_to(self, workspace: Path) -> Iterator[None]:
        """The added files are in `repo/` only for this long, so they are no part of an attempt."""
        repo = workspace / "repo"
        with _reporting(self.folder):
            added = json.loads(self.listing.read_text())
            for path in added:
                copying.copy_file(self.workspace / "repo" / path, repo, path)
        try:
            yield
        finally:
            with _reporting(self.folder), folders.reachable(repo):
                for path in added:
                    copying.remove_file(repo, path)

    def copy_home(self, destination: Path) -> None:
        with _reporting(self.folder):
            copying.copy_folder(self.home, destination)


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
        """`system` names what the setup builds on. `install` runs it in a sandbox of that spec."""
        recipe = (system, spec.setup, spec.user, spec.mounts, sorted(spec.env.items()))
        key = digest(*recipe, spec.setup_folder, spec.setup_files)
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._found or not self._found[key].listing.exists():
                blobs = BlobsInMemory()
                tree = files.starting_tree(spec.setup_folder, spec.setup_files, blobs)
                name = digest(*recipe, sorted(tree.items()))[:32]
                found = Installation(cache_folder() / "setup" / name)
                with _reporting(found.folder), _locked(found.folder):
                    if not (found.listing.exists() and is_intact(found)):
                        log.info("running the setup command: %s", clip(spec.setup or "", 200))
                        _install(found, tree, blobs, lambda: install(found, _online(spec)))
                self._found[key] = found
            return self._found[key]


def run_setup(sandbox: Sandbox, spec: SandboxSpec) -> None:
    result = sandbox.run(spec.setup or "", timeout_sec=spec.build_timeout_sec)
    if result.exit_code:
        how = "took too long" if result.timed_out else f"ended with exit code {result.exit_code}"
        raise InputError(
            f"The setup command {spec.setup!r:.200} {how}:\n{clip(result.output, 2000)}"
        )


def _online(spec: SandboxSpec) -> SandboxSpec:
    proxies = {name: os.environ[name] for name in host.PROXY_VARIABLES if name in os.environ}
    # A distribution's pip would refuse to install, although nothing of the host's is at stake.
    env = {"PIP_BREAK_SYSTEM_PACKAGES": "1", **proxies, **spec.env}
    return replace(spec, network=True, env=env, runtime_mounts=())


def _install(
    installation: Installation, tree: files.Tree, blobs: files.Blobs, run: Callable[[], None]
) -> None:
    repo = installation.workspace / "repo"
    folders.remove(str(installation.folder))
    installation.home.mkdir(parents=True)
    files.materialise(tree, repo, blobs)
    run()
    added = [path for path in _files_in(repo) if path not in tree]
    partial = installation.listing.with_suffix(".partial")
    partial.write_text(json.dumps(added))
    partial.replace(installation.listing)


def _files_in(folder: Path) -> Iterator[str]:
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        for path in (Path(parent, name) for name in (*subfolders, *names)):
            if path.is_symlink() or path.is_file():
                yield path.relative_to(folder).as_posix()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with folder.with_suffix(".lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@contextmanager
def _reporting(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SandboxError(f"Cannot use the setup's files in {folder}: {error}") from error
