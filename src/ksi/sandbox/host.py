"""What the back ends that run the host's own programs take from the host."""

import sys
from pathlib import Path

PYTHON_NAMES = ("python", "python3")
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def base_python() -> Path:
    """The interpreter that runs KSI, outside any virtual environment."""
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    installed = Path(sys.base_prefix, "bin", f"python{version}")
    return (installed if installed.exists() else Path(sys.executable)).resolve()


def clean_environment(*, path: str, home: str, temporary: str) -> dict[str, str]:
    return {
        "PATH": path,
        "HOME": home,
        "TMPDIR": temporary,
        "LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
        "TERM": "dumb",
    }
