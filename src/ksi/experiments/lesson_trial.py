"""The two arms that measure one lesson: an experiment's lessons with it, and without it."""

import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from ksi.config.settings import GenerationConfig
from ksi.errors import InputError
from ksi.experiments.compare import spends_of
from ksi.experiments.trial import ONE_TRY, WITHOUT
from ksi.files.outputs import replacing
from ksi.memory.records import Lesson
from ksi.memory.store import Experiment, candidate_names
from ksi.memory.tasks import StoredTask
from ksi.report.compare.arms import WITH, Arms
from ksi.report.export.lessons import bundle_document
from ksi.text import digest

# The tasks come from the store as they were chosen then, and a trial has its own budget.
_CLEARED: dict[str, Any] = {
    "task_ids": [],
    "holdout_fraction": 0.0,
} | dict.fromkeys(
    [
        "task_ids_file",
        "task_map_path",
        "max_tasks",
        "holdout_task_ids_file",
        "max_cost_usd",
        "max_tokens",
        "output_json",
    ]
)


def tasks_to_try(experiment: Experiment, lesson: Lesson, ids: Sequence[str]) -> list[StoredTask]:
    """The tasks that can be shown the lesson, or those of them that `ids` names."""
    tasks = {
        task.id: task
        for task in experiment.tasks.by_id.values()
        if lesson.task_id in (None, task.id) and not (lesson.task_id and task.holdout)
    }
    if not tasks:
        raise InputError(f"no training task of {experiment.name!r} can be shown {lesson.id}")
    if others := [each for each in ids if each not in tasks]:
        raise InputError(f"--task-ids: {others[0]!r} is not a task that can be shown {lesson.id}")
    return [tasks[each] for each in dict.fromkeys(ids or tasks)]


def trial_flags(
    experiment: Experiment, lesson: Lesson, tasks: Sequence[StoredTask], *, resume: bool
) -> dict[str, Any]:
    """What changes of the experiment's settings, for one try at each task.

    Trials have a store apart, so that the experiment stays the latest in its folder.
    """
    holdouts = [task.id for task in tasks if task.holdout]
    original = experiment.database.path.absolute()
    store = original.with_name(f"{original.stem}_lesson_tests") / "store.sqlite"
    name = f"{experiment.name}-{lesson.id}"
    if resume:
        begun = takewhile(lambda each: spends_of(store, each), candidate_names(name))
        name = [name, *begun][-1]
    return {
        **_CLEARED,
        **ONE_TRY,
        "holdout_task_ids": holdouts if len(holdouts) < len(tasks) else [],
        "experiment_name": name,
        "knowledge_db_path": store,
        "resume": resume,
    }


def trial_arms(
    experiment: Experiment, lesson: Lesson, config: GenerationConfig
) -> dict[str, GenerationConfig]:
    """Each arm's lessons go in a bundle beside the store, which a resumed trial reads again."""
    with_it = [
        each for each in experiment.lessons.latest().values() if each.active or each == lesson
    ]
    without_it = [each for each in with_it if each != lesson]
    store, prefix = Path(str(config.knowledge_db_path)), digest(config.experiment_name)[:12]
    arms = {}
    for arm, lessons in {WITH: with_it, WITHOUT: without_it}.items():
        path = store.with_name(f"{prefix}.{arm}.json")
        if not config.resume:
            with replacing(path, private=True) as file:
                json.dump(bundle_document(lessons), file)
        arms[arm] = replace(config, seed_bundle_path=path, seed_per_task_bundles_path=path)
    return arms


def attempts_shown(arms: Arms, lesson_id: str) -> int:
    return sum(lesson_id in ids for each in arms[WITH] for ids in each.lessons.shown().values())
