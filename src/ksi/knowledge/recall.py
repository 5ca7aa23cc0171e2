"""What the agents of one generation may remember: their seed packages, and their searches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ksi.knowledge.bundles import bundle_of
from ksi.knowledge.library import AttemptLibrary, LessonLibrary, attempt_text, lesson_text
from ksi.knowledge.limits import PromptLimits, take
from ksi.knowledge.render import HEADINGS, SHOWN_QUOTES, attempt_entry, memory_markdown
from ksi.knowledge.select import fit
from ksi.memory.records import Lesson, VisibleAttempt
from ksi.memory.search import IndexBuilder, TextIndex
from ksi.memory.store import Experiment
from ksi.memory.tasks import StoredTask

Ranker = Callable[[StoredTask, Sequence[Lesson]], Sequence[Lesson]]

_ATTEMPTS_SHOWN, _SMALLEST_ATTEMPT, _USUAL_ATTEMPT = 6, 150, 1_500
_SEARCH_RESULTS = 5


@dataclass(frozen=True)
class Recall:
    """`pool` holds the attempts that every task may see. A hold-out gets nothing of its own."""

    experiment: Experiment | None
    generation: int
    limits: PromptLimits
    lessons: LessonLibrary
    pool: AttemptLibrary | None = None
    own_attempts: bool = False
    choose_for_each_task: bool = True
    build_index: IndexBuilder = TextIndex

    def seed(self, task: StoredTask, rank: Ranker) -> tuple[dict[str, Any], list[Lesson]]:
        """The task's seed package, and the lessons in it. `rank` is asked if they do not fit."""
        history = self._history(task)
        if self.pool:
            attempts = self.pool.nearest(task.visible_text, _ATTEMPTS_SHOWN)
        else:
            attempts = _most_telling(history)
        reserved = self.limits.memory // 3 if attempts and not self.limits.compact else 0
        lessons = self._choose(task, self.limits.memory - reserved, rank)
        package = {
            "memory_md": self._markdown(task, lessons, attempts),
            "searchable": bool(attempts or self.lessons.cross_task or self._own_lessons(task)),
            "prior_attempts": [_prior_attempt(each) for each in history[-_ATTEMPTS_SHOWN:]],
            "per_task_bundle": _bundle([each for each in lessons if each.task_id]),
            "cross_task_bundle": _bundle([each for each in lessons if not each.task_id]),
        }
        package = {key: value for key, value in package.items() if value}
        if history:
            package["best_score"] = max(each.score for each in history)
        return package, lessons

    def search(self, task: StoredTask, query: str) -> tuple[str, list[Lesson]]:
        """The text that answers an agent's search, and the lessons in it."""
        own = self._own_lessons(task)
        found = self.build_index(map(lesson_text, own)).search(query, _SEARCH_RESULTS)
        own = [own[each] for each in found]
        cross_task = self.lessons.matching(query, _SEARCH_RESULTS)
        lessons = fit(own, cross_task, self.limits.memory, self.limits)
        if self.pool:
            attempts = self.pool.matching(query, _SEARCH_RESULTS)
        else:
            history = self._history(task)
            found = self.build_index(map(attempt_text, history)).search(query, _SEARCH_RESULTS)
            attempts = [history[each] for each in found]
        return self._markdown(task, lessons, attempts) or "Nothing found.", lessons

    def _choose(self, task: StoredTask, room: int, rank: Ranker) -> list[Lesson]:
        own, limit = self._own_lessons(task), self.limits.candidates
        if not self.choose_for_each_task:
            shared = fit([], self.lessons.cross_task[:limit], 2 * room // 3, self.limits)
            return fit(own, [], room // 3, self.limits) + shared
        candidates = self.lessons.nearest(task.visible_text, limit)
        chosen = fit(own, candidates, room, self.limits)
        if self.limits.compact or sum(not each.task_id for each in chosen) == len(candidates):
            return chosen
        return fit(own, rank(task, candidates), room, self.limits)

    def _own_lessons(self, task: StoredTask) -> list[Lesson]:
        return [] if task.holdout else self.lessons.of_task(task.id)

    def _history(self, task: StoredTask) -> list[VisibleAttempt]:
        if not (self.own_attempts and self.experiment):
            return []
        attempts = self.experiment.attempts
        return attempts.visible(through_generation=self.generation - 1, task_id=task.id)

    def _markdown(
        self, task: StoredTask, lessons: Sequence[Lesson], attempts: Sequence[VisibleAttempt]
    ) -> str:
        compact = self.limits.compact
        text = memory_markdown(lessons, compact=compact)
        room = self.limits.memory - len(text) - len(HEADINGS["attempts"]) - 4
        # A small model would copy its old wrong answer instead of the lesson.
        if room < _SMALLEST_ATTEMPT or not attempts or (compact and lessons):
            return text
        each_size = min(room, max(room // len(attempts), _USUAL_ATTEMPT)) - 2
        tasks = self.experiment.tasks.by_id if self.experiment else {}
        entries = (
            attempt_entry(
                each,
                each_size,
                other_task="" if each.task_id == task.id else tasks[each.task_id].statement,
            )
            for each in attempts
        )
        return memory_markdown(lessons, take(entries, room, lambda e: len(e) + 2), compact=compact)


def _most_telling(history: Sequence[VisibleAttempt]) -> list[VisibleAttempt]:
    """The latest attempt, the best one, then the others from new to old."""
    newest_first = list(reversed(history))
    best = sorted(newest_first, key=lambda each: -each.score)[:1]
    ranked = {each.generation: each for each in [*newest_first[:1], *best, *newest_first]}
    return list(ranked.values())[:_ATTEMPTS_SHOWN]


def _prior_attempt(attempt: VisibleAttempt) -> dict[str, Any]:
    return {
        "generation": attempt.generation,
        "native_score": attempt.score,
        "model_output": attempt.answer[:_USUAL_ATTEMPT],
        "feedback": attempt.feedback[:_USUAL_ATTEMPT],
    }


def _bundle(lessons: Sequence[Lesson]) -> dict[str, Any] | None:
    bounded = [
        each.model_copy(update={"evidence": each.evidence[-SHOWN_QUOTES:]}) for each in lessons
    ]
    return bundle_of(bounded) if lessons else None
