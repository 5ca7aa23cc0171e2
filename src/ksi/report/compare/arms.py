"""A comparison is a set of ordinary experiments in one store, named `NAME.ARM.seedN`."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ksi.errors import InputError
from ksi.files.inputs import suggest
from ksi.memory.store import DEFAULT_FOLDER, Experiment, experiments_in

Arms = dict[str, list[Experiment]]

WITH = "with"
"""The name of a trial's first arm."""
TRIALS_STORE = DEFAULT_FOLDER.with_name("trials") / "store.sqlite"
"""Apart from the experiments, so that no export takes a trial's run for the latest of them."""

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


def arms_named(names: Sequence[str], experiments: Sequence[Experiment]) -> Arms:
    """Return the arms that these name: experiments, comparisons, or `ARM=A,B,C` for one arm.

    With no names, the latest comparison. `experiments` has the latest last.
    """
    by_name, comparisons = {each.name: each for each in experiments}, comparisons_in(experiments)
    runs = [run for each in experiments if (run := RunName.parse(each.name))]
    if not names and not runs:
        raise InputError("give --tasks-path or --demo to run a comparison, or name experiments")

    def find(name: str) -> Experiment:
        if name not in by_name:
            hint = suggest(name, [*comparisons, *by_name])
            raise InputError(f"there is no experiment or comparison {name!r}{hint}")
        return by_name[name]

    found: list[tuple[str, list[Experiment]]] = []
    for name in names or [runs[-1].comparison]:
        arm, equals, listed = name.partition("=")
        if name in comparisons:
            prefix = f"{name}." if len(names) > 1 else ""
            found += [(prefix + arm, each) for arm, each in comparisons[name].items()]
        elif equals and name not in by_name:
            found.append((arm, [find(each.strip()) for each in listed.split(",")]))
        else:
            found.append((name, [find(name)]))
    used = [each.name for _, members in found for each in members]
    if len(dict(found)) < len(found) or len(set(used)) < len(used):
        raise InputError("an arm or an experiment is named twice")
    if len(found) < 2:
        raise InputError(f"{found[0][0]!r} is the only arm, and a comparison needs two")
    return dict(found)


def arms_of(experiment: Experiment) -> Arms:
    """All arms of the comparison that an experiment belongs to; empty if there is none."""
    name = RunName.parse(experiment.name)
    if name is None:
        return {}
    return comparisons_in(experiments_in(experiment.database))[name.comparison]


def is_trial(arms: Iterable[str]) -> bool:
    """Whether the arms differ only in what their agents are told, and learn nothing."""
    return next(iter(arms), None) == WITH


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
