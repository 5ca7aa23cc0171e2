"""Each arm's rates and spend, and a verdict on each pair of arms."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import combinations
from statistics import fmean
from typing import Any, Literal

from ksi.memory.ledger import Spend
from ksi.memory.tasks import StoredTask
from ksi.report.compare.arms import Arms
from ksi.report.compare.interval import Interval, paired_interval, require_scipy
from ksi.report.compare.outcomes import RunOutcome, Unit
from ksi.report.compare.pairing import Round, caveats, rounds_of

Measure = Literal["holdout", "training", "equal_spend"]
Solved = dict[StoredTask, bool]


@dataclass(frozen=True)
class Rate:
    """Counted over all of an arm's runs, so a task counts once for each seed."""

    solved: int
    scored: int


@dataclass(frozen=True)
class Arm:
    name: str
    experiments: list[str]
    rates: dict[Measure, Rate]
    tokens: int
    cost_usd: float | None


@dataclass(frozen=True)
class Pair:
    """The rate of `first` less that of `second`, on the `tasks` that every run could score."""

    measure: Measure
    first: str
    second: str
    tasks: int
    tasks_left_out: int
    seeds: int
    difference: Interval | None
    better: str | None
    verdict: str


@dataclass(frozen=True)
class EqualSpend:
    """What the cheapest arm spent on its training tasks, as a mean over the seeds."""

    amount: float
    unit: Unit


@dataclass(frozen=True)
class Comparison:
    arms: list[Arm]
    pairs: list[Pair]
    equal_spend: EqualSpend | None
    notes: list[str]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def compare(arms: Arms, *, at_equal_spend: bool = True) -> Comparison:
    """Compare two or more arms, each a list of experiments that differ in their seed."""
    require_scipy()
    rounds = rounds_of(arms)
    if not rounds or len(arms) < 2:
        return Comparison([], [], None, ["Cannot tell: the arms have not all run yet."])
    solved: dict[Measure, dict[str, list[Solved]]] = {
        "holdout": {arm: [each[arm].solved(holdout=True) for each in rounds] for arm in arms},
        "training": {arm: [each[arm].solved(holdout=False) for each in rounds] for arm in arms},
    }
    unit, equal_spend = _unit(rounds), None
    limits = [min(run.training_spend(unit) for run in each.values()) for each in rounds]
    if at_equal_spend and all(limits):
        equal_spend = EqualSpend(fmean(limits), unit)
        solved["equal_spend"] = {
            arm: [r[arm].solved_within(at, unit) for r, at in zip(rounds, limits, strict=True)]
            for arm in arms
        }
    return Comparison(
        arms=[_arm(arm, [each[arm] for each in rounds], solved) for arm in arms],
        pairs=[
            _pair(measure, first, second, by_arm, rounds)
            for measure, by_arm in solved.items()
            if any(map(any, by_arm.values()))
            for first, second in combinations(arms, 2)
        ],
        equal_spend=equal_spend,
        notes=list(caveats(arms, rounds)),
    )


def _unit(rounds: Sequence[Round]) -> Unit:
    priced = all(run.spend.cost_usd for each in rounds for run in each.values())
    return "dollars" if priced else "tokens"


def _arm(
    name: str, runs: Sequence[RunOutcome], solved: dict[Measure, dict[str, list[Solved]]]
) -> Arm:
    spend = sum((run.spend for run in runs), Spend())
    rates = {
        measure: Rate(sum(sum(each.values()) for each in by_arm[name]), sum(map(len, by_arm[name])))
        for measure, by_arm in solved.items()
    }
    names = [run.experiment.name for run in runs]
    return Arm(name, names, rates, spend.usage.total, spend.cost_usd)


def _pair(
    measure: Measure,
    first: str,
    second: str,
    solved: dict[str, list[Solved]],
    rounds: Sequence[Round],
) -> Pair:
    by_seed = list(map(_differences, solved[first], solved[second]))
    by_seed = [each for each in by_seed if each]
    every_id = {
        task.id
        for each in rounds
        for arm in (first, second)
        for task in each[arm].experiment.tasks.by_id.values()
        if task.holdout == (measure == "holdout")
    }
    shared = sorted(every_id.intersection(*by_seed)) if by_seed else []
    interval, better = None, None
    verdict = "cannot tell: no task was scored in all runs"
    if shared:
        interval = paired_interval([[each[task_id] for each in by_seed] for task_id in shared])
        verdict = "cannot tell" if len(by_seed) > 1 else "cannot tell from one seed"
        if len(by_seed) > 1 and interval.excludes_zero:
            better = first if interval.mean > 0 else second
            verdict = f"{better} is better"
    counts = len(shared), len(every_id) - len(shared), len(by_seed)
    return Pair(measure, first, second, *counts, interval, better, verdict)


def _differences(first: Solved, second: Solved) -> dict[str, int]:
    """By task id. Two tasks of one id are the same only if their content is."""
    other = {(task.id, task.fingerprint): solved for task, solved in second.items()}
    return {
        task.id: solved - other[task.id, task.fingerprint]
        for task, solved in first.items()
        if (task.id, task.fingerprint) in other
    }
