"""examples/plugin, installed by pip without the network."""

import csv
import shlex
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from support.plugin_rig import ROOT
from support.sandboxes import needs_bubblewrap
from support.served_loop import results

import ksi
from ksi import plugins, testing
from ksi.cli import main

EXAMPLE = ROOT / "examples/plugin"
QUESTIONS = EXAMPLE / "questions.csv"
# Knows one answer, and a second once it has seen a worked example.
AGENT = """case $(cat) in
  *queens*) echo Backtracking gives 92;;
  *"Backtracking gives"*primes*) echo "$PRIMES";;
  *) echo 1;;
esac"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    source = shutil.copytree(EXAMPLE, folder / "source")
    offline = shlex.split("--no-index --no-build-isolation --no-deps --no-compile")
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "install", *offline]
    subprocess.run([*pip, "--target", folder / "site", source], check=True)
    return folder / "site"


@pytest.fixture(autouse=True)
def installed(site, monkeypatch):
    monkeypatch.syspath_prepend(site)
    monkeypatch.setattr(plugins, "_installed", None)


@needs_bubblewrap
def test_four_seams_are_selected_on_the_command_line(monkeypatch):
    monkeypatch.setenv("PRIMES", "1,230")
    flags = ["--task-source", "questions", "--tasks-path", str(QUESTIONS), "--tolerance", "0.01"]
    flags += ["--runtime", "cli_agent", "--agent-command", AGENT, "--agent-env", "PRIMES"]
    flags += ["--improvement-strategy", "worked_examples", "--task-ids", "queens,primes"]

    assert main([*flags, "--output-json", "results.json"]) == 0

    scores = {(t["generation"], t["task_id"]): t["native_score"] for t in results()["traces"]}
    assert scores == {(1, "queens"): 1.0, (1, "primes"): 0.0, (2, "primes"): 1.0}


@pytest.mark.parametrize(("command", "score"), [("echo 92", "1.0"), ("echo 92; exit 1", "")])
def test_the_observer_logs_scores_and_a_crashed_agent_has_none(command, score):
    tasks = ksi.tasks.loaders.load_tasks_for_source(task_source="questions", tasks_path=QUESTIONS)
    config = ksi.GenerationConfig(1, sandbox="local", options={"agent_command": command})
    log = import_module("ksi_example").ScoreLog("scores.csv")
    ksi.run(config, tasks[-1:], runtime="cli_agent", strategy="raw", persistence=log)
    assert list(csv.reader(Path("scores.csv").read_text().splitlines())) == [["1", "queens", score]]


def test_its_parts_keep_the_contracts():
    tasks = testing.check_task_source(
        "questions", QUESTIONS, hidden=lambda task: [f"{task.metadata['answer']:.0f}"]
    )
    testing.check_evaluator(
        "numeric",
        right=testing.Submission(tasks[1], "There are 1,229."),
        wrong=testing.Submission(tasks[1], "1000"),
        faults=[testing.Submission(ksi.TaskSpec("no key"), "1229")],
        hidden=["1229"],
    )
    testing.check_runtime(
        "cli_agent",
        told=lambda traces: "".join(trace.model_output for trace in traces),
        agent_command="cat",
        sandbox="local",
    )
    testing.check_strategy("worked_examples")


def test_the_runtime_has_fewer_than_60_lines():
    assert len((EXAMPLE / "ksi_example/cli_agent.py").read_text().splitlines()) < 60
