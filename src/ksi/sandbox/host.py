"""What the back ends that run the host's own programs take from the host."""

import os
import platform
import sys
from functools import cache
from pathlib import Path

PYTHON_NAMES = ("python", "python3")
_PROXIES = ("http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy")
PROXY_VARIABLES = (*_PROXIES, *map(str.upper, _PROXIES))
SYSTEM_PATH = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"]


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
    """What is installed without root lands in the home's `.local`, and is found there."""
    return {
        "PATH": ":".join(dict.fromkeys([f"{home}/.local/bin", *path])),
        "NPM_CONFIG_PREFIX": f"{home}/.local",
        "HOME": home,
        "TMPDIR": temporary,
        "LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
        "TERM": "dumb",
        "PYTHONHASHSEED": "0",
    }
