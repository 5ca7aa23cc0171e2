"""The report's data: an index, which is all that its first page needs, and chunks."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from ksi.memory.store import Experiment
from ksi.memory.tasks import StoredTask
from ksi.report.attempt_view import AttemptViewer
from ksi.report.compare.arms import arms_of
from ksi.report.compare.comparison import compare, details
from ksi.report.compare.effect import effect_of
from ksi.report.compare.wording import effect_section
from ksi.report.lesson_view import lesson_views
from ksi.report.reading import attempts_by_task, outcome_of
from ksi.report.status import status_of

log = logging.getLogger(__name__)

_TITLE_CHARS = 160


def chunks_of(experiment: Experiment, *, show_hidden: bool) -> Iterator[tuple[str, Any]]:
    yield "lessons", lesson_views(experiment, experiment.lessons.latest().values())
    yield "posts", [post.model_dump() for post in experiment.posts.all()]
    viewer = AttemptViewer(experiment, show_hidden=show_hidden)
    attempts = attempts_by_task(experiment)
    for number, task in enumerate(experiment.tasks.by_id.values()):
        details = {
            "statement": task.statement,
            "pictures": viewer.pictures(task.id),
            "attempts": [viewer.view(each) for each in attempts.get(task.id, [])],
        }
        yield f"task-{number}", details


def index_of(
    experiment: Experiment,
    controls: Mapping[str, Experiment],
    *,
    show_hidden: bool,
    by: Sequence[str],
) -> dict[str, Any]:
    threshold = experiment.solved_threshold
    tasks = {task.id: _row(task) for task in experiment.tasks.by_id.values()}
    for each in experiment.attempts.scores():
        cell = {"outcome": outcome_of(each.score, threshold), "score": each.score}
        tasks[each.task_id]["cells"][each.generation] = {**cell, "carried_from": each.carried_from}
    effect = effect_of(experiment, by)
    return {
        "status": status_of(experiment),
        "controls": [_control(experiment, label, each) for label, each in controls.items()],
        "comparison": _comparison(experiment, by),
        "effect": effect and asdict(effect_section(effect, experiment)),
        "tasks": list(tasks.values()),
        "show_hidden": show_hidden,
        "written_at": datetime.now(UTC).isoformat(timespec="seconds"),
    }


def _comparison(experiment: Experiment, by: Sequence[str]) -> dict[str, Any] | None:
    arms = arms_of(experiment)
    if len(arms) < 2:
        return None
    comparison = compare(arms, by=by)
    return comparison.to_json() | {"details": [asdict(each) for each in details(comparison, arms)]}


def _row(task: StoredTask) -> dict[str, Any]:
    title = " ".join(task.statement[: 4 * _TITLE_CHARS].split())[:_TITLE_CHARS]
    return {"id": task.id, "holdout": task.holdout, "title": title, "cells": {}}


def _control(experiment: Experiment, label: str, control: Experiment) -> dict[str, Any]:
    def split(each: Experiment) -> dict[str, bool]:
        return {task.id: task.holdout for task in each.tasks.by_id.values()}

    if split(control) != split(experiment):
        log.warning("%s has other tasks than %s", control.name, experiment.name)
        label += " (other tasks)"
    return {**status_of(control), "label": label}
