"""The posts and lessons as they stand at one point of a generation.

After a resume the store may hold later work. A piece of this generation's work is visible
only once the hook that made it has run again, so a resumed hook sees what it saw before.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from ksi.knowledge.cases import Case
from ksi.knowledge.curation import commands_lesson, companions_lesson
from ksi.knowledge.forums import Author
from ksi.knowledge.privacy import TaskData, task_data_of, without_private_data
from ksi.memory.records import Forum, Lesson, Post, VisibleAttempt
from ksi.models import Insight, TaskSpec
from ksi.orchestrator.run import Run
from ksi.tasks.registry import environment_of, source_of
from ksi.text import well_formed
from ksi.text.redaction import scrub

DISTILLER = "distiller"


class GenerationState:
    """`attempts` and `authors` hold the generation's attempts as they are stored, abridged."""

    def __init__(self, run: Run, generation: int) -> None:
        self.run = run
        self.generation = generation
        self.lessons = run.experiment.lessons.latest(generation - 1)
        self._posts: dict[str | None, dict[str, Post]] = defaultdict(dict)
        self.attempts = {
            each.task_id: each
            for each in run.experiment.attempts.visible(
                since_generation=generation, through_generation=generation
            )
        }

    @cached_property
    def authors(self) -> dict[str, Author]:
        tasks = self.run.experiment.tasks.by_id
        return {
            task_id: Author(tasks[task_id], self.generation, self.case_of(attempt, whole=False))
            for task_id, attempt in self.attempts.items()
        }

    def case_of(self, attempt: VisibleAttempt, *, whole: bool = True) -> Case:
        """Return the case of any attempt that passed the gate, a trial's included.

        A `whole` case has every step, the diff, the prompts and any reference that may be read.
        It can be large. The other kind is enough to group cases by.
        """
        run, task = self.run, self.run.experiment.tasks.by_id[attempt.task_id]
        return Case(
            self.run.whole_attempt(attempt) if whole else attempt,
            statement=task.statement,
            situation=self.task_data.situation_of(task),
            reference=_reference(run, run.tasks[task.id]) if whole else "",
            background=_background(run, run.tasks[task.id]),
        )

    def whole(self, author: Author) -> Author:
        """Return the author with its whole case, and its task's attempt before this one."""
        attempts, task_id = self.run.experiment.attempts, author.task.id
        earlier = attempts.visible(through_generation=self.generation - 1, task_id=task_id)
        previous = None
        if earlier:  # Only its results are compared.
            previous = self.run.whole_attempt(earlier[-1]).model_copy(update={"steps": ()})
        return replace(
            author, case=replace(self.case_of(self.attempts[task_id]), previous=previous)
        )

    @cached_property
    def task_data(self) -> TaskData:
        return task_data_of(self.run.experiment)

    def _privacy_problem(self, lesson: Lesson) -> str | None:
        read = []
        for task_id in self.task_data.source_ids(lesson):
            if attempt := self.attempts.get(task_id):
                read.append(attempt)
            else:
                attempts = self.run.experiment.attempts
                read += attempts.visible(through_generation=self.generation, task_id=task_id)
        return self.task_data.problem(lesson, read)

    def with_posts(self, case: Case) -> Case:
        """Return the case with this generation's posts on its task."""
        thread = self._posts.get(case.attempt.task_id, {}) if case.attempt else {}
        return replace(case, posts=list(thread.values()))

    def notes(self) -> dict[str, Post]:
        """This generation's posts that are about no task, by id."""
        return self._posts.get(None, {})

    def posts(self) -> list[Post]:
        return [post for thread in self._posts.values() for post in thread.values()]

    def thread(self, task_id: str | None, forum: Forum) -> list[Post]:
        """This generation's posts by one task in one forum."""
        return [post for post in self._posts.get(task_id, {}).values() if post.forum == forum]

    def publish(self, posts: Iterable[Post]) -> None:
        for post in posts:
            self._posts[post.task_id][post.id] = post

    def add_observed_lessons(self) -> None:
        """Make pinned lessons of the commands and companions on which all tasks agree.

        They are in force before anything is learned, so they are measured with the rest.
        """
        run = self.run
        environments = [environment_of(run.tasks[each], run.config) for each in self.attempts]
        for hook, lesson_of in (("commands", commands_lesson), ("companions", companions_lesson)):
            known = {tuple(getattr(each, hook)().items()) for each in environments}
            if len(known) == 1 and (seen := dict(known.pop())):
                self.commit(hook, [lesson_of(seen, self.generation)])

    def commit(self, change_key: str, versions: Iterable[Lesson]) -> None:
        """Store the versions, but refuse any that holds the data of a task."""
        kept = without_private_data(versions, self.lessons, self._privacy_problem)
        for lesson in self.run.experiment.lessons.commit(change_key, kept):
            was_active = lesson.id in self.lessons and self.lessons[lesson.id].active
            self.run.progress.lessons += lesson.active - was_active
            self.lessons[lesson.id] = lesson
            if lesson.active:
                self.run.observers.on_insight(
                    generation=self.generation, agent_id=DISTILLER, insight=_insight(lesson)
                )


def _background(run: Run, task: TaskSpec) -> str:
    hint = source_of(task).distill_domain_hint
    texts = [hint() if callable(hint) else hint, run.config.background]
    return "\n".join(filter(None, [*texts, environment_of(task, run.config).background()]))


def _reference(run: Run, task: TaskSpec) -> str:
    environment = environment_of(task, run.config)
    text = environment.reference_text(with_solution=run.config.learn_from_references)
    return scrub(well_formed(text)).strip()


def _insight(lesson: Lesson) -> Insight:
    return Insight(
        id=lesson.id,
        text=lesson.text,
        author_agent_id=DISTILLER,
        generation=lesson.generation,
        workstream=lesson.kind,
        source_task_id=lesson.task_id,
        confidence=lesson.confidence,
        evidence_refs=[str(each.post_id) for each in lesson.evidence if each.post_id],
    )
