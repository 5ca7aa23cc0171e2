"""Finds, pulls and builds the images that containers start from."""

import hashlib
import logging
import os
import re
import shutil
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
_BASE_IMAGE = re.compile(r"^(FROM +(?:--\S+ +)*)([^\s\\]+)", re.M | re.I)
_STAGE = re.compile(r"^FROM .* AS +(\S+)", re.M | re.I)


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
