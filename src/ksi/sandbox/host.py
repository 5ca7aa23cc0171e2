"""What the back ends that run the host's own programs take from the host."""

import sys
from pathlib import Path

PYTHON_NAMES = ("python", "python3")
SYSTEM_PATH = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"]


def base_python() -> Path:
    """The interpreter that runs KSI, outside any virtual environment."""
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    installed = Path(sys.base_prefix, "bin", f"python{version}")
    return (installed if installed.exists() else Path(sys.executable)).resolve()


def with_python(folders: list[str]) -> list[str]:
    """A search path on which `pip` and the like belong to the base interpreter."""
    own = str(base_python().parent)
    return folders if own in folders else [own, *folders]


def clean_environment(*, path: list[str], home: str, temporary: str) -> dict[str, str]:
    return {
        "PATH": ":".join(dict.fromkeys(path)),
        "HOME": home,
        "TMPDIR": temporary,
        "LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
        "TERM": "dumb",
    }
