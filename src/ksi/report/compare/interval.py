"""Intervals of paired differences and ratios, and how large a difference a comparison can find."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import ceil, cos, exp, fsum, inf, log, pi, sin, sqrt, tan
from statistics import NormalDist, fmean, pvariance

TAIL = 0.025
# Beyond this the quantile changes only in its third decimal.
_MOST_DEGREES_OF_FREEDOM = 1000
_MISSES = 0.2
# For solve rates near 50%, where half of the variance is the tasks' difficulty: the variances of
# a pair of attempts' difference, and of how much more one task gains than another.
_ATTEMPT_VARIANCE, _TASK_EFFECT_VARIANCE = 1 / 3, 0.02
_ROUND_COUNTS = [
    n * 10**power for power in range(4) for n in (6, 8, 10, 12, 15, 20, 25, 30, 40, 50)
]


@dataclass(frozen=True)
class Interval:
    """An estimate, and the ends of its interval."""

    mean: float
    low: float
    high: float

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0


def paired_interval(
    differences: Sequence[Sequence[float]], *, tail: float = TAIL, span: float = 1.0
) -> Interval:
    """The interval of the mean difference, with tasks and seeds both as random effects.

    `differences` has a row for each task and a column for each seed, and is not empty.
    No difference is larger than `span`. The truth lies beyond each end with the chance `tail`.
    With one seed the interval covers the tasks alone, and with one task the seeds alone.
    """
    table = [[float(each) for each in row] for row in differences]
    if len(table) == 1:
        table = [[each] for each in table[0]]
    mean = fmean(map(fmean, table))
    if len(table) == 1:
        return Interval(mean, -span, span)
    if len(table[0]) == 1:
        margin = _margin_of_one_run([row[0] for row in table], mean, tail, span)
    else:
        margin = _margin(table, mean, tail)
    unseen = unseen_share(len(table), tail)
    low = min(mean - margin, mean - unseen * (span + mean))
    high = max(mean + margin, mean + unseen * (span - mean))
    return Interval(mean, max(low, -span), min(high, span))


def ratio_interval(ratios: Sequence[Sequence[float]], *, run_effects: bool) -> Interval | None:
    """The geometric mean of positive ratios with its 95% interval, or None if they are too few.

    `ratios` is laid out as for `paired_interval`. Costs are so skewed that one long attempt would
    decide a plain mean, hence the logarithms. With `run_effects`, luck may move a whole column,
    as it does when each seed learns lessons of its own. Without, the mean is trimmed: a few real
    tasks vary so much from attempt to attempt that they would hide what the others show.
    """
    table = [[log(each) for each in row] for row in ratios]
    if len(table) == 1:
        table = [[each] for each in table[0]]
    if unseen_share(len(table), TAIL) >= 0.5:
        return None
    task_means = [fmean(row) for row in table]
    if run_effects and len(table[0]) > 1:
        mean = fmean(task_means)
        margin = _margin(table, mean, TAIL)
    else:
        mean, margin = _trimmed_mean(task_means)
    return Interval(exp(mean), exp(mean - margin), exp(mean + margin))


def _trimmed_mean(values: Sequence[float]) -> tuple[float, float]:
    """The mean without a tenth of the values at each end, and its margin by Yuen's variance."""
    cut = len(values) // 10
    kept = sorted(values)[cut : len(values) - cut]
    winsorized = [kept[0]] * cut + kept + [kept[-1]] * cut
    squares = _variance(winsorized, fmean(winsorized)) * (len(values) - 1)
    error = sqrt(squares / (len(kept) * (len(kept) - 1)))
    return fmean(kept), student_quantile(len(kept) - 1, TAIL) * error


def detectable_points(tasks: int, seeds: int) -> int | None:
    """The difference in solve rate that gets a verdict about four times in five, if any does."""
    if seeds < 2:
        return None
    least = _detectable(tasks, seeds, _ATTEMPT_VARIANCE, _TASK_EFFECT_VARIANCE)
    return min(ceil(100 * least), 100) if least < inf else None


def tasks_to_settle(differences: Sequence[Sequence[float]], span: float = 1.0) -> int | None:
    """About how many tasks would give this mean difference a verdict four times in five.

    The arguments are as for `paired_interval`, and new tasks are taken to vary as these did.
    None if the difference is too small to find, or if there are enough tasks already.
    """
    table = [[each / span for each in row] for row in differences]
    task_means, seeds = [fmean(row) for row in table], len(table[0])
    attempt_variance = fmean(map(_variance, table, task_means)) if seeds > 1 else 0.0
    task_variance = max(pvariance(task_means) - attempt_variance / seeds, 0.0)
    seen = abs(fmean(task_means))

    def is_enough(tasks: int) -> bool:
        return _detectable(tasks, seeds, attempt_variance, task_variance) <= seen

    needed = next(filter(is_enough, _ROUND_COUNTS), 0) if seen else 0
    return needed if needed > len(table) else None


def _detectable(tasks: int, seeds: int, attempt_variance: float, task_variance: float) -> float:
    """The least difference that gets a verdict about four times in five."""
    # A single task is judged over its seeds.
    unseen = unseen_share(tasks if tasks > 1 else seeds, TAIL)
    if unseen >= 0.5:
        return inf
    noise, task_effect = attempt_variance / tasks / seeds, task_variance / tasks
    over_tasks = _quantiles(max(tasks, seeds) - 1)
    if seeds > 1:
        beyond_margin = sqrt(_quantiles(seeds - 1) ** 2 * noise + over_tasks**2 * task_effect)
    else:  # With the two corrections of `_margin_of_one_run`.
        beyond_margin = over_tasks * sqrt(noise + task_effect + 1 / tasks**2) + 1 / tasks
    luck = NormalDist().inv_cdf(1 - _MISSES) * sqrt(noise + task_effect)
    return max(beyond_margin, unseen / (1 - unseen) + luck)


def _quantiles(degrees_of_freedom: int) -> float:
    return sum(student_quantile(degrees_of_freedom, tail) for tail in (TAIL, _MISSES))


def is_above_zero(differences: Sequence[float], tail: float, span: float) -> bool:
    """A one-sided test for one run: McNemar's, in the form that also takes fractions.

    In a slice of a dozen tasks it finds harm that the interval's corrections would hide.
    """
    mean, root_of_squares = fmean(differences), sqrt(fsum(each**2 for each in differences))
    is_beyond_unseen = mean > unseen_share(len(differences), tail) * (span + mean)
    return is_beyond_unseen and fsum(differences) > NormalDist().inv_cdf(1 - tail) * root_of_squares


def unseen_share(tasks: int, tail: float) -> float:
    """However well the tasks agree, this share of tasks could differ and not have been drawn."""
    return float(1 - tail ** (1 / tasks))


def _margin_of_one_run(differences: list[float], mean: float, tail: float, span: float) -> float:
    """Student's, with half a task added at each extreme, and a continuity correction.

    Without these, scores that are 0 or 1 and seldom change are covered in only 92% of runs.
    """
    tasks = len(differences)
    squares = fsum((each - mean) ** 2 for each in differences) + span**2 + mean**2
    return student_quantile(tasks - 1, tail) * sqrt(squares / tasks / (tasks + 1)) + span / tasks


def _margin(table: list[list[float]], mean: float, tail: float) -> float:
    """The two-way analysis of variance: the mean's variance is by_task + by_seed - noise."""
    tasks, seeds = len(table), len(table[0])
    task_means = [fmean(row) for row in table]
    seed_means = [fmean(column) for column in zip(*table, strict=True)]
    squares = fsum(
        (each - task_mean - seed_mean + mean) ** 2
        for row, task_mean in zip(table, task_means, strict=True)
        for each, seed_mean in zip(row, seed_means, strict=True)
    )
    by_task = _variance(task_means, mean) / tasks
    noise = squares / ((tasks - 1) * (seeds - 1) * tasks * seeds)
    seed_part = student_quantile(seeds - 1, tail) ** 2 * _variance(seed_means, mean) / seeds
    # Each part gets its own quantile. Satterthwaite's pooled one is too small with few seeds.
    return sqrt(seed_part + student_quantile(tasks - 1, tail) ** 2 * max(by_task - noise, 0.0))


def _variance(values: Sequence[float], mean: float) -> float:
    return fsum((each - mean) ** 2 for each in values) / (len(values) - 1)


@cache
def student_quantile(degrees_of_freedom: int, tail: float) -> float:
    """The t that is exceeded with the chance `tail`. SciPy is too heavy for `ksi status`."""
    degrees = min(degrees_of_freedom, _MOST_DEGREES_OF_FREEDOM)
    low, high = 0.0, pi / 2
    for _ in range(50):
        angle = (low + high) / 2
        low, high = (angle, high) if _mass_within(angle, degrees) < 1 - 2 * tail else (low, angle)
    return sqrt(degrees) * tan(high)


def _mass_within(angle: float, degrees: int) -> float:
    """The chance that |t| < sqrt(degrees) * tan(angle), which is a finite series in the cosine."""
    odd = degrees % 2
    total, term = 0.0, cos(angle) ** odd
    for power in range(odd, degrees - 1, 2):
        total += term
        term *= cos(angle) ** 2 * (power + 1) / (power + 2)
    return 2 / pi * (angle + sin(angle) * total) if odd else sin(angle) * total
