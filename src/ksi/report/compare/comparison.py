"""Each arm's rates and spend, and a verdict on each pair of arms."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import combinations
from statistics import fmean
from typing import Any, Literal

from ksi.memory.ledger import Spend
from ksi.report.compare.arms import WITH, Arms
from ksi.report.compare.contrast import Contrast, TaskOutcome, contrast
from ksi.report.compare.interval import Interval
from ksi.report.compare.outcomes import Outcomes, RunOutcome, Unit
from ksi.report.compare.pairing import Round, caveats, rounds_of
from ksi.report.compare.slices import Groups, groups_in
from ksi.report.compare.wording import Section, exceptions, section, statements_of

Measure = Literal["holdout", "training", "equal_spend"]


@dataclass(frozen=True)
class Rate:
    """Counted over all of an arm's runs, so a task counts once for each seed.

    `scored` is the denominator, in which an unscored task counts as not solved.
    """

    solved: int
    scored: int


@dataclass(frozen=True)
class Arm:
    name: str
    experiments: list[str]
    rates: dict[Measure, Rate]
    mean_scores: dict[Measure, float]
    tokens: int
    cost_usd: float | None


@dataclass(frozen=True)
class Pair:
    """`first` against `second`, on the `tasks` that all their runs share.

    `difference` is that of the solve rates. The verdict goes by the mean score.
    """

    measure: Measure
    first: str
    second: str
    tasks: int
    tasks_left_out: int
    seeds: int
    difference: Interval | None
    better: str | None
    verdict: str
    contrast: Contrast | None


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


def compare(arms: Arms, *, at_equal_spend: bool = True, by: Sequence[str] = ()) -> Comparison:
    """Compare two or more arms, each a list of experiments that differ in their seed."""
    rounds = rounds_of(arms)
    if not rounds or len(arms) < 2:
        return Comparison([], [], None, ["Cannot tell: the arms have not all run yet."])
    outcomes: dict[Measure, dict[str, list[Outcomes]]] = {
        "holdout": {arm: [each[arm].holdout for each in rounds] for arm in arms},
        "training": {arm: [each[arm].training for each in rounds] for arm in arms},
    }
    unit, equal_spend = _unit(rounds), None
    limits = [min(run.training_spend(unit) for run in each.values()) for each in rounds]
    reported = not any(run.spend.unreported for each in rounds for run in each.values())
    if at_equal_spend and reported and all(limits):
        equal_spend = EqualSpend(fmean(limits), unit)
        outcomes["equal_spend"] = {
            arm: [r[arm].solved_within(at, unit) for r, at in zip(rounds, limits, strict=True)]
            for arm in arms
        }
    groups = groups_in(next(iter(rounds[0].values())).experiment, by)
    return Comparison(
        arms=[_arm(arm, [each[arm] for each in rounds], outcomes) for arm in arms],
        pairs=[
            _pair(measure, first, second, by_arm, groups)
            for measure, by_arm in outcomes.items()
            if any(map(any, by_arm.values()))
            for first, second in combinations(arms, 2)
        ],
        equal_spend=equal_spend,
        notes=list(caveats(arms, rounds)),
    )


def compare_trial(arms: Arms, *, by: Sequence[str] = ()) -> Comparison:
    """Only the pairs with the first arm, since each further pair is a chance of a false alarm."""
    comparison = compare(arms, at_equal_spend=False, by=by)
    return replace(comparison, pairs=[each for each in comparison.pairs if each.first == WITH])


def details(comparison: Comparison, arms: Arms) -> list[Section]:
    """The first arm against each other one: on the hold-outs, or else on the training tasks."""
    if not comparison.pairs:
        return []
    lead = comparison.pairs[0]
    statements = statements_of(arms[lead.first][0])
    where = "hold-outs" if lead.measure == "holdout" else "training tasks"
    return [
        section(
            f"{pair.first} against {pair.second}, on the {where}: {pair.verdict}.",
            pair.contrast,
            (pair.first, pair.second),
            statements,
        )
        for pair in comparison.pairs
        if pair.contrast and (pair.measure, pair.first) == (lead.measure, lead.first)
    ]


def _unit(rounds: Sequence[Round]) -> Unit:
    priced = all(run.spend.cost_usd for each in rounds for run in each.values())
    return "dollars" if priced else "tokens"


def _arm(
    name: str, runs: Sequence[RunOutcome], outcomes: dict[Measure, dict[str, list[Outcomes]]]
) -> Arm:
    spend = sum((run.spend for run in runs), Spend())
    rates, mean_scores = {}, {}
    for measure, by_arm in outcomes.items():
        every = [each for run in by_arm[name] for each in run.values()]
        rates[measure] = Rate(sum(each.solved for each in every), len(every))
        if every:
            mean_scores[measure] = fmean(each.score or 0.0 for each in every)
    names = [run.experiment.name for run in runs]
    return Arm(name, names, rates, mean_scores, spend.usage.total, spend.cost_usd)


def _pair(
    measure: Measure, first: str, second: str, outcomes: dict[str, list[Outcomes]], groups: Groups
) -> Pair:
    by_seed = [each for each in map(_side_by_side, outcomes[first], outcomes[second]) if each]
    every_id = {task.id for arm in (first, second) for run in outcomes[arm] for task in run}
    shared = sorted(every_id.intersection(*by_seed)) if by_seed else []
    counts = len(shared), len(every_id) - len(shared), len(by_seed)
    if not shared:
        verdict = "cannot tell: no task is in all runs"
        return Pair(measure, first, second, *counts, None, None, verdict, None)
    paired = {task_id: [each[task_id] for each in by_seed] for task_id in shared}
    found = contrast(paired, groups)
    if len(by_seed) == 1:
        found = replace(found, better=None)
    names = {"first": first, "second": second}
    better = found.better and names[found.better]
    if better:
        verdict = f"{better} is better{exceptions(found)}"
    else:
        verdict = "cannot tell" if len(by_seed) > 1 else "cannot tell from one seed"
        verdict += exceptions(found, names[found.favoured])
    difference = found.means.solve_rate.interval
    return Pair(measure, first, second, *counts, difference, better, verdict, found)


def _side_by_side(first: Outcomes, second: Outcomes) -> dict[str, tuple[TaskOutcome, TaskOutcome]]:
    """By task id. Two tasks of one id are the same only if their content is."""
    other = {(task.id, task.fingerprint): each for task, each in second.items()}
    return {
        task.id: (each, other[task.id, task.fingerprint])
        for task, each in first.items()
        if (task.id, task.fingerprint) in other
    }
