"""How often the interval of a mean score holds the truth, and a harmless slice is called worse.

Run it with `python benchmarks/ship_decision.py`. It calls no model.
"""

from random import Random
from statistics import fmean

from ksi.report.compare.contrast import TaskOutcome, contrast

TRIALS = 2000


def _clamped(score):
    return min(max(score, 0.0), 1.0)


def _partial_credit(random, gain):
    before = random.betavariate(2, 3)
    return _clamped(before + gain + random.gauss(0, 0.2)), _clamped(before + random.gauss(0, 0.2))


def _coin_flips(random, gain):
    return float(random.random() < 0.5 + gain), float(random.random() < 0.5)


def _mostly_solved(random, gain):
    return float(random.random() < 0.9 + gain / 3), float(random.random() < 0.9)


def _rare_collapse(random, gain):
    """Nearly every task gains a little, and one in twenty loses all."""
    return (0.0 if random.random() < 0.05 else 0.95 + gain / 6), 0.9025


# Each draws one task's score with the lessons and without. A gain of 0 leaves the mean as it is.
SCORES = {
    "partial credit": _partial_credit,
    "coin flips": _coin_flips,
    "mostly solved": _mostly_solved,
    "rare collapse": _rare_collapse,
}


def _paired(draw, random, tasks, gain):
    def outcomes():
        return tuple(TaskOutcome(score, score >= 1) for score in draw(random, gain))

    return {str(number): [outcomes()] for number in range(tasks)}


def coverage(draw, tasks, gain, trials=TRIALS):
    random = Random(tasks)
    truth = fmean(after - before for after, before in (draw(random, gain) for _ in range(50_000)))
    runs = (contrast(_paired(draw, random, tasks, gain), {}) for _ in range(trials))
    intervals = [run.means.score.interval for run in runs]
    return fmean(each.low <= truth <= each.high for each in intervals)


def false_alarms(draw, tasks_in_a_slice, slices=10, trials=TRIALS):
    """The share of runs that call any slice worse, when the lessons change nothing."""
    random, tasks = Random(tasks_in_a_slice), slices * tasks_in_a_slice
    groups = {str(first): set(map(str, range(first, tasks, slices))) for first in range(slices)}
    runs = (
        contrast(_paired(draw, random, tasks, 0), groups, favoured="first") for _ in range(trials)
    )
    return fmean(bool(run.worse_slices) for run in runs)


if __name__ == "__main__":
    print("Coverage of the 95% interval, at worst over gains of 0 and 0.3, by tasks")
    for name, draw in SCORES.items():
        cells = (f"{n}: {min(coverage(draw, n, g) for g in (0, 0.3)):.1%}" for n in (10, 30, 100))
        print(f"{name:16}", *cells, sep="  ", flush=True)
    print("\nRuns with one of ten slices called worse, by tasks in a slice")
    for name, draw in SCORES.items():
        cells = (f"{n}: {false_alarms(draw, n):.1%}" for n in (5, 15, 40))
        print(f"{name:16}", *cells, sep="  ", flush=True)
