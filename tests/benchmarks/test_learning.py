"""The benchmark of learning, with a scripted model: its accounts, never that anything learns."""

import json
import re
import runpy
import sys
from importlib import import_module
from pathlib import Path

import pytest
from support.model_server import ModelServer

pytest.importorskip("gepa")
FOLDER = Path(__file__).parents[2] / "benchmarks/learning"


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)


def benchmark(monkeypatch, *arguments):
    monkeypatch.setattr(
        sys, "argv", ["learning", "rules", "--seeds", "1", "--out", ".", *arguments]
    )
    runpy.run_path(str(FOLDER))


def kept(arm):
    return json.loads(Path(f"rules/seed-1/{arm}.result.json").read_text())


@pytest.mark.parametrize("seed", range(5))
def test_the_rules_are_all_in_the_feedback_and_no_training_answer_fits_a_holdout(seed):
    draw = import_module("families").rules(seed, None)

    def words(rows):
        return {word for row in rows for word in row.text.split() if word.isalpha()}

    def sentences(text):
        return set(re.findall(r"\w[^.]*", text))

    assert words(draw.training) & words(draw.holdouts) == {"to"}
    rules, _, example = draw.told.partition(" Example: ")
    assert example in [row.answer for row in draw.training]
    assert sentences(" ".join(row.explanation for row in draw.training)) == sentences(rules)


def test_arms_are_graded_alike_and_none_is_paid_for_twice(monkeypatch, capsys):
    known = import_module("families").rules(1, None).holdouts[:3]

    def script(asked):
        return next((row.answer for row in known if row.text in asked.text), "No idea")

    with ModelServer(script) as server:
        arguments = ["--arms", "gepa,words,none,pooled", *server.flags()]
        benchmark(monkeypatch, *arguments)
        table, calls = capsys.readouterr().out, len(server.requests)
        Path("rules/seed-1/gepa.result.json").unlink()
        benchmark(monkeypatch, *arguments)
        assert (capsys.readouterr().out, len(server.requests)) == (table, calls)
        with pytest.raises(SystemExit, match="another --out"):
            benchmark(monkeypatch, *arguments, "--agent-temperature", "1")

    assert "| words | 0 of 12 | 0% (0% to 24%) | -25 " in table
    assert all(
        kept(arm)["solved"] == [True] * 3 + [False] * 9 for arm in ("none", "pooled", "gepa")
    )
    assert kept("gepa")["learning_tokens"] >= kept("pooled")["learning_tokens"] > 0
    assert kept("none")["learning_tokens"] == 0 < kept("none")["answering_tokens"]


def test_seeds_that_disagree_widen_the_interval():
    rate = import_module("figures").rate

    _, low, high = rate([[True, False] * 12] * 4)

    assert (low, high) == pytest.approx((0.402, 0.598), abs=0.001)
    assert rate([[True] * 24, [False] * 24] * 2) == (0.5, 0, 1)
