"""`ctx.knowledge`: a strategy's way to gated attempts, posts and lessons."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from ksi.errors import PluginError
from ksi.knowledge.cases import Case
from ksi.knowledge.lesson_set import LessonSet
from ksi.knowledge.operations import lesson_id
from ksi.knowledge.privacy import TaskData
from ksi.knowledge.reading import render_cases
from ksi.knowledge.versions import forget_presentation, presented, set_presentation
from ksi.memory.records import Evidence, Forum, Lesson, Post, VisibleAttempt
from ksi.orchestrator.learning.state import GenerationState
from ksi.text import digest


class KnowledgeView:
    def __init__(self, state: GenerationState) -> None:
        self._state = state
        self._experiment = state.run.experiment
        self._generation = state.generation
        self._writes: Counter[str] = Counter()
        # After a resume the hooks run again, and must first see what they saw the first time.
        forget_presentation(self._experiment, self._generation)

    def attempts(self, task_id: str | None = None) -> list[VisibleAttempt]:
        """The scored training attempts up to this generation, oldest first."""
        attempts = self._experiment.attempts
        return attempts.visible(through_generation=self._generation, task_id=task_id)

    def case(self, attempt: VisibleAttempt, *, whole: bool = True) -> Case:
        """An attempt with its task, for `render_cases`. If `whole`, nothing of it is abridged."""
        return self._state.case_of(attempt, whole=whole)

    def describe(self, attempts: Sequence[VisibleAttempt]) -> str:
        """The attempts and their tasks as text for a prompt, within the learner's budget."""
        cases = [self.case(each) for each in attempts]
        return render_cases(cases, self._state.run.learner.limits.cases).text

    def posts(self, task_id: str | None = None) -> list[Post]:
        """The posts of finished rounds, oldest first."""
        fresh = [post for post in self._state.posts() if task_id in (None, post.task_id)]
        return self._experiment.posts.before(self._generation, task_id) + fresh

    def lessons(self) -> list[Lesson]:
        """The lessons in force."""
        return [lesson for lesson in self._state.lessons.values() if lesson.active]

    @property
    def task_data(self) -> TaskData:
        """Says whether a lesson holds a task's own data, and records what its author read."""
        return self._state.task_data

    def lesson_set(self) -> LessonSet:
        """The lessons in force, with their presentation."""
        return presented(self._experiment, self._generation, self.lessons())

    def present(self, **presentation: Any) -> None:
        """Set how the run's lessons are served from now on: `most_lessons`, `form`, or both."""
        if unknown := presentation.keys() - {"most_lessons", "form"}:
            raise PluginError(f"present takes most_lessons and form, not {min(unknown)!r}")
        set_presentation(self._experiment, self._generation, **presentation)

    def add_post(
        self,
        text: str,
        *,
        task_id: str | None = None,
        forum: Forum = "task",
        evidence: Sequence[Evidence] = (),
    ) -> Post:
        """Write a post. The distiller reads it with those of its task."""
        self._check_task(task_id)
        post = Post(
            id=f"g{self._generation}-{forum}-{digest(task_id, text)[:10]}",
            generation=self._generation,
            forum=forum,
            round=1,
            task_id=task_id,
            content={"note": text},
            evidence=tuple(evidence),
        )
        self._experiment.posts.add(post)
        self._state.publish([post])
        return post

    def add_lesson(self, text: str, *, task_id: str | None = None, **fields: Any) -> Lesson:
        """Write a lesson for one task, or for all. A text that is in force is not added twice.

        `fields`: `kind`, `applies_when`, `does_not_apply_when`, `confidence` and `evidence`.
        A lesson for all that holds one task's data comes back inactive, with the `reason`.
        """
        self._check_task(task_id)
        new_id = lesson_id("written", task_id, text)
        known = self._state.lessons.get(new_id)
        if not (known and known.active):
            fields.setdefault("sources", () if task_id else self.task_data.all_sources)
            self._write({**fields, "id": new_id, "text": text, "task_id": task_id})
        return self._state.lessons[new_id]

    def revise_lesson(self, lesson_id: str, **fields: Any) -> Lesson:
        """Change a lesson's `text`, or any field that `add_lesson` takes."""
        if lesson_id not in self._state.lessons:
            raise PluginError(f"there is no lesson {lesson_id!r}")
        current = dict(self._state.lessons[lesson_id])
        if "text" in fields and not current["task_id"]:
            read = fields.get("sources", self.task_data.all_sources)
            fields["sources"] = sorted({*current["sources"], *read})
        self._write({**current, "operation": "revise", **fields, "id": lesson_id})
        return self._state.lessons[lesson_id]

    def retire_lesson(self, lesson_id: str, reason: str = "") -> Lesson:
        """Stop showing a lesson. Its history stays."""
        return self.revise_lesson(lesson_id, operation="retire", active=False, reason=reason)

    def _write(self, fields: dict[str, Any]) -> None:
        if unknown := fields.keys() - Lesson.model_fields.keys():
            raise PluginError(f"a lesson has no field {min(unknown)!r}")
        try:
            lesson = Lesson(**{**fields, "generation": self._generation})
        except ValidationError as error:
            raise PluginError(f"the strategy wrote an invalid lesson: {error}") from error
        if lesson != self._state.lessons.get(lesson.id):
            key = f"written/{digest(lesson.model_dump())}"
            # A return to an earlier wording is a new version, so it needs a key of its own.
            self._writes[key] += 1
            self._state.commit(f"{key}/{self._writes[key]}", [lesson])

    def _check_task(self, task_id: str | None) -> None:
        if task_id is not None:
            self._state.run.training_task(task_id)
