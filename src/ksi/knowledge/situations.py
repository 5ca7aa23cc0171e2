"""The situation that a task presents: its text, less the wording that all tasks share."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise

from ksi.memory.search import UNSPACED
from ksi.text import clip

_TOKEN = re.compile(rf"\s*(?:[{UNSPACED}]|[^\s{UNSPACED}]+)")
_SAMPLED_TEXTS, _READ_CHARS = 100, 20_000
_FEWEST_TEXTS, _SHARED_BY = 3, 0.8
_SITUATION_CHARS = 600


class SharedWording:
    """The pairs of neighbouring words that nearly all texts of a group hold, such as a template."""

    def __init__(self, *groups: Iterable[str]) -> None:
        self._pairs = {pair for group in groups for pair in _shared_pairs(group)}

    def removed_from(self, text: str) -> str:
        """The rest of the text, or all of it if nothing would be left."""
        if not self._pairs:
            return text
        tokens = _tokens(text)
        shared = [pair in self._pairs for pair in _pairs(tokens)]
        kept = (token for at, token in enumerate(tokens) if not (shared[at] or shared[at + 1]))
        return "".join(kept).strip() or text

    def situation(self, text: str) -> str:
        """What a lesson keeps of a task that it came from.

        A short text stays whole, so that the situations in an export still show their template.
        """
        text = text.strip()
        if len(text) <= _SITUATION_CHARS:
            return text
        return clip(self.removed_from(text), _SITUATION_CHARS)


def _shared_pairs(group: Iterable[str]) -> list[tuple[str, str]]:
    texts = list(dict.fromkeys(group))
    if len(texts) < _FEWEST_TEXTS:
        return []
    sample = texts[:: len(texts) // _SAMPLED_TEXTS + 1]
    counts = Counter(pair for text in sample for pair in set(_pairs(_tokens(text))))
    return [pair for pair, count in counts.items() if count >= _SHARED_BY * len(sample)]


def _tokens(text: str) -> list[str]:
    return _TOKEN.findall(clip(text, _READ_CHARS).rstrip())


def _pairs(tokens: Sequence[str]) -> Iterable[tuple[str, str]]:
    """The start and the end count as words, so that a template of one word is found too."""
    return pairwise(["", *map(str.lstrip, tokens), ""])
