"""A comparison is a set of ordinary experiments in one store, named `NAME.ARM.seedN`."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from ksi.memory.store import Experiment

Arms = dict[str, list[Experiment]]

_RUN_NAME = re.compile(r"(.+)\.([^.]+)\.seed(-?\d+)")


class RunName(NamedTuple):
    comparison: str
    arm: str
    seed: int

    @classmethod
    def parse(cls, name: str) -> "RunName | None":
        found = _RUN_NAME.fullmatch(name)
        return cls(found[1], found[2], int(found[3])) if found else None

    def __str__(self) -> str:
        return f"{self.comparison}.{self.arm.replace('.', '_')}.seed{self.seed}"


def comparisons_in(experiments: Iterable[Experiment]) -> dict[str, Arms]:
    """Each comparison's arms and their runs, in the order in which they began."""
    found: dict[str, Arms] = {}
    for each in sorted(experiments, key=lambda each: each.experiment_id):
        if name := RunName.parse(each.name):
            found.setdefault(name.comparison, {}).setdefault(name.arm, []).append(each)
    return found


def arms_of(experiment: Experiment) -> Arms:
    """All arms of the comparison that an experiment belongs to; empty if there is none."""
    name, database = RunName.parse(experiment.name), experiment.database
    if name is None:
        return {}
    rows = database.query("SELECT id, name FROM experiments")
    return comparisons_in(Experiment(database, *row) for row in rows)[name.comparison]


def controls_of(experiment: Experiment) -> dict[str, Experiment]:
    """The other arms of an experiment's comparison, at the same seed."""
    return {
        arm: each
        for arm, runs in arms_of(experiment).items()
        for each in runs
        if each.name != experiment.name and seed_of(each) == seed_of(experiment)
    }


def seed_of(experiment: Experiment) -> int:
    return int(experiment.settings["args"]["seed"])
