"""Ranks texts by relevance, with SQLite's FTS5.

An index is built in memory from finished work and never changes, so a ranking cannot depend on
which worker was quicker.
"""

import json
import re
import sqlite3
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Protocol

from ksi.errors import MissingExtraError
from ksi.text import well_formed

_MAX_QUERY_WORDS = 400
_MAX_QUERY_TERMS = 48
# Scoring costs time for each match. Common words carry little weight, so they are left out first.
_MAX_MATCHES = 1_500
_FREQUENCIES = """
    SELECT json_group_object(value, (
        SELECT count(*) FROM (SELECT 1 FROM texts WHERE texts MATCH '"' || value || '"' LIMIT ?2)
    )) FROM json_each(?1)
"""


class Index(Protocol):
    def search(self, query: str, limit: int) -> list[int]:
        """The positions of the texts that match, best first."""


IndexBuilder = Callable[[Iterable[str]], Index]


def index_builder(require_vector: bool) -> IndexBuilder:
    """What builds a run's indexes. If embeddings are required and unavailable, it fails now."""
    if not require_vector:
        return TextIndex
    try:
        from ksi.memory.vectors import Embedder, VectorIndex
    except ImportError as error:
        raise MissingExtraError.needed_by("--require-vector", "vector") from error
    embedder = Embedder()
    return lambda texts: VectorIndex(texts, embedder)


class TextIndex:
    def __init__(self, texts: Iterable[str]) -> None:
        self._lock = threading.Lock()
        self._frequencies: dict[str, int] = {}
        self._connection = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._connection.close)
        self._connection.execute(
            "CREATE VIRTUAL TABLE texts USING fts5(body, content='', tokenize='porter unicode61')"
        )
        self._connection.executemany(
            "INSERT INTO texts (rowid, body) VALUES (?, ?)", enumerate(map(well_formed, texts))
        )
        self._connection.commit()

    def search(self, query: str, limit: int) -> list[int]:
        with self._lock:
            terms = self._rarest_terms(query)
            if not terms:
                return []
            rows = self._connection.execute(
                "SELECT rowid FROM texts WHERE texts MATCH ? ORDER BY bm25(texts), rowid LIMIT ?",
                (" OR ".join(terms), limit),
            )
            return [position for (position,) in rows]

    def _rarest_terms(self, query: str) -> list[str]:
        words = list(dict.fromkeys(re.findall(r"[^\W_]+", query.lower())))[:_MAX_QUERY_WORDS]
        frequencies = self._frequencies
        if unknown := [word for word in words if word not in frequencies]:
            found = self._connection.execute(_FREQUENCIES, (json.dumps(unknown), _MAX_MATCHES))
            frequencies.update(json.loads(found.fetchone()[0]))
        ranked = sorted([(frequencies[word], word) for word in words if frequencies[word]])
        terms: list[str] = []
        matches = 0
        for count, word in ranked[:_MAX_QUERY_TERMS]:
            matches += count
            if terms and matches > _MAX_MATCHES:
                break
            terms.append(f'"{word}"')
        return terms
