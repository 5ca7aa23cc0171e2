"""How often a trial finds that a file saves a quarter of the cost, and how often it errs.

Run it with `python benchmarks/cost_verdicts.py [DATA]`. It calls no model. With `DATA`, a folder
that holds checkouts of `tau-bench` and `terminal-bench-leaderboard`, it also resamples the costs of
their repeated attempts.
"""

import json
import sys
from collections import Counter, defaultdict
from functools import partial
from itertools import accumulate
from math import exp, log, sqrt
from pathlib import Path
from random import Random
from statistics import fmean, variance

from ksi.report.compare.contrast import TaskOutcome, contrast

TRIALS, TASKS, SEEDS = 1000, 20, 3
# The standard deviation of the logarithm of one task's cost, from attempt to attempt. At 0.5 the
# dearest of four attempts typically costs nearly three times as much as the cheapest.
SPREADS = (0.3, 0.5)
# Tasks differ far more than that. One attempt in fifty runs away, and a file suits some tasks
# better than others.
TASK_SPREAD, RUNAWAY_CHANCE, RUNAWAY_FACTOR, EFFECT_SPREAD = 1.0, 0.02, 4, 0.1
FEWEST_ATTEMPTS = 4


def assumed_task(spread, random):
    """Return a function that draws the cost of an attempt at one new task."""
    usual = 100_000 * random.lognormvariate(0, TASK_SPREAD)

    def cost():
        runaway = RUNAWAY_FACTOR if random.random() < RUNAWAY_CHANCE else 1
        return usual * runaway * random.lognormvariate(0, spread)

    return cost


def real_task(log_costs, random):
    """The same for one of the recorded tasks. Resampling would shrink its variance, so widen it."""
    seen = random.choice(log_costs)
    mean, widening = fmean(seen), sqrt(len(seen) / (len(seen) - 1))
    return lambda: exp(mean + widening * (random.choice(seen) - mean))


def recorded_costs(data):
    """For each agent, the logarithms of its attempts' tokens, task by task."""
    tokens = defaultdict(lambda: defaultdict(list))
    for path in sorted(data.glob("tau-bench/historical_trajectories/*.json")):
        for attempt in json.loads(path.read_text()):
            tokens[path.stem][attempt["task_id"]].append(_characters_read(attempt["traj"]) / 4)
    results = data / "terminal-bench-leaderboard/results"
    for path in sorted([*results.glob("*/*/results.json"), *results.glob("*/*/*/results.json")]):
        for attempt in json.loads(path.read_text()).get("results", ()):
            if used := sum(attempt.get(f"total_{it}_tokens") or 0 for it in ("input", "output")):
                tokens[path.relative_to(results).parts[1]][attempt["task_id"]].append(used)
    return {
        agent: [[*map(log, each)] for each in tasks.values() if len(each) >= FEWEST_ATTEMPTS]
        for agent, tasks in tokens.items()
    }


def _characters_read(messages):
    """Each of the agent's turns reads the conversation so far."""
    sizes = accumulate(
        len(json.dumps([it.get("content"), it.get("tool_calls")])) for it in messages
    )
    return sum(size for size, it in zip(sizes, messages, strict=True) if it["role"] == "assistant")


def verdicts(new_task, saving, *, gives_up=0.0, solve_rate=0.8, trials=TRIALS):
    """The share of trials with each verdict. With the file, `gives_up` of the attempts quit."""
    random = Random(f"{saving} {gives_up}")

    def attempt(tokens, quits=False):
        if quits:
            return TaskOutcome(0.0, False, costs={"tokens": tokens / 10})
        solved = random.random() < solve_rate
        return TaskOutcome(float(solved), solved, costs={"tokens": tokens})

    def task():
        cost = new_task(random)
        suits = random.lognormvariate(0, EFFECT_SPREAD) / exp(EFFECT_SPREAD**2 / 2)
        return [
            (attempt(cost() * (1 - saving) * suits, random.random() < gives_up), attempt(cost()))
            for _ in range(SEEDS)
        ]

    runs = (contrast({str(n): task() for n in range(TASKS)}, {}) for _ in range(trials))
    counts = Counter(each.cost_verdict for each in runs)
    return {verdict: counts[verdict] / trials for verdict in ("less", "more", "gives_up")}


def show(name, spread, new_task):
    saved, same = verdicts(new_task, 0.25), verdicts(new_task, 0)
    quitting = verdicts(new_task, 0, gives_up=0.3)
    print(
        f"{spread:6.2f} {saved['less']:16.1%} {same['less']:17.1%} {same['more']:5.1%}",
        f"{quitting['less']:18.1%}  {name}",
        flush=True,
    )


if __name__ == "__main__":
    print(f"{TASKS} tasks and {SEEDS} seeds. The share of trials that say:")
    print("spread  25% saved: less  none saved: less  more  30% give up: less")
    for spread in SPREADS:
        show("assumed", spread, partial(assumed_task, spread))
    for agent, tasks in recorded_costs(Path(sys.argv[1])).items() if sys.argv[1:] else ():
        if len(tasks) >= TASKS:
            spread = sqrt(fmean(map(variance, tasks)))
            show(f"{agent}, {len(tasks)} tasks", spread, partial(real_task, tasks))
