"""Runs git on the user's checkouts and on KSI's own repositories, but never on an agent's."""

import errno
import os
import re
import shutil
import subprocess
from pathlib import Path

from ksi.errors import WorkspaceError
from ksi.text import clip
from ksi.workspace.temporary import temporary_folder, writing_to
from ksi.workspace.trees import (
    GIT_PREFIX,
    START_NS,
    Blobs,
    Change,
    Tree,
    apply,
    diff,
    edited_paths,
    files_of,
)

# A copy of the repository has other inodes and change times, which must not make git read it all.
_CONFIG = """\
[core]
\trepositoryformatversion = 0
\tfilemode = true
\tcheckStat = minimal
\ttrustctime = false
[user]
\tname = agent
\temail = agent@localhost
[gc]
\tauto = 0
[maintenance]
\tauto = false
"""
# The commit holds each file as it is, whatever the repository's attributes would convert.
_ATTRIBUTES = "* -text -filter -ident -working-tree-encoding\n"
_DATE = f"{START_NS // 10**9} +0000"
_OWN_ENVIRONMENT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_AUTHOR_DATE": _DATE,
    "GIT_COMMITTER_DATE": _DATE,
    "LC_ALL": "C",
}

_DIFF_FILES, _DIFF_FILE_CHARS = 100, 50_000


def start_in_checkout(folder: Path, *words: str) -> "subprocess.Popen[bytes]":
    """Start git with the user's settings, but without variables that name a repository."""
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name.startswith(("GIT_CONFIG", "GIT_EXEC_PATH"))
    }
    # A file system monitor is a program that the repository's own settings name.
    return _start(folder, ["-c", "core.fsmonitor=", *words], env)


def in_checkout(folder: Path, *words: str, fine: tuple[int, ...] = (0,)) -> bytes:
    """What git prints. An exit code that is not `fine` is a `WorkspaceError` with git's words."""
    return _finish(start_in_checkout(folder, *words), b"", fine)


def in_own(folder: Path, *words: str, stdin: bytes = b"") -> bytes:
    """Run git in a repository of KSI's own, without the user's settings."""
    env = {"PATH": os.environ.get("PATH", os.defpath), **_OWN_ENVIRONMENT}
    return _finish(_start(folder, list(words), env), stdin, (0,))


def init(folder: Path) -> None:
    """Make an empty repository, without a process or sample hooks."""
    for name in ("objects", "refs", "info"):
        (folder / ".git" / name).mkdir(parents=True)
    (folder / ".git/HEAD").write_text("ref: refs/heads/main\n")
    (folder / ".git/config").write_text(_CONFIG)
    (folder / ".git/info/attributes").write_text(_ATTRIBUTES)


def commit_all(folder: Path, *, exclude: bytes) -> None:
    """Make a folder a repository whose only commit holds all its files."""
    init(folder)
    (folder / ".git/info/exclude").write_bytes(exclude)
    # All files count as big, so they go into one pack, which is quick to copy.
    packed = ("-c", "core.bigFileThreshold=0", "-c", "core.compression=0", "-c", "core.fsync=none")
    in_own(folder, *packed, "add", "--all", "--force")
    in_own(folder, *packed, "commit", "--quiet", "--allow-empty", "--message=Starting files")


def _start(folder: Path, words: list[str], env: dict[str, str]) -> "subprocess.Popen[bytes]":
    pipe = subprocess.PIPE
    try:
        return subprocess.Popen(
            ["git", "-C", str(folder), *words], stdin=pipe, stdout=pipe, stderr=pipe, env=env
        )
    except OSError as error:
        raise WorkspaceError(f"Cannot run git: {error.strerror}. Is it installed?") from error


def _finish(process: "subprocess.Popen[bytes]", stdin: bytes, fine: tuple[int, ...]) -> bytes:
    out, err = process.communicate(stdin)
    if process.returncode in fine:
        return out
    said = err.decode(errors="replace").strip()
    if os.strerror(errno.ENOSPC) in said:
        raise OSError(errno.ENOSPC, said)
    raise WorkspaceError(f"git failed: {clip(said, 2000)}")


def patch_between(before: Tree, after: Tree, blobs: Blobs, *, binary: bool = True) -> bytes:
    """A patch for `git apply`, whose paths start at the root of the task's checkout.

    Without `binary` it is for a reader: a binary file is only named, and paths are the agent's.
    """
    paths = edited_paths(before, diff(before, after))
    if not paths:
        return b""
    if not binary and not shutil.which("git"):
        return os.fsencode(f"Install git to see the changes to: {', '.join(paths)}\n")
    prefix = blobs.get(before[GIT_PREFIX].digest) if binary and GIT_PREFIX in before else b""
    stream = b"".join(
        _commit(branch, files_of({it: tree[it] for it in paths if it in tree}), prefix, blobs)
        for branch, tree in ((b"before", before), (b"after", after))
    )
    with temporary_folder() as folder, writing_to(folder):
        init(folder)
        quick = ("-c", "fastimport.unpackLimit=0", "-c", "core.fsync=none")
        in_own(folder, *quick, "fast-import", "--quiet", stdin=stream)
        options = ("-c", "core.quotePath=false", "diff", "--no-renames", *["--binary"] * binary)
        return in_own(folder, *options, "before", "after", "--")


def readable_diff(start: Tree, change: Change, blobs: Blobs) -> str:
    """Write a change as a diff. Of very many files, those that existed before come first."""
    paths = sorted(edited_paths(start, change), key=lambda path: path not in start)[:_DIFF_FILES]
    before = {path: start[path] for path in paths if path in start}
    after = apply(before, {path: change[path] for path in paths})
    patch = patch_between(before, after, blobs, binary=False)
    files = re.split(r"^(?=diff --git )", patch.decode(errors="replace"), flags=re.MULTILINE)
    return "".join(clip(each, _DIFF_FILE_CHARS) for each in files)


def _commit(branch: bytes, files: Tree, prefix: bytes, blobs: Blobs) -> bytes:
    """In the input format of `git fast-import`."""
    parts = [b"commit refs/heads/%s\ncommitter ksi <> 0 +0000\ndata 0\n" % branch]
    for path, entry in files.items():
        quoted = b"".join(b"\\%03o" % byte for byte in prefix + os.fsencode(path))
        data = blobs.get(entry.digest)
        parts.append(b'M %o inline "%s"\ndata %d\n%s\n' % (entry.git_mode, quoted, len(data), data))
    return b"".join(parts)
