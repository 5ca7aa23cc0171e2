"""The seed phase: decides, and stores, what each agent starts with."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ksi.knowledge.lesson_set import LessonSet
from ksi.knowledge.memory_builder import MemoryBuilder
from ksi.knowledge.versions import in_run, lessons_after, presented
from ksi.memory.records import Lesson
from ksi.memory.steps import seed_package_key, seeded_key
from ksi.memory.tasks import StoredTask
from ksi.orchestrator.learning.context import MemoryPolicy
from ksi.orchestrator.run import Run

Memory = str | Sequence[Lesson] | LessonSet | None


def generation_memory(run: Run, generation: int, policy: MemoryPolicy) -> MemoryBuilder:
    """What the agents of a generation are given."""
    config, experiment = run.config, run.experiment
    lessons = lessons_after(experiment, generation - 1)
    if config.no_memory or config.memory_seed_raw_attempts:
        policy = MemoryPolicy(own_attempts=not config.no_memory)
        passes_on_learned = False
    else:
        passes_on_learned = experiment.steps.has(seeded_key(generation - 1))
    imported = {lesson.id for lesson in experiment.lessons.active(0)}
    served = [
        each
        for each in lessons.lessons
        if (policy.imported_lessons if each.pinned or each.id in imported else passes_on_learned)
    ]
    return replace(
        memory_for(run, replace(lessons, lessons=served)),
        generation=generation,
        own_attempts=policy.own_attempts,
        all_attempts=policy.all_attempts,
    )


def memory_for(run: Run, memory: Memory) -> MemoryBuilder:
    """What agents are given who get this memory, and no earlier attempts.

    A text is served as it is, and a sequence of lessons as the run's own lessons are.
    """
    experiment, config = run.experiment, run.config
    if isinstance(memory, str):
        lessons = LessonSet([Lesson(id="", text=memory, always=True)], form="plain")
    elif isinstance(memory, LessonSet):
        lessons = in_run(experiment, memory)
    else:
        lessons = presented(experiment, experiment.finished_generations + 1, memory or ())
    as_served = config.memory_as_served or isinstance(memory, str)
    return MemoryBuilder(experiment, lessons, as_served=as_served, instructions=config.instructions)


def seed_package(run: Run, memory: MemoryBuilder, task: StoredTask) -> dict[str, Any]:
    experiment, generation = run.experiment, memory.generation
    key = seed_package_key(generation, task.agent_id)
    if not experiment.steps.has(key):
        package, shown = memory.package(task)
        with experiment.database.transaction():
            experiment.steps.put(key, experiment.database.put_json(package))
            experiment.lessons.mark_shown(generation, task.id, [lesson.id for lesson in shown])
    return stored_package(run, generation, task.agent_id)


def stored_package(run: Run, generation: int, agent_id: str) -> dict[str, Any]:
    digest = run.experiment.steps.get(seed_package_key(generation, agent_id))
    return dict(_sharing_texts(run.experiment.database.get_json(digest)))


def _sharing_texts(value: Any) -> Any:
    """A generation's packages are all in memory at once, and they hold the same lessons."""
    if isinstance(value, dict):
        return {sys.intern(key): _sharing_texts(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_sharing_texts(item) for item in value]
    return sys.intern(value) if isinstance(value, str) else value
