"""What a search knows of the tasks that a lesson came from.

In the store, that is each task's situation: its text, less the wording that all tasks share.
Outside the store, it is search keys, from which no task's text can be read back: short hashes of
single words, pooled and sorted, and for a search by meaning one bit of each number of an embedding.
"""

import re
import zlib
from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain, pairwise

from ksi.memory.records import Lesson
from ksi.memory.search import UNSPACED, embedder, words_of
from ksi.text import clip

MOST_SITUATIONS = 8

_TOKEN = re.compile(rf"\s*(?:[{UNSPACED}]|[^\s{UNSPACED}]+)")
_NUMBER = re.compile(r"\d(?<![A-Za-z\d]\d)\d*+(?![A-Za-z])")
_SAMPLED_TEXTS, _READ_CHARS = 100, 20_000
_FEWEST_TEXTS, _SHARED_BY = 3, 0.8
_SITUATION_CHARS, _REMEMBERED_TEXTS = 600, 5_000
# With so few keys, each stands for many words, and for countless account numbers.
_WORD_KEYS = 2**14
_WORDS, _VECTOR = "words:", "vector:"


class SharedWording:
    """The pairs of neighbouring words that nearly all texts of a group hold, such as a template.

    `hashes` names the pairs. Those that were found earlier can be given as `known`.
    """

    def __init__(self, *groups: Iterable[str], known: Iterable[str] = ()) -> None:
        self.hashes = frozenset(known).union(*map(_shared_pairs, groups))

    def removed_from(self, text: str) -> str:
        """The rest of the text, or all of it if nothing would be left."""
        return _without_pairs(text, self.hashes) if self.hashes else text

    def situation(self, text: str) -> str:
        """What a lesson keeps of a task that it came from."""
        text = text.strip()
        if len(text) <= _SITUATION_CHARS:
            return text
        return clip(self.removed_from(text), _SITUATION_CHARS)


def with_search_keys(lesson: Lesson, shared: SharedWording, *, vectors: bool) -> Lesson:
    """Replace the lesson's situations with search keys. Those that it has already are kept."""
    if not lesson.situations:
        return lesson
    texts = [_without_contacts(shared.removed_from(each)) for each in lesson.situations]
    words = [*word_keys(lesson).split(), *chain.from_iterable(map(keys_of_words, texts))]
    keys = {each for each in lesson.search_keys if each.startswith(_VECTOR)}
    if vectors:
        signs = (embedder().signs(text) for text in texts if text)
        keys.update(_VECTOR + b64encode(each).decode() for each in signs)
    search_keys = (_WORDS + " ".join(sorted(words)), *sorted(keys))
    return lesson.model_copy(update={"situations": (), "search_keys": search_keys})


def word_keys(lesson: Lesson) -> str:
    """The keys of words that the lesson has, with spaces between them."""
    return " ".join(_of_kind(lesson, _WORDS))


def vector_keys(lesson: Lesson) -> list[bytes]:
    return [b64decode(each) for each in _of_kind(lesson, _VECTOR)]


def keys_of_words(text: str) -> list[str]:
    """A key for each distinct word of the text."""
    return list(dict.fromkeys(map(_key_of, words_of(text))))


def _of_kind(lesson: Lesson, prefix: str) -> list[str]:
    return [each.removeprefix(prefix) for each in lesson.search_keys if each.startswith(prefix)]


@lru_cache(50_000)
def _key_of(word: str) -> str:
    from snowballstemmer import stemmer

    # A stemmer has state, so threads cannot share one.
    stem = stemmer("porter").stemWord(word) if word.isascii() and word.isalpha() else word
    return f"zq{zlib.crc32(stem.encode()) % _WORD_KEYS}"


def _without_contacts(text: str) -> str:
    """Leave out e-mail addresses and numbers, whose short parts could be found by trying all."""
    words = (each for each in text.split() if "@" not in each)
    return _NUMBER.sub("", " ".join(words) if "@" in text else text).strip()


@lru_cache(_REMEMBERED_TEXTS)
def _without_pairs(text: str, hashes: frozenset[str]) -> str:
    tokens = tokens_of(clip(text, _READ_CHARS))
    shared = [pair in hashes for pair in _pairs(tokens)]
    kept = (token for at, token in enumerate(tokens) if not (shared[at] or shared[at + 1]))
    return "".join(kept).strip() or text


def _shared_pairs(group: Iterable[str]) -> list[str]:
    texts = sorted(set(group))
    if len(texts) < _FEWEST_TEXTS:
        return []
    sample = texts[:: len(texts) // _SAMPLED_TEXTS + 1]
    return _pairs_in_nearly_all(tuple(clip(each, _READ_CHARS) for each in sample))


@lru_cache(8)
def _pairs_in_nearly_all(sample: tuple[str, ...]) -> list[str]:
    counts = Counter(pair for text in sample for pair in set(_pairs(tokens_of(text))))
    return [pair for pair, count in counts.items() if count >= _SHARED_BY * len(sample)]


def tokens_of(text: str) -> list[str]:
    """Split at white space, which each token keeps, and between characters of unspaced scripts."""
    return _TOKEN.findall(text.rstrip())


def _pairs(tokens: Sequence[str]) -> Iterable[str]:
    """The start and the end count as words, so that a template of one word is found too."""
    words = [token.lstrip().encode(errors="replace") for token in ("", *tokens, "")]
    return map("{:08x}".format, map(zlib.crc32, map(b" ".join, pairwise(words))))
