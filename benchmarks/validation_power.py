"""How often validation refuses a set of lessons, by its true effect and the number of tasks.

Each task has its own chance of being solved, and the grader gives the wrong verdict on one attempt
in ten. An effect is the change in the true solve rate, so the grader's noise shrinks what is seen.
"""

import argparse
from random import Random

from ksi.knowledge.acceptance import judge

GRADER_ERROR = 0.1
EFFECTS = (-0.3, -0.1, 0.0, 0.1, 0.3)


def share_refused(tasks: int, effect: float, runs: int, seed: int = 0) -> float:
    random = Random(f"{seed} {tasks} {effect}")

    def graded(chance: float) -> float:
        return float((random.random() < chance) != (random.random() < GRADER_ERROR))

    refused = 0
    for _ in range(runs):
        chances = [random.uniform(0.3, 0.7) for _ in range(tasks)]
        without = [graded(each) for each in chances]
        refused += not judge(without, [graded(each + effect) for each in chances]).accepted
    return refused / runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=4_000)
    runs = parser.parse_args().runs
    print("| Tasks |", " | ".join(f"{100 * each:+.0f} points" for each in EFFECTS), "|")
    print("|---" * (len(EFFECTS) + 1) + "|")
    for tasks in (10, 20, 30, 50, 100):
        shares = (f"{share_refused(tasks, effect, runs):.0%}" for effect in EFFECTS)
        print(f"| {tasks} |", " | ".join(shares), "|")


if __name__ == "__main__":
    main()
