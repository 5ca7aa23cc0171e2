"""Chooses and arranges lessons for a file that people review and agents read whole."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ksi.memory.records import Lesson

OTHER = "Other"
_NEGATIONS = frozenset({"no", "not", "never", "don't", "avoid", "without", "cannot"})
_COMMON = frozenset(
    """a about after all also always an and another any are as at be because been before being
    both but by can could do does each either else ensure even every first for from get give had has
    have how if in instead into is it its just keep like make may more most must need new of on one
    only or other out over rather remember same should since so some such sure task than that the
    their them then there these they this those through to too try up use using very via was we what
    when whenever where whether which while will with work would you your""".split()  # noqa: SIM905
)
# These say what is done, and so make poor headings.
_ACTIONS = frozenset(
    """add adding ask asked call change changing check checking edit editing fix fixing pass put
    read return run running set used write writing""".split()  # noqa: SIM905
)
_WORD = re.compile(r"[^\W_](?:[\w'./-]*[^\W_])?")
# What holds for KSI's own agent, and for no agent that reads an export.
_OUR_SETUP = re.compile(
    r"sandbox|bubblewrap|\b(?:MEMORY|TASK)\.md|(?<![\w/.])(?:/workspace|repo/)|score\.json"
    r"|hidden (?:test|file)|\b(?:view_file|write_file|edit_file|search_memory)\b|(?-i:\bKSI\b)"
    r"|\b(?:no|without) (?:network|internet)|(?:network|internet)(?: access)? is (?:un|not|off)",
    re.I,
)
_FEWEST_TO_GROUP, _LARGEST_TOPIC = 5, 0.6
# One word in this many may be new in a lesson that still counts as a repeat.
_WORDS_FOR_ONE_NEW = 8


@dataclass
class Sifted:
    kept: list[Lesson] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    """How many lessons were left out, by the reason."""


def sift(lessons: Iterable[Lesson], statements: Iterable[str], document: str = "") -> Sifted:
    """Leave out repeats, what `document` says, and what is only true of KSI's sandbox.

    A word such as "sandbox" is the user's own subject if the tasks' `statements` use it.
    """
    subjects = {word.lower() for text in statements for word in _OUR_SETUP.findall(text)}
    said = [_words(each) for each in re.split(r"\n\s*(?:\n|[-*+]\s|\d+\.\s)", document)]
    said += [_words(each) for each in re.split(r"(?<=[.!?])\s|[\r\n]", document)]
    sifted = Sifted()
    kept_words: list[set[str]] = []
    for lesson in lessons:
        text = f"{lesson.text}\n{lesson.applies_when}"
        own, words = _words(lesson.text), _words(text)
        if {word.lower() for word in _OUR_SETUP.findall(text)} - subjects:
            sifted.left_out["about KSI's sandbox"] += 1
        elif any(_repeats(own, each) for each in said):
            sifted.left_out["said by the file already"] += 1
        elif any(_repeats(words, each) for each in kept_words):
            sifted.left_out["repeated"] += 1
        else:
            sifted.kept.append(lesson)
            kept_words.append(words)
    return sifted


def by_topic(lessons: Sequence[Lesson], earlier: Sequence[str] = ()) -> dict[str, list[Lesson]]:
    """Group lessons under a word that they share. Too few to group have the heading "".

    The headings of an `earlier` export come first, so that a second one moves few lines.
    """
    if len(lessons) < _FEWEST_TO_GROUP:
        return {"": list(lessons)}
    spelling: dict[str, str] = {}
    weights = {each.id: _topic_weights(each, spelling) for each in lessons}
    rest, groups = list(lessons), {}

    def take(stem: str, heading: str) -> None:
        if members := [each for each in rest if stem in weights[each.id]]:
            groups[heading] = members
            rest[:] = [each for each in rest if stem not in weights[each.id]]

    for heading in earlier:
        take(_stem(heading), heading)
    while stem := _best_topic([weights[each.id] for each in rest], len(lessons)):
        word = spelling[stem]
        take(stem, word.capitalize() if word.isalpha() and word.islower() else word)
    return groups | ({OTHER if groups else "": rest} if rest else {})


def _best_topic(weights: Sequence[dict[str, int]], total: int) -> str | None:
    counts = Counter(stem for each in weights for stem in each)
    shared = [stem for stem, count in counts.items() if 2 <= count <= _LARGEST_TOPIC * total]
    return max(sorted(shared), key=lambda stem: sum(e.get(stem, 0) for e in weights), default=None)


def _topic_weights(lesson: Lesson, spelling: dict[str, str]) -> dict[str, int]:
    """A lesson's condition names its topic more surely than its text does."""
    weights: Counter[str] = Counter()
    for text, weight in ((lesson.applies_when, 3), (lesson.text, 1)):
        words = [each for each in _WORD.findall(text) if len(each) > 2 and each[0].isalpha()]
        usable = [each for each in words if each.lower() not in _COMMON | _ACTIONS | _NEGATIONS]
        for stem, word in {_stem(each): each for each in usable}.items():
            weights[stem] += weight
            if stem not in spelling or word == f"{spelling[stem]}s":
                spelling[stem] = word
    return weights


def _repeats(words: set[str], other: set[str]) -> bool:
    new = words - other
    alike = len(new) <= len(words) // _WORDS_FOR_ONE_NEW and all(map(str.isalpha, new))
    return bool(words) and alike and ("not" in words) == ("not" in other)


def _words(text: str) -> set[str]:
    words = {each.lower() for each in _WORD.findall(text)} - _COMMON
    return {"not" if each in _NEGATIONS else _stem(each) for each in words}


def _stem(word: str) -> str:
    return re.sub(r"(?<=[a-z]{3})(?:ing|ed|es|e|(?<!s)s)$", "", word.lower())
