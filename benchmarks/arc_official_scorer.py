"""Compares KSI's ARC scores with the official scorer's, on generated submissions.

Usage: PYTHONPATH=arc-agi-benchmarking/src python benchmarks/arc_official_scorer.py SPLIT...
"""

import json
import random
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

from arc_agi_benchmarking.schemas import ARCTask, BenchmarkedTaskResults
from arc_agi_benchmarking.scoring import ARCScorer

from ksi import TaskTrace
from ksi.benchmarks import ArcSessionEvaluator
from ksi.tasks.loaders import load_tasks_for_source
from ksi.tasks.registry import get_spec

TOKEN_KINDS = ("reasoning_tokens", "accepted_prediction_tokens", "rejected_prediction_tokens")
# The official format demands these, and the score does not depend on them.
METADATA = {
    "model": "",
    "provider": "",
    "start_timestamp": 0,
    "end_timestamp": 0,
    "choices": [],
    "kwargs": {},
    "usage": {
        **dict.fromkeys(("prompt_tokens", "completion_tokens", "total_tokens"), 0),
        "completion_tokens_details": dict.fromkeys(TOKEN_KINDS, 0),
    },
    "cost": dict.fromkeys(("prompt_cost", "completion_cost", "total_cost"), 0),
}


def draw_attempt(pair, pairs, rng):
    """The right grid, a near miss, or None."""
    right = pair["output"]
    one_cell_off = [[(right[0][0] + 1) % 10, *right[0][1:]], *right[1:]]
    transposed = [list(column) for column in zip(*right, strict=True)]
    other_size = right[:-1] or right * 2
    for_any_test = rng.choice(pairs)["output"]
    return rng.choice(
        [right, one_cell_off, transposed, other_size, pair["input"], for_any_test, None]
    )


def official_score(data, entries):
    pairs = [
        {
            name: grid and {"answer": grid, "metadata": {**METADATA, "pair_index": index}}
            for name, grid in entry.items()
        }
        for index, entry in enumerate(entries)
    ]
    submitted = BenchmarkedTaskResults(test_pairs=pairs)
    return ARCScorer.score_task(ARCTask.from_dict(data), submitted).score


def our_scores(task, data, entries):
    """One score for each way in which a grid can be submitted, and one for our export."""

    def grade(message="Done.", **meta):
        return ArcSessionEvaluator().evaluate(task=task, model_output=message, runtime_meta=meta)

    trials = [[grid for grid in entry.values() if grid] for entry in entries]
    answers = [f"Answer for test {n}: {it}" for n, grids in enumerate(trials, 1) for it in grids]
    with tempfile.TemporaryDirectory() as repo:
        Path(repo, "submission.json").write_text(json.dumps(entries))
        from_file = grade(host_workspace_repo_dir=repo)
    exported = get_spec("arc").submission([(task, TaskTrace(1, "", task.id, None, from_file))])
    return {
        "tool": grade(arc_trials=trials)["native_score"],
        "file": from_file["native_score"],
        "message": grade("\n".join(["Done.", *answers]))["native_score"],
        "export": official_score(data, exported[task.id]),
    }


def main(splits):
    warnings.filterwarnings("ignore", "No attempt data")
    rng, kinds, differences = random.Random(0), Counter(), 0
    for split in splits:
        for task in load_tasks_for_source(task_source="arc", tasks_path=split):
            data = json.loads(Path(split, f"{task.id}.json").read_text())
            entries = [
                {f"attempt_{n}": draw_attempt(pair, data["test"], rng) for n in (1, 2)}
                for pair in data["test"]
            ]
            expected, found = official_score(data, entries), our_scores(task, data, entries)
            kinds[{0: "wrong", 1: "right"}.get(expected, "partly right")] += 1
            if set(found.values()) != {expected}:
                differences += 1
                print(f"{split}/{task.id}: officially {expected}, here {found}")
    print(f"{kinds.total()} tasks: {dict(kinds)}. Scored differently: {differences}.")
    return 1 if differences else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
