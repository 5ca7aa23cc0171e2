"""What the agents of one generation may remember: their seed packages, and their searches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ksi.knowledge.bundles import bundle_of
from ksi.knowledge.library import AttemptLibrary, LessonLibrary, attempt_text
from ksi.knowledge.limits import MemoryLimits, take
from ksi.knowledge.render import (
    HEADINGS,
    SHOWN_QUOTES,
    attempt_entry,
    memory_markdown,
    plain_attempt_entry,
)
from ksi.knowledge.select import choose, fit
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

    experiment: Experiment
    generation: int
    limits: MemoryLimits
    lessons: LessonLibrary
    pool: AttemptLibrary | None = None
    own_attempts: bool = False
    choose_for_each_task: bool = True
    build_index: IndexBuilder = TextIndex
    model_chooses: bool = True

    def seed(self, task: StoredTask, rank: Ranker) -> tuple[dict[str, Any], list[Lesson]]:
        """The task's seed package, and the lessons in it. `rank` is asked if they do not fit."""
        history = self._history(task)
        if self.pool:
            attempts = self.pool.nearest(task.visible_text, _ATTEMPTS_SHOWN)
        else:
            attempts = _most_telling(history)
        reserved = self.limits.chars // 3 if attempts and not self.limits.plain else 0
        lessons = self._choose(task, self.limits.chars - reserved, rank)
        package = {
            "memory_md": self._markdown(task, self._in_stable_order(lessons), attempts),
            "searchable": bool(attempts or self.lessons.cross_task or self._own_lessons(task)),
            "prior_attempts": [_prior_attempt(each) for each in history[-_ATTEMPTS_SHOWN:]],
            "per_task_bundle": _bundle([each for each in lessons if each.task_id]),
            "cross_task_bundle": _bundle([each for each in lessons if not each.task_id]),
        }
        package = {key: value for key, value in package.items() if value}
        if history:
            package["best_score"] = max(each.score for each in history)
        return package, lessons

    def as_served(self, task: StoredTask) -> tuple[dict[str, Any], list[Lesson]]:
        """A seed package with the very text that a program would get for a new task."""
        query = task.visible_text if self.choose_for_each_task else ""
        lessons = choose(self.lessons, query, self.limits)
        return {"memory_md": memory_markdown(lessons, plain=self.limits.plain)}, lessons

    def search(self, task: StoredTask, query: str) -> tuple[str, list[Lesson]]:
        """The text that answers an agent's search, and the lessons in it."""
        own = [] if task.holdout else self.lessons.matching(query, _SEARCH_RESULTS, task.id)
        cross_task = self.lessons.matching(query, _SEARCH_RESULTS)
        lessons = self._fit(own, cross_task, self.limits.chars)
        if self.pool:
            attempts = self.pool.matching(query, _SEARCH_RESULTS)
        else:
            history = self._history(task)
            found = self.build_index(map(attempt_text, history)).search(query, _SEARCH_RESULTS)
            attempts = [history[each] for each in found]
        return self._markdown(task, lessons, attempts) or "Nothing found.", lessons

    def _choose(self, task: StoredTask, room: int, rank: Ranker) -> list[Lesson]:
        own, limit, always = self._own_lessons(task), self.limits.candidates, self.lessons.always
        if not self.choose_for_each_task:
            shared = self._fit([], always + self.lessons.cross_task[:limit], 2 * room // 3)
            return self._fit(own, [], room // 3) + shared
        candidates = self.lessons.nearest(task.visible_text, limit)
        chosen = self._fit(own, always + candidates, room)
        all_fit = {each.id for each in candidates} <= {each.id for each in chosen}
        if all_fit or self.limits.plain or not self.model_chooses:
            return chosen
        return self._fit(own, [*always, *rank(task, candidates)], room)

    def _fit(self, own: Sequence[Lesson], cross_task: Sequence[Lesson], room: int) -> list[Lesson]:
        whole = {each.id: each for each in [*own, *cross_task]}
        fitting = fit(_as_shown(own), _as_shown(cross_task), room, self.limits, evidence=True)
        return [whole[each.id] for each in fitting]

    def _in_stable_order(self, lessons: list[Lesson]) -> list[Lesson]:
        """Where every task gets all lessons, one order lets the provider reuse the prompt."""
        own = [each for each in lessons if each.task_id]
        if self.limits.plain or len(lessons) - len(own) < len(self.lessons.cross_task):
            return lessons
        return own + sorted(self.lessons.cross_task, key=lambda each: not each.always)

    def _own_lessons(self, task: StoredTask) -> list[Lesson]:
        return [] if task.holdout else self.lessons.of_task(task.id)

    def _history(self, task: StoredTask) -> list[VisibleAttempt]:
        if not self.own_attempts:
            return []
        attempts = self.experiment.attempts
        return attempts.visible(through_generation=self.generation - 1, task_id=task.id)

    def _markdown(
        self, task: StoredTask, lessons: Sequence[Lesson], attempts: Sequence[VisibleAttempt]
    ) -> str:
        plain = self.limits.plain
        write = partial(memory_markdown, _as_shown(lessons), plain=plain, evidence=True)
        text = write()
        room = self.limits.chars - len(text) - len(HEADINGS["attempts"]) - 4
        # A small model is given one kind of thing to copy: lessons, or else attempts.
        if room < _SMALLEST_ATTEMPT or not attempts or (plain and lessons):
            return text
        each_size = min(room, max(room // len(attempts), _USUAL_ATTEMPT)) - 2
        entries = dict.fromkeys(self._attempt_entry(task, each, each_size) for each in attempts)
        fitting = take(filter(None, entries), room, lambda entry: len(entry) + 2)
        return write(fitting[: self.limits.most_lessons])

    def _attempt_entry(self, task: StoredTask, attempt: VisibleAttempt, limit: int) -> str:
        if self.limits.plain:
            return plain_attempt_entry(attempt, limit)
        other = self.experiment.tasks.by_id[attempt.task_id]
        return attempt_entry(attempt, limit, other_task="" if other == task else other.statement)


def _as_shown(lessons: Sequence[Lesson]) -> list[Lesson]:
    """A learner's lessons, which have situations, are tried as they are served: unquoted.

    Those of a strategy, another tool or an earlier release may need their quotations.
    """
    return [e.model_copy(update={"evidence": ()}) if e.situations else e for e in lessons]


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
        each.model_copy(update={"evidence": each.evidence[-SHOWN_QUOTES:], "situations": ()})
        for each in lessons
    ]
    return bundle_of(bounded) if lessons else None
