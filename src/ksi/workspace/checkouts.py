"""What git knows of the user's checkout: its files on disk, and those of a commit."""

import logging
import os
import stat
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ksi.errors import WorkspaceError
from ksi.workspace import git
from ksi.workspace.ignored import lines_of

log = logging.getLogger(__name__)

_SUBMODULE = 0o160000
LFS_POINTER = b"version https://git-lfs.github.com/spec/"


class Committed(NamedTuple):
    """A file of a commit. `repository` is the git folder that holds its content."""

    mode: int
    size: int
    object_id: str
    repository: Path


def root_of(folder: Path) -> Path | None:
    """The checkout that `folder` is part of. A folder that git ignores is part of none."""
    root = next((each for each in (folder, *folder.parents) if has_git(each)), None)
    if root not in (None, folder) and git.in_checkout(folder, "check-ignore", ".", fine=(0, 1)):
        return root if tracked(folder) else None
    return root


def tracked(folder: Path) -> set[str]:
    """The files that git tracks, those of submodules included."""
    return set(_paths(git.in_checkout(folder, "ls-files", "-z", "--recurse-submodules")))


def listing(folder: Path) -> tuple[set[str], dict[str, Committed]]:
    """The files that git tracks or would track, and those of submodules that are not on disk."""
    names: set[str] = set()
    absent: dict[str, Committed] = {}
    submodules = {}
    for line in _paths(git.in_checkout(folder, "ls-files", "-z", "--stage")):
        details, _, path = line.partition("\t")
        mode, object_id, _ = details.split()
        names.add(path)
        if int(mode, 8) == _SUBMODULE:
            submodules[path] = object_id
    others = _paths(git.in_checkout(folder, "ls-files", "-z", "--others", "--exclude-standard"))
    names.update(each.rstrip("/") for each in others)
    # Among the others, git lists a nested repository as a folder.
    for path in [*submodules, *(each.rstrip("/") for each in others if each.endswith("/"))]:
        if has_git(folder / path):
            inner_names, inner_absent = listing(folder / path)
            names.update(f"{path}/{name}" for name in inner_names)
        else:
            inner_absent = _submodule_files(folder, path, submodules[path])
        absent |= {f"{path}/{name}": file for name, file in inner_absent.items()}
    return names, absent


def resolve_commit(folder: Path, name: str) -> str:
    words = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
    if not (found := git.in_checkout(folder, *words, fine=(0, 1))):
        raise WorkspaceError(f"the repository has no commit {name!r}")
    return found.decode().strip()


def files_at(folder: Path, commit: str) -> dict[str, Committed]:
    """The files of a commit below `folder`, which may also be a git folder."""
    require_content(folder, commit)
    files: dict[str, Committed] = {}
    for line in _paths(git.in_checkout(folder, "ls-tree", "-r", "-z", "--long", commit)):
        details, _, path = line.partition("\t")
        mode, _, object_id, size = details.split()
        if int(mode, 8) == _SUBMODULE:
            inner = _submodule_files(folder, path, object_id)
            files |= {f"{path}/{name}": file for name, file in inner.items()}
        else:
            kind = stat.S_IFMT(int(mode, 8))
            permissions = 0 if kind == stat.S_IFLNK else int(mode, 8) & 0o755
            files[path] = Committed(kind | permissions, int(size), object_id, folder)
    return files


def require_content(folder: Path, commit: str, count: int = 1) -> None:
    """Raise a `WorkspaceError` if a partial clone lacks files of the `count` commits up to this.

    Git would fetch them one by one, into the user's clone.
    """
    if not _is_partial_clone(folder):
        return
    words = ("rev-list", "--objects", "--missing=print", f"--max-count={count}", commit, "--")
    if missing := git.in_checkout(folder, *words).count(b"\n?"):
        raise WorkspaceError(
            f"it is a partial clone, and lacks {missing:,} of the objects that are needed. "
            "To fetch them at once, run there: git fetch --refetch --no-filter"
        )


@cache
def _is_partial_clone(folder: Path) -> bool:
    keys = r"^(remote\..*\.promisor|extensions\.partialclone)$"
    return bool(git.in_checkout(folder, "config", "--get-regexp", keys, fine=(0, 1)))


def contents(files: dict[str, Committed]) -> Iterator[tuple[str, bytes]]:
    """Yield each file's path and content. A Git LFS file that the clone lacks stays a pointer."""
    for repository in {file.repository for file in files.values()}:
        with git.start_in_checkout(repository, "cat-file", "--batch") as process:
            assert process.stdin and process.stdout
            for path, file in files.items():
                if file.repository != repository:
                    continue
                process.stdin.write(f"{file.object_id}\n".encode())
                process.stdin.flush()
                if b" blob " not in process.stdout.readline():
                    raise WorkspaceError(f"git cannot read {path!r} in {repository}")
                data = process.stdout.read(file.size + 1)[:-1]
                yield path, _from_lfs(repository, data) if data.startswith(LFS_POINTER) else data


def _from_lfs(repository: Path, pointer: bytes) -> bytes:
    name = pointer.partition(b"\noid sha256:")[2][:64].decode(errors="replace")
    stored = _common_folder(repository) / "lfs/objects" / name[:2] / name[2:4] / name
    return stored.read_bytes() if name.isalnum() and stored.is_file() else pointer


def _common_folder(folder: Path) -> Path:
    return folder / os.fsdecode(git.in_checkout(folder, "rev-parse", "--git-common-dir")).strip()


def inherited_patterns(root: Path, folder: Path) -> list[str]:
    """The ignore patterns from outside `folder` that hold inside it, as seen from there."""
    exclude = git.in_checkout(root, "rev-parse", "--git-path", "info/exclude")
    sources = [(root, root / os.fsdecode(exclude).strip())]
    above = [each for each in reversed(folder.parents) if each.is_relative_to(root)]
    sources += [(each, each / ".gitignore") for each in above]
    patterns = []
    for base, file in sources:
        for line in lines_of(file.read_bytes()) if file.is_file() else ():
            if pattern := _seen_from(folder.relative_to(base).parts, line):
                patterns.append(pattern)
    return patterns


def _seen_from(parts: tuple[str, ...], line: str) -> str | None:
    """The pattern for a subfolder. None if it names something outside that folder."""
    pattern = line.removeprefix("!")
    if not pattern.strip() or line.startswith("#"):
        return None
    if "/" not in pattern.rstrip("/"):
        return line
    globs = pattern.lstrip("/").split("/")
    for part in parts:
        if globs[0] == "**":
            break
        if not fnmatchcase(part, globs.pop(0)) or not any(globs):
            return None
    return f"{line.removesuffix(pattern)}/{'/'.join(globs)}"


def _submodule_files(folder: Path, path: str, commit: str) -> dict[str, Committed]:
    """From whichever clone of a submodule holds the commit. A new worktree has none of its own."""
    clones = [folder / path] if has_git(folder / path) else []
    for clone in (*clones, *_git_folders_in(_common_folder(folder) / "modules")):
        found = git.in_checkout(clone, "rev-list", "--ignore-missing", "--no-walk", commit, "--")
        if found:
            return files_at(clone, commit)
    log.warning(
        "the submodule %s of %s is left out, because it was never fetched. "
        "To get it, run `git submodule update --init --recursive` there",
        path,
        folder,
    )
    return {}


def _git_folders_in(folder: Path) -> Iterator[Path]:
    for parent, subfolders, names in os.walk(folder):
        if "HEAD" in names and "objects" in subfolders:
            subfolders.clear()
            yield Path(parent)


def has_git(folder: Path) -> bool:
    return (folder / ".git").is_file() or (folder / ".git/objects").is_dir()


def _paths(listed: bytes) -> list[str]:
    return [os.fsdecode(name) for name in listed.split(b"\0") if name]
