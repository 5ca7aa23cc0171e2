"""A `workspace_dir` that is a git checkout."""

import json
import subprocess
from pathlib import Path

import pytest
from support.scripted_runs import printed, run_commands

from ksi.errors import InputError
from ksi.tasks.custom import load_tasks
from ksi.workspace.files import overlay

TASK = {"task_id": "t", "prompt": "Look.", "workspace_dir": "."}


def checkout(folder, tracked):
    overlay(tracked, Path(folder))
    subprocess.run("git init -q && git add .", shell=True, check=True, cwd=folder)


def test_a_repository_that_holds_its_tasks_shows_only_tracked_files_that_are_no_secret():
    secrets = ["tasks.jsonl", "keys.env", "ksi.toml", "hidden/check.sh", "solution/app.sh"]
    tracked = dict.fromkeys([*secrets, "deleted"], "") | {"src/app.sh": "#!/bin/sh\necho runs"}
    checkout(".", tracked | {".gitignore": ".venv"})
    overlay({".venv/big": ""}, Path())
    Path("deleted").unlink()
    subprocess.run(["git", "config", "core.fsmonitor", "touch monitored #"], check=True)
    grading = {"command": "test -e check.sh && false", "hidden_files": "hidden"}
    tasks = [{**TASK, "eval": grading, "reference": "solution"}]
    commands, profile = (
        {"t": "src/app.sh; git ls-files"},
        "--provider-profile=keys.env",
    )

    run_commands("local", tasks, commands, profile)
    traces, _ = run_commands("local", tasks, commands, profile, "--resume", "--generations=2")

    assert traces["t"]["generation"] == 2
    assert printed(traces["t"]).split() == ["runs", ".gitignore", "src/app.sh"]
    assert not Path("monitored").exists()


def test_without_git_the_refusal_says_what_to_do():
    Path("tasks.jsonl").write_text(json.dumps(TASK))
    with pytest.raises(InputError, match="a folder of its own, or run `git init`"):
        load_tasks("tasks.jsonl")
