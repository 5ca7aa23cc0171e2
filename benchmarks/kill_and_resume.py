"""Kills a three-generation run with SIGKILL at random points, and compares it with a clean one.

Run it with `python benchmarks/kill_and_resume.py [KILLS [SEED]]`. The model is scripted. It fails
if a finished call is made again, or if any attempt, post, lesson or score differs.
"""

import random
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support import killing, long_run
from support.model_server import ModelServer


def run(kills: list[killing.Kill]) -> tuple[dict[str, object], list[object], int]:
    with ModelServer() as server, TemporaryDirectory() as folder:
        repeated = killing.run_through(server, folder, "auto", kills)
        return long_run.outcome(folder), server.requests, repeated


def main(wanted: int = 100, seed: int = 0) -> None:
    rng = random.Random(seed)
    clean, requests, _ = run([])
    struck, runs, repeated = Counter[str](), 0, 0
    while left := wanted - struck.total():
        kills = killing.possible_kills(requests, rng)[:left]
        outcome, _, again = run(kills)
        if differing := [part for part in clean if outcome[part] != clean[part]]:
            sys.exit(f"run {runs + 1} differs in: {', '.join(differing)}")
        struck.update(kill.phase for kill in kills)
        runs, repeated = runs + 1, repeated + again
    print(f"{wanted} kills in {runs} runs of {len(requests)} calls; each ended as the clean run")
    print("kills:", ", ".join(f"{phase} {count}" for phase, count in sorted(struck.items())))
    print(f"calls in flight that were sent again: {repeated}; finished ones: none")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
