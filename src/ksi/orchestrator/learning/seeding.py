"""The seed phase: decides, and stores, what each agent of a generation starts with."""

import logging
from collections.abc import Sequence
from typing import Any

from ksi.errors import ModelError
from ksi.knowledge.chooser import ask_which_matter
from ksi.knowledge.library import AttemptLibrary, LessonLibrary
from ksi.knowledge.recall import Recall
from ksi.memory.records import Lesson
from ksi.memory.steps import seed_package_key, seeded_key
from ksi.memory.tasks import StoredTask
from ksi.orchestrator.learning.context import MemoryPolicy
from ksi.orchestrator.services.run import Run, UnitMeter

log = logging.getLogger(__name__)


def recall_for(run: Run, generation: int, policy: MemoryPolicy) -> Recall:
    config, experiment = run.config, run.experiment
    seeded = experiment.steps.has(seeded_key(generation - 1))
    if config.no_memory or config.memory_seed_raw_attempts:
        policy, seeded = MemoryPolicy(own_attempts=not config.no_memory), False
    imported = {lesson.id for lesson in experiment.lessons.active(0)}
    lessons = [
        lesson
        for lesson in experiment.lessons.active(generation - 1)
        if (policy.imported_lessons if lesson.pinned or lesson.id in imported else seeded)
    ]
    pool = None
    if policy.all_attempts:
        attempts = experiment.attempts.visible(through_generation=generation - 1)
        pool = AttemptLibrary(attempts, experiment.tasks.by_id, run.build_index)
    return Recall(
        experiment,
        generation,
        run.memory_limits,
        LessonLibrary(lessons, experiment.tasks.by_id, run.build_index),
        pool,
        policy.own_attempts,
        config.cross_task_distill_target_conditioning,
        run.build_index,
    )


def seed_package(run: Run, recall: Recall, task: StoredTask) -> dict[str, Any]:
    experiment, generation = run.experiment, recall.generation
    key = seed_package_key(generation, task.agent_id)

    def rank(task: StoredTask, candidates: Sequence[Lesson]) -> Sequence[Lesson]:
        if run.model is None:
            return candidates
        caller = run.structured_caller(UnitMeter(run, generation, "seed", task.agent_id))
        try:
            return ask_which_matter(caller, task.statement, candidates)
        except ModelError as error:
            log.warning("chose the lessons for %s by search alone: %s", task.id, error)
            experiment.steps.drop(key, generation, "seed", str(error))
            return candidates

    if not experiment.steps.has(key):
        as_served = run.config.memory_as_served
        package, shown = recall.as_served(task) if as_served else recall.seed(task, rank)
        with experiment.database.transaction():
            experiment.steps.put(key, experiment.database.put_json(package))
            experiment.lessons.mark_shown(generation, task.id, [lesson.id for lesson in shown])
    return dict(experiment.database.get_json(experiment.steps.get(key)))
