"""Chooses the lessons for one task, under a budget."""

from collections.abc import Sequence

from ksi.knowledge.library import LessonLibrary
from ksi.knowledge.limits import MemoryLimits, take
from ksi.knowledge.render import HEADINGS, lesson_entry
from ksi.memory.records import Lesson


def choose(library: LessonLibrary, task_text: str, limits: MemoryLimits) -> list[Lesson]:
    """The lessons for a new task, by search alone."""
    nearest = library.nearest(task_text, limits.candidates)
    return fit([], [*library.always, *nearest], limits.chars, limits)


def fit(
    own: Sequence[Lesson],
    cross_task: Sequence[Lesson],
    room: int,
    limits: MemoryLimits,
    *,
    evidence: bool = False,
) -> list[Lesson]:
    """The lessons that fit in `room` characters. The task's own take at most half, at first.

    Those marked `always` come first, and are given even where they do not fit.
    """
    if not limits.plain:
        room -= len(HEADINGS["task"]) + len(HEADINGS["cross_task"]) + 4

    def size(lesson: Lesson) -> int:
        return len(lesson_entry(lesson, plain=limits.plain, evidence=evidence)) + 2

    ranked = {each.id: each for each in [*take(own, room // 2, size), *cross_task, *own]}.values()
    always = [each for each in ranked if each.always]
    others = take((each for each in ranked if not each.always), room - sum(map(size, always)), size)
    return always + others[: limits.most_lessons]
