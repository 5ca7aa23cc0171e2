"""The back end without isolation: commands run on the host, as the user."""

import logging
import os
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path

from ksi.errors import SandboxError, SandboxUnavailable
from ksi.sandbox import folders, host
from ksi.sandbox.base import Sandbox, SandboxSpec
from ksi.sandbox.channel import Channel
from ksi.sandbox.shell import ShellSandbox, check_spec, refuse_image

log = logging.getLogger(__name__)


class LocalFactory:
    """Starts sandboxes with a clean environment and a home of their own, and nothing more."""

    def __init__(self) -> None:
        self._warned = threading.Lock()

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
                "and can reach your files and your network."
            )

    def __call__(self, workspace: Path, spec: SandboxSpec | None = None) -> Sandbox:
        spec = spec or SandboxSpec()
        self.check(spec)
        if not workspace.is_dir():
            raise SandboxError(f"The sandbox did not start: {workspace} is not a folder")
        with ExitStack() as stack:
            try:
                private = Path(tempfile.mkdtemp(prefix="ksi-"))
                stack.callback(folders.discard, private)
                env = _furnish(private)
            except OSError as error:
                raise SandboxError(f"The sandbox did not start: {error}") from error
            channel = Channel(["/bin/sh"], env)
            return ShellSandbox(channel, str(workspace.resolve()), spec, stack.pop_all().close)


def _furnish(private: Path) -> dict[str, str]:
    for name in ("bin", "home", "tmp"):
        (private / name).mkdir()
    for name in host.PYTHON_NAMES:
        (private / "bin" / name).symlink_to(host.base_python())
    inherited = [part for part in os.get_exec_path() if part.startswith("/")]
    return host.clean_environment(
        path=[str(private / "bin"), *host.with_python(inherited + host.SYSTEM_PATH)],
        home=str(private / "home"),
        temporary=str(private / "tmp"),
    )
