"""Installs an agent by name into KSI's cache, or finds it under a path that the user gave."""

import logging
import re
import shutil
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from ksi.config.machine import cache_folder
from ksi.errors import InputError
from ksi.text import clip
from ksi.text.redaction import scrub

log = logging.getLogger(__name__)

_PROGRESS_SEC = 15
_EXACT_VERSION = re.compile(r"v?(\d+(\.\d+)+[\w.+-]*)")


@dataclass(frozen=True)
class Program:
    """The sandbox gets `folder`, which holds `path` or is the same."""

    folder: Path
    path: Path


@dataclass(frozen=True)
class Package(ABC):
    """An agent's package. `version` is the one that the recipe was tested with."""

    name: str
    version: str

    @abstractmethod
    def install_command(self, version: str, folder: Path) -> list[str]:
        """It must run none of the package's own code, since it runs on the host."""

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
