"""A comparison's tables and notes, which the terminal and the report both show."""

from collections.abc import Sequence
from dataclasses import dataclass

from ksi.report.compare.comparison import Arm, Comparison, Measure, Pair
from ksi.report.compare.wording import amounts, points
from ksi.text import dollars, share

_TITLES = {"holdout": "hold-out", "training": "training", "equal_spend": "at equal spend"}


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]


def tables_of(comparison: Comparison) -> list[Table]:
    """The arms' totals, and then the verdicts by each measure."""
    if not comparison.arms:
        return []
    measures = list(dict.fromkeys(pair.measure for pair in comparison.pairs))
    by_measure = ([it for it in comparison.pairs if it.measure == each] for each in measures)
    return [_totals(comparison.arms, measures), *map(_verdicts, by_measure)]


def notes_of(comparison: Comparison) -> list[str]:
    if not (spend := comparison.equal_spend):
        return comparison.notes
    amount = dollars(spend.amount) if spend.unit == "dollars" else f"{spend.amount:,.0f} tokens"
    meaning = f"Equal spend is what the cheapest arm spent on training: {amount} a run."
    return [meaning, *comparison.notes]


def _totals(arms: Sequence[Arm], measures: Sequence[Measure]) -> Table:
    def row(arm: Arm) -> list[str]:
        rates = (_rate(arm, each) for each in measures)
        tokens = f"{arm.tokens:,}" if arm.tokens or arm.cost_usd is not None else "unknown"
        return [arm.name, str(len(arm.experiments)), *rates, tokens, dollars(arm.cost_usd)]

    header = ["arm", "runs", *(_TITLES[each] for each in measures), "tokens", "cost"]
    return Table(header, list(map(row, arms)))


def _rate(arm: Arm, measure: Measure) -> str:
    """The mean score is added where it is not the solve rate over again."""
    rate, mean = arm.rates[measure], arm.mean_scores.get(measure)
    is_the_rate = mean is None or mean == rate.solved / rate.scored
    return share(rate.solved, rate.scored) + ("" if is_the_rate else f", mean {mean:.2f}")


def _verdicts(pairs: Sequence[Pair]) -> Table:
    means = [pair.contrast.means for pair in pairs if pair.contrast]
    with_scores = any(each.score != each.solve_rate for each in means)
    columns = ["points", "95% interval", *(["mean score", "95% interval"] if with_scores else [])]

    def row(pair: Pair) -> list[str]:
        figures = ["-"] * len(columns)
        if found := pair.contrast:
            figures = points(found.means.solve_rate.interval) + amounts(found.means.score.interval)
        left_out = f" ({pair.tasks_left_out} left out)" if pair.tasks_left_out else ""
        names = f"{pair.first} - {pair.second}"
        return [names, *figures[: len(columns)], f"{pair.tasks}{left_out}", pair.verdict]

    return Table([_TITLES[pairs[0].measure], *columns, "tasks", "verdict"], list(map(row, pairs)))
