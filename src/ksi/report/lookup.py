"""Finds the experiment that a command means, and the attempts in it."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from ksi.memory.attempts import Score
from ksi.memory.store import Experiment, open_experiment, open_experiments, own_store
from ksi.memory.tasks import stored_tree
from ksi.report.compare.arms import TRIALS_STORE, RunName, comparisons_in
from ksi.workspace.trees import Tree, apply

log = logging.getLogger(__name__)

Outcome = Literal["solved", "partial", "failed", "unscored"]


@contextmanager
def open_chosen(
    name: str | None, store_path: str | Path | None, *, writable: bool = False
) -> Iterator[Experiment]:
    """Like `open_experiment`, but a comparison stands for the first run of its first arm.

    That holds without a name too: a comparison's latest run is a control, which has no lessons.
    """
    store_path = store_path or own_store(name)
    with open_experiments(store_path) as experiments:
        guessed = name is None and len(experiments) > 1
        if leading := _leading_run(name, experiments):
            name, store_path = leading.name, leading.database.path
    with open_experiment(name, store_path, writable=writable) as experiment:
        if guessed:
            log.info("using the experiment %s; ksi status lists the others", experiment.name)
        yield experiment


def store_of_trial(name: str | None, *, if_latest: bool = True) -> Path | None:
    """The trials' store, if `name` is a trial's and no experiment's.

    Without a name it is that store if nothing else was run, or `if_latest`, if a trial ran last.
    """
    if not TRIALS_STORE.is_file():
        return None
    with open_experiments(TRIALS_STORE) as trials, open_experiments() as others:
        if name:
            is_meant = _has_name(trials, name) and not _has_name(others, name)
        elif trials and others:
            is_meant = if_latest and trials[-1].updated_at > others[-1].updated_at
        else:
            is_meant = bool(trials)
    return TRIALS_STORE if is_meant else None


def _has_name(experiments: list[Experiment], name: str) -> bool:
    return name in comparisons_in(experiments) or any(each.name == name for each in experiments)


def _leading_run(name: str | None, experiments: list[Experiment]) -> Experiment | None:
    if not experiments or any(each.name == name for each in experiments):
        return None
    if name is None and (latest := RunName.parse(experiments[-1].name)):
        name = latest.comparison
    arms = comparisons_in(experiments).get(name or "")
    return next(iter(arms.values()))[0] if arms else None


def outcome_of(score: float | None, solved_threshold: float) -> Outcome:
    if score is None:
        return "unscored"
    return "solved" if score >= solved_threshold else "partial" if score > 0 else "failed"


def attempts_by_task(experiment: Experiment) -> dict[str, list[Score]]:
    """The graded attempts that were really made, without the rows that repeat a solution."""
    found: dict[str, list[Score]] = defaultdict(list)
    for each in experiment.attempts.made():
        found[each.task_id].append(each)
    return dict(found)


def best_attempts(experiment: Experiment) -> dict[str, Score]:
    """Each attempted task's earliest best attempt, or its latest if none was scored."""

    def best(attempts: list[Score]) -> Score:
        scored = [each for each in attempts if each.score is not None]
        return max(scored, key=lambda each: each.score or 0.0, default=attempts[-1])

    return {task_id: best(each) for task_id, each in attempts_by_task(experiment).items()}


def trees_of(experiment: Experiment, score: Score) -> tuple[Tree, Tree]:
    """The task's files before and after the attempt."""
    change = experiment.attempts.change(score.key)
    before = stored_tree(experiment.database, experiment.tasks.by_id[score.task_id])
    return before, apply(before, change)
