"""Habits of scripts and plugins that were written for the original KSI."""

import json
from pathlib import Path

import pytest
from support.loop_rig import Evaluator, Runtime, tasks_named
from support.plugin_rig import bare_flags, register_bare_parts, run_bare, write

import ksi
from ksi.cli import main
from ksi.orchestrator.strategy import RawAttemptsStrategy
from ksi.tasks.loaders import load_tasks_for_source


def test_flags_and_variables_without_effect_are_named(monkeypatch, capsys):
    register_bare_parts()
    monkeypatch.setenv("KSI_MAX_TURNS", "150")
    run_bare("--classify", "--categories-json", "c.json", "--pretask-debug-json", "d.json")
    notices = capsys.readouterr().err
    for name in ("--classify", "--categories-json", "--pretask-debug-json", "KSI_MAX_TURNS"):
        assert name in notices


def test_a_migration_is_refused_and_starts_no_run(capsys):
    register_bare_parts()
    assert main([*bare_flags(), "--migrate-memory", "old.sqlite"]) == 2
    assert "--seed-bundle-path" in capsys.readouterr().err
    assert not Path("runtime_state").exists()


def test_a_strategy_knows_how_many_tasks_go_on():
    sizes = []

    class Counting(RawAttemptsStrategy):
        def distill(self, ctx):
            sizes.append(ctx.next_task_pool_size)

    evaluator = Evaluator(lambda task, *_: {"resolved": task.id == "id-a"})
    tasks = tasks_named("a", "b", "c")
    config = ksi.GenerationConfig(1)
    ksi.run(config, tasks, runtime=Runtime(), evaluator=evaluator, strategy=Counting())
    assert sizes == [2]


@pytest.mark.with_benchmarks
def test_grids_from_the_original_arc_tools_are_refused_by_name_and_not_scored_0():
    pair = {"input": [[1]], "output": [[2]]}
    path = write("puzzle.json", json.dumps({"train": [pair], "test": [pair]}))
    (task,) = load_tasks_for_source(task_source="arc", tasks_path=path)
    steps = [{"tool_name": "mcp__arc__arc_submit_trial", "tool_input": {}}]
    evaluator = ksi.build_evaluator("arc_session")
    result = evaluator.evaluate(task=task, model_output="Submitted.", tool_trace=steps)
    assert result["native_score"] is None and "arc_submit_trial" in result["error"]
