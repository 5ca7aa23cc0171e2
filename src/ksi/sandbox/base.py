"""The contract that every sandbox back end keeps."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import TracebackType
from typing import Protocol, Self

from ksi.workspace.trees import Origin

MAX_OUTPUT_BYTES = 32_000
WORKSPACE = "/workspace"
RUNTIME_FOLDER = "/ksi-runtime"


@dataclass(frozen=True)
class Mount:
    """A host file or folder that the sandbox sees, read-only, at `target`."""

    source: str
    target: str


@dataclass(frozen=True)
class SandboxSpec:
    """What a task needs of its sandbox. Commands start in `workdir`, by default `repo/`."""

    network: bool = False
    mounts: tuple[Mount, ...] = ()
    runtime_mounts: tuple[Mount, ...] = ()
    """What the runtime brings, such as an agent's program. The setup does not see these.

    Their targets are relative to the sandbox's `runtime_folder`.
    """
    env: Mapping[str, str] = field(default_factory=dict)
    path: tuple[str, ...] = ()
    """Folders that come first in `PATH`."""
    workdir: str | None = None
    setup: str | None = None
    """A command that installs dependencies. It runs once, with the network, and is cached."""
    setup_folder: str | Origin | None = None
    setup_files: Mapping[str, str | bytes] = field(default_factory=dict)
    """With `setup_folder`, what `repo/` holds while the setup runs."""

    image: str | None = None
    """With an image or a Dockerfile, the sandbox is a container."""
    dockerfile: str | None = None
    """The path of a Dockerfile, whose folder is the build context. `image` wins over it."""
    build_timeout_sec: float = 1800.0
    use_image_workdir: bool = False
    """Without a `workdir`, start in the image's own working folder instead of `repo/`."""
    user: str | None = None
    """Who runs commands in a container. By default, the image's user."""
    workspace_target: str = WORKSPACE
    """Where a container mounts the workspace. It hides what the image has there."""
    platform: str | None = None
    cpus: float | None = None
    memory_mb: int | None = None

    @property
    def needs_container(self) -> bool:
        return bool(self.image or self.dockerfile)

    @property
    def all_mounts(self) -> tuple[Mount, ...]:
        """Both kinds of mount, each at its absolute path in an isolated sandbox."""
        placed = (Mount(it.source, f"{RUNTIME_FOLDER}/{it.target}") for it in self.runtime_mounts)
        return (*self.mounts, *placed)


@dataclass(frozen=True)
class CommandResult:
    """How a command ended.

    Each stream is its bounded head and tail. A command that timed out has exit code 124.
    """

    exit_code: int
    stdout: str
    stderr: str
    timed_out: bool = False

    @property
    def output(self) -> str:
        return "\n".join(text.rstrip("\n") for text in (self.stdout, self.stderr) if text)


class Sandbox(Protocol):
    """A started sandbox. Files and background processes last until it is closed.

    Relative paths start at `workdir`. A dead sandbox raises `SandboxError`, and a file that
    cannot be read or written raises `SandboxFileError`.
    """

    workspace: str
    """The workspace folder, as commands see it."""
    workdir: str
    """Where each command starts."""
    runtime_folder: str = RUNTIME_FOLDER
    """Where commands see the spec's `runtime_mounts`."""

    def run(
        self,
        command: str,
        *,
        timeout_sec: float,
        max_output_bytes: int = MAX_OUTPUT_BYTES,
        until: Callable[[], bool] | None = None,
    ) -> CommandResult:
        """Run a shell command with no standard input. On timeout its children end too.

        `until` is asked several times a second. Once it is true, the command ends as on timeout.
        """

    def read(self, path: str, *, max_bytes: int) -> bytes:
        """Return a regular file's content. A larger file is an error."""

    def write(self, path: str, data: bytes) -> None:
        """Write a file, and create the folders above it."""

    def copy_in(self, source: Path, destination: str) -> None:
        """Copy a host folder's content into a folder of the sandbox."""

    def copy_out(self, source: str, destination: Path) -> None:
        """Copy a folder's content to the host, without special files or links that escape."""

    def as_user(self, user: str | None) -> "Sandbox":
        """A second way into this container, as `user` or else the image's own. Containers only.

        Closing it ends the processes that it started, and leaves the container running.
        """

    def close(self) -> None:
        """End every process. Safe to call twice, and from another thread."""

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()


class SandboxFactory(Protocol):
    def __call__(self, workspace: Path, spec: SandboxSpec | None = None) -> Sandbox:
        """Start a sandbox that can write to `workspace`, a host folder that holds `repo/`."""

    def check(self, spec: SandboxSpec) -> None:
        """Raise `SandboxUnavailable`, with the remedy, if such a sandbox cannot start here."""
