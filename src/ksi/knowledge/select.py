"""Chooses the lessons for one task, under a budget."""

from collections.abc import Sequence

from ksi.knowledge.excerpts import FEEDBACK
from ksi.knowledge.limits import PromptLimits, take
from ksi.knowledge.render import HEADINGS, lesson_entry
from ksi.knowledge.reply_shapes import Choice
from ksi.knowledge.structured import StructuredCaller
from ksi.memory.records import Lesson
from ksi.text import clip

_SUMMARY_CHARS = 160


def fit(
    own: Sequence[Lesson], cross_task: Sequence[Lesson], room: int, limits: PromptLimits
) -> list[Lesson]:
    """The lessons that fit in `room` characters. The task's own take at most half, at first."""
    if not limits.compact:
        room -= len(HEADINGS["task"]) + len(HEADINGS["cross_task"]) + 4

    def size(lesson: Lesson) -> int:
        return len(lesson_entry(lesson, compact=limits.compact)) + 2

    ranked = {each.id: each for each in [*take(own, room // 2, size), *cross_task, *own]}
    lessons = _for_a_small_model(list(ranked.values())) if limits.compact else ranked.values()
    return take(lessons, room, size)[: limits.most_lessons]


def ask_which_matter(
    caller: StructuredCaller, statement: str, candidates: Sequence[Lesson]
) -> list[Lesson]:
    """One bounded call that ranks the candidates, and leaves out those that do not apply."""
    summaries = [
        clip(f"{each.text} (when: {each.applies_when})", _SUMMARY_CHARS) for each in candidates
    ]
    statement = clip(statement, caller.limits.statement // 2)
    choice = caller.ask("choose", Choice, statement=statement, lessons=summaries)
    return [candidates[number - 1] for number in dict.fromkeys(choice.lessons)]


def _for_a_small_model(lessons: Sequence[Lesson]) -> list[Lesson]:
    """Each quotation once, and the grader's words before an answer, which it would just copy."""

    def quotes_only_an_agent(lesson: Lesson) -> bool:
        origins = {each.origin for each in lesson.evidence if each.origin}
        return bool(origins) and FEEDBACK not in origins

    first: dict[object, Lesson] = {}
    for lesson in sorted(lessons, key=quotes_only_an_agent):
        first.setdefault(tuple(lesson.quotes) or lesson.id, lesson)
    return list(first.values())
