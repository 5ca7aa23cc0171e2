"""Finds the labels, or the letters of choices, that a reply gives as its answer."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache

from ksi.tasks.answers import (
    DECORATION,
    after_answer_mark,
    closing_words,
    plain,
    statements,
    without_reasons,
)

_WORD_GAP = re.compile(r"(?<=\w)[ _-]+(?=\w)")
_NAMED = "\0"
"""Stands for a label in a text, so that the words of a label are not taken for the text's own."""
_OPENING = re.compile(rf"\W*?(?:(?:option|choice) \W*?)?{_NAMED}")
_ANOTHER_LABEL = re.compile(rf"[)*\"' ]*(?:[,/&]|,? ?\(?(?:or|and)\b)(?: \w+)?[(*\"' ]*{_NAMED}")
_LABEL_LINE = re.compile(
    rf"(?P<field>[\w *#\"{{]{{1,40}}:)?\W*?{_NAMED}[*\"'`]*"
    r"(?:$|[.!)}:]| -|(?(field)(?:,| \(| because)|\Z))"
)
_CLAUSE_END = re.compile(r"[.,;:!\n]|\b(?:(?<!anything )but|so|because|therefore)\b")
_DENIAL = re.compile(
    r"\b(?:not|no|non|never|neither|nor|cannot|nothing|hardly|unlikely|doubt|whether|if"
    r"|unlike|without|lacks?|rather than|instead of|far from|free of|anything but)\b|n['\u2019]t\b"
)
_DENIED_AFTER = re.compile(
    r"[)*\"' ]*(?:\?|: (?:no|false)\b|(?:is|does)(?: not|n't| wrong| incorrect))"
)
_COMMON_WORDS = ("a", "i", "no")
_BEFORE_A_LETTER = re.compile(
    r"(?:^|[\s*]\(|\*\*|(?:[,:.\n]|\b(?:is|it's|be|or|and|with|probably|so|thus|option|choice"
    r"|answer(?: -)?|pick|choose|select))[ \n])[\[(*\"']*\Z"
)
_AFTER_A_LETTER = re.compile(r"[*\"']*(?:$|[\]).,:;!\n]| (?:or|and|is|because|[-\u2013\u2014]) )")


def labels_named(reply: str, labels: Collection[str]) -> list[str]:
    """The labels that the reply chooses among. It has made a choice if there is exactly one.

    A stated answer decides, then a line such as `Sentiment: negative`, then the whole reply.
    """
    names = _label_names(tuple(labels))
    if closing := closing_words(reply):
        return names.opening(closing) or names.affirmed(closing)
    stated = statements(reply)
    for statement in stated:
        if named := names.opening(statement):
            return named
    for statement in stated:
        if named := names.affirmed(statement):
            return named
    if stated and stated[0].strip(DECORATION + ".").isalpha():
        return []  # Such as "The answer is neither", whatever labels the reasons name.
    # Labels that the reply only weighed before its `Answer:` are no choice.
    return (
        names.whole(reply)
        or names.on_their_own_lines(reply)
        or names.affirmed(after_answer_mark(reply))
    )


def choices_named(reply: str, choices: Mapping[str, str]) -> list[str]:
    """The letters of the choices that the reply names, by their letters or else by their text."""
    stated = statements(reply) or [reply]
    by_text = {plain(text): letter for letter, text in choices.items()}
    names = _label_names(tuple(choices))
    for text in (stated[0], without_reasons(stated[0])):
        if letter := by_text.get(plain(text)):
            return names.whole(text) or [letter]
    return labels_named(reply, choices) or _quoted_choices(closing_words(reply) or reply, choices)


def _quoted_choices(reply: str, choices: Mapping[str, str]) -> list[str]:
    """The choices that the reply repeats with their letters, as in "It is called B. Lima"."""
    text = f" {plain(reply)}"
    lines = {letter: plain(f"{letter}. {choice}") for letter, choice in choices.items()}
    return [it for it, line in lines.items() if f" {line}" in text.replace(f" not {line}", "")]


def is_echo(reply: str, question: str, label: str, labels: Collection[str]) -> bool:
    """Whether a reply names the label only because it repeats words of the question.

    It may repeat an option, as `(B) Paris`, or a form that the question shows for other labels too.
    """
    text, asked, key = label_key(reply), label_key(question), label_key(label)
    if text not in asked or statements(reply):
        return False
    mention = rf"(?<!\w){re.escape(key)}(?!\w)"
    is_option = re.match(rf"\W*{mention}(?:$|(?<=\W)| ?[^\w\s])", text)
    parts = re.split(mention, text)
    is_form = any(other.join(parts) in asked for other in {*map(label_key, labels)} - {key})
    return not (is_option or is_form)


def label_key(text: str) -> str:
    """What is left of a label to compare: `Card-Arrival` and `card_arrival` are one label."""
    return _WORD_GAP.sub(" ", _unescaped(text))


def _unescaped(text: str) -> str:
    return plain(text.replace("\\_", "_"))


class _LabelNames:
    """Finds a set of labels in texts."""

    def __init__(self, labels: Collection[str]) -> None:
        self._by_key = {label_key(label): label for label in labels}
        for key, label in list(self._by_key.items()):
            if len(key) == 3 and key[0] + key[2] == "()":
                self._by_key.setdefault(key[1], label)
        # The longest first, so that `card_arrival` in a reply does not also name `card`.
        mentions = "|".join(map(_mention, sorted(self._by_key, key=len, reverse=True)))
        # Part of a longer name is no mention: `non-toxic` does not name `toxic`.
        self._mentions = re.compile(rf"(?<!\w)(?<!\w[-'\u2019.])(?:{mentions})(?![-'\u2019.]?\w)")

    def whole(self, text: str) -> list[str]:
        key = label_key(text)
        forms = (key, f"({key})", f"({key}", key.strip("()"))
        return [self._by_key[form] for form in forms if form in self._by_key][:1]

    def opening(self, statement: str) -> list[str]:
        """The label that a statement opens with, and any that it lists beside that one."""
        text, named = self._masked(statement)
        found, count = _OPENING.match(text), 0
        while found:
            found, count = _ANOTHER_LABEL.match(text, found.end()), count + 1
            if found and self._is_denied(text, found.end() - 1):
                break
        return self.whole(statement) or list(dict.fromkeys(named[:count]))

    def on_their_own_lines(self, reply: str) -> list[str]:
        chosen = []
        for line in reply.splitlines():
            text, named = self._masked(line)
            found = _LABEL_LINE.match(text)
            if found and not self._is_denied(text, text.index(_NAMED)):
                chosen += named[: 2 if _ANOTHER_LABEL.match(text, text.index(_NAMED) + 1) else 1]
        return list(dict.fromkeys(chosen))

    def affirmed(self, reply: str) -> list[str]:
        """The labels that a text names and does not deny."""
        text, named = self._masked(reply)
        places = [found.start() for found in re.finditer(_NAMED, text)]
        kept = (
            label
            for label, place in zip(named, places, strict=True)
            if not self._is_denied(text, place) and not _is_a_word(label, text, place)
        )
        return list(dict.fromkeys(kept))

    def _masked(self, text: str) -> tuple[str, list[str]]:
        """The text with `_NAMED` for each label, and those labels."""
        text = "\n".join(map(_unescaped, text.replace(_NAMED, "").strip().splitlines()))
        named = [self._by_key[_WORD_GAP.sub(" ", each)] for each in self._mentions.findall(text)]
        return self._mentions.sub(_NAMED, text), named

    @staticmethod
    def _is_denied(text: str, place: int) -> bool:
        clause = _CLAUSE_END.split(text[max(place - 200, 0) : place])[-1]
        return bool(_DENIAL.search(clause) or _DENIED_AFTER.match(text, place + 1))


_label_names = lru_cache(maxsize=32)(_LabelNames)


def _mention(key: str) -> str:
    """A label such as `A` or `no` is also a common word, as in "I have no idea"."""
    words = _WORD_GAP.pattern.join(map(re.escape, _WORD_GAP.split(key)))
    return words + (
        r"(?! (?!(?:or|and|because|since|as|given|is|it)\b)\w)" if key in _COMMON_WORDS else ""
    )


def _is_a_word(label: str, text: str, place: int) -> bool:
    """Whether a one-letter label is part of a phrase or a formula, as in "vitamin D" or `f(x)`."""
    if len(label) != 1 or not (label.isascii() and label.isalnum()):
        return False
    before, after = text[max(place - 20, 0) : place], text[place + 1 : place + 20]
    return not (_BEFORE_A_LETTER.search(before) and _AFTER_A_LETTER.match(after))
