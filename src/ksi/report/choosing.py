"""Decides which experiment a reading command means."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ksi.memory.store import Experiment, open_experiment, open_experiments, own_store
from ksi.report.compare.arms import RunName, comparisons_in

log = logging.getLogger(__name__)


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


def _leading_run(name: str | None, experiments: list[Experiment]) -> Experiment | None:
    if not experiments or any(each.name == name for each in experiments):
        return None
    if name is None and (latest := RunName.parse(experiments[-1].name)):
        name = latest.comparison
    arms = comparisons_in(experiments).get(name or "")
    return next(iter(arms.values()))[0] if arms else None
