"""The one search for lessons, by what a task or a query says."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from ksi.knowledge.search_keys import (
    MOST_SITUATIONS,
    SharedWording,
    keys_of_words,
    vector_keys,
    word_keys,
)
from ksi.memory.records import Lesson, VisibleAttempt
from ksi.memory.search import Document, Index, IndexBuilder, TextIndex, words_of
from ksi.memory.tasks import StoredTask

_QUOTES = 8
_KEYED_WORDS = 200


class LessonLibrary:
    """A fixed list of lessons. Each is found by its words, and by the tasks that it came from.

    `tasks` are those of the run, if there is one. Wording that they all share is given no weight,
    or else the wording in `shared`. Between equal matches, the earlier lesson comes first.
    """

    def __init__(
        self,
        lessons: Iterable[Lesson],
        tasks: Mapping[str, StoredTask] | None = None,
        build_index: IndexBuilder = TextIndex,
        shared: SharedWording | None = None,
    ) -> None:
        self.lessons = list(lessons)
        tasks = tasks if tasks and self.lessons else {}
        self._shared = shared or SharedWording(task.visible_text for task in tasks.values())
        self._tasks = tasks
        self._by_scope: dict[str | None, list[Lesson]] = defaultdict(list)
        for lesson in self.lessons:
            self._by_scope[lesson.task_id].append(lesson)
        self.cross_task = self._by_scope[None]
        self._build_index = build_index
        self._by_words = build_index is TextIndex
        self._has_keys = any(each.search_keys for each in self.lessons)

    def of_task(self, task_id: str | None) -> list[Lesson]:
        return self._by_scope.get(task_id, [])

    def search(self, query: str, limit: int) -> list[Lesson]:
        """The lessons that match, best first. Those about a single task are among them."""
        return self._found(self._whole_index, self.lessons, query, limit)

    def matching(self, query: str, limit: int, task_id: str | None = None) -> list[Lesson]:
        """The same for the lessons of one task, or for the cross-task lessons."""
        lessons = self.of_task(task_id)
        index = self._index(lessons) if task_id else self._cross_task_index
        return self._found(index, lessons, query, limit)

    def nearest(self, query: str, limit: int) -> list[Lesson]:
        """Cross-task lessons: those that match, then the first of the rest."""
        ranked = [*self.matching(query, limit), *self.cross_task[:limit]]
        return list({lesson.id: lesson for lesson in ranked}.values())[:limit]

    @cached_property
    def _cross_task_index(self) -> Index:
        return self._index(self.cross_task)

    @cached_property
    def _whole_index(self) -> Index:
        return self._index(self.lessons)

    def _found(self, index: Index, among: Sequence[Lesson], query: str, limit: int) -> list[Lesson]:
        query = self._shared.removed_from(query)
        if self._by_words and self._has_keys:
            words = words_of(query)[:_KEYED_WORDS]
            query = " ".join([*keys_of_words(" ".join(words)), query])
        return [among[each] for each in index.search(query, limit)]

    def _index(self, lessons: Sequence[Lesson]) -> Index:
        return self._build_index(map(self._document, lessons))

    def _document(self, lesson: Lesson) -> Document:
        words = "\n".join([lesson.text, lesson.applies_when, *lesson.quotes[-_QUOTES:]])
        situations = with_situations(lesson, self._tasks, self._shared).situations
        keys = [word_keys(lesson)] if self._by_words else vector_keys(lesson)
        return [words, *map(self._shared.removed_from, situations), *keys]


def with_situations(
    lesson: Lesson, tasks: Mapping[str, StoredTask], shared: SharedWording
) -> Lesson:
    """Fill in the situations of a lesson whose evidence only names its tasks, as a plugin's may."""
    if lesson.situations or not lesson.evidence:
        return lesson
    task_ids = dict.fromkeys(each.task_id or "" for each in lesson.evidence)
    sources = [tasks[each] for each in task_ids if each in tasks and not tasks[each].holdout]
    situations = tuple(shared.situation(task.visible_text) for task in sources[:MOST_SITUATIONS])
    return lesson.model_copy(update={"situations": situations})


def attempt_text(attempt: VisibleAttempt) -> str:
    steps = (f"{step.action}\n{step.printed}" for step in attempt.steps)
    return "\n".join([attempt.answer, attempt.feedback, attempt.summary, *steps])
