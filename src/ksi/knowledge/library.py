"""Finds the lessons and attempts that are nearest to a piece of text."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ksi.memory.records import Lesson, VisibleAttempt
from ksi.memory.search import IndexBuilder, TextIndex
from ksi.memory.tasks import StoredTask
from ksi.text import clip

_CONFIDENCE = {"high": 0, "medium": 1, "low": 2}
_SOURCE_TASKS, _SOURCE_CHARS, _QUOTES = 3, 1_000, 8


class LessonLibrary:
    """A fixed set of lessons. Each is also found by the tasks that it came from."""

    def __init__(
        self,
        lessons: Iterable[Lesson],
        tasks: Mapping[str, StoredTask],
        build_index: IndexBuilder = TextIndex,
    ) -> None:
        self._by_scope: dict[str | None, list[Lesson]] = defaultdict(list)
        for lesson in sorted(lessons, key=_standing):
            self._by_scope[lesson.task_id].append(lesson)
        self.cross_task = self._by_scope[None]
        self._index = build_index(_searchable(lesson, tasks) for lesson in self.cross_task)

    def of_task(self, task_id: str | None) -> list[Lesson]:
        return self._by_scope.get(task_id, [])

    def matching(self, query: str, limit: int) -> list[Lesson]:
        return [self.cross_task[position] for position in self._index.search(query, limit)]

    def nearest(self, query: str, limit: int) -> list[Lesson]:
        """Cross-task lessons: those that match, then the best established of the rest."""
        ranked = [*self.matching(query, limit), *self.cross_task[:limit]]
        return list({lesson.id: lesson for lesson in ranked}.values())[:limit]


class AttemptLibrary:
    """A fixed set of attempts, searchable by their tasks and their content."""

    def __init__(
        self,
        attempts: Sequence[VisibleAttempt],
        tasks: Mapping[str, StoredTask],
        build_index: IndexBuilder = TextIndex,
    ) -> None:
        self._attempts = sorted(attempts, key=lambda each: (-each.score, -each.generation))
        self._index = build_index(
            f"{tasks[each.task_id].visible_text}\n{attempt_text(each)}" for each in self._attempts
        )

    def matching(self, query: str, limit: int) -> list[VisibleAttempt]:
        return [self._attempts[position] for position in self._index.search(query, limit)]

    def nearest(self, query: str, limit: int) -> list[VisibleAttempt]:
        return self.matching(query, limit) or self._attempts[:limit]


def attempt_text(attempt: VisibleAttempt) -> str:
    steps = (f"{step.action}\n{step.printed}" for step in attempt.steps)
    return "\n".join([attempt.answer, attempt.feedback, attempt.summary, *steps])


def lesson_text(lesson: Lesson) -> str:
    return "\n".join([lesson.text, lesson.applies_when, *lesson.quotes[-_QUOTES:]])


def _standing(lesson: Lesson) -> tuple[bool, int, int, int]:
    support = len({each.task_id for each in lesson.evidence})
    return not lesson.pinned, _CONFIDENCE[lesson.confidence], -support, -lesson.generation


def _searchable(lesson: Lesson, tasks: Mapping[str, StoredTask]) -> str:
    task_ids = dict.fromkeys(each.task_id for each in lesson.evidence)
    sources = [tasks[each] for each in task_ids if each in tasks and each is not None]
    seen = (clip(task.visible_text, _SOURCE_CHARS) for task in sources[:_SOURCE_TASKS])
    return "\n".join([lesson_text(lesson), *seen])
