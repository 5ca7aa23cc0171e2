"""Finds the answer in a reply, and compares it with the right one: as text, number or label."""

import re
import unicodedata
from collections.abc import Collection
from fractions import Fraction

from ksi.errors import InputError

_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+"
# A hyphen after a word or a bracket is a dash or a subtraction, not a sign.
_NUMBER = re.compile(rf"(?:(?<![\w)])-)?(?:{_DIGITS})(?:[eE][-+]?\d{{1,3}}\b|/[1-9]\d*)?")
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}")
_BOXED = re.compile(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}")
_ANSWER_MARK = re.compile(r"\banswer(?: is\b:?|\**:)", re.IGNORECASE)
_WORD_GAP = re.compile(r"(?<=\w)[ _-]+(?=\w)")
_DECORATION = " \"'`*\u201c\u201d\u2018\u2019"
_MAX_NUMBER_CHARS = 1_000


def compile_pattern(pattern: str | None) -> re.Pattern[str] | None:
    if not pattern:
        return None
    try:
        compiled = re.compile(pattern, re.MULTILINE)
    except (re.error, RecursionError, OverflowError) as error:
        raise InputError(f"--answer-pattern is not a regular expression: {error}") from error
    if compiled.groups > 1:
        raise InputError("--answer-pattern may have one group; write the others as (?:...)")
    return compiled


def extract(text: str, pattern: re.Pattern[str] | None) -> str | None:
    """The pattern's last match, or None if it has none. Without a pattern, the whole text."""
    matches: list[str] = pattern.findall(text) if pattern else [text]
    return next((match.strip() for match in reversed(matches) if match.strip()), None)


def same_text(reply: str, expected: str) -> bool:
    """Whether the reply, or what it announces as its answer, is the expected text."""
    return _plain(expected) in (_plain(reply), _plain(_announced(reply) or reply))


def last_number(text: str) -> str | None:
    """The last number, as it is written there. One in `\\boxed{}` is preferred."""
    boxed = _BOXED.findall(text)
    numbers = _NUMBER.findall(_plain_digits(boxed[-1] if boxed else text))
    return numbers[-1] if numbers and len(numbers[-1]) <= _MAX_NUMBER_CHARS else None


def is_number(text: str) -> bool:
    """Whether the text is one number and no more. A code with leading zeros, as `007`, is not."""
    digits = _plain_digits(text).strip().removesuffix("%")
    return last_number(digits) == digits and not re.match(r"0\d", digits)


def same_number(one: str, other: str) -> bool:
    """Both come from `last_number`."""
    return _value(one) == _value(other)


def labels_named(reply: str, labels: Collection[str]) -> list[str]:
    """The labels that the reply chooses among. It has made a choice if there is exactly one.

    A reply that weighs several labels is judged by its announced answer, or else by its last line.
    """
    parts = [_announced(reply), reply, reply.strip().rpartition("\n")[2]]
    named = [_labels_in(part, labels) for part in parts]
    return next((each for each in named if len(each) == 1), named[1])


def is_echo(reply: str, question: str, label: str, labels: Collection[str]) -> bool:
    """Whether a reply names the label only because it repeats words of the question.

    It may repeat an option, as `(B) Paris`, or a form that the question shows for other labels too.
    """
    text, asked, key = label_key(reply), label_key(question), label_key(label)
    if text not in asked or _announced(reply):
        return False
    mention = rf"(?<!\w){re.escape(key)}(?!\w)"
    is_option = re.match(rf"\W*{mention}(?:$|(?<=\W)| ?[^\w\s])", text)
    parts = re.split(mention, text)
    is_form = any(other.join(parts) in asked for other in {*map(label_key, labels)} - {key})
    return not (is_option or is_form)


def label_key(text: str) -> str:
    """What is left of a label to compare: `Card-Arrival` and `card_arrival` are one label."""
    return _WORD_GAP.sub(" ", _unescaped(text))


def _labels_in(text: str, labels: Collection[str]) -> list[str]:
    by_key = {label_key(label): label for label in labels}
    text = "\n".join(map(_unescaped, text.strip().splitlines()))
    spaced = _WORD_GAP.sub(" ", text)
    for whole in (spaced, f"({spaced})", f"({spaced}", spaced.strip("()")):
        if whole in by_key:
            return [by_key[whole]]
    # The longest first, so that `card_arrival` in a reply does not also name `card`.
    mentions = "|".join(map(_mention, sorted(by_key, key=len, reverse=True)))
    # Part of a longer name is no mention: `non-toxic` does not name `toxic`.
    found = re.findall(rf"(not )?(?<!\w)(?<!\w-)({mentions})(?!-?\w)", text)
    keys = (_WORD_GAP.sub(" ", mention) for denied, mention in found if not denied)
    return list(dict.fromkeys(by_key[key] for key in keys))


def _mention(key: str) -> str:
    """A label such as `A` or `no` is also a common word, as in "I have no idea"."""
    words = _WORD_GAP.pattern.join(map(re.escape, _WORD_GAP.split(key)))
    return words + (r"(?! (?!or |and )\w)" if len(key) <= 2 else "")


def _unescaped(text: str) -> str:
    return _plain(text.replace("\\_", "_"))


def _announced(reply: str) -> str:
    """The line that follows the last "answer is" or "answer:", if there is one."""
    _, *rests = _ANSWER_MARK.split(reply)
    return rests[-1].lstrip("* \n").partition("\n")[0] if rests else ""


def _plain(text: str) -> str:
    """Without letter case, runs of spaces, quotation marks around it, and a final full stop."""
    spaced = " ".join(unicodedata.normalize("NFC", text).casefold().split())
    return spaced.strip(_DECORATION).removesuffix(".").strip(_DECORATION) or spaced


def _plain_digits(text: str) -> str:
    text = _LATEX_FRACTION.sub(r"\1/\2", text.replace("\u2212", "-").replace("{,}", ","))
    return re.sub(r"\\?[$\u20ac\u00a3\u00a5]", "", text)


def _value(number: str) -> Fraction:
    numerator, _, denominator = number.replace(",", "").partition("/")
    return Fraction(numerator) / int(denominator or 1)
