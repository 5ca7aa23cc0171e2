"""Writes lessons and attempts as the text that an agent reads. Task ids never appear in it."""

from collections.abc import Sequence
from functools import partial

from ksi.knowledge.excerpts import outcome_in_words
from ksi.knowledge.names import with_values_quoted
from ksi.memory.records import Lesson, VisibleAttempt
from ksi.text import clip

SHOWN_QUOTES = 3
HEADINGS = {
    "task": "## Lessons from earlier attempts at this task",
    "cross_task": "## Lessons from other tasks",
    "attempts": "## Earlier attempts",
}
_KINDS = {
    "transferable_insights": "Insight",
    "confirmed_constraints": "Constraint",
    "rejected_hypotheses": "Did not work",
    "pitfalls": "Pitfall",
    "checks": "Check",
    "next_steps": "Try next",
}


def lesson_entry(lesson: Lesson, *, plain: bool = False, evidence: bool = False) -> str:
    """Quotations are left out unless asked for, since one may hold another task's data."""
    quotes = lesson.quotes[-SHOWN_QUOTES:] if evidence else []
    conditions = {
        "Applies when": lesson.applies_when,
        "Does not apply when": lesson.does_not_apply_when,
    }
    lines = [f"{name}: {text}" for name, text in conditions.items() if text]
    if plain:
        others = (quote for quote in quotes if quote != lesson.text)
        return with_values_quoted("\n".join([lesson.text, *lines, *others]))
    lines += [f"Evidence: {quote}" for quote in quotes]
    heading = f"- **{_KINDS[lesson.kind]}** ({lesson.confidence} confidence): {lesson.text}"
    return "\n  ".join([heading, *lines])


def plain_attempt_entry(attempt: VisibleAttempt, limit: int) -> str:
    """For a small model: the grader's words, and an answer only if it was right."""
    answer = attempt.answer if attempt.solved and attempt.answer not in attempt.feedback else ""
    return clip(with_values_quoted("\n".join(filter(None, [answer, attempt.feedback]))), limit)


def attempt_entry(attempt: VisibleAttempt, limit: int, *, other_task: str = "") -> str:
    """At most `limit` characters. `other_task` is the statement of another's task."""
    steps = "\n".join(f"{step.action}\n{step.printed}".strip() for step in attempt.steps)
    parts = {
        "Another task": other_task,
        "Steps": attempt.summary or steps,
        "Answer": attempt.answer,
        "Feedback": attempt.feedback,
    }
    lines = {label: f"{label}: {text}" for label, text in parts.items() if text}
    heading = f"### Generation {attempt.generation}: {outcome_in_words(attempt)}"
    room = limit - len(heading) - len(lines)
    # Short parts stay whole, and the long ones share what they leave.
    for done, label in enumerate(sorted(lines, key=lambda label: len(lines[label]))):
        lines[label] = clip(lines[label], room // (len(lines) - done))
        room -= len(lines[label])
    return clip("\n".join([heading, *lines.values()]), limit)


def memory_markdown(
    lessons: Sequence[Lesson],
    attempt_entries: Sequence[str] = (),
    *,
    plain: bool = False,
    evidence: bool = False,
) -> str:
    entry = partial(lesson_entry, plain=plain, evidence=evidence)
    sections = {
        "task": [entry(each) for each in lessons if each.task_id],
        "cross_task": [entry(each) for each in lessons if not each.task_id],
        "attempts": list(attempt_entries),
    }
    blocks = []
    for name, entries in sections.items():
        blocks += [HEADINGS[name], *entries] if entries and not plain else entries
    return "\n\n".join(blocks)
