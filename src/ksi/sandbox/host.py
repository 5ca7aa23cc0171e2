"""What sandboxes take from the host: its programs, its Python and a clean environment."""

import os
import platform
import re
import sys
from functools import cache
from pathlib import Path
from shlex import join

from ksi.sandbox.base import Mount

PYTHON_NAMES = ("python", "python3")
_PROXIES = ("http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy")
PROXY_VARIABLES = (*_PROXIES, *map(str.upper, _PROXIES))
SYSTEM_PATH = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"]

_PYTHON_TARGET = "python"
_LOADER = re.compile(r"ld-.*\.so.*")
_LIBRARY = re.compile(r"ld-.*\.so.*|libc[.-].*|libpython.*")


@cache
def base_python() -> Path:
    """The interpreter that runs KSI, outside any virtual environment."""
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    installed = Path(sys.base_prefix, "bin", f"python{version}")
    return (installed if installed.exists() else Path(sys.executable)).resolve()


def identity() -> str:
    """Changes when what was installed for this Python may no longer work."""
    return f"{base_python()} {sys.version} {platform.machine()}"


def system_path() -> list[str]:
    """The usual folders, then those of toolchains that lie elsewhere under /usr, as Go does."""
    known = [*os.get_exec_path(), "/usr/local/go/bin"]
    return [*SYSTEM_PATH, *(it for it in known if it.startswith("/usr/") and Path(it).is_dir())]


def with_python(folders: list[str]) -> list[str]:
    """A search path on which `pip` and the like belong to the base interpreter."""
    own = str(base_python().parent)
    return folders if own in folders else [own, *folders]


def clean_environment(*, path: list[str], home: str, temporary: str) -> dict[str, str]:
    """A sandbox's variables. What is installed without root goes to the home's `.local`."""
    return {
        "PATH": ":".join(dict.fromkeys([f"{home}/.local/bin", *path])),
        "NPM_CONFIG_PREFIX": f"{home}/.local",
        "HOME": home,
        "TMPDIR": temporary,
        "LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
        "TERM": "dumb",
        "PYTHONHASHSEED": "0",
    }


def python_mounts() -> tuple[Mount, ...]:
    """The `runtime_mounts` that `python_command` needs."""
    paths = {base_python(), Path(os.__file__).resolve().parent, *_library_folders()}
    outermost = sorted(path for path in paths if not paths.intersection(path.parents))
    return tuple(Mount(str(path), f"{_PYTHON_TARGET}{path}") for path in outermost)


def python_command(runtime_folder: str) -> str:
    """Starts KSI's own Python in any Linux image, with its standard library alone.

    The host's own loader and libraries take the place of the image's, which may be older or musl.
    """
    root = f"{runtime_folder}/{_PYTHON_TARGET}"
    words = [f"{root}{base_python()}", "-I", "-S"]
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
