"""Each arm's rates and spend, and a verdict on each pair of arms."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import combinations
from math import comb
from statistics import fmean
from typing import Any, Literal

from ksi.memory.ledger import Spend
from ksi.memory.store import Experiment
from ksi.memory.summary import model_labelled
from ksi.report.compare.arms import WITH, Arms, is_trial, seed_of
from ksi.report.compare.contrast import Contrast, Slices, TaskOutcome, contrast
from ksi.report.compare.interval import Interval
from ksi.report.compare.outcomes import Outcomes, Point, RunOutcome, Unit, measured_generation
from ksi.report.compare.slices import slices_in
from ksi.report.compare.wording import cost_words, qualifiers

Measure = Literal["holdout", "training", "equal_spend"]
Round = dict[str, RunOutcome]
"""One run of each arm."""

_SETTINGS = ("model", "evaluator", "solved_threshold", "generations")


@dataclass(frozen=True)
class Rate:
    """Counted over all of an arm's runs, so a task counts once for each seed.

    `scored` is the denominator, in which an unscored task counts as not solved.
    """

    solved: int
    scored: int


@dataclass(frozen=True)
class Arm:
    """`curve` is the mean over the seeds, in the comparison's `unit`.

    `pass_at_k` is the chance that one of k independent runs solves a hold-out, or if there are none
    a training task. `task_cost` is the mean for one attempt at such a task, where it is known.
    """

    name: str
    experiments: list[str]
    rates: dict[Measure, Rate]
    mean_scores: dict[Measure, float]
    tokens: int
    cost_usd: float | None
    task_cost: float | None
    curve: list[Point]
    pass_at_k: dict[str, float]


@dataclass(frozen=True)
class Pair:
    """`first` against `second`, on the `tasks` that all their runs share.

    `difference` is that of the solve rates. The verdict goes by the mean score, and
    `cost_verdict` tells what a task costs with `first`.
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
    cost_verdict: str | None = None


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
    unit: Unit = "tokens"

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def compare(arms: Arms, by: Sequence[str] = ()) -> Comparison:
    """Compare two or more arms, each a list of experiments that differ in their seed.

    A trial gets only the pairs with its first arm, since each pair is a chance of a false alarm.
    """
    rounds, learns = _rounds_of(arms), not is_trial(arms)
    if not rounds or len(arms) < 2:
        return Comparison([], [], None, ["Cannot tell: the arms have not all run yet."])
    outcomes: dict[Measure, dict[str, list[Outcomes]]] = {
        "holdout": {arm: [each[arm].holdout for each in rounds] for arm in arms},
        "training": {arm: [each[arm].training for each in rounds] for arm in arms},
    }
    unit, equal_spend = _unit(rounds), None
    limits = [min(run.training_spend(unit) for run in each.values()) for each in rounds]
    reported = not any(run.spend.unreported for each in rounds for run in each.values())
    if learns and reported and all(limits):
        equal_spend = EqualSpend(fmean(limits), unit)
        outcomes["equal_spend"] = {
            arm: [r[arm].solved_within(at, unit) for r, at in zip(rounds, limits, strict=True)]
            for arm in arms
        }
    slices = slices_in(next(iter(rounds[0].values())).experiment, by)
    return Comparison(
        arms=[_arm(arm, [each[arm] for each in rounds], outcomes, unit) for arm in arms],
        pairs=[
            _pair(measure, first, second, by_arm, slices, run_effects=learns)
            for measure, by_arm in outcomes.items()
            if any(map(any, by_arm.values()))
            for first, second in combinations(arms, 2)
            if learns or first == WITH
        ],
        equal_spend=equal_spend,
        notes=list(_caveats(arms, rounds)),
        unit=unit,
    )


def _unit(rounds: Sequence[Round]) -> Unit:
    priced = all(run.spend.cost_usd for each in rounds for run in each.values())
    return "dollars" if priced else "tokens"


def _arm(
    name: str,
    runs: Sequence[RunOutcome],
    outcomes: dict[Measure, dict[str, list[Outcomes]]],
    unit: Unit,
) -> Arm:
    spend = sum((run.spend for run in runs), Spend())
    rates, mean_scores = {}, {}
    for measure, by_arm in outcomes.items():
        every = [each for run in by_arm[name] for each in run.values()]
        rates[measure] = Rate(sum(each.solved for each in every), len(every))
        if every:
            mean_scores[measure] = fmean(each.score or 0.0 for each in every)
    names = [run.experiment.name for run in runs]
    judged = [run.holdout or run.training for run in runs]
    costs = [each.costs[unit] for run in judged for each in run.values() if unit in each.costs]
    return Arm(
        name,
        names,
        rates,
        mean_scores,
        tokens=spend.usage.total,
        cost_usd=spend.cost_usd,
        task_cost=fmean(costs) if costs else None,
        curve=_mean_curve([run.curve(unit) for run in runs]),
        pass_at_k=_pass_at_k(judged),
    )


def _mean_curve(curves: Sequence[list[Point]]) -> list[Point]:
    """A run that ended early stays at its last point."""

    def mean(values: list[float | None]) -> float | None:
        return None if None in values else fmean(each or 0.0 for each in values)

    def mean_point(done: int) -> Point:
        points = [curve[min(done, len(curve) - 1)] for curve in curves]
        return Point(
            generations=done,
            spent=fmean(each.spent for each in points),
            holdout_score=mean([each.holdout_score for each in points]),
            training_score=mean([each.training_score for each in points]),
        )

    return [mean_point(done) for done in range(max(map(len, curves)))] if all(curves) else []


def _pass_at_k(runs: Sequence[Outcomes]) -> dict[str, float]:
    """The unbiased estimate, on the tasks that all runs have. Retries are not independent."""
    by_id = [{task.id: each.solved for task, each in run.items()} for run in runs]
    shared = set(by_id[0]).intersection(*by_id)
    failures = [sum(not run[task_id] for run in by_id) for task_id in shared]
    return {
        str(k): fmean(1 - comb(failed, k) / comb(len(runs), k) for failed in failures)
        for k in range(1, len(runs) + 1)
        if failures
    }


def _pair(
    measure: Measure,
    first: str,
    second: str,
    outcomes: dict[str, list[Outcomes]],
    slices: Slices,
    *,
    run_effects: bool,
) -> Pair:
    by_seed = [each for each in map(_side_by_side, outcomes[first], outcomes[second]) if each]
    every_id = {task.id for arm in (first, second) for run in outcomes[arm] for task in run}
    shared = sorted(every_id.intersection(*by_seed)) if by_seed else []
    counts = len(shared), len(every_id) - len(shared), len(by_seed)
    if not shared:
        verdict = "cannot tell: no task is in all runs"
        return Pair(measure, first, second, *counts, None, None, verdict, None)
    paired = {task_id: [each[task_id] for each in by_seed] for task_id in shared}
    found = contrast(paired, slices, run_effects=run_effects)
    if len(by_seed) == 1:
        found = replace(found, better=None, cost_verdict=None, tasks_needed=None)
    names = {"first": first, "second": second}
    better = found.better and names[found.better]
    if better:
        verdict = f"{better} is better{qualifiers(found)}"
    else:
        verdict = "cannot tell" if len(by_seed) > 1 else "cannot tell from one seed"
        verdict += qualifiers(found, names[found.favoured])
    difference = found.means.solve_rate.interval
    return Pair(
        measure, first, second, *counts, difference, better, verdict, found, cost_words(found)
    )


def _side_by_side(first: Outcomes, second: Outcomes) -> dict[str, tuple[TaskOutcome, TaskOutcome]]:
    """By task id. Two tasks of one id are the same only if their content is."""
    other = {(task.id, task.fingerprint): each for task, each in second.items()}
    return {
        task.id: (each, other[task.id, task.fingerprint])
        for task, each in first.items()
        if (task.id, task.fingerprint) in other
    }


def _rounds_of(arms: Arms) -> list[Round]:
    """The rounds that all arms have finished; failing that, the first, as far as all have got."""
    matched = _matched_runs(arms)
    if finished := [runs for runs in matched if all(map(_is_finished, runs.values()))]:
        every = [each for runs in finished for each in runs.values()]
        all_final = all(map(_has_measured_final_lessons, every))
        return [{arm: _at_its_end(it, all_final) for arm, it in runs.items()} for runs in finished]
    reached = min(each.finished_generations for each in matched[0].values()) if matched else 0
    if not reached:
        return []
    return [{arm: RunOutcome.read(each, reached) for arm, each in matched[0].items()}]


def _at_its_end(experiment: Experiment, all_final: bool) -> RunOutcome:
    """A run's final measurement counts if all runs have one, or if this run ended early.

    Otherwise it would have learned from one generation more than its rivals.
    """
    finished = experiment.finished_generations
    ended_early = finished < experiment.settings["args"]["generations"]
    final = _has_measured_final_lessons(experiment) and (all_final or ended_early)
    return RunOutcome.read(experiment, finished, final=final)


def _has_measured_final_lessons(experiment: Experiment) -> bool:
    return measured_generation(experiment) > experiment.finished_generations


def _caveats(arms: Arms, rounds: list[Round]) -> Iterator[str]:
    """What a reader must know about the runs, besides the figures."""
    used = [run for each in rounds for run in each.values()]
    experiments = [run.experiment for run in used]
    if left := [each.name for runs in arms.values() for each in runs if each not in experiments]:
        yield f"Left out, as unfinished or with no finished run to pair with: {', '.join(left)}."
    if not all(map(_is_finished, experiments)):
        yield f"A run is unfinished, so all are compared after generation {used[0].generations}."
    for name in _SETTINGS:
        # The top-level settings say what the flags resolved to.
        settings = (each.settings["args"] | each.settings for each in experiments)
        if len(values := dict.fromkeys(str(each[name]) for each in settings)) > 1:
            yield f"The runs differ in {name.replace('_', ' ')}: {', '.join(values)}."
    judges = dict.fromkeys(each.settings.get("judged_by") for each in experiments)
    yield from map(model_labelled, filter(None, judges))
    own = sum((run.spend for run in used), Spend())
    paid = sum((each.ledger.total() for each in experiments), Spend())
    if saved := own.usage.total - paid.usage.total:
        yield f"Attempts that arms share count for each, but were paid once: {saved:,} tokens less."
    if unscored := sum(run.unscored for run in used):
        yield f"Unscored attempts, which count as not solved: {unscored}."


def _matched_runs(arms: Arms) -> list[dict[str, Experiment]]:
    """Runs are matched by seed. Arms that share no seed are matched in the order given."""
    by_seed = [{seed_of(each): each for each in runs} for runs in arms.values()]
    shared = [seed for seed in by_seed[0] if all(seed in each for each in by_seed)]
    repeats = any(len(a) < len(b) for a, b in zip(by_seed, arms.values(), strict=True))
    columns = [[each[seed] for seed in shared] for each in by_seed]
    rows = zip(*(columns if shared and not repeats else arms.values()), strict=False)
    return [dict(zip(arms, row, strict=True)) for row in rows]


def _is_finished(experiment: Experiment) -> bool:
    return experiment.state == "finished"
