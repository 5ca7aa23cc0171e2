"""The seed phase: decides, and stores, what each agent of a generation starts with."""

import logging
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import filterfalse
from typing import Any

from ksi.errors import ModelError
from ksi.knowledge.chooser import ask_which_matter
from ksi.knowledge.lesson_set import as_saved
from ksi.knowledge.library import AttemptLibrary, LessonLibrary
from ksi.knowledge.recall import Recall
from ksi.memory.records import Lesson
from ksi.memory.steps import seed_package_key, seeded_key
from ksi.memory.tasks import StoredTask
from ksi.orchestrator.budget import ReplayingModel
from ksi.orchestrator.learning.context import MemoryPolicy
from ksi.orchestrator.run import Run, UnitMeter

log = logging.getLogger(__name__)


def recall_for(run: Run, generation: int, policy: MemoryPolicy) -> Recall:
    config, experiment = run.config, run.experiment
    lessons = experiment.lessons.active(generation - 1)
    if config.no_memory or config.memory_seed_raw_attempts:
        policy, lessons = MemoryPolicy(own_attempts=not config.no_memory), []
    elif not experiment.steps.has(seeded_key(generation - 1)):
        lessons = list(filter(_is_given(run), lessons))
    return recall_of(run, generation, policy, lessons)


def recall_of(run: Run, generation: int, policy: MemoryPolicy, lessons: list[Lesson]) -> Recall:
    config, experiment = run.config, run.experiment
    if not policy.imported_lessons:
        lessons = list(filterfalse(_is_given(run), lessons))
    tasks = experiment.tasks.by_id
    if config.memory_as_served:
        lessons, tasks = as_saved(lessons), {}
    pool = None
    if policy.all_attempts:
        attempts = experiment.attempts.visible(through_generation=generation - 1)
        pool = AttemptLibrary(attempts, experiment.tasks.by_id, run.build_index)
    return Recall(
        experiment,
        generation,
        run.memory_limits,
        LessonLibrary(lessons, tasks, run.build_index),
        pool,
        policy.own_attempts,
        config.cross_task_distill_target_conditioning,
        run.build_index,
        policy.model_chooses,
    )


def seed_package(run: Run, recall: Recall, task: StoredTask) -> dict[str, Any]:
    experiment, generation = run.experiment, recall.generation
    key = seed_package_key(generation, task.agent_id)
    if not experiment.steps.has(key):
        meter = UnitMeter(run, generation, "seed", task.agent_id)
        package, shown = _choose(recall, task, meter, key)
        with experiment.database.transaction():
            experiment.steps.put(key, experiment.database.put_json(package))
            experiment.lessons.mark_shown(generation, task.id, [lesson.id for lesson in shown])
    return stored_package(run, generation, task.agent_id)


def stored_package(run: Run, generation: int, agent_id: str) -> dict[str, Any]:
    digest = run.experiment.steps.get(seed_package_key(generation, agent_id))
    return dict(_sharing_texts(run.experiment.database.get_json(digest)))


def side_package(
    run: Run, recall: Recall, task: StoredTask, generation: int, phase: str
) -> dict[str, Any]:
    """The seed package of an attempt that only measures. It earns the lessons no credit."""
    key, database = f"seed/{phase}/{generation}/{task.agent_id}", run.experiment.database

    def choose() -> str:
        meter = UnitMeter(run, generation, f"{phase}_seed", task.agent_id)
        return database.put_json(_choose(recall, task, meter, key)[0])

    return dict(database.get_json(run.experiment.steps.once(key, choose)))


def _choose(
    recall: Recall, task: StoredTask, meter: UnitMeter, key: str
) -> tuple[dict[str, Any], list[Lesson]]:
    run = meter.run

    def rank(task: StoredTask, candidates: Sequence[Lesson]) -> Sequence[Lesson]:
        if run.model is None:
            return candidates
        # One call for each attempt is work for the agents' model, not for a dearer one.
        model = ReplayingModel(run.model, run.replies)
        caller = replace(run.structured_caller(meter), model=model)
        try:
            return ask_which_matter(caller, task.statement, candidates)
        except ModelError as error:
            log.warning("chose the lessons for %s by search alone: %s", task.id, error)
            run.experiment.steps.drop(key, meter.generation, meter.phase, str(error))
            return candidates

    config = run.config
    package, shown = recall.as_served(task) if config.memory_as_served else recall.seed(task, rank)
    if config.instructions:
        texts = (config.instructions, package.get("memory_md"))
        package["memory_md"] = "\n\n".join(filter(None, texts))
    return package, shown


def _is_given(run: Run) -> Callable[[Lesson], bool]:
    """Tells the lessons that the user imported or added from those that the run learned."""
    imported = {lesson.id for lesson in run.experiment.lessons.active(0)}
    return lambda lesson: lesson.pinned or lesson.id in imported


def _sharing_texts(value: Any) -> Any:
    """A generation's packages are all in memory at once, and they hold the same lessons."""
    if isinstance(value, dict):
        return {sys.intern(key): _sharing_texts(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_sharing_texts(item) for item in value]
    return sys.intern(value) if isinstance(value, str) else value
