"""Commands in the order of the quickstart, where one's output is the next one's input."""

import json
import shlex
from pathlib import Path

import pytest
from support.model_server import Call, ModelServer
from support.served_loop import results, with_citing_forums, write_tasks

from ksi.cli import main

TASK = {"prompt": "Try.", "workspace_dir": "repo", "eval": {"command": "echo no; false"}}


def reader(asked):
    return asked.last if asked.step else Call("bash", {"command": "cat AGENTS.md"})


@pytest.fixture
def configured():
    Path("repo").mkdir()
    write_tasks([{"task_id": name, **TASK} for name in "ab"])
    with ModelServer(with_citing_forums(reader)) as server:
        settings = {"tasks_path": "tasks.jsonl", "sandbox": "local", "generations": 1}
        settings |= {"model": "openai-compatible/tiny", "base_url": server.base_url}
        lines = (f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
        Path("ksi.toml").write_text("".join(lines))
        yield ["--config", "ksi.toml"]


@pytest.mark.parametrize("own", [None, b"Use tabs.\n", b"Use tabs.\r\n"])
def test_lessons_exported_into_the_repository_reach_no_control_and_bar_no_resume(configured, own):
    if own:
        Path("repo/AGENTS.md").write_bytes(own)
    assert main(configured) == 0
    assert main(["export", "--agents-md", "repo/AGENTS.md"]) == 0
    assert "ksi:lessons" in Path("repo/AGENTS.md").read_text()

    assert main(["--resume", "--generations", "2"]) == 0
    assert main([*configured, "--no-memory", "--output-json", "results.json"]) == 0
    read = results()["traces"][0]["model_output"]
    assert "ksi:lessons" not in read
    assert ("Use tabs." if own else "No such file") in read


def test_a_refused_resume_names_the_starting_file_that_changed(configured, capsys):
    assert main(configured) == 0
    Path("repo/notes.txt").write_text("new")
    assert main(["--resume"]) == 2
    assert "starting files of a that differ: notes.txt" in capsys.readouterr().err


def test_a_stopped_comparison_resumes_as_printed_and_is_read_with_the_config(configured, capsys):
    flags = ["--strategies", "knowledge,retry", "--seeds", "1", "--max-tokens", "1"]
    assert main(["compare", *configured, *flags]) == 3
    _, *printed = shlex.split(capsys.readouterr().err.splitlines()[-1])
    assert main([*printed, "--max-tokens", "1000000"]) == 0

    assert main(["compare", "compare", *configured]) == 0
    assert main(["lessons", *configured]) == 0
    assert "using the experiment compare.knowledge.seed0" in capsys.readouterr().err
