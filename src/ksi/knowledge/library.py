"""The one search for lessons, and for attempts, by what a task or a query says."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ksi.knowledge.situations import SharedWording
from ksi.memory.records import Lesson, VisibleAttempt
from ksi.memory.search import Document, Index, IndexBuilder, TextIndex
from ksi.memory.tasks import StoredTask

MOST_SITUATIONS = 8
_CONFIDENCE = {"high": 0, "medium": 1, "low": 2}
_QUOTES = 8


class LessonLibrary:
    """A fixed set of lessons. Each is found by its words, and by the situations that it came from.

    `tasks` are those of the run, if there is one. Wording that they all share is given no weight.
    """

    def __init__(
        self,
        lessons: Iterable[Lesson],
        tasks: Mapping[str, StoredTask] | None = None,
        build_index: IndexBuilder = TextIndex,
    ) -> None:
        self.lessons = sorted(lessons, key=_standing)
        self._by_scope: dict[str | None, list[Lesson]] = defaultdict(list)
        for lesson in self.lessons:
            self._by_scope[lesson.task_id].append(lesson)
        self.cross_task = self._by_scope[None]
        self.always = [lesson for lesson in self.cross_task if lesson.always]
        self._tasks = tasks or {}
        self._build_index = build_index
        self._shared = SharedWording(
            (task.visible_text for task in self._tasks.values() if self.lessons),
            (situation for lesson in self.lessons for situation in lesson.situations),
        )
        self._cross_task_index = self._index(self.cross_task)
        self._whole_index: Index | None = None

    def of_task(self, task_id: str | None) -> list[Lesson]:
        return self._by_scope.get(task_id, [])

    def search(self, query: str, limit: int) -> list[Lesson]:
        """The lessons that match, best first. Those about a single task are among them."""
        self._whole_index = self._whole_index or self._index(self.lessons)
        return self._found(self._whole_index, self.lessons, query, limit)

    def matching(self, query: str, limit: int, task_id: str | None = None) -> list[Lesson]:
        """The same for the lessons of one task, or for the cross-task lessons."""
        lessons = self.of_task(task_id)
        index = self._index(lessons) if task_id else self._cross_task_index
        return self._found(index, lessons, query, limit)

    def nearest(self, query: str, limit: int) -> list[Lesson]:
        """Cross-task lessons: those that match, then the best established of the rest."""
        ranked = [*self.matching(query, limit), *self.cross_task[:limit]]
        return list({lesson.id: lesson for lesson in ranked}.values())[:limit]

    def _found(self, index: Index, among: Sequence[Lesson], query: str, limit: int) -> list[Lesson]:
        return [among[each] for each in index.search(self._shared.removed_from(query), limit)]

    def _index(self, lessons: Sequence[Lesson]) -> Index:
        return self._build_index(map(self._document, lessons))

    def _document(self, lesson: Lesson) -> Document:
        words = "\n".join([lesson.text, lesson.applies_when, *lesson.quotes[-_QUOTES:]])
        return [words, *map(self._shared.removed_from, self._situations(lesson))]

    def _situations(self, lesson: Lesson) -> Sequence[str]:
        """A lesson that a strategy wrote, or an earlier release, names only its tasks."""
        if lesson.situations:
            return lesson.situations
        task_ids = dict.fromkeys(each.task_id or "" for each in lesson.evidence)
        sources = [self._tasks[each] for each in task_ids if each in self._tasks]
        return [self._shared.situation(task.visible_text) for task in sources[:MOST_SITUATIONS]]


class AttemptLibrary:
    """A fixed set of attempts, found as lessons are: by their words, and by their tasks."""

    def __init__(
        self,
        attempts: Sequence[VisibleAttempt],
        tasks: Mapping[str, StoredTask],
        build_index: IndexBuilder = TextIndex,
    ) -> None:
        self._attempts = sorted(attempts, key=lambda each: (-each.score, -each.generation))
        self._shared = SharedWording(task.visible_text for task in tasks.values())
        self._index = build_index(
            [attempt_text(each), self._shared.removed_from(tasks[each.task_id].visible_text)]
            for each in self._attempts
        )

    def matching(self, query: str, limit: int) -> list[VisibleAttempt]:
        found = self._index.search(self._shared.removed_from(query), limit)
        return [self._attempts[position] for position in found]

    def nearest(self, query: str, limit: int) -> list[VisibleAttempt]:
        return self.matching(query, limit) or self._attempts[:limit]


def attempt_text(attempt: VisibleAttempt) -> str:
    steps = (f"{step.action}\n{step.printed}" for step in attempt.steps)
    return "\n".join([attempt.answer, attempt.feedback, attempt.summary, *steps])


def _standing(lesson: Lesson) -> tuple[bool, int, int, int]:
    support = len({each.task_id for each in lesson.evidence})
    return not lesson.pinned, _CONFIDENCE[lesson.confidence], -support, -lesson.generation
