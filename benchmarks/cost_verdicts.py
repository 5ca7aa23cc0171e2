"""How often a trial finds that a file saves a quarter of the cost, and how often it errs.

Run it with `python benchmarks/cost_verdicts.py`. It calls no model.
"""

from collections import Counter
from math import exp
from random import Random

from ksi.report.compare.contrast import TaskOutcome, contrast

TRIALS, TASKS, SEEDS = 2000, 20, 3
# The standard deviation of the logarithm of one task's cost, from attempt to attempt. At 0.5 the
# dearest of four attempts typically costs nearly three times as much as the cheapest.
SPREADS = (0.3, 0.4, 0.5, 0.7)
# Tasks differ far more than that. One attempt in fifty runs away, and a file suits some tasks
# better than others.
TASK_SPREAD, RUNAWAY_CHANCE, RUNAWAY_FACTOR, EFFECT_SPREAD = 1.0, 0.02, 4, 0.1


def verdicts(spread, saving, *, gives_up=0.0, solve_rate=0.8, trials=TRIALS):
    """The share of trials with each verdict. With the file, `gives_up` of the attempts quit."""
    random = Random(f"{spread} {saving} {gives_up}")

    def attempt(usual_tokens, quits=False):
        if quits:
            return TaskOutcome(0.0, False, costs={"tokens": usual_tokens / 10})
        runaway = RUNAWAY_FACTOR if random.random() < RUNAWAY_CHANCE else 1
        tokens = usual_tokens * runaway * random.lognormvariate(0, spread)
        solved = random.random() < solve_rate
        return TaskOutcome(float(solved), solved, costs={"tokens": tokens})

    def task():
        without = 100_000 * random.lognormvariate(0, TASK_SPREAD)
        suits = random.lognormvariate(0, EFFECT_SPREAD) / exp(EFFECT_SPREAD**2 / 2)
        with_file = without * (1 - saving) * suits
        return [
            (attempt(with_file, random.random() < gives_up), attempt(without)) for _ in range(SEEDS)
        ]

    runs = (contrast({str(n): task() for n in range(TASKS)}, {}) for _ in range(trials))
    counts = Counter(each.cost_verdict for each in runs)
    return {verdict: counts[verdict] / trials for verdict in ("less", "more", "gives_up")}


if __name__ == "__main__":
    print(f"{TASKS} tasks and {SEEDS} seeds. The share of trials that say:")
    print("spread  25% saved: less  none saved: less  more  30% give up: less")
    for spread in SPREADS:
        saved, same = verdicts(spread, 0.25), verdicts(spread, 0)
        quitting = verdicts(spread, 0, gives_up=0.3)
        print(
            f"{spread:6} {saved['less']:16.1%} {same['less']:17.1%} {same['more']:5.1%}",
            f"{quitting['less']:18.1%}",
            flush=True,
        )
