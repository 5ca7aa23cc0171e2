"""The seed phase: decides, and stores, what each agent starts with."""

import sys
from dataclasses import replace
from typing import Any

from ksi.knowledge.memory_builder import MemoryBuilder
from ksi.knowledge.versions import lessons_after
from ksi.memory.steps import seed_package_key, seeded_key
from ksi.memory.tasks import StoredTask
from ksi.orchestrator.learning.context import MemoryPolicy
from ksi.orchestrator.run import Run


def generation_memory(run: Run, generation: int, policy: MemoryPolicy) -> MemoryBuilder:
    """What the agents of a generation are given."""
    experiment = run.experiment
    lessons = lessons_after(experiment, generation - 1)
    passes_on_learned = experiment.steps.has(seeded_key(generation - 1))
    imported = {lesson.id for lesson in experiment.lessons.active(0)}
    served = [
        each
        for each in lessons.lessons
        if (policy.imported_lessons if each.pinned or each.id in imported else passes_on_learned)
    ]
    return replace(
        run.memory_builder(replace(lessons, lessons=served)),
        generation=generation,
        own_attempts=policy.own_attempts,
        all_attempts=policy.all_attempts,
    )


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
