"""The command line that Docker and Podman share."""

import json
import logging
import os
import re
import secrets
import shutil
import subprocess
from contextlib import suppress
from typing import Any

from ksi.errors import SandboxError, SandboxUnavailable
from ksi.text import clip
from ksi.workspace.temporary import is_alive, machine_id, temporary_folder

log = logging.getLogger(__name__)

_PROBE_SEC = 60
_COMMAND_SEC = 300
_DOCKER_LIMITS = {"memory": "MemoryLimit", "cpu": "CpuCfsQuota", "pids": "PidsLimit"}


class Engine:
    """A container engine that answers. Any other raises `SandboxUnavailable`, with the remedy."""

    def __init__(self, program: str) -> None:
        path = shutil.which(program)
        if not path:
            raise SandboxUnavailable(
                f"{program} is not installed. Install it with the system's package manager, "
                "or on macOS its Desktop application."
            )
        self.program = program
        self._path = path
        self._cpus, self._controllers = _abilities(self._info())

    def argv(self, *words: str) -> list[str]:
        return [self._path, *words]

    def call(self, *words: str, timeout_sec: float = _COMMAND_SEC) -> str:
        """Run a subcommand and return what it prints. A failure is a `SandboxError`."""
        try:
            done = subprocess.run(
                self.argv(*words),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=timeout_sec,
                check=False,
            )
        except subprocess.TimeoutExpired as error:
            message = f"`{self.program} {words[0]}` took more than {timeout_sec:g} seconds"
            raise SandboxError(message) from error
        except (OSError, ValueError) as error:
            raise SandboxError(f"Cannot run {self.program}: {error}") from error
        if done.returncode:
            said = done.stderr if words[0] == "info" else done.stdout + done.stderr
            raise SandboxError(f"`{self.program} {words[0]}` failed: {clip(said.strip(), 2000)}")
        return done.stdout.strip()

    def limits(self, *, memory_mb: int, cpus: float, pids: int) -> list[str]:
        """Flags for those limits that the engine can enforce."""
        flags = {
            "memory": [f"--memory={memory_mb}m", f"--memory-swap={memory_mb}m"],
            # Docker refuses more processors than it has.
            "cpu": [f"--cpus={min(cpus, self._cpus):.2f}"],
            "pids": [f"--pids-limit={pids}"],
        }
        return [flag for name in flags if name in self._controllers for flag in flags[name]]

    def unenforced_limits(self) -> list[str]:
        return [name for name in _DOCKER_LIMITS if name not in self._controllers]

    def user_of(self, image: str) -> str:
        config = self.call("image", "inspect", "--format={{json .Config}}", "--", image)
        return (json.loads(config) or {}).get("User") or "0"

    def commit(self, container: str, image: str, timeout_sec: float) -> None:
        """Save a container's files and settings as an image."""
        try:
            self.call("commit", container, image, timeout_sec=timeout_sec)
        except SandboxError as error:
            # Podman 4 cannot read this one request from a recent Docker client.
            if "Decode(): EOF" not in str(error):
                raise
            self._export_and_import(container, image, timeout_sec)

    def _export_and_import(self, container: str, image: str, timeout_sec: float) -> None:
        base = self.call("container", "inspect", "--format={{.Image}}", container)
        config = json.loads(self.call("image", "inspect", "--format={{json .Config}}", base))
        changes = [f"ENV {each}" for each in config.get("Env") or ()]
        changes += [f"USER {self.user_of(base)}", f"WORKDIR {config.get('WorkingDir') or '/'}"]
        with temporary_folder() as folder:
            archive = str(folder / "files.tar")
            self.call("export", f"--output={archive}", container, timeout_sec=timeout_sec)
            flags = [f"--change={each}" for each in changes]
            self.call("import", *flags, archive, image, timeout_sec=timeout_sec)

    def remove(self, name: str) -> None:
        """Remove a container that may be gone already."""
        try:
            self.call("kill", name)
        except SandboxError as error:
            log.debug("%s was not running: %s", name, error)
        with suppress(SandboxError):
            self.call("rm", "--force", "--volumes", name)

    def remove_orphans(self) -> None:
        """Remove the containers whose owner ran on this machine, and is dead."""
        names = self.call("ps", "--all", f"--filter=label={machine_label()}", "--format={{.Names}}")
        for name in names.split():
            if (owner := re.fullmatch(r"ksi-(\d+)-\w+", name)) and not is_alive(int(owner[1])):
                log.info("removing the container %s, which a killed run left", name)
                self.remove(name)

    def _info(self) -> dict[str, Any]:
        try:
            info = json.loads(self.call("info", "--format={{json .}}", timeout_sec=_PROBE_SEC))
            # Some Docker clients exit with 0 although no daemon answers.
            if errors := info.get("ServerErrors"):
                raise SandboxError(" ".join(errors))
        except (SandboxError, ValueError) as error:
            raise SandboxUnavailable(
                f"{self.program} is installed, but does not answer. Start its daemon or virtual "
                f"machine, and see that `{self.program} info` works for your user. {error}"
            ) from error
        return dict(info)


def container_name() -> str:
    """A new name, which tells the owner's process id."""
    return f"ksi-{os.getpid()}-{secrets.token_hex(6)}"


def machine_label() -> str:
    return f"ksi.machine={machine_id()}"


def _abilities(info: dict[str, Any]) -> tuple[int, set[str]]:
    """The number of processors and the cgroup controllers. `docker` may be Podman in disguise."""
    if host := info.get("host"):
        return host["cpus"], set(host.get("cgroupControllers") or ())
    return info.get("NCPU") or 1, {name for name, key in _DOCKER_LIMITS.items() if info.get(key)}
