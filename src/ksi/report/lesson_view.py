"""Lessons as people read them: with their history, and with what followed their showing."""

from collections.abc import Iterable, Sequence
from typing import Any

from ksi.errors import InputError
from ksi.files.inputs import suggest
from ksi.knowledge.library import LessonLibrary
from ksi.memory.records import Credit, Lesson
from ksi.memory.search import index_builder
from ksi.memory.store import Experiment

_VERSION_KEYS = {"generation", "operation", "reason", "text", "applies_when", "confidence"}


def find_lesson(experiment: Experiment, given: str) -> Lesson:
    """The lesson with this id, or the only one whose id starts so."""
    lessons = experiment.lessons.latest()
    found = [given] if given in lessons else [each for each in lessons if each.startswith(given)]
    if not found or not given:
        raise InputError(f"{experiment.name} has no lesson {given!r}{suggest(given, lessons)}")
    if len(found) > 1:
        raise InputError(f"{len(found)} lessons start with {given!r}, such as {found[0]}")
    return lessons[found[0]]


def matching(
    experiment: Experiment, lessons: Sequence[Lesson], query: str, limit: int
) -> list[Lesson]:
    """Search as the experiment's own agents do."""
    build_index = index_builder(experiment.settings["args"]["require_vector"])
    return LessonLibrary(lessons, experiment.tasks.by_id, build_index).search(query, limit)


def lesson_views(experiment: Experiment, lessons: Iterable[Lesson]) -> list[dict[str, Any]]:
    credit, history = experiment.lessons.credit(), experiment.lessons.histories()
    return [_view(each, history[each.id], credit.get(each.id, Credit())) for each in lessons]


def _view(lesson: Lesson, history: list[Lesson], credit: Credit) -> dict[str, Any]:
    # Another experiment's task ids and generations must not pass for this one's.
    imported = history[0].evidence if history[0].operation == "import" else ()
    return {
        **lesson.model_dump(mode="json"),
        "evidence": [{**e.model_dump(), "imported": e in imported} for e in lesson.evidence],
        "credit": credit.model_dump(),
        "history": [each.model_dump(include=_VERSION_KEYS) for each in history],
    }
