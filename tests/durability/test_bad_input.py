"""Odd and bad input: a result or a message, and never a traceback."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import long_run
from support.loop_rig import STORE, run_loop, tasks_named
from support.served_loop import results, write_tasks

from ksi.cli import main
from ksi.cli.commands import COMMANDS, function_of
from ksi.cli.parser import Parser
from ksi.errors import InputError
from ksi.orchestrator.setup import tasks as task_setup
from ksi.workspace import scanning

ODD_IDS = ["../x", "a/b", "Case", "case", ".", "/abs", "caf\u00e9 %s {0}", "-v", "x" * 400, "'; --"]


def test_odd_ids_and_names_stay_names_and_never_become_paths(server, tmp_path):
    home = tmp_path / "a" / "r\u00e9sum\u00e9 folder"
    home.mkdir(parents=True)
    os.chdir(home)
    tasks = [{**long_run.task(name, "true"), "answer_only": True} for name in ODD_IDS]
    server.script = lambda asked: long_run.script(asked) if asked.schema else "yes"
    name = ["--skip-task-check", "--experiment-name", "../../up"]
    flags = [*write_tasks(tasks), *server.flags(), "--sandbox", "local", *name]
    assert main([*flags, "--output-json", "results.json"]) == 0
    assert main(["--resume", *name]) == 0

    assert [(t["task_id"], t["native_score"]) for t in results()["traces"]] == [
        (each, 1.0) for each in ODD_IDS
    ]
    written = {path.parent for path in tmp_path.rglob("*") if path.is_file()}
    assert written == {home, home / "runtime_state/knowledge/..%2F..%2Fup"}


def test_too_many_tasks_are_refused(monkeypatch):
    monkeypatch.setattr(task_setup, "MAX_TASKS", 2)
    with pytest.raises(InputError, match="3 tasks are more than the limit of 2"):
        run_loop(tasks_named(*"abc"))


def test_too_large_a_workspace_is_refused_before_any_call(server, capsys):
    Path("project").mkdir()
    with Path("project/huge").open("wb") as file:
        file.truncate(scanning.MAX_FILE_BYTES + 1)
    tasks = write_tasks([{**long_run.TASKS[0], "workspace_dir": "project"}])
    assert main([*tasks, *server.flags(), "--sandbox", "local"]) == 2
    assert "task 'easy': its starting folder" in capsys.readouterr().err
    assert server.requests == []


def flags_of(command):
    parser = Parser(prog="ksi", description="")
    function_of(command, "add_{}_flags")(parser)
    return [action for action in parser._actions if action.option_strings and action.nargs != 0]


@pytest.mark.parametrize("command", COMMANDS)
def test_an_unknown_flag_or_a_missing_value_is_a_usage_error(command, capsys):
    for flag in ["--no-such-flag", "--plugin", "--log-level"]:
        assert main([command, flag]) == 2
        assert capsys.readouterr().err.startswith("ksi: ")


@pytest.mark.parametrize("command", ["run", "status", "show", "report", "export"])
def test_no_bad_value_of_any_flag_is_unexpected(command, server, capsys):
    assert main([*long_run.short_flags(server), "--generations", "1", "--no-memory"]) == 0
    start = {"run": ["--resume", "--dry-run"], "show": ["easy"]}
    Path("binary").write_bytes(bytes(range(256)))
    for action in flags_of(command):
        is_path = action.metavar in ("PATH", "FILE", "DIR")
        for value in ["binary", "binary/below"] if is_path else ["-1e999"]:
            # The address of the model stays that of the test's own server.
            if "url" not in action.dest and "address" not in action.dest:
                main([command, *start.get(command, []), f"{action.option_strings[-1]}={value}"])
                assert "ksi: unexpected" not in capsys.readouterr().err, (action.dest, value)


def test_a_loop_of_links_or_an_overlong_path_is_a_usage_error(capsys):
    run_loop(tasks_named("a"))
    Path("loop").symlink_to("loop")
    for command in ("export", "report"):
        for action in flags_of(command):
            if action.metavar in ("FILE", "DIR") or action.dest == "control":
                for path in ("loop", "loop/below", "x" * 300):
                    flags = ["--knowledge-db-path", STORE, action.option_strings[-1], path]
                    assert main([command, *flags]) == 2, (flags, capsys.readouterr().err)


def test_even_a_bug_shows_its_traceback_only_with_v(monkeypatch, capsys):
    monkeypatch.setattr("ksi.cli.starting.list_command", lambda args: json.loads("{"))
    assert main(["list"]) == 1
    assert capsys.readouterr().err.startswith("ksi: unexpected JSONDecodeError")
    assert main(["list", "-v"]) == 1
    assert "Traceback" in capsys.readouterr().err


def test_a_reader_that_goes_away_gets_no_traceback():
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "ksi.cli", "list"]
    ended = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, text=True)
    os.close(writing)
    assert ended.stderr == ""
