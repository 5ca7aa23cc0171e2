"""Tries a generation's changes on the validation tasks, and takes them back if they do harm."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict

from ksi.knowledge.acceptance import judge
from ksi.memory.records import Lesson
from ksi.memory.steps import validation_key
from ksi.orchestrator.run import Run
from ksi.text import counted, digest

log = logging.getLogger(__name__)

_WORDING = {"id", "text", "kind", "applies_when", "does_not_apply_when", "confidence", "active"}
_REMEMBERED_GENERATIONS = 3


def validate_changes(run: Run, generation: int) -> None:
    """Only cross-task lessons are on trial, since no other kind reaches a validation task."""
    lessons, steps = run.experiment.lessons, run.experiment.steps
    if not run.validation_tasks or steps.has(validation_key(generation)):
        return
    before, after = (
        {each.id: each for each in lessons.latest(through).values() if not each.task_id}
        for through in (generation - 1, generation)
    )
    changed = [each for each in after.values() if _wording(each) != _wording(before.get(each.id))]
    if not changed:
        return
    verdict = judge(
        _scores(run, generation, before, "validation_baseline"),
        _scores(run, generation, after, "validation"),
    )
    changes = [each.model_dump(include=_WORDING) for each in changed]
    with run.experiment.database.transaction():
        steps.put(validation_key(generation), {**asdict(verdict), "changes": changes})
        if not verdict.accepted:
            undone = [_undone(each, before.get(each.id), verdict.reason) for each in changed]
            lessons.commit(validation_key(generation), undone)
    done = "kept" if verdict.accepted else "refused"
    log.info("%s %s to the lessons: %s", done, counted(len(changed), "change"), verdict.reason)


def refused_changes(run: Run, generation: int) -> list[Lesson]:
    """What the last few generations proposed in vain, newest first, each with the reason."""
    refused = []
    for earlier in range(generation - 1, generation - 1 - _REMEMBERED_GENERATIONS, -1):
        outcome = run.experiment.steps.get(validation_key(earlier))
        if outcome and not outcome["accepted"]:
            refused += [Lesson(**each, reason=outcome["reason"]) for each in outcome["changes"]]
    return refused


def _scores(
    run: Run, generation: int, lessons: Mapping[str, Lesson], purpose: str
) -> Sequence[float]:
    """A set of lessons is measured once, so the last generation's result is this one's baseline."""
    active = [each for each in lessons.values() if each.active]

    def measure() -> list[float]:
        wanted = run.with_memory(run.validation_tasks, active)
        return [
            each.score for each in run.outcomes(run.attempter.once(wanted, purpose, generation))
        ]

    key = f"validation-scores/{digest(*sorted(map(_wording, active)))[:16]}"
    return list(run.experiment.steps.once(key, measure))


def _wording(lesson: Lesson | None) -> str:
    """What an agent would read of the lesson."""
    return lesson.model_dump_json(include=_WORDING) if lesson and lesson.active else ""


def _undone(lesson: Lesson, before: Lesson | None, reason: str) -> Lesson:
    restored = before or lesson.model_copy(update={"active": False})
    update = {"generation": lesson.generation, "operation": "refuse", "reason": reason}
    return restored.model_copy(update=update)
