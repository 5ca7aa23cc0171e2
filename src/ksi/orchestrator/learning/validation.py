"""Tries a generation's changes on the validation tasks, and takes them back if they do harm."""

import logging
from collections.abc import Sequence
from dataclasses import asdict

from ksi.knowledge.acceptance import judge
from ksi.knowledge.lesson_set import LessonSet
from ksi.knowledge.versions import forget_presentation, presented
from ksi.memory.records import Lesson
from ksi.memory.steps import validation_key
from ksi.orchestrator.run import Run
from ksi.text import counted, digest

log = logging.getLogger(__name__)

_WORDING = {"id", "text", "kind", "applies_when", "does_not_apply_when", "confidence", "active"}
_REMEMBERED_GENERATIONS = 3


def validate_changes(run: Run, generation: int) -> None:
    """Try the changes to the cross-task lessons and to their presentation, and undo any harm."""
    if not run.validation_tasks:
        return
    steps, key = run.experiment.steps, validation_key(generation)
    if not steps.has(key):
        _try_changes(run, generation)
    # Also after a resume, where the strategy's hooks have set the presentation again.
    if (outcome := steps.get(key)) and not outcome["accepted"]:
        forget_presentation(run.experiment, generation)


def _try_changes(run: Run, generation: int) -> None:
    experiment = run.experiment
    before, after = (
        {each.id: each for each in experiment.lessons.latest(through).values() if not each.task_id}
        for through in (generation - 1, generation)
    )
    changed = [each for each in after.values() if _wording(each) != _wording(before.get(each.id))]
    old_set = presented(experiment, generation - 1, before.values())
    new_set = presented(experiment, generation, after.values())
    is_presented_anew = bool(new_set.lessons) and _presentation(old_set) != _presentation(new_set)
    if not (changed or is_presented_anew):
        return
    verdict = judge(
        _scores(run, generation, old_set, "validation_baseline"),
        _scores(run, generation, new_set, "validation"),
    )
    changes = [each.model_dump(include=_WORDING) for each in changed]
    with experiment.database.transaction():
        experiment.steps.put(validation_key(generation), {**asdict(verdict), "changes": changes})
        if not verdict.accepted:
            undone = [_undone(each, before.get(each.id), verdict.reason) for each in changed]
            experiment.lessons.commit(validation_key(generation), undone)
    done, count = "kept" if verdict.accepted else "refused", len(changed) + is_presented_anew
    log.info("%s %s to the lessons: %s", done, counted(count, "change"), verdict.reason)


def refused_changes(run: Run, generation: int) -> list[Lesson]:
    """What the last few generations proposed in vain, newest first, each with the reason."""
    refused = []
    for earlier in range(generation - 1, generation - 1 - _REMEMBERED_GENERATIONS, -1):
        outcome = run.experiment.steps.get(validation_key(earlier))
        if outcome and not outcome["accepted"]:
            refused += [Lesson(**each, reason=outcome["reason"]) for each in outcome["changes"]]
    return refused


def _scores(run: Run, generation: int, lessons: LessonSet, purpose: str) -> Sequence[float]:
    """A set of lessons is measured once, so the last generation's result is this one's baseline."""

    def measure() -> list[float]:
        wanted = run.with_memory(run.validation_tasks, lessons)
        uses = run.attempter.once(wanted, purpose, generation)
        return [each.score for each in run.outcomes(uses)]

    # Stores hold this key, so the usual presentation must add nothing to it.
    parts: list[object] = [*sorted(map(_wording, lessons.lessons))]
    if _presentation(lessons) != _presentation(presented(run.experiment, 0, ())):
        parts.append(_presentation(lessons))
    return list(run.experiment.steps.once(f"validation-scores/{digest(*parts)[:16]}", measure))


def _presentation(lessons: LessonSet) -> tuple[int | None, str]:
    return lessons.most_lessons, lessons.form


def _wording(lesson: Lesson | None) -> str:
    """What an agent would read of the lesson."""
    return lesson.model_dump_json(include=_WORDING) if lesson and lesson.active else ""


def _undone(lesson: Lesson, before: Lesson | None, reason: str) -> Lesson:
    restored = before or lesson.model_copy(update={"active": False})
    update = {"generation": lesson.generation, "operation": "refuse", "reason": reason}
    return restored.model_copy(update=update)
