"""Writes lessons and attempts as the text that an agent reads. Task ids never appear in it."""

from collections.abc import Sequence

from ksi.knowledge.excerpts import outcome_in_words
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


def lesson_entry(lesson: Lesson, *, compact: bool = False) -> str:
    quotes = lesson.quotes[-SHOWN_QUOTES:]
    if compact:
        return "\n".join([lesson.text, *quotes])
    lines = [f"- **{_KINDS[lesson.kind]}** ({lesson.confidence} confidence): {lesson.text}"]
    if lesson.applies_when:
        lines.append(f"  Applies when: {lesson.applies_when}")
    if lesson.does_not_apply_when:
        lines.append(f"  Does not apply when: {lesson.does_not_apply_when}")
    lines += [f"  Evidence: {quote}" for quote in quotes]
    return "\n".join(lines)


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
    lessons: Sequence[Lesson], attempt_entries: Sequence[str] = (), *, compact: bool = False
) -> str:
    sections = {
        "task": [lesson_entry(each, compact=compact) for each in lessons if each.task_id],
        "cross_task": [lesson_entry(each, compact=compact) for each in lessons if not each.task_id],
        "attempts": list(attempt_entries),
    }
    blocks = []
    for name, entries in sections.items():
        blocks += [HEADINGS[name], *entries] if entries and not compact else entries
    return "\n\n".join(blocks)
