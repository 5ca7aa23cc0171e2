"""The table of results. A seed draws its own tasks, so tasks of one seed are not independent."""

from collections.abc import Sequence
from statistics import mean, stdev

from arms import Result
from scipy import stats

from ksi.report.compare.interval import paired_interval

_HEADER = (
    "Arm",
    "Solved",
    "Rate (95%)",
    "Against {} (95%)",
    "By seed",
    "Tokens to learn",
    "To answer",
)


def markdown(results: dict[str, list[Result]], control: str) -> str:
    """Each arm has one result for each seed, in the same order. Tokens are means for one seed."""
    rows = [[title.format(control) for title in _HEADER], ["---"] * len(_HEADER)]
    for arm, seeds in results.items():
        solved = [each.solved for each in seeds]
        unscored = sum(each.unscored for each in seeds)
        compared = control in results and arm != control
        rows.append(
            [
                arm,
                f"{sum(map(sum, solved))} of {sum(map(len, solved))}"
                + (f" ({unscored} unscored)" if unscored else ""),
                "{:.0%} ({:.0%} to {:.0%})".format(*rate(solved)),
                _points(difference(seeds, results[control])) if compared else "",
                " ".join(str(sum(each)) for each in solved),
                f"{mean(each.learning_tokens for each in seeds):,.0f}",
                f"{mean(each.answering_tokens for each in seeds):,.0f}",
            ]
        )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def rate(solved: list[list[bool]]) -> tuple[float, float, float]:
    """The rate, within Wilson's interval over the tasks or Student's over the seeds, if wider."""
    test = stats.binomtest(sum(map(sum, solved)), sum(map(len, solved)))
    low, high = _widened(*test.proportion_ci(method="wilson"), solved)
    return test.statistic, max(low, 0), min(high, 1)


def difference(arm: list[Result], control: list[Result]) -> tuple[float, float, float]:
    """As `rate`, for the paired difference. Over the tasks it is the interval of `ksi compare`."""
    by_seed = [
        [a - b for a, b in zip(ours.solved, theirs.solved, strict=True)]
        for ours, theirs in zip(arm, control, strict=True)
    ]
    over_tasks = paired_interval([[each] for seed in by_seed for each in seed])
    low, high = _widened(over_tasks.low, over_tasks.high, by_seed)
    return over_tasks.mean, max(low, -1), min(high, 1)


def _widened(low: float, high: float, by_seed: Sequence[Sequence[float]]) -> tuple[float, float]:
    if len(by_seed) < 2:
        return low, high
    means = [mean(map(float, each)) for each in by_seed]
    margin = stats.t.ppf(0.975, len(means) - 1) * stdev(means) / len(means) ** 0.5
    return min(low, mean(means) - margin), max(high, mean(means) + margin)


def _points(interval: tuple[float, float, float]) -> str:
    return "{:+.0f} ({:+.0f} to {:+.0f})".format(*(100 * each for each in interval))
