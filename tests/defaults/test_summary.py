import shlex
from pathlib import Path

import pytest
from support.loop_rig import Evaluator, Runtime, run_loop, tasks_named
from support.model_server import ModelServer
from support.served_loop import write_tasks

import ksi
from ksi.cli import main
from ksi.models import RuntimeResult
from ksi.orchestrator.setup.placing import with_store
from ksi.tokens import Charge, TokenUsage


@pytest.fixture
def calls():
    """Registers a runtime that reports no usage, and an evaluator that fails everything."""
    calls = []
    runtime = Runtime(lambda task, generation, memory: calls.append((generation, task.id)) or "no")
    ksi.register_runtime(ksi.RuntimeSpec("silent", lambda *args, **kwargs: runtime))
    ksi.register_evaluator(ksi.EvaluatorSpec("failing", lambda *args: Evaluator()))
    return calls


def run(*flags):
    tasks = write_tasks([{"task_id": each, "prompt": f"Do {each}."} for each in "abc"])
    return main([*tasks, "--runtime", "silent", "--evaluator", "failing", "--no-memory", *flags])


def test_the_summary_leads_with_hold_outs_and_calls_the_rest_what_it_is(calls, capsys):
    assert run("--generations", "3", "--holdout-task-ids", "c") == 0

    out = capsys.readouterr().out
    assert out.index("hold-out") < out.index("training")
    assert "0/2 (0%), best of 3 tries" in out
    assert "$" not in out
    assert "total unknown unknown unknown" in " ".join(out.split())
    command = shlex.split(next(line for line in out.splitlines() if "ksi compare" in line))
    with ModelServer() as server:
        assert main([*command[1:], "--dry-run", *server.flags()]) == 0
    assert "2 to train on, 1 held out" in capsys.readouterr().out


def test_the_final_measurement_is_no_generation_of_training(calls, capsys):
    assert run("--generations=1", "--holdout-task-ids", "c", "--measure-final-lessons") == 0

    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["final", "lessons", "0/1", "(0%)"] in rows


def test_a_cap_in_dollars_is_refused_as_soon_as_spend_goes_unreported(calls, capsys):
    assert run("--max-cost-usd", "0.0001", "--price", "1,1") == 2
    assert "cannot hold" in capsys.readouterr().err
    assert len(calls) == 1


def test_a_runtime_can_say_that_it_is_free():
    free = Runtime(lambda *given: RuntimeResult("no", usage=Charge(TokenUsage(), cost_usd=0.0)))
    run_loop(tasks_named("a", "b"), runtime=free, no_memory=True, max_cost_usd=1, price="1,1")
    assert len(free.seeds) == 4


@pytest.mark.parametrize("name", [[], ["--experiment-name", "mine"]])
def test_resume_goes_on_with_the_run_that_the_same_command_started(calls, name):
    run(*name, "--generations", "1")
    assert run(*name, "--generations", "2", "--max-tokens", "0") == 3
    calls.clear()

    assert run(*name, "--generations", "2", "--max-tokens", "9", "--resume") == 0
    assert sorted(generation for generation, _ in calls) == [1, 1, 1, 2, 2, 2]


def test_so_does_a_comparison(calls):
    tasks = write_tasks([{"task_id": "a", "prompt": "Do a."}])
    command = ["compare", *tasks, "--runtime", "silent", "--evaluator", "failing", "--seeds", "1"]
    command += ["--strategies", "retry,raw_attempts"]
    main([*command, "--generations", "1"])
    assert main([*command, "--generations", "2", "--max-tokens", "0"]) == 3
    calls.clear()

    assert main([*command, "--generations", "2", "--resume"]) == 0
    assert sorted(generation for generation, _ in calls) == [1, 2, 2]


def test_two_runs_that_start_at_once_get_two_names():
    config = ksi.GenerationConfig()
    with with_store(config) as first, with_store(config) as second:
        assert (first.experiment_name, second.experiment_name) == ("ksi", "ksi_2")
    assert list(Path().iterdir()) == []


def test_resume_asks_which_run_is_meant(calls, capsys):
    run("--generations", "1")
    run("--generations", "1")
    assert main(["--resume", "--generations", "2"]) == 2
    assert "ksi, ksi_2; choose one" in capsys.readouterr().err
