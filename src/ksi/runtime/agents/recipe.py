"""What KSI must know of a command-line agent in order to install it and run it."""

import logging
import re
import shutil
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from filelock import FileLock

from ksi.config.machine import cache_folder
from ksi.errors import InputError
from ksi.sandbox.base import CommandResult, Mount, Sandbox
from ksi.text import clip
from ksi.text.redaction import scrub

log = logging.getLogger(__name__)

_PROGRESS_SEC = 15
_EXACT_VERSION = re.compile(r"v?(\d+(\.\d+)+[\w.+-]*)")


@dataclass(frozen=True)
class Program:
    """An installed agent. The sandbox gets `folder`, which holds `path` or is the same."""

    folder: Path
    path: Path


@dataclass(frozen=True)
class Package(ABC):
    """An agent's package. `version` is the one that the recipe was tested with."""

    name: str
    version: str

    @abstractmethod
    def install_command(self, version: str, folder: Path) -> list[str]:
        """The command that installs the package. It runs on the host, so runs none of its code."""

    @abstractmethod
    def find(self, path: Path) -> Program | None:
        """The program in an installation, given the installation's folder or its launcher."""

    def folder_for(self, version: str) -> Path:
        return cache_folder() / "agents" / re.sub(r"[^\w.-]+", "-", self.name).strip("-") / version

    def get(self, version: str | None = None, path: str | None = None) -> Program:
        """The copy at `path`, or else `version` in the cache, which is installed on first use."""
        if path and version:
            raise InputError("give --agent-path or --agent-version, not both")
        place = Path(path).resolve() if path else self._installed(version or self.version)
        if not (program := place.exists() and self.find(place)):
            remedy = "" if path else ". Try another --agent-version"
            raise InputError(f"{place} holds no {self.name} that runs on this machine{remedy}")
        return program

    def _installed(self, asked: str) -> Path:
        if not (exact := _EXACT_VERSION.fullmatch(asked.strip())):
            raise InputError(
                f"--agent-version must be an exact version, such as {self.version}: got {asked!r}"
            )
        folder = self.folder_for(exact[1])
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{folder}.lock"):
                if not folder.exists():
                    self._install(exact[1], folder)
        except OSError as error:
            raise InputError(f"cannot install {self.name} in {folder}: {error}") from error
        return folder

    def _install(self, version: str, folder: Path) -> None:
        """Only a whole installation gets the folder's name."""
        partial = Path(f"{folder}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        title = f"{self.name} {version}"
        log.info("installing %s in %s; this is done once", title, folder)
        try:
            _run_installer(self.install_command(version, partial), partial, title)
            if not self.find(partial):
                raise InputError(f"{title} has no program for this machine")
            partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)


@dataclass(frozen=True)
class NpmPackage(Package):
    """An npm package that brings a native program, so that the sandbox needs no Node.js.

    `program` is a glob for it below `node_modules`. If it needs files around it, `levels` says how
    many folders above it the sandbox gets.
    """

    program: str
    levels: int = 0

    def install_command(self, version: str, folder: Path) -> list[str]:
        if not shutil.which("npm"):
            raise InputError(
                f"installing {self.name} needs npm. Install Node.js, or pass --agent-path"
            )
        flags = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
        return ["npm", "install", *flags, "--prefix", str(folder), f"{self.name}@{version}"]

    def find(self, path: Path) -> Program | None:
        if path.is_file() and _is_native(path):
            has_its_folders = self.levels and path.match(self.program)
            return Program(path.parents[self.levels - 1] if has_its_folders else path, path)
        # A launcher lies in the package's bin/. The program's package is beside it or inside it.
        root = path if path.is_dir() else path.parent.parent
        places = (root / "node_modules", root.parent.parent, root)
        found = sorted(file for place in places for file in place.glob(self.program))
        return next((self.find(file) for file in found if _is_native(file)), None)


@dataclass(frozen=True)
class PipPackage(Package):
    """A Python package, which runs on KSI's own Python. `module` is the name to import."""

    module: str

    def folder_for(self, version: str) -> Path:
        return super().folder_for(f"{version}-{sys.implementation.cache_tag}")

    def install_command(self, version: str, folder: Path) -> list[str]:
        pip = [sys.executable, "-m", "pip", "install", "--only-binary=:all:", "--no-user"]
        return [*pip, "--quiet", "--target", str(folder), f"{self.name}=={version}"]

    def find(self, path: Path) -> Program | None:
        environment = path if path.is_dir() else path.parent.parent
        packages = environment / "lib/python{}.{}/site-packages".format(*sys.version_info)
        found = (it for it in (path, packages) if (it / self.module).is_dir())
        return next((Program(folder, folder) for folder in found), None)


def _run_installer(command: list[str], folder: Path, title: str) -> None:
    started = time.monotonic()
    with subprocess.Popen(
        command,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        umask=0o022,  # A container's user must be able to read the files.
    ) as process:
        while True:
            try:
                said, _ = process.communicate(timeout=_PROGRESS_SEC)
                break
            except subprocess.TimeoutExpired:
                log.info("still installing %s, after %.0f s", title, time.monotonic() - started)
    if process.returncode:
        raise InputError(f"cannot install {title}:\n{clip(scrub(said.strip()), 1500)}")


def _is_native(path: Path) -> bool:
    """Whether the file is an executable of Linux or macOS, and not a script."""
    with path.open("rb") as file:
        return file.read(4) in (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")


@dataclass(frozen=True)
class Launch:
    """The surroundings of one start of an agent. Paths are those that the sandbox sees."""

    sandbox: Sandbox
    program: str
    """Where the recipe's package lies: an executable, or a folder of Python packages."""
    python: str
    """A command that starts KSI's own Python, which works in any image."""
    home: str
    """A folder for the agent's settings and logs. It is no part of the graded change."""
    url: str
    """The proxy's address, without `/v1`."""
    model: str
    protocol: str
    """The one of the recipe's protocols that suits the model best."""
    reasoning_effort: str
    continues: bool
    """The task sent the agent back, and its standard input holds only the objection."""
    provider: str = ""


@dataclass(frozen=True)
class Ending:
    answer: str
    stop_reason: str = "finished"


class Recipe(ABC):
    """Subclass it, and register `RuntimeSpec.for_agent(name, YourRecipe)`."""

    protocols: ClassVar[tuple[str, ...]] = ("chat", "responses", "messages")
    """Those of Chat Completions, OpenAI Responses and Anthropic Messages that the agent speaks."""
    package: ClassVar[Package | None] = None
    instruction_file: ClassVar[str | None] = None
    """The file in `Launch.home` that gets the lessons. Without one, they precede the prompt."""
    can_continue: ClassVar[bool] = False
    """Whether `command` heeds `Launch.continues`. If not, a sent-back agent starts anew."""
    own_prompt_tokens: ClassVar[int] = 0
    """About how long its instructions and tools are, for the forecast of a run's cost."""

    def __init__(self, args: Namespace) -> None:
        self.args = args

    def program(self) -> Program | None:
        """Install the agent if need be."""
        chosen = self.args.agent_version, self.args.agent_path
        return self.package.get(*chosen) if self.package else None

    def mounts(self) -> tuple[Mount, ...]:
        """Further files that the agent needs, with targets under `sandbox.runtime_folder`."""
        return ()

    @abstractmethod
    def command(self, launch: Launch) -> str:
        """The shell command that does the task. It gets the prompt on its standard input."""

    def version_command(self, launch: Launch) -> str | None:
        """A command that prints the version, and so shows that the agent can start."""
        return f"{launch.program} --version" if self.package else None

    def variables(self, launch: Launch) -> dict[str, str]:
        """Set beside the base URLs and dummy keys of both providers."""
        return {}

    def tidied(self, output: str) -> str:
        """A tool's output, or a later message to the model, without the agent's bookkeeping."""
        return output

    def failed(self, output: str) -> bool:
        """Whether a tool's output tells of a failed command. Only Messages has a field for that."""
        return False

    def ending(self, result: CommandResult, last_reply: str) -> Ending:
        """Read how a command that exited with 0 ended. `last_reply` is the model's last text."""
        return Ending(result.stdout.strip())
