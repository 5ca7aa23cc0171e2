"""File contents, kept under their SHA-256."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any, Protocol, Self


class Blobs(Protocol):
    def put(self, data: bytes) -> str: ...

    def get(self, digest: str) -> bytes: ...


class BinaryFile(bytes):
    """The content of a file that is no UTF-8 text, in a task's metadata."""


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class BlobsInMemory:
    def __init__(self) -> None:
        self._content: dict[str, bytes] = {}

    @classmethod
    def holding(cls, entries: Iterable[Sequence[Any] | None], source: Blobs) -> Self:
        """A copy of the contents that these entries of a tree, or of a change, refer to."""
        blobs = cls()
        blobs._content = {entry[1]: source.get(entry[1]) for entry in entries if entry}
        return blobs

    def put(self, data: bytes) -> str:
        digest = digest_of(data)
        self._content[digest] = data
        return digest

    def get(self, digest: str) -> bytes:
        return self._content[digest]
