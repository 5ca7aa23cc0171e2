"""The 95% interval of a paired difference, with tasks and runs both as random effects."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from math import sqrt

from ksi.errors import MissingExtraError

_TAIL = 0.025


@dataclass(frozen=True)
class Interval:
    """A difference of two rates, from -1 to 1."""

    mean: float
    low: float
    high: float

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0


def require_scipy() -> None:
    if not find_spec("scipy"):
        raise MissingExtraError.needed_by("comparing runs", "stats")


def paired_interval(differences: Sequence[Sequence[float]]) -> Interval:
    """`differences` has a row for each task and a column for each seed, and is not empty.

    With one seed the interval covers the tasks alone, and with one task the seeds alone.
    """
    import numpy as np

    table = np.array(differences, dtype=float)
    if len(table) == 1:
        table = table.T
    tasks, seeds = table.shape
    mean = float(table.mean())
    if tasks == 1:
        return Interval(mean, -1.0, 1.0)

    # The two-way analysis of variance: the mean's variance is by_task + by_seed - noise.
    task_means, seed_means = table.mean(axis=1), table.mean(axis=0)
    by_task, noise, seed_part = task_means.var(ddof=1) / tasks, 0.0, 0.0
    if seeds > 1:
        residuals = table - task_means[:, None] - seed_means + mean
        noise = (residuals**2).sum() / ((tasks - 1) * (seeds - 1) * table.size)
        seed_part = _student(seeds - 1) ** 2 * seed_means.var(ddof=1) / seeds
    # Each part gets its own quantile. Satterthwaite's pooled one is too small with few seeds.
    margin = sqrt(seed_part + _student(tasks - 1) ** 2 * max(by_task - noise, 0.0))

    # However well the tasks agree, this share of tasks could differ and not have been drawn.
    unseen = 1 - _TAIL ** (1 / tasks)
    low = min(mean - margin, mean - unseen * (1 + mean))
    high = max(mean + margin, mean + unseen * (1 - mean))
    return Interval(mean, max(low, -1.0), min(high, 1.0))


@cache
def _student(degrees_of_freedom: int) -> float:
    from scipy.stats import t

    return float(t.isf(_TAIL, degrees_of_freedom))
