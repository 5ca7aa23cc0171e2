"""The benchmark of learning, with a scripted model: its accounts, never that anything learns."""

import json
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from support.model_server import ModelServer

pytest.importorskip("gepa")
FOLDER = Path(__file__).parents[2] / "benchmarks/learning"


@pytest.fixture
def draw(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return lambda seed: import_module("families").draw("house_rules", seed, Path())


def benchmark(*arguments):
    command = [sys.executable, FOLDER, "house_rules", "--seeds", "1", "--data", ".", "--out", "."]
    return subprocess.run([*command, *arguments], capture_output=True, text=True)


@pytest.mark.parametrize("seed", range(3))
def test_the_rules_are_all_in_the_feedback_and_no_training_answer_fits_a_holdout(draw, seed):
    drawn = draw(seed)
    feedback = " ".join(task.metadata["feedback"] for task in drawn.training)
    rules = re.findall(r"\w[^.]*", drawn.told.partition(" Example: ")[0])
    assert all(rule in feedback for rule in rules)
    assert not any(task.metadata["answer"] in feedback for task in drawn.holdouts)


@pytest.mark.slow
def test_arms_are_graded_alike_and_none_is_paid_for_twice(draw):
    known = draw(1).holdouts[:9]

    def script(asked):
        return next((e.metadata["answer"] for e in known if e.prompt in asked.text), "No idea")

    with ModelServer(script) as server:
        arguments = ["--arms", "none,gepa,tested", "--budget", "0.1", *server.flags()]
        table, calls = benchmark(*arguments).stdout, len(server.requests)
        Path("house_rules/gepa-1.json").unlink()
        assert (benchmark(*arguments).stdout, len(server.requests)) == (table, calls)
        assert "another --out" in benchmark(*arguments, "--agent-temperature", "1").stderr

    assert "| house_rules | 50% | 50% | 50% |" in table
    assert json.loads(Path("house_rules/gepa-1.json").read_text())[-1][0] >= 3_000
