import subprocess
import sys
from pathlib import Path

import pytest
from support.model_server import Fail, ModelServer
from support.served_loop import results, with_citing_forums, write_tasks

from ksi.cli import main

QUESTION = {
    "task_id": "q",
    "prompt": "Say yes.",
    "answer_only": True,
    "eval": {"command": 'grep -q yes "$KSI_ANSWER_FILE"'},
}


@pytest.fixture
def server():
    with ModelServer(with_citing_forums(lambda asked: "yes")) as server:
        yield server


def ksi_run(server, *flags, task=QUESTION):
    return main([*write_tasks([task]), *server.flags(), "--sandbox", "local", *flags])


def test_a_run_reports_progress_then_a_summary_and_where_its_results_are(server, capsys):
    assert ksi_run(server, "--output-json", "results.json") == 0

    out, err = capsys.readouterr()
    assert "generation 1/10 | attempt 1/1 | solved 1/1 | 0 lessons" in err
    assert "\x1b" not in out + err
    assert "1/1 (100%)" in out
    assert str(Path("runtime_state/knowledge/ksi/ksi_knowledge.sqlite").absolute()) in out
    result = results()
    assert (result["run_complete"], result["num_tasks"], result["num_traces"]) == (True, 1, 1)
    assert result["resolved_model"] == "openai-compatible/tiny"
    assert result["traces"][0]["model_output"] == "yes"


def test_a_taken_name_gets_a_number_and_can_be_resumed_by_it(server, capsys):
    ksi_run(server)
    ksi_run(server)
    asked = len(server.requests)
    assert ksi_run(server, "--resume", "--experiment-name", "ksi_2") == 0

    assert capsys.readouterr().out.count("Experiment: ksi_2,") == 2
    assert len(server.requests) == asked


def test_a_run_in_which_faults_left_nothing_scored_exits_with_1(capsys):
    with ModelServer(lambda asked: Fail(403, "your input was flagged")) as server:
        assert ksi_run(server, "--generations", "1") == 1
    assert "no attempt could be scored" in capsys.readouterr().err


def test_tasks_without_a_grader_are_unscored_and_that_is_no_failure(server, capsys):
    task = {"task_id": "q", "prompt": "Say yes.", "answer_only": True}
    assert ksi_run(server, "--generations", "1", task=task) == 0
    assert "1 unscored" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--generatons", "2"], "did you mean '--generations'"),
        (["--generations", "0"], "at least 1"),
        (["--generations", "many"], "expected a whole number"),
        (["--evaluator", "nope"], "choose one of: none, command"),
        (["--distill-enabled", "maybe"], "expected one of 1, true"),
        (["--holdout-task-ids", "missing"], "missing"),
        (["--output-json", "."], "not a regular file"),
    ],
)
def test_a_bad_flag_is_named_before_any_model_call(server, capsys, flags, message):
    assert ksi_run(server, *flags) == 2
    assert message in capsys.readouterr().err
    assert server.requests == []


def test_the_package_runs_as_a_module():
    command = [sys.executable, "-m", "ksi.cli", "run", "--help"]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "knowledge, tested, direct, raw_attempts, retry, pooled" in " ".join(text.split())
