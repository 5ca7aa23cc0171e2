"""How often `ksi compare` calls equal arms different, and how much it needs to find a difference.

Run it with `python benchmarks/comparison_power.py`, or add `trial`. It calls no model.

An attempt is solved when a sum of normal terms, with variance 1 in all, is above zero: the arm's
level, the task's difficulty, how well the task suits the arm, the run's luck, and noise.
"""

import sys
from bisect import bisect_left
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.stats import norm

from ksi.report.compare.interval import detectable_points, paired_interval

TRIALS = 2000
TASK_COUNTS = (10, 20, 30, 40, 50, 60, 80, 100, 125, 150, 200, 250, 300, 400, 500, 750, 1000)


@dataclass(frozen=True)
class World:
    """`difficulty` and `suiting` are shares of the variance.

    `run_points` is the standard deviation, in points, that its luck gives a run's solve rate.
    """

    difficulty: float
    suiting: float
    run_points: float


def share_called_different(world, tasks, seeds, points=0, trials=TRIALS):
    """The arms' true solve rates lie `points` apart, around 50%."""
    random = np.random.default_rng([tasks, seeds, points])
    luck = (world.run_points / 100 / norm.pdf(0)) ** 2
    noise = 1 - world.difficulty - world.suiting - luck
    levels = norm.ppf([[[0.5 + points / 200]], [[0.5 - points / 200]]])

    def term(variance, *shape):
        return random.normal(0, variance**0.5, shape)

    called = 0
    for _ in range(trials):
        by_task = term(world.difficulty, tasks, 1) + term(world.suiting, 2, tasks, 1)
        by_run = term(luck, 2, 1, seeds) + term(noise, 2, tasks, seeds)
        first, second = (levels + by_task + by_run > 0).astype(int)
        called += paired_interval(first - second).excludes_zero
    return called / trials


def print_false_alarms():
    task_effects, run_points = ((0, 0), (0.5, 0.05), (0.4, 0.3)), (0, 2, 5, 10, 20)
    print("Equal arms called different, at worst over the task effects", task_effects)
    print("seeds tasks", *(f"run effect {each}".rjust(15) for each in run_points))
    for seeds, tasks in product((2, 3, 5, 10), (12, 50, 200)):
        worst = (
            max(share_called_different(World(*each, run), tasks, seeds) for each in task_effects)
            for run in run_points
        )
        print(f"{seeds:5} {tasks:5}", *(f"{each:15.1%}" for each in worst), flush=True)


def print_tasks_needed():
    print("\nTasks needed to find a true difference four times in five")
    print("points  run effect   3 seeds   5 seeds  10 seeds")
    for points, run in product((10, 20), (0, 2, 5)):
        needed = (tasks_needed(World(0.5, 0.05, run), seeds, points) for seeds in (3, 5, 10))
        print(f"{points:6} {run:11}", *(f"{each:>9}" for each in needed), flush=True)


def print_trials():
    """In a trial nothing is learned, so there is no run effect."""
    print(
        "Verdicts of `ksi trial`: on a file with no effect, and with the effect that it announces"
    )
    print("tasks seeds  no effect  announced  found")
    for tasks, seeds in product((6, 12, 30, 100), (2, 3, 5, 10)):
        idle = max(share_called_different(World(each, 0, 0), tasks, seeds) for each in (0, 0.5))
        points = min(detectable_points(tasks, seeds), 99)
        found = share_called_different(World(0.5, 0.05, 0), tasks, seeds, points)
        print(f"{tasks:5} {seeds:5} {idle:10.1%} {points:10} {found:6.0%}", flush=True)


def tasks_needed(world, seeds, points):
    first = bisect_left(
        TASK_COUNTS, 0.8, key=lambda tasks: share_called_different(world, tasks, seeds, points)
    )
    return TASK_COUNTS[first] if first < len(TASK_COUNTS) else f"> {TASK_COUNTS[-1]}"


if __name__ == "__main__":
    if sys.argv[1:] == ["trial"]:
        print_trials()
    else:
        print_false_alarms()
        print_tasks_needed()
