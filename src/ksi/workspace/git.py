"""Runs git, on the user's checkouts and on KSI's own repositories, but never on an agent's."""

import errno
import os
import subprocess
from pathlib import Path

from ksi.errors import WorkspaceError
from ksi.text import clip
from ksi.workspace.trees import START_NS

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
