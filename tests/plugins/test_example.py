"""examples/plugin, installed by pip without the network."""

import csv
import runpy
import shlex
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from support.model_server import Call, ModelServer
from support.plugin_rig import ROOT
from support.sandboxes import needs_bubblewrap
from support.served_loop import results

import ksi
from ksi import testing
from ksi.cli import main
from ksi.plugins import loading

EXAMPLE = ROOT / "examples/plugin"
QUESTIONS = EXAMPLE / "questions.csv"


def agent(asked):
    """Knows one answer, and a second once it has seen a worked example."""
    if not asked.results:
        knows = "Backtracking gives" in asked.text and "primes" in asked.text
        found = "1,230" if knows else "Backtracking gives 92" if "queens" in asked.text else "1"
        return Call("bash", {"command": f"echo {found}"})
    return asked.last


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
    monkeypatch.setattr(loading, "_installed", None)


@needs_bubblewrap
def test_four_seams_are_selected_on_the_command_line():
    flags = ["--task-source", "questions", "--tasks-path", str(QUESTIONS), "--tolerance", "0.01"]
    flags += ["--runtime", "shell_agent", "--output-json", "results.json"]
    flags += ["--improvement-strategy", "worked_examples", "--task-ids", "queens,primes"]

    with ModelServer(agent) as server:
        assert main([*flags, *server.flags()]) == 0

    scores = {(t["generation"], t["task_id"]): t["native_score"] for t in results()["traces"]}
    assert scores == {(1, "queens"): 1.0, (1, "primes"): 0.0, (2, "primes"): 1.0}


@pytest.mark.parametrize(("command", "score"), [("echo 92", "1.0"), ("echo 92; exit 1", "")])
def test_the_observer_logs_scores_and_a_crashed_agent_has_none(command, score):
    runpy.run_path(str(ROOT / "tests/support/first_cli_agent.py"))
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
    with ModelServer() as server:
        testing.check_runtime(
            "shell_agent",
            told=lambda traces: "".join(asked.text for asked in server.requests),
            llm=server.model(),
            sandbox="local",
        )
    testing.check_strategy("worked_examples")
