"""Splits text of any script into the words that a search compares."""

import re
import unicodedata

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


def words_of(text: str) -> list[str]:
    """Without case or accents. A script with no spaces gives its characters and their pairs."""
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
