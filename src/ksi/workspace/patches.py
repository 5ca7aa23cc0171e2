"""The difference between two trees, as `git diff` writes it."""

import os
import re
import shutil

from ksi.text import clip
from ksi.workspace import disk, git
from ksi.workspace.temporary import temporary_folder
from ksi.workspace.trees import GIT_PREFIX, Blobs, Change, Tree, apply, diff, edited_paths, files_of

_DIFF_FILES, _DIFF_FILE_CHARS = 100, 50_000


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
    with temporary_folder() as folder, disk.writing(folder):
        git.init(folder)
        quick = ("-c", "fastimport.unpackLimit=0", "-c", "core.fsync=none")
        git.in_own(folder, *quick, "fast-import", "--quiet", stdin=stream)
        options = ("-c", "core.quotePath=false", "diff", "--no-renames", *["--binary"] * binary)
        return git.in_own(folder, *options, "before", "after", "--")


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
