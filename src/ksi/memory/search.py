"""Ranks texts by relevance, with SQLite's FTS5.

An index is built in memory from finished work and never changes, so a ranking cannot depend on
which worker was quicker."""

import json
import re
import sqlite3
import threading
import unicodedata
import weakref
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Protocol

from ksi.errors import MissingExtraError

if TYPE_CHECKING:
    from ksi.memory.vectors import Embedder

_MAX_QUERY_WORDS = 400
_MAX_QUERY_TERMS = 48
# Scoring costs time for each match. Common words carry little weight, so they are left out first.
_MAX_MATCHES = 1_500
_FREQUENCIES = """
    SELECT json_group_object(value, (
        SELECT count(*) FROM (SELECT 1 FROM texts WHERE texts MATCH '"' || value || '"' LIMIT ?)
    )) FROM json_each(?)
"""

# Thai and Lao, Myanmar, Khmer, kana, Han, and Hangul, whose particles cling to their words.
UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
    "\U00020000-\U0003134f"
)
# To `re`, the vowel signs of Indian scripts are not letters.
_INDIC = "\u0900-\u0963\u0966-\u0dff"
_WORD = re.compile(rf"([{UNSPACED}]+)|((?:[^\W_{UNSPACED}]|[{_INDIC}])+)")
_ASCII_WORD = re.compile("[a-z0-9]+")
# Accents, and the vowel points that Hebrew and Arabic usually leave out.
_OPTIONAL_MARKS = re.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u065f]")


class Index(Protocol):
    def search(self, query: str, limit: int) -> list[int]:
        """The positions of the documents that match, best first."""


Document = str | Sequence[str | bytes]
"""A text, or several parts that all stand for one thing. Bytes are an embedding's signs."""
IndexBuilder = Callable[[Iterable[Document]], Index]


def parts_of(document: Document) -> Sequence[str | bytes]:
    return [document] if isinstance(document, str) else document


def index_builder(require_vector: bool) -> IndexBuilder:
    """What builds a run's indexes. If embeddings are required and unavailable, it fails now."""
    if not require_vector:
        return TextIndex
    embed = embedder()
    from ksi.memory.vectors import VectorIndex

    return lambda documents: VectorIndex(map(parts_of, documents), embed)


def embedder() -> "Embedder":
    try:
        from ksi.memory.vectors import shared_embedder
    except ImportError as error:
        raise MissingExtraError.needed_by("--require-vector", "vector") from error
    return shared_embedder()


class TextIndex:
    def __init__(self, documents: Iterable[Document]) -> None:
        self._lock = threading.Lock()
        self._frequencies: dict[str, int] = {}
        self._connection = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._connection.close)
        self._connection.execute(
            "CREATE VIRTUAL TABLE texts USING fts5(body, content='', tokenize='porter ascii')"
        )
        texts = ("\n".join(p for p in parts_of(each) if isinstance(p, str)) for each in documents)
        # FTS5 divides ASCII text just as `words_of` does, and sooner.
        bodies = (each if each.isascii() else " ".join(words_of(each)) for each in texts)
        # FTS5 gives no weight to a word that half of the rows hold. With an empty row added,
        # a word that one of two documents holds still counts.
        self._connection.executemany(
            "INSERT INTO texts (rowid, body) VALUES (?, ?)", enumerate(chain(bodies, [""]))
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
        words = list(dict.fromkeys(words_of(query)))[:_MAX_QUERY_WORDS]
        frequencies = self._frequencies
        if unknown := [word for word in words if word not in frequencies]:
            found = self._connection.execute(_FREQUENCIES, (_MAX_MATCHES, json.dumps(unknown)))
            counts = json.loads(found.fetchone()[0])
            frequencies.update({word: count for word, count in counts.items() if count})
        ranked = sorted([(frequencies[word], word) for word in words if word in frequencies])
        terms: list[str] = []
        matches = 0
        for count, word in ranked[:_MAX_QUERY_TERMS]:
            matches += count
            if terms and matches > _MAX_MATCHES:
                break
            terms.append(f'"{word}"')
        return terms


def words_of(text: str) -> list[str]:
    """Split a text into words without case or accents.

    A script with no spaces gives its characters and their pairs.
    """
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    words: list[str] = []
    for unspaced, word in _WORD.findall(_folded(text)):
        pairs = (unspaced[start : start + 2] for start in range(len(unspaced) - 1))
        words += [word] if word else [*pairs, *unspaced]
    return words


def _folded(text: str) -> str:
    bare = _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", bare.replace("\N{LATIN SMALL LETTER DOTLESS I}", "i"))
