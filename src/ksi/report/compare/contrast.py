"""Sets two sides' outcomes on the same tasks against each other, metric by metric."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, geometric_mean
from typing import Literal

from ksi.report.compare.interval import (
    Interval,
    is_above_zero,
    paired_interval,
    ratio_interval,
    tasks_to_settle,
)

Side = Literal["first", "second"]
CostVerdict = Literal["less", "more", "gives_up"]
"""Of the first side. With `gives_up` it costs less, but only by leaving tasks unsolved."""
Slices = Mapping[str, Collection[str]]
"""Task ids, by a label such as `kind = join`."""

_SIDES: tuple[Side, Side] = ("first", "second")
COST_UNITS = ("dollars", "tokens", "turns", "seconds")
# Attempts that are alike can differ by a token or two, on every task.
_LEAST_COST_RATIO = 1.01

# The slices share this chance of a false alarm. It lies below 1 in 20, since a test on a few whole
# numbers can exceed its nominal level.
_FALSE_ALARMS = 0.036
# Fewer tasks could never show harm at that level, so they use up none of the allowance.
_SMALLEST_TESTED_SLICE = 5


@dataclass(frozen=True)
class TaskOutcome:
    """`memory_tokens` is the size of the lessons and attempts that the agent was given.

    `costs` has what the attempt took, in those of the `COST_UNITS` that are known and not zero.
    """

    score: float | None
    solved: bool
    metrics: dict[str, float] = field(default_factory=dict)
    memory_tokens: int = 0
    costs: dict[str, float] = field(default_factory=dict)


Paired = dict[str, list[tuple[TaskOutcome, TaskOutcome]]]
"""By task id, the first and the second side's outcome on each seed."""
_Table = list[list[tuple[float, float]]]


@dataclass(frozen=True)
class Difference:
    """Each side's mean of one metric, and the 95% interval of the first less the second."""

    tasks: int
    first: float
    second: float
    interval: Interval


@dataclass(frozen=True)
class Means:
    """An unscored attempt counts as 0. A named metric covers the tasks that always have it."""

    solve_rate: Difference
    score: Difference
    metrics: dict[str, Difference]


@dataclass(frozen=True)
class Cost:
    """Each side's mean for one attempt. `ratio` is first over second, on a typical task."""

    tasks: int
    first: float
    second: float
    ratio: Interval | None


@dataclass(frozen=True)
class Contrast:
    """`better` goes by the mean score. `fixed` and `broken` tell what the first side did.

    `worse_slices` are those in which the `favoured` side scored lower. `cost_verdict` goes by what
    is `billed`. If neither side is better, `tasks_needed` would settle a change of the size seen.
    """

    means: Means
    better: Side | None
    slices: dict[str, Means]
    favoured: Side
    worse_slices: list[str]
    fixed: list[str]
    broken: list[str]
    added_tokens: float
    unscored: int
    costs: dict[str, Cost]
    cost_verdict: CostVerdict | None
    tasks_needed: int | None

    @property
    def billed(self) -> tuple[str, Cost] | None:
        """The cost in dollars, or else in tokens, with its unit."""
        return _billed(self.costs)

    @property
    def is_regression(self) -> bool:
        """Whether the first side scores lower, or costs more without scoring more for it."""
        if self.better or self.cost_verdict != "more" or not self.billed:
            return self.better == "second"
        score, cost = self.means.score, self.billed[1]
        return score.first * cost.second <= score.second * cost.first


def contrast(
    paired: Paired, groups: Slices, *, favoured: Side | None = None, run_effects: bool = False
) -> Contrast:
    """Set the sides of `paired`, which is not empty, against each other.

    Slices are tested for harm to the `favoured` side: by default the one that did better, or else
    the first. `run_effects` says that each seed learned lessons of its own.
    """
    better = next((side for side in _SIDES if _wins(paired, side)), None)
    favoured = favoured or better or "first"
    rival: Side = "second" if favoured == "first" else "first"
    slices = {label: part for label, ids in groups.items() if (part := _among(paired, ids))}
    tested = [label for label, part in slices.items() if len(part) >= _SMALLEST_TESTED_SLICE]
    pairs = [pair for row in paired.values() for pair in row]
    changes = {task_id: _change(row) for task_id, row in paired.items()}
    costs = {unit: cost for unit in COST_UNITS if (cost := _cost(paired, unit, run_effects))}
    return Contrast(
        means=_means(paired),
        better=better,
        slices={label: _means(part) for label, part in slices.items()},
        favoured=favoured,
        worse_slices=[label for label in tested if _wins_slice(slices[label], rival, len(tested))],
        fixed=[task_id for task_id, change in changes.items() if change > 0],
        broken=[task_id for task_id, change in changes.items() if change < 0],
        added_tokens=fmean(first.memory_tokens - second.memory_tokens for first, second in pairs),
        unscored=sum(each.score is None for pair in pairs for each in pair),
        costs=costs,
        cost_verdict=_cost_verdict(paired, costs),
        tasks_needed=None if better else _tasks_needed(paired),
    )


def _cost(paired: Paired, unit: str, run_effects: bool) -> Cost | None:
    table = _table(_with_cost(paired, unit), lambda each: each.costs[unit])
    if not table:
        return None
    firsts, seconds = zip(*(pair for row in table for pair in row), strict=True)
    ratios = [[first / second for first, second in row] for row in table]
    ratio = ratio_interval(ratios, run_effects=run_effects)
    return Cost(len(table), fmean(firsts), fmean(seconds), ratio)


def _with_cost(paired: Paired, unit: str) -> Paired:
    return {
        task_id: row
        for task_id, row in paired.items()
        if all(unit in each.costs for pair in row for each in pair)
    }


def _billed(costs: Mapping[str, Cost]) -> tuple[str, Cost] | None:
    return next(((unit, costs[unit]) for unit in ("dollars", "tokens") if unit in costs), None)


def _cost_verdict(paired: Paired, costs: Mapping[str, Cost]) -> CostVerdict | None:
    """The typical task and the whole bill must agree."""
    if (billed := _billed(costs)) is None or (ratio := billed[1].ratio) is None:
        return None
    unit, bill = billed[0], billed[1].first / billed[1].second
    if ratio.low > 1 and bill > _LEAST_COST_RATIO:
        return "more"
    if ratio.high < 1 and bill < 1 / _LEAST_COST_RATIO:
        return "gives_up" if _gives_up(_with_cost(paired, unit), unit, ratio.mean) else "less"
    return None


def _gives_up(paired: Paired, unit: str, ratio: float) -> bool:
    """Whether the first side scores less, and its successes show under half of its saving."""
    pairs = [pair for row in paired.values() for pair in row]
    successes = [(a, b) for a, b in pairs if a.score and a.score >= (b.score or 0.0)]
    if not successes:
        return True
    gain = sum((first.score or 0.0) - (second.score or 0.0) for first, second in pairs)
    ratio_of_successes = geometric_mean(a.costs[unit] / b.costs[unit] for a, b in successes)
    return gain < 0 and ratio_of_successes > ratio**0.5


def _among(paired: Paired, task_ids: Collection[str]) -> Paired:
    return {task_id: row for task_id, row in paired.items() if task_id in task_ids}


def _means(paired: Paired) -> Means:
    names = {name for row in paired.values() for pair in row for name in pair[0].metrics}
    named = {name: _named_metric(paired, name) for name in sorted(names)}
    return Means(
        solve_rate=_difference(_table(paired, lambda each: float(each.solved))),
        score=_difference(_table(paired, lambda each: each.score or 0.0)),
        metrics={name: _difference(table) for name, table in named.items() if table},
    )


def _named_metric(paired: Paired, name: str) -> _Table:
    whole = {
        task_id: row
        for task_id, row in paired.items()
        if all(name in each.metrics for pair in row for each in pair)
    }
    return _table(whole, lambda each: each.metrics[name])


def _table(paired: Paired, value: Callable[[TaskOutcome], float]) -> _Table:
    return [[(value(first), value(second)) for first, second in row] for row in paired.values()]


def _difference(table: _Table) -> Difference:
    firsts, seconds = zip(*(pair for row in table for pair in row), strict=True)
    interval = paired_interval(_subtracted(table), span=_span(table))
    return Difference(len(table), fmean(firsts), fmean(seconds), interval)


def _subtracted(table: _Table) -> list[list[float]]:
    return [[first - second for first, second in row] for row in table]


def _span(table: _Table) -> float:
    """A metric that leaves the range from 0 to 1 is taken to span the values that were seen."""
    values = [value for row in table for pair in row for value in pair]
    lowest, highest = min(values), max(values)
    return 1.0 if lowest >= 0 and highest <= 1 else highest - lowest


def _wins(paired: Paired, side: Side) -> bool:
    return _difference(_at_its_worst(paired, side)).interval.low > 0


def _tasks_needed(paired: Paired) -> int | None:
    for side in _SIDES:
        table = _at_its_worst(paired, side)
        if _difference(table).interval.mean > 0:
            return tasks_to_settle(_subtracted(table), _span(table))
    return None


def _wins_slice(paired: Paired, side: Side, slices: int) -> bool:
    table, tail = _at_its_worst(paired, side), _FALSE_ALARMS / slices
    differences = _subtracted(table)
    if len(table[0]) == 1:
        return is_above_zero([row[0] for row in differences], tail, _span(table))
    return paired_interval(differences, tail=tail, span=_span(table)).low > 0


def _at_its_worst(paired: Paired, side: Side) -> _Table:
    """A side's scores and its rival's, as if all the rival's unscored attempts had been right."""
    rows = [[pair if side == "first" else pair[::-1] for pair in row] for row in paired.values()]
    best = max(1.0, *(each.score or 0.0 for row in rows for pair in row for each in pair))
    return [
        [(own.score or 0.0, best if rival.score is None else rival.score) for own, rival in row]
        for row in rows
    ]


def _change(row: Sequence[tuple[TaskOutcome, TaskOutcome]]) -> float:
    """Not zero if the task changed sides on most seeds, or its score moved by a half or more."""
    scores = [a.score - b.score for a, b in row if a.score is not None and b.score is not None]
    if len(scores) < len(row):
        return 0.0
    solved = fmean(first.solved - second.solved for first, second in row)
    if abs(solved) > 0.5:
        return solved
    return fmean(scores) if abs(fmean(scores)) >= 0.5 else 0.0
