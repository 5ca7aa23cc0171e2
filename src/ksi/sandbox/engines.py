"""The command line that Docker and Podman share, and the images that they pull and build."""

import hashlib
import json
import logging
import os
import re
import secrets
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ksi.errors import InputError, SandboxError, SandboxUnavailable
from ksi.sandbox.base import SandboxSpec
from ksi.text import clip, digest
from ksi.workspace.temporary import is_alive, machine_id, temporary_folder

log = logging.getLogger(__name__)

_PROBE_SEC = 60
_COMMAND_SEC = 300
_DOCKER_LIMITS = {"memory": "MemoryLimit", "cpu": "CpuCfsQuota", "pids": "PidsLimit"}

DEFAULT_IMAGE = "python:3.12-bookworm"
_BASE_IMAGE = re.compile(r"^(FROM +(?:--\S+ +)*)([^\s\\]+)", re.M | re.I)
_STAGE = re.compile(r"^FROM .* AS +(\S+)", re.M | re.I)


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


class Images:
    """Makes each image once, however many threads ask for it."""

    def __init__(self, engine: Engine, default: str | None) -> None:
        self._engine = engine
        self._default = default or DEFAULT_IMAGE
        self._locks: dict[object, threading.Lock] = {}
        self._names: dict[object, str] = {}

    def of(self, spec: SandboxSpec) -> str:
        """The name of the spec's image, which the engine now holds."""
        if spec.dockerfile and not spec.image:
            dockerfile = Path(spec.dockerfile).resolve()
            return self._once((dockerfile, spec.platform), lambda: self._build(dockerfile, spec))
        name = spec.image or self._default
        return self._once((name, spec.platform), lambda: self._pull(name, spec))

    def id_of(self, name: str) -> str:
        return self._once(name, lambda: self._id(name) or "")

    def holds(self, name: str) -> bool:
        return bool(self._id(name))

    def is_at_hand(self, spec: SandboxSpec) -> bool:
        """Whether the image needs no pull. Of the many that tasks name, only one is looked up."""
        if spec.dockerfile and not spec.image:
            return False
        name = spec.image or self._default
        key = ("at hand", bool(spec.image))
        return self._once(key, lambda: name if self.holds(name) else "") == name

    def _once(self, key: object, make: Callable[[], str]) -> str:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._names:
                self._names[key] = make()
            return self._names[key]

    def _id(self, name: str) -> str | None:
        try:
            return self._engine.call("image", "inspect", "--format={{.Id}}", "--", name)
        except SandboxError:
            return None

    def _pull(self, name: str, spec: SandboxSpec) -> str:
        if self.holds(name):
            return name
        if name.startswith("localhost/"):
            raise SandboxError(f"{self._engine.program} holds no image {name}. Build or load it.")
        log.info("pulling the image %s", name)
        words = ["pull", "--quiet", *platform_flag(spec), "--", _qualified(name)]
        self._engine.call(*words, timeout_sec=spec.build_timeout_sec)
        return _qualified(name)

    def _build(self, dockerfile: Path, spec: SandboxSpec) -> str:
        with tempfile.TemporaryDirectory(prefix="ksi-") as bare:
            # The other files in its folder then neither go to the engine nor cause a new build.
            if not reads_its_folder(dockerfile):
                dockerfile = Path(shutil.copy(dockerfile, bare))
            content = digest(dockerfile.name, _folder_digest(dockerfile.parent), spec.platform)
            name = f"localhost/ksi-build:{content[:32]}"
            if not self.holds(name):
                log.info("building the image %s", name)
                recipe, text = Path(bare, dockerfile.name), self._with_registries(dockerfile)
                recipe.unlink(missing_ok=True)
                recipe.write_bytes(os.fsencode(text))
                # Engines look for this file beside the Dockerfile.
                if (ignore := Path(f"{dockerfile}.dockerignore")).is_file():
                    shutil.copy(ignore, bare)
                self._build_as(name, recipe, dockerfile.parent, spec)
        return name

    def _with_registries(self, dockerfile: Path) -> str:
        """The Dockerfile's text, in which each base image that must be pulled has its full name."""
        text = os.fsdecode(dockerfile.read_bytes())
        stages = {"scratch", *map(str.lower, _STAGE.findall(text))}

        def in_full(match: re.Match[str]) -> str:
            start, image = match.groups()
            stays = image.lower() in stages or "$" in image or self.holds(image)
            return start + (image if stays else _qualified(image))

        return _BASE_IMAGE.sub(in_full, text)

    def _build_as(self, name: str, dockerfile: Path, context: Path, spec: SandboxSpec) -> None:
        words = ["build", "--force-rm", f"--tag={name}", f"--file={dockerfile}"]
        words += [*platform_flag(spec), str(context)]
        self._engine.call(*words, timeout_sec=spec.build_timeout_sec)


def reads_its_folder(dockerfile: Path) -> bool:
    try:
        text = dockerfile.read_text(errors="replace")
    except OSError as error:
        raise InputError(f"Cannot read {dockerfile}: {error.strerror}") from error
    return bool(re.search(r"^\s*(COPY|ADD)\b|--mount", text, re.I | re.M))


def platform_flag(spec: SandboxSpec) -> list[str]:
    return [f"--platform={spec.platform}"] if spec.platform else []


def _qualified(name: str) -> str:
    """Unlike Docker, Podman assumes no registry for a short name."""
    first, slash, _ = name.partition("/")
    names_registry = slash and (first == "localhost" or "." in first or ":" in first)
    return name if names_registry else f"docker.io/{name}"


def _folder_digest(folder: Path) -> str:
    parts: list[object] = []
    try:
        for path in sorted(folder.rglob("*")):
            parts += [os.fsencode(path.relative_to(folder)).hex(), path.lstat().st_mode & 0o170100]
            if path.is_symlink():
                parts.append(bytes(path.readlink()).hex())
            elif path.is_file():
                with path.open("rb") as file:
                    parts.append(hashlib.file_digest(file, "sha256").hexdigest())
    except OSError as error:
        raise InputError(f"Cannot read the build context {folder}: {error}") from error
    return digest(*parts)
