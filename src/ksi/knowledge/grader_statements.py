"""What a grader keeps saying, and no lesson says yet.

Left to itself, a modest model writes that "the code varies", and leaves the codes out.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mode

from ksi.knowledge.cases import Batch
from ksi.knowledge.excerpts import FEEDBACK
from ksi.knowledge.names import names_in, tasks_with_name
from ksi.memory.records import Evidence, Lesson

_BRIEF_FEEDBACK_CHARS, _MOST_NAMES, _MOST_RULES = 400, 6, 3
_LONG_WORD = re.compile(r"\w{4,}")


@dataclass(frozen=True)
class Statement:
    """A sentence of feedback. If it was chosen for a `name`, `example` is a value built on that."""

    text: str
    name: str = ""
    example: str = ""

    def is_in(self, written: str) -> bool:
        if self.name:
            return self.name in written
        words = _long_words(self.text)
        return not words or len(words & _long_words(written)) > len(words) / 2


def repeated_statements(
    batch: Batch, excerpts: Sequence[Evidence], lessons: Sequence[Lesson]
) -> list[Statement]:
    """A sentence for each new name in several tasks' feedback, after the other repeated ones.

    Without a new name, what is repeated is a formula such as "Wrong answer". Long feedback, or many
    new names, mean a traceback or a log. Neither states a rule.
    """
    attempts = (case.attempt for case in batch.cases if case.attempt)
    brief = {each.task_id for each in attempts if len(each.feedback) <= _BRIEF_FEEDBACK_CHARS}
    feedback = [each for each in excerpts if each.origin == FEEDBACK and each.task_id in brief]
    known = [*(case.statement for case in batch.cases), *(lesson.text for lesson in lessons)]
    names = [name for name, tasks in tasks_with_name(feedback, known).items() if tasks > 1]
    if not 0 < len(names) <= _MOST_NAMES:
        return []
    said = dict.fromkeys((each.task_id, it) for each in feedback for it in _sentences(each.quote))
    sentences = [text for _, text in said]
    repeated = [text for text, tasks in Counter(sentences).most_common() if tasks > 1]
    rules = [Statement(text) for text in repeated if not names_in(text)]
    new = [each for each in rules if not any(each.is_in(text) for text in known)]
    return [*new[:_MOST_RULES], *(_about(name, sentences) for name in names)]


def _about(name: str, sentences: Sequence[str]) -> Statement:
    with_name = [each for each in sentences if name in each]
    values = (each for each in names_in("\n".join(with_name), besides=name) if name in each)
    return Statement(mode(with_name), name, next(values, ""))


def _sentences(text: str) -> list[str]:
    return re.split(r"\s*\n\s*|(?<=[.!?])\s+", text.strip())


def _long_words(text: str) -> set[str]:
    return set(_LONG_WORD.findall(text.casefold()))
