"""The back end without isolation: commands run on the host, as the user."""

import logging
import os
import threading
from contextlib import ExitStack
from pathlib import Path

from ksi.errors import SandboxError, SandboxUnavailable
from ksi.sandbox import host
from ksi.sandbox.base import Mount, Sandbox, SandboxSpec
from ksi.sandbox.channel import DirectChannel
from ksi.sandbox.package_settings import PackageSettings
from ksi.sandbox.setups import Installation, Setups, run_setup, spec_for_setup
from ksi.sandbox.shell import ShellSandbox, check_spec, refuse_image
from ksi.workspace.temporary import temporary_folder

log = logging.getLogger(__name__)


class LocalFactory:
    """Starts sandboxes with a clean environment and a home of their own, and nothing more."""

    def __init__(self) -> None:
        self._warned = threading.Lock()
        self._setups = Setups()

    def check(self, spec: SandboxSpec) -> None:
        check_spec(spec)
        refuse_image(spec, "local")
        if spec.mounts:
            raise SandboxUnavailable(
                f"A task mounts {spec.mounts[0].target}, which --sandbox local cannot do. "
                "Use --sandbox bubblewrap."
            )
        if self._warned.acquire(blocking=False):
            log.warning(
                "--sandbox local promises no isolation: the model's commands run as you, "
                "without limits, and can reach your files and your network."
            )
        if spec.setup:
            self._installation(spec)

    def __call__(self, workspace: Path, spec: SandboxSpec | None = None) -> Sandbox:
        spec = spec or SandboxSpec()
        self.check(spec)
        if not workspace.is_dir():
            raise SandboxError(f"The sandbox did not start: {workspace} is not a folder")
        with ExitStack() as stack:
            private = stack.enter_context(temporary_folder())
            if spec.setup:
                stack.enter_context(self._installation(spec).lent_to(workspace, private / "home"))
            _link(spec.runtime_mounts, private / "runtime")
            channel = DirectChannel(
                ["/bin/sh"], _make_environment(private, private / "home"), private
            )
            sandbox = ShellSandbox(channel, str(workspace.resolve()), spec, stack.pop_all().close)
            sandbox.runtime_folder = str(private / "runtime")
            return sandbox

    def _installation(self, spec: SandboxSpec) -> Installation:
        return self._setups.get(spec, f"local {host.identity()}", _install)


def _install(installation: Installation, spec: SandboxSpec) -> None:
    # The links to Python stay in the cache, since what is installed refers to them.
    env = _make_environment(installation.folder, installation.home)
    # Otherwise pip would change the host's own Python. A virtual environment refuses it.
    if "venv" not in (spec.setup or ""):
        env["PIP_USER"] = "1"
    settings = PackageSettings(mounted=False)
    workspace = str(installation.workspace)
    with temporary_folder() as pipes:
        channel = DirectChannel(["/bin/sh"], env, pipes)
        with ShellSandbox(channel, workspace, spec_for_setup(spec, settings)) as sandbox:
            run_setup(sandbox, spec, settings, installation)


def _link(mounts: tuple[Mount, ...], folder: Path) -> None:
    for mount in mounts:
        link = folder / mount.target
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(Path(mount.source).resolve())


def _make_environment(private: Path, home: Path) -> dict[str, str]:
    try:
        for folder in (private / "bin", private / "tmp", home):
            folder.mkdir(exist_ok=True)
        for name in host.PYTHON_NAMES:
            (private / "bin" / name).symlink_to(host.base_python())
    except OSError as error:
        raise SandboxError(f"The sandbox did not start: {error}") from error
    inherited = [part for part in os.get_exec_path() if part.startswith("/")]
    return host.clean_environment(
        path=[str(private / "bin"), *host.with_python(inherited + host.SYSTEM_PATH)],
        home=str(home),
        temporary=str(private / "tmp"),
    )
