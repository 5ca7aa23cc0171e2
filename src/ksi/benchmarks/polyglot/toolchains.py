"""Finds the host's toolchains, and the least that a sandbox must see to use them."""

import shutil
import subprocess
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from ksi.errors import SandboxUnavailable
from ksi.sandbox import host

_PROGRAMS = {
    "cpp": ("c++", "cmake", "make"),
    "go": ("go",),
    "java": ("javac", "gradle"),
    "javascript": ("node",),
    "rust": ("rustc",),
}
# What is on the path may be a version manager's shim, which knows the real prefix.
_ASK_PREFIX = {
    "go": ("env", "GOROOT"),
    "node": ("-p", "path.resolve(process.execPath, '../..')"),
    "rustc": ("--print", "sysroot"),
}
# Never a whole prefix: its top, etc/ and share/ are where settings and credentials lie.
_PARTS = (
    *("bin", "lib", "lib64", "libexec", "include", "*-linux-gnu", "share/cmake*"),
    *("src", "pkg", "go.env", "VERSION", "conf", "release"),
)
_PYTEST_MODULES = ("pytest", "_pytest", "py", "pluggy", "iniconfig", "packaging", "pygments")


@dataclass(frozen=True)
class Toolchain:
    """The paths to show, each at its own place, and the variables that lead to them."""

    paths: tuple[Path, ...] = ()
    env: dict[str, str] = field(default_factory=dict)


def find(language: str) -> Toolchain:
    """As much of the toolchain as the host has. A trial in the sandbox tells if it is enough."""
    if language not in _PROGRAMS:
        return _pytest()
    found = [(name, shutil.which(name)) for name in _PROGRAMS[language]]
    prefixes = [_prefix(name, program) for name, program in found if program]
    # A conda environment keeps its programs' shared libraries further up.
    above = [it for prefix in prefixes for it in prefix.parents if (it / "conda-meta").is_dir()]
    paths = [path for prefix in prefixes for part in _PARTS for path in prefix.glob(part)]
    paths += [it / "lib" for it in above]
    own = [str(prefix / "bin") for prefix in prefixes]
    search = [it for it in own if it not in host.SYSTEM_PATH] + host.with_python(host.SYSTEM_PATH)
    return Toolchain(_outermost(paths), {"PATH": ":".join(dict.fromkeys(search))})


@cache
def _prefix(name: str, program: str) -> Path:
    prefix = Path(_ask(program, _ASK_PREFIX[name])) if name in _ASK_PREFIX else Path()
    prefix = prefix.resolve() if prefix.is_absolute() else Path(program).resolve().parent.parent
    if prefix in (Path.home().resolve(), Path.home().resolve() / ".local"):
        raise SandboxUnavailable(
            f"{program} is installed straight into {prefix}, which no sandbox may see. "
            "Put one that has a folder of its own first on PATH, or pass --sandbox docker."
        )
    return prefix


def _ask(program: str, arguments: tuple[str, ...]) -> str:
    try:
        done = subprocess.run(
            [program, *arguments], capture_output=True, text=True, timeout=120, cwd="/", input=""
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.strip()


def _pytest() -> Toolchain:
    """The sandbox's Python is the one that runs KSI, so it can use the same pytest."""
    specs = filter(None, map(find_spec, _PYTEST_MODULES))
    files = [Path(spec.origin) for spec in specs if spec.origin]
    paths = [file.parent if file.stem == "__init__" else file for file in files]
    # Some versions of pytest look up the versions of these packages as they start.
    paths += [it for path in paths for it in path.parent.glob(f"{path.stem}-*.dist-info")]
    folders = dict.fromkeys(str(path.parent) for path in paths)
    return Toolchain(_outermost(paths), {"PYTHONPATH": ":".join(folders)})


def _outermost(paths: list[Path]) -> tuple[Path, ...]:
    """Without those that another one holds, or that every sandbox sees."""
    holders = {*paths, Path("/usr")}
    return tuple(sorted({it for it in paths if it.exists() and holders.isdisjoint(it.parents)}))
