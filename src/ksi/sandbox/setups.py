"""Runs a task's `setup` once, with the network, and keeps what it installs."""

import logging
import os
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ksi.config.machine import cache_folder
from ksi.errors import InputError, WorkspaceError
from ksi.sandbox import host
from ksi.sandbox.base import Sandbox, SandboxSpec
from ksi.sandbox.installations import Installation, reporting
from ksi.text import clip, digest
from ksi.workspace import folders
from ksi.workspace.blobs import Blobs, BlobsInMemory
from ksi.workspace.origin import Origin
from ksi.workspace.starting import starting_tree
from ksi.workspace.trees import Tree
from ksi.workspace.writing import materialise_with_git

log = logging.getLogger(__name__)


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
            if key not in self._found or not self._found[key].is_complete:
                from filelock import FileLock

                blobs = BlobsInMemory()
                tree = _starting_tree(spec, blobs)
                content = sorted((path, entry.mode, entry.digest) for path, entry in tree.items())
                mounted = [_state_of(Path(mount.source)) for mount in spec.mounts]
                cache = cache_folder().resolve() / "setup"
                found = Installation(cache / digest(*recipe, content, mounted)[:32])
                with reporting(found.folder):
                    cache.mkdir(parents=True, exist_ok=True, mode=0o700)
                    with FileLock(found.folder.with_suffix(".lock")):
                        if not (found.is_complete and is_intact(found)):
                            _install(found, spec, tree, blobs, install)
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


def _starting_tree(spec: SandboxSpec, blobs: Blobs) -> Tree:
    folder = spec.setup_folder or None
    origin = folder if folder is None or isinstance(folder, Origin) else Origin(Path(folder))
    try:
        return starting_tree(origin, spec.setup_files, blobs)
    except WorkspaceError as error:
        raise InputError(f"The files for the setup {spec.setup!r:.200}: {error}") from error


def _state_of(mount: Path) -> str:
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
    install(installation, _online(spec))
    installation.finish(tree, began_ns)
