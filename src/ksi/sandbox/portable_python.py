"""KSI's own Python, mounted so that it runs in any Linux image, with or without a Python there."""

import os
import re
import sys
from functools import cache
from pathlib import Path
from shlex import join

from ksi.sandbox import host
from ksi.sandbox.base import Mount

_TARGET = "python"
_LOADER = re.compile(r"ld-.*\.so.*")
_LIBRARY = re.compile(r"ld-.*\.so.*|libc[.-].*|libpython.*")


def mounts() -> tuple[Mount, ...]:
    """The `runtime_mounts` that `command` needs."""
    paths = {host.base_python(), Path(os.__file__).resolve().parent, *_library_folders()}
    outermost = sorted(path for path in paths if not paths.intersection(path.parents))
    return tuple(Mount(str(path), f"{_TARGET}{path}") for path in outermost)


def command(runtime_folder: str) -> str:
    """Starts that Python with its standard library alone, and no setting of the sandbox's.

    The host's own loader and libraries take the place of the image's, which may be older or musl.
    """
    root = f"{runtime_folder}/{_TARGET}"
    words = [f"{root}{host.base_python()}", "-I", "-S"]
    if loader := next((path for path in _libraries() if _LOADER.fullmatch(path.name)), None):
        folders = ":".join(f"{root}{folder}" for folder in _library_folders())
        words = [f"{root}{loader}", "--library-path", folders, *words]
    return join(words)


def _library_folders() -> list[Path]:
    """Conda keeps the libraries of Python's modules in its prefix, so that comes first."""
    beside = Path(sys.base_prefix, "lib").resolve()
    own = [beside] if beside != Path("/usr/lib") and beside.is_dir() else []
    return list(dict.fromkeys([*own, *(path.parent for path in _libraries())]))


@cache
def _libraries() -> list[Path]:
    """The loader, libc and libpython of this process. Only Linux lists them."""
    maps = Path("/proc/self/maps")
    lines = maps.read_text(errors="replace").splitlines() if maps.exists() else []
    paths = {Path(line.split(maxsplit=5)[-1].removesuffix(" (deleted)")) for line in lines}
    return sorted(path for path in paths if _LIBRARY.fullmatch(path.name) and path.exists())
