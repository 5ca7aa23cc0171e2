"""Finds, pulls and builds the images that containers start from."""

import hashlib
import json
import logging
import os
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from ksi.errors import InputError, SandboxError
from ksi.sandbox.base import SandboxSpec
from ksi.sandbox.engines import Engine
from ksi.text import digest

log = logging.getLogger(__name__)

DEFAULT_IMAGE = "python:3.12-bookworm"


class Images:
    """Makes each image once, however many threads ask for it."""

    def __init__(self, engine: Engine, default: str | None) -> None:
        self._engine = engine
        self._default = default or DEFAULT_IMAGE
        self._locks: dict[object, threading.Lock] = {}
        self._names: dict[object, str] = {}

    def of(self, spec: SandboxSpec) -> str:
        """The name of the spec's image, with its setup applied, which the engine now holds."""
        if spec.dockerfile and not spec.image:
            dockerfile = Path(spec.dockerfile).resolve()
            base = self._once((dockerfile, spec.platform), lambda: self._build(dockerfile, spec))
        else:
            name = spec.image or self._default
            base = self._once((name, spec.platform), lambda: self._pull(name, spec))
        if not spec.setup:
            return base
        return self._once((base, spec.platform, spec.setup), lambda: self._set_up(base, spec))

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
        if self._id(name):
            return name
        if name.startswith("localhost/"):
            raise SandboxError(f"{self._engine.program} holds no image {name}. Build or load it.")
        log.info("pulling the image %s", name)
        words = ["pull", "--quiet", *platform_flag(spec), "--", _qualified(name)]
        self._engine.call(*words, timeout_sec=spec.build_timeout_sec)
        return _qualified(name)

    def _build(self, dockerfile: Path, spec: SandboxSpec) -> str:
        content = digest(dockerfile.name, _folder_digest(dockerfile.parent), spec.platform)
        name = f"localhost/ksi-build:{content[:32]}"
        if not self._id(name):
            log.info("building the image %s", name)
            words = ["build", "--force-rm", f"--tag={name}", f"--file={dockerfile}"]
            words += [*platform_flag(spec), str(dockerfile.parent)]
            self._engine.call(*words, timeout_sec=spec.build_timeout_sec)
        return name

    def _set_up(self, base: str, spec: SandboxSpec) -> str:
        # With the id in the file, a base that has changed gives another name.
        base_id = (self._id(base) or "").removeprefix("sha256:")
        command = json.dumps(["/bin/sh", "-c", spec.setup])
        with tempfile.TemporaryDirectory(prefix="ksi-") as folder:
            dockerfile = Path(folder, "Dockerfile")
            dockerfile.write_text(f"# {base_id}\nFROM {base}\nRUN {command}\n")
            return self._build(dockerfile, spec)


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
