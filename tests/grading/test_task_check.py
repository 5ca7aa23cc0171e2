"""A run checks its tasks before its first model call."""

import os
import sys
from pathlib import Path

import pytest
from support.loop_rig import Runtime, run_loop
from support.served_loop import write_tasks

from ksi.errors import InputError
from ksi.eval.diagnosis import obstacle_to_starting
from ksi.models import TaskSpec
from ksi.tasks.custom import load_tasks
from ksi.testing import ScriptedModel

IN_ANOTHER_FOLDER = """mkdir grader; cd grader; sleep 0.02; echo '{"score": 0}' > score.json"""


def task(command, grading=None, **more):
    return {
        "task_id": "t",
        "prompt": "Go.",
        "eval": {"command": command, **(grading or {})},
        **more,
    }


def run(record, runtime=None, **options):
    tasks = load_tasks(write_tasks([record])[1])
    options = {"sandbox": "local", "num_generations": 1, "no_memory": True, **options}
    return run_loop(tasks, runtime=runtime, evaluator="command", **options)


@pytest.mark.parametrize(
    ("record", "words"),
    [
        (task("(echo 1 failed; false) | tail"), r"t: passes untouched(?s:.*)1 failed"),
        (task(IN_ANOTHER_FOLDER), "writes grader/score.json"),
        (
            task("seq 300; echo '--- FAIL: TestRare (0.00s)'; seq 300; false", reference={"b": ""}),
            "These tests failed: TestRare",
        ),
        (task("cat a", reference={"b": ""}), r"fails with its reference(?s:.*)cat: a"),
        (task("absent-runner | tail; false"), "cannot start: there is no absent-runner"),
        (task('test -n "$JUDGE_TOKEN"'), r'Add "env": \["JUDGE_TOKEN"\]'),
        (task("false", {"env": ["NO_SUCH_VARIABLE"]}), r"needs \$NO_SUCH_VARIABLE"),
        (task("./check.sh", files={"check.sh": "false"}), "check.sh cannot be run"),
        (task("sh main.sh", files={"main.sh": "false"}), "whether the agent may change"),
        (
            task("sh validate.sh", files={"validate.sh": "false"}, prompt="Mend the validator."),
            r'add "protected": \["validate.sh"\]',
        ),
        ({"task_id": "t", "prompt": "Go."}, "no task has a grading command"),
    ],
)
def test_a_broken_task_stops_the_run_before_any_attempt(record, words, monkeypatch):
    monkeypatch.setenv("JUDGE_TOKEN", "1")
    runtime = Runtime()
    with pytest.raises(InputError, match=words):
        run(record, runtime, num_generations=2)
    assert not runtime.seeds


@pytest.mark.parametrize(
    "command",
    [
        "echo 'expected: sh: 1: sed: not found'",
        f"{sys.executable} -S -c pass; echo 'No module named pytest'",
        "printf '#!/bin/sh\\n' >x; chmod +x x; echo 'sh: 1: ./x: Permission denied'",
    ],
)
def test_a_failure_that_only_mentions_a_missing_tool_does_not_stop_the_run(command):
    assert run(task(f"{command}; false"))[0].native_score == 0.0


@pytest.mark.parametrize(
    ("grading", "options"), [({"protected": []}, {}), ({}, {"skip_task_check": True})]
)
def test_an_agent_that_mends_the_script_that_the_command_runs_is_never_given_0(grading, options):
    class Mender:
        def run_task(self, *, workspace):
            (workspace / "repo/main.sh").write_text("echo mended")
            return "Done."

    record = task("sh main.sh", grading, files={"main.sh": "ehco mended"})
    assert run(record, Mender(), **options)[0].native_score == 1.0


def test_a_dry_run_checks_too():
    with pytest.raises(InputError, match="passes untouched"):
        run(task("true"), dry_run=True)


def test_a_task_may_be_meant_to_pass_and_the_check_may_be_skipped():
    assert run(task("true", passes_untouched=True))[0].native_score == 1.0
    assert run(task("true"), skip_task_check=True)[0].native_score == 1.0


def test_the_check_is_made_once(tmp_path):
    record = task(f"echo >> {tmp_path}/gradings; test -e a", reference={"a": ""})
    run(record)
    run(record, resume=True, num_generations=2)
    assert Path(tmp_path, "gradings").read_text() == "\n" * 4


def test_a_host_variable_reaches_the_grader_alone_and_no_result(monkeypatch):
    monkeypatch.setenv("JUDGE_TOKEN", token := f"zq7-{os.getpid()}-'secret'")

    class Snoop:
        def run_task(self, *, workspace, sandbox_factory):
            with sandbox_factory(workspace) as sandbox:
                return sandbox.run("touch done; env; cat ../*", timeout_sec=60).output

    command = 'echo "it is $JUDGE_TOKEN"; test -e done && test -n "$JUDGE_TOKEN"'
    (trace,) = run(task(command, {"env": ["JUDGE_TOKEN"]}), Snoop())
    assert trace.native_score == 1.0 and "it is" in trace.eval_result["feedback"]
    assert token[:8] not in repr(trace)


def test_a_file_may_hold_the_value_of_a_host_variable(monkeypatch):
    monkeypatch.setenv("DATABASE_URL", url := "postgres://localhost:5432/test")

    class Writer:
        def run_task(self, *, workspace):
            (workspace / "repo/settings").write_text(url)
            return "Done."

    record = task('grep -q "$DATABASE_URL" settings', {"env": ["DATABASE_URL"]})
    assert run(record, Writer())[0].native_score == 1.0


def test_the_order_of_a_set_is_the_same_in_every_grading():
    record = task("""python -S -c 'print(set("abcdefghijkl"))'; false""")
    first, second = run(record, num_generations=2)
    assert first.eval_result["feedback"] == second.eval_result["feedback"]


@pytest.mark.parametrize(
    ("given", "words"),
    [({"prompt": "word " * 9000}, "context window"), ({"files": {"a": ""}}, "never sees")],
)
def test_a_task_that_the_model_cannot_be_shown_is_refused(given, words):
    model = ScriptedModel()
    model.context_tokens = 4096
    with pytest.raises(InputError, match=words):
        run(task("false", answer_only=True) | given, "sandbox", llm=model)
    assert not model.prompts


@pytest.mark.parametrize(
    ("output", "lacks"),
    [
        ("bash: line 1: cargo: command not found", "cargo"),
        ("sh: 1: jest: not found", "jest"),
        ("make: cargo: No such file or directory", "cargo"),
        ("/usr/bin/env: 'node': No such file or directory", "node"),
        ("/opt/ksi/bin/python: No module named pytest", "pytest"),
        ("ModuleNotFoundError: No module named 'jinja2'", "jinja2"),
        ("bash: line 1: ./check.sh: Permission denied", "check.sh"),
        ("error: rustup could not choose a version of cargo to run", "cargo"),
        ("bash: line 1: ./solve: No such file or directory", None),
        ("sh: 1: ./solve.sh: not found", None),
        ("bash: line 1: greet: command not found", None),
        ("./deploy.sh: line 3: ehco: command not found", None),
        ("ModuleNotFoundError: No module named 'solution'", None),
        ("python: can't open file '/workspace/repo/main.py': [Errno 2] No such file", None),
        ("make: *** No rule to make target 'calc.c', needed by 'calc.o'.  Stop.", None),
    ],
)
def test_a_missing_tool_is_told_from_a_missing_solution(output, lacks):
    metadata = {"eval_command": ". lib; greet; ./check.sh"}
    spec = TaskSpec("t", prompt="Write greet, and run cargo.", metadata=metadata)
    obstacle = obstacle_to_starting(
        spec, output, succeeds=lambda command: command.startswith("test -n")
    )
    assert lacks in obstacle if lacks else obstacle is None
