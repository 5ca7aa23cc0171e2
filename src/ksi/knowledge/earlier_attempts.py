"""Writes earlier attempts as the text that a later agent reads."""

from collections.abc import Sequence
from typing import NamedTuple

from ksi.knowledge.excerpts import (
    ANSWER,
    FEEDBACK,
    Excerpts,
    diff_excerpts,
    outcome_in_words,
    step_excerpts,
    text_excerpts,
)
from ksi.knowledge.reading import excerpt_size, fair_shares, plain_text
from ksi.memory.records import VisibleAttempt
from ksi.text import clip

ATTEMPTS_SHOWN, SMALLEST_ENTRY, USUAL_ENTRY = 6, 150, 1_500


class EarlierAttempt(NamedTuple):
    """`other_task` is its task's statement, if that is not the reader's own task."""

    attempt: VisibleAttempt
    other_task: str = ""


def most_telling(history: Sequence[VisibleAttempt]) -> list[VisibleAttempt]:
    """Rank a task's attempts: the latest, the best, then the others from new to old."""
    newest_first = list(reversed(history))
    best = sorted(newest_first, key=lambda each: -each.score)[:1]
    ranked = {each.generation: each for each in [*newest_first[:1], *best, *newest_first]}
    return list(ranked.values())[:ATTEMPTS_SHOWN]


def attempt_entries(attempts: Sequence[EarlierAttempt], room: int) -> list[str]:
    """Write as many as fit in `room` characters. The first, if the reader's own, may take most."""
    entries: list[str] = []
    for position, earlier in enumerate(attempts):
        if room < SMALLEST_ENTRY:
            break
        others = len(attempts) - position - 1
        if position == 0 and not earlier.other_task:
            limit = room - min(room // 3, others * USUAL_ENTRY)
        else:
            limit = min(room, max(room // (others + 1), USUAL_ENTRY))
        entries.append(_entry(earlier, limit - 2))
        room -= len(entries[-1]) + 2
    return entries


def verdict_only(attempt: VisibleAttempt, limit: int) -> str:
    """Give the grader's words, and the answer only if it was right: a wrong one would be copied."""
    answer = attempt.answer if attempt.solved and attempt.answer not in attempt.feedback else ""
    return clip("\n".join(filter(None, [answer, attempt.feedback])), limit)


def _entry(earlier: EarlierAttempt, limit: int) -> str:
    """The verdict, what was submitted and the files come before the steps that led to them."""
    attempt, size = earlier.attempt, excerpt_size(limit)
    heading = f"### Generation {attempt.generation}: {outcome_in_words(attempt)}"
    heading += "\nYour folder does not have its changes to files." if attempt.diff else ""
    diff = diff_excerpts(attempt.diff, size)
    results = [
        text_excerpts("another task", earlier.other_task, size),
        text_excerpts(ANSWER, attempt.answer, size),
        text_excerpts(FEEDBACK, attempt.feedback, size),
        Excerpts(diff, diff),
    ]
    summary = text_excerpts("steps", attempt.summary, size)
    steps = summary if attempt.summary else step_excerpts(attempt.steps, size)
    room = limit - len(heading)
    shares = fair_shares([each.size for each in results], room - min(steps.size, room // 5))
    parts = zip([*results, steps], [*shares, room - sum(shares)], strict=True)
    texts = (plain_text(excerpts, share) for excerpts, share in parts)
    return clip("\n".join(filter(None, [heading, *texts])), limit)
