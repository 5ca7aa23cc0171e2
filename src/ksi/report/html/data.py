"""The report's data: an index, which is all that its first page needs, and chunks."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import chain
from typing import Any

from ksi.memory.attempts import Score, in_words
from ksi.memory.store import Experiment
from ksi.memory.tasks import StoredTask
from ksi.report.attempt_view import AttemptViewer
from ksi.report.compare.arms import RunName, arms_of, is_trial
from ksi.report.lesson_view import lesson_views
from ksi.report.reading import attempts_by_task, outcome_of
from ksi.report.status import status_of, verdict_json
from ksi.report.verdict import verdict_of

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
    status, stops = status_of(experiment), experiment.attempts.stop_reasons()
    tasks = {task.id: _row(task) for task in experiment.tasks.by_id.values()}
    for each in experiment.attempts.scores():
        stop_reason = stops.get((each.generation, each.task_id))
        tasks[each.task_id]["cells"][each.generation] = _cell(experiment, each, stop_reason)
    run_name = RunName.parse(experiment.name)
    versions = chain.from_iterable(experiment.lessons.histories().values())
    return {
        "status": status,
        "label": run_name.arm if run_name else status["strategy"],
        "runtime": experiment.settings["args"]["runtime"],
        "from_transcripts": bool(experiment.settings.get("from_transcripts")),
        "controls": [_control(experiment, label, each) for label, each in controls.items()],
        "verdict": verdict_json(verdict_of(experiment, by)),
        "is_trial": is_trial(arms_of(experiment)),
        "turned_away": sum(each.operation == "refuse" for each in versions),
        "early_stops": {in_words(reason): n for reason, n in status["early_stops"].items()},
        "solved_threshold": experiment.solved_threshold,
        "tasks": list(tasks.values()),
        "show_hidden": show_hidden,
        "written_at": datetime.now(UTC).isoformat(timespec="seconds"),
    }


def _cell(experiment: Experiment, score: Score, stop_reason: str | None) -> dict[str, Any]:
    return {
        "outcome": outcome_of(score.score, experiment.solved_threshold),
        "score": score.score,
        "carried_from": score.carried_from,
        "ended_early": stop_reason and in_words(stop_reason),
    }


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
