"""The posts and lessons as they stand at one point of a generation.

After a resume the store may hold later work. A piece of this generation's work is visible
only once the hook that made it has run again, so a resumed hook sees what it saw before.
"""

from collections import defaultdict
from collections.abc import Iterable

from ksi.knowledge.forums import Author
from ksi.memory.records import Forum, Lesson, Post
from ksi.models import Insight, TaskSpec
from ksi.orchestrator.services.run import Run
from ksi.tasks.registry import source_of

DISTILLER = "distiller"


class GenerationState:
    def __init__(self, run: Run, generation: int) -> None:
        self.run = run
        self.generation = generation
        self.lessons = run.experiment.lessons.latest(generation - 1)
        self._posts: dict[str | None, dict[str, Post]] = defaultdict(dict)
        attempts = run.experiment.attempts.visible(
            since_generation=generation, through_generation=generation
        )
        tasks = run.experiment.tasks.by_id
        self.authors = {
            each.task_id: Author(tasks[each.task_id], each, _domain_hint(run.tasks[each.task_id]))
            for each in attempts
        }

    def posts(self) -> list[Post]:
        return [post for thread in self._posts.values() for post in thread.values()]

    def thread(self, task_id: str | None, forum: Forum) -> list[Post]:
        """This generation's posts by one task in one forum."""
        return [post for post in self._posts.get(task_id, {}).values() if post.forum == forum]

    def publish(self, posts: Iterable[Post]) -> None:
        for post in posts:
            self._posts[post.task_id][post.id] = post

    def commit(self, change_key: str, versions: Iterable[Lesson]) -> None:
        for lesson in self.run.experiment.lessons.commit(change_key, versions):
            was_active = lesson.id in self.lessons and self.lessons[lesson.id].active
            self.run.progress.lessons += lesson.active - was_active
            self.lessons[lesson.id] = lesson
            if lesson.active:
                self.run.observers.on_insight(
                    generation=self.generation, agent_id=DISTILLER, insight=_insight(lesson)
                )


def _domain_hint(task: TaskSpec) -> str:
    hint = source_of(task).distill_domain_hint
    return (hint() if callable(hint) else hint) or ""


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
