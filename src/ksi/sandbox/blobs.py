"""File contents outside the store."""

import hashlib
from collections.abc import Iterable
from typing import Self

from ksi.sandbox.files import Blobs


class BlobsInMemory:
    def __init__(self) -> None:
        self._content: dict[str, bytes] = {}

    @classmethod
    def holding(cls, entries: Iterable[tuple[int, str] | None], source: Blobs) -> Self:
        """A copy of the contents that these entries of a tree, or of a change, refer to."""
        blobs = cls()
        blobs._content = {digest: source.get(digest) for _, digest in filter(None, entries)}
        return blobs

    def put(self, data: bytes) -> str:
        key = hashlib.sha256(data).hexdigest()
        self._content[key] = data
        return key

    def get(self, digest: str) -> bytes:
        return self._content[digest]
