"""Lets a sandbox use a toolchain of the host's, such as cargo or a virtual environment."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from ksi.errors import InputError
from ksi.sandbox.base import Mount, SandboxSpec

# Not the whole folder, which may also hold credentials, as ~/.cargo does, or be the home itself.
_PARTS = ("bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg")
_PARTS_OF_ITS_OWN_FOLDER = ("share", "conf", "release", "jmods", "ssl")
_PARTS_OF_GO = ("pkg", "src", "go.env", "VERSION")
_ASK_SEC = 60
# Python's tools are not here: a setup installs those, and the user's hold a copy of the code.
_NEEDED_BY = {
    **{name: (name,) for name in ("cargo", "rustc", "go", "node", "deno", "bun", "java", "javac")},
    **{name: (name,) for name in ("uv", "ruby", "php", "dotnet", "zig", "swift", "cmake")},
    **{name: (name, "node") for name in ("npm", "npx", "yarn", "pnpm", "corepack")},
    **{name: (name, "java") for name in ("mvn", "gradle", "sbt")},
    **dict.fromkeys(("mvnw", "gradlew"), ("java",)),
    "bundle": ("bundle", "ruby"),
}


def with_toolchains(spec: SandboxSpec, names: Iterable[str], *, mounted: bool) -> SandboxSpec:
    """Add toolchains to a spec, each named as a program on `PATH`, or by its path or folder."""
    folders = [folder for name in names for folder in _program_folders(name, os.environ["PATH"])]
    parts = dict.fromkeys(str(part) for folder in folders for part in _parts_beside(folder))
    mounts = tuple(Mount(part, part) for part in parts if mounted)
    path = tuple(dict.fromkeys(map(str, folders)))
    return replace(spec, mounts=spec.mounts + mounts, path=spec.path + path)


def toolchains_for(*commands: str) -> list[str]:
    """The compilers and package managers that these commands name and a sandbox would lack."""
    words: list[str] = []
    for command in commands:
        lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
        with suppress(ValueError):  # The shell will report the open quotation mark.
            words += (part.removeprefix("./") for word in lexer for part in word.split())
    names = dict.fromkeys(name for word in words for name in _NEEDED_BY.get(word, ()))
    return [it for it in names if (found := shutil.which(it)) and not _works_as_it_is(Path(found))]


def _works_as_it_is(program: Path) -> bool:
    """A sandbox has all of /usr, but not the settings of a version manager."""
    is_shown = all(
        it.is_relative_to("/usr") for it in (program.parent.resolve(), program.resolve())
    )
    return is_shown and _behind_version_manager(program) == program


@cache
def _program_folders(name: str, search_path: str) -> tuple[Path, ...]:
    """The folder of the program, then those that its links and its interpreter lead to."""
    given = Path(name).expanduser().absolute()
    if found := shutil.which(os.path.expanduser(name), path=search_path):  # noqa: PTH111
        program = _behind_version_manager(Path(found).absolute())
        folders = [program.parent, _bin_above(program.resolve())]
    elif given.is_dir():
        folders = [given / "bin" if (given / "bin").is_dir() else given]
        if (folders[0] / "rustup").exists():
            folders = [_behind_version_manager(folders[0] / "cargo").parent]
    else:
        raise InputError(f"the toolchain {name!r} is neither a program on your PATH nor a folder")
    pythons = [it / "python" for it in folders if (it.parent / "pyvenv.cfg").exists()]
    folders += [link.parent for python in pythons for link in _links_from(python)]
    for folder in folders:
        if Path.home().is_relative_to(folder):
            raise InputError(f"the toolchain {name!r} would show all of {folder} to the agent")
    return tuple(folder for folder in dict.fromkeys(folders) if not _is_system(folder))


def _behind_version_manager(program: Path) -> Path:
    """A shim needs its manager and the manager's settings, so the real program takes its place."""
    manager = None
    if program.name != "rustup" and (rustup := program.with_name("rustup")).exists():
        manager = rustup if rustup.samefile(program) else None
    elif program.parent.name == "shims":
        root = program.parent.parent
        name = root.name.lstrip(".")
        manager = Path(shutil.which(name) or root / "bin" / name)
    if manager is None:
        return program
    try:
        answer = subprocess.run(
            [manager, "which", program.name],
            capture_output=True,
            text=True,
            timeout=_ASK_SEC,
            check=True,
        )
    except (OSError, subprocess.SubprocessError) as error:
        raise InputError(
            f"`{manager} which {program.name}` failed. Name the toolchain by its own folder"
        ) from error
    return Path(answer.stdout.strip())


def _bin_above(program: Path) -> Path:
    """A script such as npm lies deep inside the installation whose `bin` links to it."""
    for folder in program.parents:
        if folder.name == "lib" and (folder.parent / "bin").is_dir():
            return folder.parent / "bin"
    return program.parent


def _links_from(path: Path) -> Iterator[Path]:
    seen = set()
    while path.is_symlink() and path not in seen:
        seen.add(path)
        path = Path(os.path.normpath(path.parent / path.readlink()))
        yield path
    yield path.resolve()


def _parts_beside(folder: Path) -> list[Path]:
    root, home = folder.parent, Path.home()
    if folder.name != "bin" or root == home:
        return [folder]
    names = [*_PARTS]
    if root != home / ".local":
        names += _PARTS_OF_ITS_OWN_FOLDER
    if (root / "pkg/tool").is_dir():
        names += _PARTS_OF_GO
    parts = [root / name for name in names if (root / name).exists()]
    if (conf := root / "conf") in parts and (conf / "settings.xml").exists():
        # Maven's settings may hold passwords. Debian's folder is a link to /etc, shown already.
        parts.remove(conf)
        if not conf.is_symlink():
            parts += [each for each in conf.iterdir() if each.name != "settings.xml"]
    return parts


def _is_system(folder: Path) -> bool:
    return str(folder) in ("/bin", "/usr/bin", "/usr/local/bin")
