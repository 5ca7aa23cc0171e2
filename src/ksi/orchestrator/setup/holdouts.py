"""Keeps hold-out and validation tasks, and what equals them or came from them, out of training."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ksi.config.settings import GenerationConfig
from ksi.errors import InputError
from ksi.knowledge.formats.bundle import source_tasks
from ksi.knowledge.privacy import task_hash
from ksi.memory.database import Database
from ksi.memory.records import Lesson
from ksi.memory.steps import VALIDATION_TASK_ROWS
from ksi.memory.store import Experiment
from ksi.memory.tasks import StoredTask, stored_tree
from ksi.orchestrator.setup.tasks import differing_files
from ksi.tasks.copies import details_of
from ksi.tasks.selection import Selection
from ksi.text import clip, counted, listed

log = logging.getLogger(__name__)

_NAMED = 20
_VALIDATION_TASKS = "validation-tasks"


def without_twins(
    experiment: Experiment, tasks: list[StoredTask], blobs: Database
) -> list[StoredTask]:
    """Leave out the training tasks that equal a hold-out. One that is stored already stays."""
    holdouts: dict[str, list[StoredTask]] = defaultdict(list)
    for task in tasks:
        if task.holdout and task.visible_text.strip():
            holdouts[task_hash(task.visible_text)].append(task)
    training = [each for each in tasks if not each.holdout] if holdouts else []
    twins = {}
    for task in training:
        alike = holdouts.get(task_hash(task.visible_text), [])
        if twin := next((each for each in alike if _equal(task, each, blobs)), None):
            twins[task.id] = twin.id
    # Where all tasks read the same, a plugin tells them apart by their ids.
    if len(holdouts) == 1 and len(twins) == len(training) > 1:
        return tasks
    if twins and len(twins) == len(training):
        raise InputError(f"each training task equals a hold-out: {_pairs(twins)}")
    if kept := {one: other for one, other in twins.items() if one in experiment.tasks.by_id}:
        log.warning("these hold-outs were trained on, and measure nothing: %s", _pairs(kept))
    if left_out := {one: other for one, other in twins.items() if one not in kept}:
        count = counted(len(left_out), "task")
        log.warning("%s left out of training, as equal to a hold-out: %s", count, _pairs(left_out))
    return [each for each in tasks if each.id not in left_out]


def without_lessons_of_holdouts(
    lessons: Sequence[Lesson], tasks: Sequence[StoredTask], config: GenerationConfig
) -> list[Lesson]:
    """Leave out the seeded lessons that were learned from a task that is now held out."""
    holdouts = {each.id: each for each in tasks if each.holdout}
    if not (lessons and holdouts):
        return list(lessons)
    by_text = {task_hash(each.visible_text): each.id for each in holdouts.values()}
    recorded = source_tasks(config.seed_bundle_path) | source_tasks(
        config.seed_per_task_bundles_path
    )

    def holdout_of(task_id: str) -> str | None:
        statement, text = recorded.get(task_id) or (None, "")
        # With a record, an id that another set of tasks happens to share is no match.
        if task_id in holdouts and statement in (None, task_hash(holdouts[task_id].statement)):
            return task_id
        return by_text.get(text)

    kept = []
    for lesson in lessons:
        by_situation = (by_text.get(task_hash(each)) for each in lesson.situations)
        sources = [
            *map(holdout_of, () if lesson.sources else _source_ids(lesson)),
            *by_situation,
            *map(by_text.get, lesson.sources),
        ]
        if holdout := next(filter(None, sources), None):
            log.warning(
                "the seeded lesson %s is left out, since it was learned from the hold-out %s: %s",
                *(lesson.id, holdout, clip(" ".join(lesson.text.split()), 200)),
            )
        else:
            kept.append(lesson)
    return kept


def _source_ids(lesson: Lesson) -> list[str]:
    return list(filter(None, [lesson.task_id, *(each.task_id for each in lesson.evidence)]))


def _equal(one: StoredTask, other: StoredTask, blobs: Database) -> bool:
    """Whether two tasks that read the same have the same files, and differ in no detail."""
    first, second = details_of(one, blobs), details_of(other, blobs)
    agree = all(first[key] == second[key] for key in first.keys() & second.keys())
    return agree and not differing_files(stored_tree(blobs, one), stored_tree(blobs, other))


def _pairs(twins: Mapping[str, str]) -> str:
    return listed([f"{one} (= {other})" for one, other in twins.items()], _NAMED)


def with_validation_held_out(selection: Selection) -> Selection:
    """Validation tasks are checked, described and kept from training just as hold-outs are."""
    return replace(selection, holdout=[*selection.holdout, *selection.validation])


def split_off_validation(
    experiment: Experiment, described: list[StoredTask], selection: Selection
) -> tuple[list[StoredTask], list[StoredTask]]:
    """The experiment's own tasks, and the validation tasks, which a resume may not change."""
    ids = {task.id for task in selection.validation}
    validation = [task for task in described if task.id in ids]
    stored = experiment.steps.get(_VALIDATION_TASKS)
    if stored and stored != _fingerprints(validation):
        raise InputError(
            f"cannot resume {experiment.name!r} with other validation tasks. "
            "Restore them, or start a new experiment"
        )
    return [task for task in described if task.id not in ids], validation


def record_validation(experiment: Experiment, validation: Sequence[StoredTask]) -> None:
    if validation:
        experiment.steps.put(_VALIDATION_TASKS, _fingerprints(validation))
        experiment.steps.put(VALIDATION_TASK_ROWS, [vars(task) for task in validation])


def validation_ids(experiment: Experiment) -> list[str]:
    return [task_id for task_id, _ in experiment.steps.get(_VALIDATION_TASKS) or ()]


def _fingerprints(validation: Sequence[StoredTask]) -> list[list[str]]:
    return [[task.id, task.fingerprint] for task in validation]
