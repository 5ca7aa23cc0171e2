"""Cuts an attempt into the excerpts that a model may cite by number."""

import re
from collections.abc import Iterable, Iterator

from ksi.knowledge.limits import take
from ksi.memory.records import Evidence, VisibleAttempt
from ksi.text import clip

FEEDBACK = "grader feedback"
_EXCERPT_CHARS = 500


def excerpts_of(attempt: VisibleAttempt, limit: int, *, compact: bool = False) -> list[Evidence]:
    """The most telling excerpts that fit: the grader's words, the answer, then the last steps."""
    # A small model copies whatever it is shown, so it does not get to quote a wrong answer.
    only_feedback = compact and attempt.feedback and not attempt.solved
    feedback = _cut(attempt, FEEDBACK, attempt.feedback, limit)
    if only_feedback:
        return _fitting(feedback, limit)
    answer = _cut(attempt, "final answer", attempt.answer, limit)
    summary = _cut(attempt, "summary", attempt.summary, limit)
    steps = [
        _evidence(attempt, f"step {number}", f"{step.action}\n{step.printed}".strip())
        for number, step in enumerate(attempt.steps, 1)
    ]
    # Long feedback must leave room for the agent's side of the story.
    firsts = [*_fitting(feedback, limit // 2), *_fitting(answer, limit // 4)]
    kept = set(_fitting(distinct([*firsts, *summary, *steps[::-1], *feedback, *answer]), limit))
    ordered = [each for each in distinct([*feedback, *answer, *summary, *steps]) if each in kept]
    return ordered or [_evidence(attempt, "outcome", outcome_in_words(attempt)[:limit])]


def outcome_in_words(attempt: VisibleAttempt) -> str:
    verdict = "solved" if attempt.solved else "not solved"
    facts = "".join(f", {key} {value}" for key, value in attempt.facts.items())
    return clip(f"{verdict} (score {attempt.score:g}{facts})", 1_000)


def distinct(evidence: Iterable[Evidence]) -> list[Evidence]:
    """The first of each quotation."""
    first: dict[str, Evidence] = {}
    for each in evidence:
        first.setdefault(each.quote, each)
    return list(first.values())


def _fitting(evidence: Iterable[Evidence], limit: int) -> list[Evidence]:
    return take(evidence, limit, lambda each: len(each.quote))


def _cut(attempt: VisibleAttempt, origin: str, text: str, limit: int) -> list[Evidence]:
    pieces = _pieces(text, min(_EXCERPT_CHARS, limit))
    return [_evidence(attempt, origin, piece) for piece in pieces]


def _evidence(attempt: VisibleAttempt, origin: str, quote: str) -> Evidence:
    return Evidence(
        quote=quote, task_id=attempt.task_id, generation=attempt.generation, origin=origin
    )


def _pieces(text: str, size: int) -> Iterator[str]:
    """Paragraphs. A long one breaks at a line's end where it can."""
    for paragraph in re.split(r"\n\s*\n", text):
        rest = paragraph.strip()
        while rest:
            end = size if len(rest) <= size else rest.rfind("\n", 1, size) + 1 or size
            yield rest[:end].rstrip()
            rest = rest[end:].strip()
