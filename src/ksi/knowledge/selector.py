"""Turns a set of lessons and a task into text: for attempts, trials, production and exports."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from ksi.errors import InputError
from ksi.knowledge.lesson_set import Layout, LessonSet
from ksi.knowledge.library import LessonLibrary
from ksi.knowledge.limits import take
from ksi.knowledge.search_keys import SharedWording
from ksi.memory.records import Lesson
from ksi.memory.search import index_builder

SHOWN_QUOTES = 3
# Some of the best matches may be too long for the room that is left.
_SPARE_MATCHES = 8


@dataclass(frozen=True)
class Selection:
    """The text for one task, the ids of its lessons, and the version of the whole set."""

    text: str
    ids: tuple[str, ...]
    version: str


class LessonText(str):
    """The lessons for one task, as text. `for_step` narrows it to one step of an application."""

    by_step: Mapping[str, str]

    def __new__(cls, text: str = "", by_step: Mapping[str, str] | None = None) -> Self:
        self = super().__new__(cls, text)
        self.by_step = by_step or {}
        return self

    def for_step(self, step: str) -> str:
        """The lessons for all steps, and those for this one."""
        return self.by_step.get(step, self.by_step.get("", str(self)))


class Selector:
    """Serves one set of lessons. It calls no model, and may be used from any thread.

    With `evidence`, each lesson is followed by its quotations, beyond the budget.
    """

    def __init__(self, lessons: LessonSet, *, evidence: bool = False) -> None:
        self.lessons = lessons
        self._steps = {step: _Step(lessons, step, evidence) for step in [None, *lessons.steps]}

    def select(self, task_text: str, step: str | None = None) -> Selection:
        """The text for a task: that of one step, or with no `step`, the lessons of all steps."""
        text, lessons = self.choose(task_text, step)
        return Selection(text, tuple(each.id for each in lessons), self.lessons.version)

    def choose(self, task_text: str, step: str | None = None) -> tuple[str, list[Lesson]]:
        """The text that `select` gives, and the lessons in it."""
        if not isinstance(task_text, str):
            raise InputError(f"the prompt must be text, not {type(task_text).__name__}")
        return self._served(step).choose(task_text)

    def text_for(self, task_text: str) -> LessonText:
        """The text for a task, together with that of each step."""
        return LessonText(self.choose(task_text)[0], self.by_step(task_text))

    def by_step(self, task_text: str) -> dict[str, str]:
        return {step: self.choose(task_text, step)[0] for step in self.lessons.steps}

    @property
    def fixed_text(self) -> str:
        """What every task's text starts with."""
        return self._steps[None].fixed_text

    def text_of(self, lessons: list[Lesson], step: str | None = None) -> str:
        """Write any lessons as `select` would."""
        return self._served(step).text_of(lessons)

    def _served(self, step: str | None) -> "_Step":
        return self._steps.get(step) or self._steps.get("") or self._steps[None]


def library_of(lessons: LessonSet, among: list[Lesson]) -> LessonLibrary:
    """Search `among`, which are lessons of a `searchable` set, as its settings say."""
    settings = lessons.settings
    return LessonLibrary(
        [each.model_copy(update={"evidence": ()}) if each.evidence else each for each in among],
        build_index=index_builder(settings.require_vector),
        shared=SharedWording(known=settings.shared_wording),
    )


@dataclass(frozen=True)
class _Step:
    lessons: LessonSet
    step: str | None
    evidence: bool

    def choose(self, task_text: str) -> tuple[str, list[Lesson]]:
        fixed, pool, most, room = self._layout
        if not pool:
            return self.fixed_text, list(fixed)
        nearest = self._library.nearest(task_text, most + _SPARE_MATCHES)
        ranked = [self._by_id[each.id] for each in nearest]
        tail = take(ranked, room, lambda each: self.lessons.size(each, self.step))[:most]
        entries = [*self._fixed_entries, *map(self._entry, tail)]
        return self.lessons.joined(entries), fixed + tail

    def text_of(self, lessons: list[Lesson]) -> str:
        return self.lessons.joined(map(self._entry, lessons))

    def _entry(self, lesson: Lesson) -> str:
        quotes = lesson.quotes[-SHOWN_QUOTES:] if self.evidence else []
        return self.lessons.entry(lesson, self.step, quotes)

    @property
    def _layout(self) -> Layout:
        return self.lessons.layout(self.step)

    @cached_property
    def _fixed_entries(self) -> list[str]:
        return list(map(self._entry, self._layout.fixed))

    @cached_property
    def fixed_text(self) -> str:
        return self.lessons.joined(self._fixed_entries)

    @cached_property
    def _by_id(self) -> dict[str, Lesson]:
        return {each.id: each for each in self._layout.pool}

    @cached_property
    def _library(self) -> LessonLibrary:
        searchable = self.lessons.searchable
        return library_of(searchable, [e for e in searchable.cross_task if e.id in self._by_id])
