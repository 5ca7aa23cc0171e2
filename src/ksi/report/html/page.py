"""Writes the page: its style, its script, an index for the first view, and chunks read on use."""

import base64
import gzip
import hashlib
import json
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from importlib.resources import files
from itertools import chain
from pathlib import Path
from typing import Any

import jinja2

from ksi.files.outputs import replacing
from ksi.memory.attempts import Score, stop_in_words
from ksi.memory.store import Experiment
from ksi.report.candidates import candidates_of, tried_changes, with_validation_tasks
from ksi.report.compare.arms import RunName, arms_of, is_trial
from ksi.report.compare.comparison import Comparison, compare
from ksi.report.compare.outcomes import Point, RunOutcome, Unit
from ksi.report.compare.slices import slices_in
from ksi.report.compare.wording import statements_of, titles_of
from ksi.report.lookup import attempts_by_task, outcome_of
from ksi.report.status import status_of, verdict_json
from ksi.report.verdict import Verdict, comparison_verdict, run_verdict
from ksi.report.views import AttemptViewer, lesson_views
from ksi.text.redaction import scrub_data

log = logging.getLogger(__name__)

_STYLES = ("base", "overview", "details")
_HELPERS = ("dom", "data", "place", "marks", "curves", "grid", "verdict")
_PAGES = ("overview", "attempt", "lessons", "trials", "forum", "search")

_TITLE_CHARS = 160


def write_report(
    experiment: Experiment,
    path: Path,
    controls: Mapping[str, Experiment],
    *,
    show_hidden: bool,
    by: Sequence[str],
    version: str | None,
) -> None:
    style = "\n".join(_asset(f"{name}.css") for name in _STYLES)
    script = "\n".join(_asset(f"{name}.js") for name in (*_HELPERS, *_PAGES, "app"))
    template = jinja2.Template(
        _asset("page.html"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    with replacing(path, private=True) as file, experiment.database.transaction():
        index = _index(experiment, controls, show_hidden=show_hidden, by=by, version=version)
        chunks = _chunks(experiment, show_hidden=show_hidden)
        page = template.generate(
            name=experiment.name,
            style=style,
            script=script,
            style_hash=_hash(style),
            script_hash=_hash(script),
            index=_json(scrub_data(index)).replace("<", "\\u003c"),  # Only `<` can end a script.
            chunks=((name, _packed(scrub_data(value))) for name, value in chunks),
        )
        file.writelines(page)


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _packed(value: Any) -> str:
    """Base64 holds no character that HTML gives a meaning to."""
    return base64.b64encode(gzip.compress(_json(value).encode(), 6, mtime=0)).decode()


def _json(value: Any) -> str:
    text = json.dumps(value, separators=(",", ":"))
    if "NaN" in text or "Infinity" in text:  # A browser's JSON has neither.
        text = json.dumps(json.loads(text, parse_constant=str))
    return text


def _chunks(experiment: Experiment, *, show_hidden: bool) -> Iterator[tuple[str, Any]]:
    yield "lessons", lesson_views(experiment, experiment.lessons.latest().values())
    yield "posts", [post.model_dump() for post in experiment.posts.all()]
    yield from _trial_chunks(with_validation_tasks(experiment), show_hidden=show_hidden)
    viewer = AttemptViewer(experiment, show_hidden=show_hidden)
    attempts = attempts_by_task(experiment)
    for number, task in enumerate(experiment.tasks.by_id.values()):
        details = {
            "statement": task.statement,
            "pictures": viewer.pictures(task.id),
            "attempts": [viewer.view(each) for each in attempts.get(task.id, [])],
        }
        yield f"task-{number}", details


def _trial_chunks(experiment: Experiment, *, show_hidden: bool) -> Iterator[tuple[str, Any]]:
    """The candidates, and a chunk for each task that has the attempts of its trials."""
    tasks, threshold = experiment.tasks.by_id, experiment.solved_threshold
    attempts: dict[str, dict[str, Score]] = defaultdict(dict)

    def cells(scores: list[Score]) -> Iterator[dict[str, Any]]:
        for each in (each for each in scores if each.task_id in tasks):
            attempts[each.task_id][each.key] = each
            cell = {"task": each.task_id, "number": tasks[each.task_id].position, "key": each.key}
            yield cell | {"outcome": outcome_of(each.score, threshold)}

    candidates = [
        it.change.model_dump() | {"without": [*cells(it.without)], "with": [*cells(it.with_it)]}
        for it in candidates_of(experiment)
    ]
    yield "candidates", candidates
    viewer = AttemptViewer(experiment, show_hidden=show_hidden)
    for task_id, scores in attempts.items():
        details = {
            "id": task_id,
            "statement": tasks[task_id].statement,
            "pictures": viewer.pictures(task_id),
            "attempts": {key: viewer.view(each) for key, each in scores.items()},
        }
        yield f"tried-{tasks[task_id].position}", details


def _index(
    experiment: Experiment,
    controls: Mapping[str, Experiment],
    *,
    show_hidden: bool,
    by: Sequence[str],
    version: str | None,
) -> dict[str, Any]:
    """With a `version`, the verdict is on those lessons, also in a run of a comparison."""
    status, stops = status_of(experiment), experiment.attempts.stop_reasons()
    tasks, arms, threshold = _rows(experiment, by), arms_of(experiment), experiment.solved_threshold
    comparison = compare(arms, by) if len(arms) > 1 and not version else None
    verdict = (
        comparison_verdict(comparison, arms) if comparison else run_verdict(experiment, by, version)
    )
    for each in experiment.attempts.scores():
        stop_reason = stops.get((each.generation, each.task_id))
        tasks[each.task_id]["cells"][each.generation] = _cell(each, threshold, stop_reason)
    run_name = RunName.parse(experiment.name)
    versions = chain.from_iterable(experiment.lessons.histories().values())
    return {
        "status": status,
        "label": run_name.arm if run_name else status["strategy"],
        "runtime": experiment.settings["args"]["runtime"],
        "from_transcripts": experiment.is_from_transcripts,
        "controls": [_control(experiment, label, each) for label, each in controls.items()],
        "verdict": verdict_json(verdict),
        "plots": list(
            _plots_of_arms(comparison) if comparison else _plots_of_run(experiment, verdict)
        ),
        "seed": run_name.seed if run_name and comparison else None,
        "is_trial": is_trial(arms),
        "candidates": sum(1 for _ in tried_changes(experiment)),
        "has_posts": experiment.posts.count() > 0,
        "turned_away": sum(each.operation == "refuse" for each in versions),
        "early_stops": {stop_in_words(reason): n for reason, n in status["early_stops"].items()},
        "solved_threshold": threshold,
        "tasks": list(tasks.values()),
        "show_hidden": show_hidden,
        "written_at": datetime.now(UTC).isoformat(timespec="seconds"),
    }


def _cell(score: Score, threshold: float, stop_reason: str | None) -> dict[str, Any]:
    return {
        "outcome": outcome_of(score.score, threshold),
        "score": score.score,
        "carried_from": score.carried_from,
        "ended_early": stop_reason and stop_in_words(stop_reason),
    }


def _rows(experiment: Experiment, by: Sequence[str]) -> dict[str, dict[str, Any]]:
    titles = titles_of(statements_of(experiment), _TITLE_CHARS)
    rows: dict[str, dict[str, Any]] = {
        it.id: {
            "id": it.id,
            "holdout": it.holdout,
            "title": titles[it.id],
            "slices": [],
            "cells": {},
        }
        for it in experiment.tasks.by_id.values()
    }
    for label, task_ids in slices_in(experiment, by).items():
        for task_id in task_ids:
            rows[task_id]["slices"].append(label)
    return rows


def _plots_of_arms(comparison: Comparison) -> Iterator[dict[str, Any]]:
    arms = comparison.arms
    if arms and all(arm.task_cost for arm in arms):
        measure = comparison.pairs[0].measure
        points = {arm.name: [(arm.task_cost, arm.mean_scores[measure])] for arm in arms}
        yield _plot("what a task costs", comparison.unit, points)
    yield from _spend_plot({arm.name: arm.curve for arm in arms}, comparison.unit)


def _plots_of_run(experiment: Experiment, verdict: Verdict) -> Iterator[dict[str, Any]]:
    if verdict.contrast is None:
        return
    score = verdict.contrast.means.score
    if billed := verdict.contrast.billed:
        name, cost = billed
        points = {
            "with the lessons": [(cost.first, score.first)],
            "before learning": [(cost.second, score.second)],
        }
        yield _plot("what a task costs", name, points)
    run = RunOutcome.read(experiment, experiment.finished_generations)
    unit: Unit = "dollars" if run.spend.cost_usd else "tokens"
    yield from _spend_plot({"hold-outs": run.curve(unit)}, unit)


def _spend_plot(curves: Mapping[str, Sequence[Point]], unit: Unit) -> Iterator[dict[str, Any]]:
    """The hold-outs' curves, or if there are none those of the training tasks."""
    has_holdouts = any(it.holdout_score is not None for each in curves.values() for it in each)
    series = {
        label: [
            (it.spent, score)
            for it in curve
            if (score := it.holdout_score if has_holdouts else it.training_score) is not None
        ]
        for label, curve in curves.items()
    }
    if any(len(points) > 1 and points[-1][0] for points in series.values()):
        yield _plot("what learning cost", unit, series)


def _plot(cost: str, unit: str, series: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    lines = [{"label": label, "points": points} for label, points in series.items()]
    return {"title": f"Mean score against {cost}", "unit": unit, "series": lines}


def _control(experiment: Experiment, label: str, control: Experiment) -> dict[str, Any]:
    def split(each: Experiment) -> dict[str, bool]:
        return {task.id: task.holdout for task in each.tasks.by_id.values()}

    if split(control) != split(experiment):
        log.warning("%s has other tasks than %s", control.name, experiment.name)
        label += " (other tasks)"
    return {**status_of(control), "label": label}
