"""How large a difference must be for a comparison to find it."""

from math import ceil, sqrt
from statistics import NormalDist

from ksi.report.compare.interval import TAIL, student_quantile, unseen_share

_MISSES = 0.2
# For solve rates near 50%, where half of the variance is the tasks' difficulty: the variances of
# a pair of attempts' difference, and of how much more one task gains than another.
_NOISE, _SUITING = 1 / 3, 0.02


def detectable_points(tasks: int, seeds: int) -> int | None:
    """The difference in solve rate that gets a verdict about four times in five, if any does."""
    if seeds < 2:
        return None
    # A single task is judged over its seeds.
    unseen = unseen_share(tasks if tasks > 1 else seeds, TAIL)
    if unseen >= 0.5:
        return None
    noise, suiting = _NOISE / tasks / seeds, _SUITING / tasks
    over_seeds, over_tasks = _quantiles(seeds - 1), _quantiles(max(tasks, seeds) - 1)
    beyond_margin = sqrt(over_seeds**2 * noise + over_tasks**2 * suiting)
    luck = NormalDist().inv_cdf(1 - _MISSES) * sqrt(noise + suiting)
    return min(ceil(100 * max(beyond_margin, unseen / (1 - unseen) + luck)), 100)


def _quantiles(degrees_of_freedom: int) -> float:
    return sum(student_quantile(degrees_of_freedom, tail) for tail in (TAIL, _MISSES))
