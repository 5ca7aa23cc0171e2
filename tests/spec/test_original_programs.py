"""Habits of scripts and plugins that were written for the original KSI."""

import json
from pathlib import Path

import pytest
from support.loop_rig import Evaluator, Runtime, run_loop, stored, tasks_named
from support.plugin_rig import bare_flags, register_bare_parts, run_bare, write
from support.served_loop import write_tasks

import ksi
from ksi.cli import main
from ksi.errors import TransientError
from ksi.orchestrator.strategy import RawAttemptsStrategy
from ksi.runtime import RuntimeResult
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


def test_one_map_given_twice_selects_each_task_once():
    path = write("map.json", json.dumps({"seed": 7, "tasks": [{"task_id": "b"}]}))
    result = run_bare("--task-ids-file", path, "--task-map-path", path, tasks="ab")
    assert [each["task_id"] for each in result["traces"]] == ["b"]
    assert result["task_map"]["seed"] == 7


def tasks_with_files():
    files = {"src/a.txt": "old", "b.txt": "kept"}
    grading = {"command": "grep -q new src/a.txt && grep -q kept b.txt"}
    write_tasks([{"task_id": "a", "prompt": "Renew it.", "files": files, "eval": grading}])
    return load_tasks_for_source(task_source="custom", tasks_path="tasks.jsonl")


def test_inline_files_are_a_folder_too_which_is_no_part_of_the_task():
    (task,) = tasks_with_files()
    runtime = Runtime(lambda task, *_: Path(task.metadata["repo_path"], "src/a.txt").read_text())
    (trace,) = run_loop([task], runtime=runtime, num_generations=1, no_memory=True)
    assert trace.model_output == "old"

    del task.metadata["repo_path"]
    run_loop([task], no_memory=True, resume=True)
    with stored() as experiment:
        assert experiment.finished_generations == 2


@pytest.mark.parametrize(
    ("files", "score", "error"),
    [
        ({"src/a.txt": "new"}, 1.0, ""),
        ({"src/a.txt": "wrong"}, 0.0, ""),
        ({"../escaped.txt": "new"}, None, "must be relative"),
        ({"/escaped.txt": "new"}, None, "must be relative"),
        ({"src/a.txt": None}, None, "{relative path: text}"),
        (["src/a.txt"], None, "workspace_solution_files"),
    ],
)
def test_files_that_a_runtime_returns_as_text_are_graded(files, score, error):
    meta = {"workspace_solution_files": files, "host_workspace_repo_dir": "removed"}
    (trace,) = run_loop(
        tasks_with_files(),
        runtime=Runtime(lambda *_: RuntimeResult("Done.", runtime_meta=meta)),
        evaluator="command",
        num_generations=1,
        no_memory=True,
        sandbox="local",
    )
    assert trace.native_score == score
    assert error in (trace.error or "")


def test_the_result_file_has_the_keys_that_scripts_read():
    faults = [TransientError("busy")]

    def answer(task, *_):
        if task.id == "b" and faults:
            raise faults.pop()
        return "Done."

    evaluator = Evaluator(lambda task, _: {"resolved": task.id == "b"})
    register_bare_parts(Runtime(answer), evaluator)
    result = run_bare("--generations", "2", "--no-drop-solved", "--no-memory", tasks="ab")

    a, b = (each["agent_id"] for each in result["traces"][:2])
    assert result["assignments"] == [
        {"generation": 1, "counts": {a: 1, b: 1}, "total_tasks": 2},
        {"generation": 2, "counts": {a: 1}, "total_tasks": 2},
    ]
    assert result["generation_end"][1] == {"generation": 2, "workstreams": {a: ""}}
    assert [each["retry_attempts"] for each in result["traces"]] == [0, 1, 0, 0]
    assert (result["total_retry_attempts"], result["traces_retried_count"]) == (1, 1)
    assert (result["arc_split"], result["knowledge_phase_health_measured"]) == (None, False)


@pytest.mark.with_benchmarks
def test_the_result_file_names_the_arc_folder():
    pair = {"input": [[1]], "output": [[2]]}
    write("data/evaluation/puzzle.json", json.dumps({"train": [pair], "test": [pair]}))
    result = run_bare("--task-source", "arc2", "--tasks-path", "data/evaluation/")
    assert (result["arc_split"], result["knowledge_phase_health_measured"]) == ("evaluation", True)
