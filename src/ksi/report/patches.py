"""Writes the difference between two stored trees as a patch that `git apply` takes."""

import base64
import difflib
import hashlib
import io
import os
import re
import string
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from ksi.sandbox.files import LINK, Blobs, Entry, Tree, diff

# Comparing lines takes quadratic time, so a longer file is sent whole, as a binary one is.
_MOST_LINES = 20_000
_BINARY_LINE_BYTES = 52
_NEEDS_ESCAPE = re.compile(rb'[^ -~]|["\\]')


class _Side(NamedTuple):
    mode: int
    data: bytes


def patch_between(before: Tree, after: Tree, blobs: Blobs, *, binary: bool = True) -> bytes:
    """Without `binary`, a binary file is only named, which suits a reader and not `git apply`."""

    def side(entry: Entry | None) -> _Side | None:
        return _Side(entry.mode, blobs.get(entry.digest)) if entry else None

    lines: list[bytes] = []
    for path in diff(before, after):
        old, new = side(before.get(path)), side(after.get(path))
        # To git, a file that becomes a link is deleted and then created.
        retyped = old and new and (old.mode == LINK) != (new.mode == LINK)
        for pair in [(old, None), (None, new)] if retyped else [(old, new)]:
            lines += _file_patch(path, *pair, binary=binary)
    return b"".join(lines)


def _file_patch(
    path: str, old: _Side | None, new: _Side | None, *, binary: bool
) -> Iterator[bytes]:
    old_name, new_name = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    yield b"diff --git %s %s\n" % (old_name, new_name)
    if new and not old:
        yield b"new file mode %o\n" % new.mode
    elif old and not new:
        yield b"deleted file mode %o\n" % old.mode
    elif old and new and old.mode != new.mode:
        yield b"old mode %o\nnew mode %o\n" % (old.mode, new.mode)
    old_data, new_data = old.data if old else b"", new.data if new else b""
    if old_data == new_data:
        return
    if _is_text(old_data) and _is_text(new_data):
        names = (old_name if old else b"/dev/null", new_name if new else b"/dev/null")
        yield from _hunks(old_data, new_data, *names)
    elif binary:
        yield b"index %s..%s\nGIT binary patch\n" % (_object_id(old), _object_id(new))
        yield from _literal(new_data)
        yield from _literal(old_data)
    else:
        yield b"A binary or very long file of %d bytes\n" % len(new_data or old_data)


def _quoted(path: str) -> bytes:
    name = os.fsencode(path)
    escaped = _NEEDS_ESCAPE.sub(lambda found: b"\\%03o" % found[0][0], name)
    return name if escaped == name and b" " not in name else b'"%s"' % escaped


def _is_text(data: bytes) -> bool:
    return b"\0" not in data and data.count(b"\n") <= _MOST_LINES


def _hunks(old: bytes, new: bytes, old_name: bytes, new_name: bytes) -> Iterator[bytes]:
    old_lines, new_lines = io.BytesIO(old).readlines(), io.BytesIO(new).readlines()
    for line in difflib.diff_bytes(difflib.unified_diff, old_lines, new_lines, old_name, new_name):
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"


def _object_id(side: _Side | None) -> bytes:
    if side is None:
        return b"0" * 40
    content = b"blob %d\0%s" % (len(side.data), side.data)
    return hashlib.sha1(content, usedforsecurity=False).hexdigest().encode()


def _literal(data: bytes) -> Iterator[bytes]:
    """Each line starts with a letter that gives its length: A to Z, then a to z."""
    lengths = (string.ascii_uppercase + string.ascii_lowercase).encode()
    packed = zlib.compress(data)
    yield b"literal %d\n" % len(data)
    for start in range(0, len(packed), _BINARY_LINE_BYTES):
        piece = packed[start : start + _BINARY_LINE_BYTES]
        yield b"%c%s\n" % (lengths[len(piece) - 1], base64.b85encode(piece, pad=True))
    yield b"\n"
