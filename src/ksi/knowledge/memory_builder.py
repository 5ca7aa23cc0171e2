"""What an agent is given before it starts, and what it may search. Task ids never appear in it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ksi.knowledge.excerpts import (
    ANSWER,
    FEEDBACK,
    Excerpts,
    diff_excerpts,
    outcome_in_words,
    step_excerpts,
    text_excerpts,
)
from ksi.knowledge.formats.bundle import bundle_of
from ksi.knowledge.lesson_set import LessonSet
from ksi.knowledge.library import LessonLibrary, attempt_text
from ksi.knowledge.limits import take
from ksi.knowledge.reading import excerpt_size, fair_shares, plain_text
from ksi.knowledge.search_keys import SharedWording
from ksi.knowledge.selector import SHOWN_QUOTES, Selector, library_of
from ksi.memory.records import Lesson, VisibleAttempt
from ksi.memory.search import Index, IndexBuilder, index_builder
from ksi.memory.store import Experiment
from ksi.memory.tasks import StoredTask
from ksi.models import MEMORY_LAST, SHARED_CHARS
from ksi.text import CHARS_PER_TOKEN, clip

BY_STEP = "memory_by_step"
"""The key of a seed package that holds the text for each step, if any lesson is for one step."""

_SHORTEST_CACHED = 1_000
_OWN_HEADING = "## Lessons from earlier attempts at this task"
_ATTEMPTS_HEADING = "## Earlier attempts"
_SEARCH_RESULTS = 5
_ATTEMPTS_SHOWN, _SMALLEST_ENTRY, _USUAL_ENTRY = 6, 150, 1_500


class EarlierAttempt(NamedTuple):
    """`other_task` is its task's statement, if that is not the reader's own task."""

    attempt: VisibleAttempt
    other_task: str = ""


@dataclass(frozen=True)
class MemoryBuilder:
    """Builds each task's memory: the selector's text, then what only this task may see.

    Args:
        experiment: Where earlier attempts are read from.
        lessons: What is served. A hold-out gets none of the lessons about single tasks.
        generation: Attempts of the generations before this one may be shown.
        own_attempts: Whether a task is shown its own earlier attempts.
        all_attempts: Whether it is shown the nearest attempts of all training tasks.
        as_served: Whether it gets the selector's text and nothing else.
        instructions: Text that comes before all of it.
        history_chars: The least room for a task's own earlier attempts.
        read_whole: Gives such an attempt with all its steps and files.
    """

    experiment: Experiment
    lessons: LessonSet
    generation: int = 0
    own_attempts: bool = False
    all_attempts: bool = False
    as_served: bool = False
    instructions: str = ""
    history_chars: int = 0
    read_whole: Callable[[VisibleAttempt], VisibleAttempt] | None = None

    @property
    def version(self) -> str:
        return self.lessons.version

    def package(self, task: StoredTask) -> tuple[dict[str, Any], list[Lesson]]:
        """The task's seed package, and the lessons in it."""
        text, shown = self._selector.choose(task.visible_text)
        package: dict[str, Any] = {}
        if not self.as_served:
            history = self._history(task)
            attempts = self._nearest_attempts(task) or _ranked_attempts(history)
            own = self._own_lessons(task)
            has_more = attempts or own or len(shown) < len(self.lessons.cross_task)
            # The lessons for all tasks are never cut to make room, so that all get the same text.
            room = max(self._chars - len(text), self._chars // 2)
            own = take(own, room // 2 if attempts else room, self.lessons.size)
            own = own[: self.lessons.most_lessons]
            package = {
                "searchable": bool(has_more),
                "prior_attempts": [_prior_attempt(each) for each in history[-_ATTEMPTS_SHOWN:]],
                "per_task_bundle": _bundle(own),
                "cross_task_bundle": _bundle(shown),
            }
            package = {key: value for key, value in package.items() if value}
            if history:
                package["best_score"] = max(each.score for each in history)
            text, shown = self._extended(text, task, own, attempts, room), shown + own
        if text or self.instructions:
            package["memory_md"] = _joined(self.instructions, text)
        shared = len(_joined(self.instructions, self._selector.fixed_text))
        if text and self.lessons.form == "answer":  # A model that copies takes what it read last.
            package[MEMORY_LAST] = True
        elif shared >= _SHORTEST_CACHED:
            package[SHARED_CHARS] = shared
        if by_step := self._selector.by_step(task.visible_text):
            package[BY_STEP] = {k: _joined(self.instructions, v) for k, v in by_step.items()}
        return package, [each for each in shown if each.id]

    def package_of(self, text: str, shown: list[Lesson]) -> tuple[dict[str, Any], list[Lesson]]:
        """As `package`, for a text that was written elsewhere from the lessons `shown`."""
        memory = _joined(self.instructions, text)
        return {"memory_md": memory} if memory else {}, shown

    def lessons_for(self, task: StoredTask) -> list[Lesson]:
        """All lessons that the task may be given."""
        return [*self.lessons.cross_task, *self._own_lessons(task)]

    def nearest_lessons(self, task: StoredTask, limit: int) -> list[Lesson]:
        """The lessons for every task, then the cross-task lessons that match this one best."""
        always = [each for each in self.lessons.cross_task if each.always]
        found = self._library.nearest(task.visible_text, limit)
        return always + [each for each in found if not each.always]

    def search(self, task: StoredTask, query: str) -> tuple[str, list[Lesson]]:
        """The text that answers an agent's search, and the lessons in it."""
        size = self.lessons.size
        own = [] if task.holdout else self._library.matching(query, _SEARCH_RESULTS, task.id)
        own = take(own, self._chars // 3, size)
        general = take(self._library.matching(query, _SEARCH_RESULTS), self._chars // 2, size)
        if self.all_attempts:
            attempts = self._pooled_matches(query, _SEARCH_RESULTS)
        else:
            history = self._history(task)
            found = self._build_index(map(attempt_text, history)).search(query, _SEARCH_RESULTS)
            attempts = [history[each] for each in found]
        text = self.lessons.text_of(general)
        text = self._extended(text, task, own, attempts, self._chars - len(text))
        return text or "Nothing found.", own + general

    def _extended(
        self,
        text: str,
        task: StoredTask,
        own: Sequence[Lesson],
        attempts: Sequence[VisibleAttempt],
        room: int,
    ) -> str:
        """Add the task's own lessons to the text, and the attempts that `room` has space for."""
        own_text = self.lessons.joined(map(self.lessons.entry, own), _OWN_HEADING)
        room -= len(own_text) + len(_ATTEMPTS_HEADING) + 4
        text, is_list = _joined(text, own_text), self.lessons.form == "list"
        # The other forms are for a model that copies, so it gets lessons, or else attempts.
        if is_list:
            earlier = [self._as_earlier(task, each) for each in attempts]
            entries = _attempt_entries(
                earlier, room if self.all_attempts else max(room, self.history_chars)
            )
        elif text or room < _SMALLEST_ENTRY:
            entries = []
        else:
            verdicts = dict.fromkeys(
                _verdict_only(e, min(room - 2, _USUAL_ENTRY)) for e in attempts
            )
            entries = take(filter(None, verdicts), room, lambda entry: len(entry) + 2)
        heading = _ATTEMPTS_HEADING if is_list and entries else ""
        return _joined(text, heading, *entries[: self.lessons.most_lessons])

    def _as_earlier(self, task: StoredTask, attempt: VisibleAttempt) -> EarlierAttempt:
        if attempt.task_id != task.id:
            return EarlierAttempt(attempt, self.experiment.tasks.by_id[attempt.task_id].statement)
        return EarlierAttempt(self.read_whole(attempt) if self.read_whole else attempt)

    def _own_lessons(self, task: StoredTask) -> list[Lesson]:
        return [] if task.holdout else self._lessons_by_task.get(task.id, [])

    def _history(self, task: StoredTask) -> list[VisibleAttempt]:
        if not self.own_attempts:
            return []
        attempts = self.experiment.attempts
        return attempts.visible(through_generation=self.generation - 1, task_id=task.id)

    def _nearest_attempts(self, task: StoredTask) -> list[VisibleAttempt]:
        if not self.all_attempts:
            return []
        matches = self._pooled_matches(task.visible_text, _ATTEMPTS_SHOWN)
        return matches or self._pool[:_ATTEMPTS_SHOWN]

    def _pooled_matches(self, query: str, limit: int) -> list[VisibleAttempt]:
        found = self._pool_index.search(self._shared.removed_from(query), limit)
        return [self._pool[position] for position in found]

    @cached_property
    def _selector(self) -> Selector:
        return Selector(self.lessons)

    @cached_property
    def _library(self) -> LessonLibrary:
        searchable = self.lessons.searchable
        return library_of(searchable, list(searchable.lessons))

    @cached_property
    def _lessons_by_task(self) -> dict[str | None, list[Lesson]]:
        """The latest come first, since they answer the latest attempt."""
        by_task = defaultdict(list)
        for lesson in sorted(self.lessons.lessons, key=lambda e: (not e.pinned, -e.generation)):
            by_task[lesson.task_id].append(lesson)
        return by_task

    @cached_property
    def _pool(self) -> list[VisibleAttempt]:
        attempts = self.experiment.attempts.visible(through_generation=self.generation - 1)
        return sorted(attempts, key=lambda each: (-each.score, -each.generation))

    @cached_property
    def _pool_index(self) -> Index:
        tasks = self.experiment.tasks.by_id
        return self._build_index(
            [attempt_text(each), self._shared.removed_from(tasks[each.task_id].visible_text)]
            for each in self._pool
        )

    @cached_property
    def _shared(self) -> SharedWording:
        return SharedWording(known=self.lessons.settings.shared_wording)

    @property
    def _build_index(self) -> IndexBuilder:
        return index_builder(self.lessons.settings.require_vector)

    @property
    def _chars(self) -> int:
        return self.lessons.settings.memory_tokens * CHARS_PER_TOKEN


def _joined(*blocks: str) -> str:
    return "\n\n".join(filter(None, blocks))


def _prior_attempt(attempt: VisibleAttempt) -> dict[str, Any]:
    return {
        "generation": attempt.generation,
        "native_score": attempt.score,
        "model_output": attempt.answer[:_USUAL_ENTRY],
        "feedback": attempt.feedback[:_USUAL_ENTRY],
    }


def _bundle(lessons: Sequence[Lesson]) -> dict[str, Any] | None:
    return bundle_of(list(map(_as_given_to_runtimes, lessons))) if lessons else None


def _as_given_to_runtimes(lesson: Lesson) -> Lesson:
    """A quotation may hold a task's data, so it goes only to that task, unless the user gave it."""
    may_quote = lesson.task_id or lesson.operation == "import"
    evidence = lesson.evidence[-SHOWN_QUOTES:] if may_quote else ()
    bare = {"evidence": evidence, "situations": (), "search_keys": (), "sources": (), "trials": ()}
    return lesson.model_copy(update=bare)


def _ranked_attempts(history: Sequence[VisibleAttempt]) -> list[VisibleAttempt]:
    """Rank a task's attempts: the latest, the best, then the others from new to old."""
    newest_first = list(reversed(history))
    best = sorted(newest_first, key=lambda each: -each.score)[:1]
    ranked = {each.generation: each for each in [*newest_first[:1], *best, *newest_first]}
    return list(ranked.values())[:_ATTEMPTS_SHOWN]


def _attempt_entries(attempts: Sequence[EarlierAttempt], room: int) -> list[str]:
    """Write as many as fit in `room` characters. The first, if the reader's own, may take most."""
    entries: list[str] = []
    for position, earlier in enumerate(attempts):
        if room < _SMALLEST_ENTRY:
            break
        others = len(attempts) - position - 1
        if position == 0 and not earlier.other_task:
            limit = room - min(room // 3, others * _USUAL_ENTRY)
        else:
            limit = min(room, max(room // (others + 1), _USUAL_ENTRY))
        entries.append(_attempt_entry(earlier, limit - 2))
        room -= len(entries[-1]) + 2
    return entries


def _verdict_only(attempt: VisibleAttempt, limit: int) -> str:
    """Give the grader's words, and the answer only if it was right: a wrong one would be copied."""
    answer = attempt.answer if attempt.solved and attempt.answer not in attempt.feedback else ""
    return clip("\n".join(filter(None, [answer, attempt.feedback])), limit)


def _attempt_entry(earlier: EarlierAttempt, limit: int) -> str:
    """The verdict, what was submitted and the files come before the steps that led to them."""
    attempt, size = earlier.attempt, excerpt_size(limit)
    heading = f"### Generation {attempt.generation}: {outcome_in_words(attempt)}"
    heading += "\nIts changes to files are not in your folder." if attempt.diff else ""
    diff = diff_excerpts(attempt.diff, size)
    results = [
        text_excerpts("another task", earlier.other_task, size),
        text_excerpts(ANSWER, attempt.answer, size),
        text_excerpts(FEEDBACK, attempt.feedback, size),
        Excerpts(diff, diff),
    ]
    summary = text_excerpts("steps", attempt.summary, size)
    steps = summary if attempt.summary else step_excerpts(attempt.steps, size)
    room = limit - len(heading)
    shares = fair_shares([each.size for each in results], room - min(steps.size, room // 5))
    parts = zip([*results, steps], [*shares, room - sum(shares)], strict=True)
    texts = (plain_text(excerpts, share) for excerpts, share in parts)
    return clip("\n".join(filter(None, [heading, *texts])), limit)
