import json
import re

import pytest
from support.model_server import ModelServer
from support.served_loop import results, with_citing_forums

from ksi.cli import main

SHIPS = ["--task-ids", "ships-1,ships-2", "--holdout-task-ids", "ships-4", "--generations", "2"]


def uses_the_names_it_is_told(asked):
    prompt = asked.messages[0].text
    if told := re.search(r"CREATE TABLE (\w+) \(.*, (\w+) INTEGER", prompt):
        wanted = f"MAX({told[2]})" if "maximum length" in prompt else "COUNT(*)"
        return f"SELECT {wanted} FROM {told[1]}"
    return "SELECT * FROM ships"


@pytest.fixture
def flags():
    with ModelServer(with_citing_forums(uses_the_names_it_is_told)) as server:
        yield [*server.flags(), *SHIPS]


def test_the_demo_prints_its_holdout_rates_and_the_lessons_that_carried_the_names(flags, capsys):
    assert main(["demo", *flags, "--seed", "5", "--output-json", "results.json"]) == 0

    printed = " ".join(capsys.readouterr().out.split())
    ending = printed.partition("What it learned: ")[2]
    assert "- CREATE TABLE fleet_" in ending
    assert "On 1 hold-out: cannot tell" in ending
    assert "Mean score 1.00 against 0.00" in ending
    assert "About 6 hold-outs would settle a change of this size." in ending
    assert ending.endswith("ksi init my-experiment")
    assert results()["args"]["seed"] == 5


def test_a_stopped_demo_resumes_with_its_own_flags_and_not_the_defaults(flags, capsys):
    assert main(["demo", *flags, "--max-tokens", "1"]) == 3
    assert main(["demo", "--resume", "--max-tokens", "100000"]) == 0

    printed = " ".join(capsys.readouterr().out.split())
    assert "On 1 hold-out: cannot tell" in printed


def test_a_comparison_pairs_demo_tasks_although_each_seed_draws_other_names(flags, capsys):
    arms = ["--strategies", "knowledge,retry", "--seeds", "2"]

    assert main(["compare", "--demo", *flags, *arms, "--json"]) == 0

    pair = json.loads(capsys.readouterr().out)["pairs"][0]
    assert (pair["measure"], pair["tasks"], pair["seeds"]) == ("holdout", 1, 2)
    assert pair["difference"]["mean"] == 1
