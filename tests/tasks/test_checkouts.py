"""A `workspace_dir` that is a git checkout."""

import json
from argparse import Namespace
from pathlib import Path

import pytest
from support.checkouts import commit, git
from support.loop_rig import Runtime, run_loop
from support.scripted_runs import printed, run_commands

from ksi.cli import main
from ksi.errors import InputError, WorkspaceError
from ksi.tasks.custom import CustomEnvironment, load_tasks
from ksi.tasks.starting import origin_of
from ksi.workspace.starting import TreeReader
from ksi.workspace.trees import BlobsInMemory, files_of
from ksi.workspace.writing import overlay

TASK = {"task_id": "t", "prompt": "Look.", "workspace_dir": "."}


@pytest.mark.parametrize("start", [{}, {"commit": "HEAD"}])
def test_no_other_file_shows_a_tasks_hidden_files(start):
    check, fix = 'test "$(cat answer)" = "é 42"\n', "the whole of the right answer\n"
    grading = {"command": "sh check.sh", "hidden_files": {"check.sh": check}}
    task = {**TASK, **start, "eval": grading, "reference": {"notes": fix}}
    leaks = {
        "all.jsonl": f"{json.dumps(task | {'task_id': 'other'})}\n{{damaged",
        "old/tasks.bak": json.dumps([task], indent=2),
        "write_tasks.py": f"task('t', prompt=ask, hidden='''{check}''')",
    }
    leaks |= {} if start else {"solutions/notes": fix}
    kept = {"notes": "", "README.md": "The prompt of t, and its hidden files and reference."}
    commit(".", leaks | kept)

    traces, _ = run_commands("local", [task], {"t": "git ls-files"}, "--skip-task-check")

    assert printed(traces["t"]).split() == sorted(kept)


def test_a_repository_that_holds_its_tasks_shows_none_of_their_secrets():
    secrets = ["tasks.jsonl", "keys.env", "ksi.toml", "hidden/check.sh", "solution/app.sh"]
    tracked = dict.fromkeys([*secrets, "deleted"], "") | {"src/app.sh": "#!/bin/sh\necho runs"}
    commit(".", tracked | {".gitignore": ".venv"})
    overlay({".venv/big": ""}, Path())
    Path("deleted").unlink()
    git(".", "config", "core.fsmonitor", "touch monitored #")
    grading = {"command": "test -e check.sh && test -e app.sh", "hidden_files": "hidden"}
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


def starting_files(**fields):
    Path("tasks.jsonl").write_text(json.dumps({**TASK, **fields}))
    (task,) = load_tasks("tasks.jsonl")
    blobs = BlobsInMemory()
    tree = TreeReader(blobs).read(origin_of(CustomEnvironment(task, Namespace())), warn=True)
    return {path: blobs.get(entry.digest).decode() for path, entry in files_of(tree).items()}


@pytest.mark.parametrize("folder", ["app", "app/sub"])
def test_what_git_ignores_stays_out_unless_the_task_names_it(folder, monkeypatch):
    commit("app", {".gitignore": ".env\ndata/\n*.log", "sub/kept.log": ""})
    names = ["test_new.py", ".env", "data/a/b.csv"]
    overlay(dict.fromkeys(names, ""), Path("app/sub"))
    monkeypatch.setenv("GIT_DIR", "/as/in/a/hook")

    def names_with(**fields):
        return {Path(it).name for it in starting_files(workspace_dir=folder, **fields)}

    assert names_with() - {".gitignore"} == {"kept.log", "test_new.py"}
    assert names_with(include_ignored="data/") - names_with() == {"b.csv"}


def test_a_checkout_inside_a_plain_folder_shows_no_ignored_file():
    Path("both").mkdir()
    commit("both/server", {".gitignore": ".env\nbuild", "src/app.py": ""})
    overlay(
        dict.fromkeys(["notes", "server/.env", "server/build/a", "server/new"], ""), Path("both")
    )
    shown = {"notes", "server/.gitignore", "server/src/app.py", "server/new"}

    assert starting_files(workspace_dir="both").keys() == shown
    assert starting_files(workspace_dir="both", include_ignored="build").keys() - shown == {
        "server/build/a"
    }


def test_a_runtime_that_copies_repo_path_gets_only_the_starting_files():
    buggy = commit(".", {"app": "bug", ".gitignore": ".env"})
    commit(".", {"app": "the fix"})
    Path(".env").touch()
    Path("tasks.jsonl").write_text(json.dumps({**TASK, "commit": buggy}))

    def look(task, generation, memory):
        folder = Path(task.metadata["repo_path"])
        return f"{sorted(each.name for each in folder.iterdir())} {(folder / 'app').read_text()}"

    (trace,) = run_loop(load_tasks("tasks.jsonl"), runtime=Runtime(look), num_generations=1)
    assert trace.model_output == "['.git', '.gitignore', 'app'] bug"


def test_a_folder_that_git_ignores_altogether_is_a_plain_folder():
    commit(".", {".gitignore": "scratch"})
    overlay({"scratch/app/a.py": ""}, Path())
    assert starting_files(workspace_dir="scratch/app") == {"a.py": ""}


def test_submodules_are_there_in_a_checkout_a_new_worktree_and_a_commit():
    commit("lib", {"lib.c": "one", ".gitignore": ".env"})
    commit("app", {"main.c": ""})
    git("app", "submodule", "add", "--quiet", "../lib", "vendor/lib")
    git("app", "commit", "--quiet", "--message", "Add the library")
    git("app", "worktree", "add", "--quiet", "--detach", "../clean")
    overlay({"lib.c": "edited", ".env": ""}, Path("app/vendor/lib"))
    for fields, content in [
        ({"workspace_dir": "app"}, "edited"),
        ({"workspace_dir": "clean"}, "one"),
        ({"workspace_dir": "app", "commit": "HEAD"}, "one"),
    ]:
        files = starting_files(**fields)
        assert (files["vendor/lib/lib.c"], "vendor/lib/.env" in files) == (content, False)


def test_a_commit_gives_its_own_files_without_the_task_file():
    commit(".", {"src/a": "old", "tasks.jsonl": ""})
    commit(".", {"src/a": "new", "src/b": ""})
    assert starting_files(commit="HEAD~1") == {"src/a": "old"}
    assert starting_files(commit="HEAD~1", workspace_dir="src") == {"a": "old"}
    for name in ("HEAD~5", "--output=x"):
        with pytest.raises(InputError, match=r"line 1.*has no commit"):
            starting_files(commit=name)


def test_a_failure_of_git_is_an_error_in_its_words():
    commit("app", {"a": ""})
    Path("app/.git/index").write_text("damaged")
    with pytest.raises(WorkspaceError, match="index file"):
        starting_files(workspace_dir="app")


def test_a_link_that_leads_out_is_named_and_a_path_too_deep_is_refused(caplog):
    overlay({"a": ""}, Path("app"))
    Path("app/prices.csv").symlink_to("../outside/prices.csv")
    assert starting_files(workspace_dir="app") == {"a": ""}
    assert "prices.csv is left out of the starting files: a link to ../outside" in caplog.text
    overlay({"top/" + "d/" * 300 + "file": ""}, Path("app"))
    with pytest.raises(WorkspaceError, match=r"'top/d/d/.*100 folders"):
        starting_files(workspace_dir="app")


def test_a_resumed_run_minds_tracked_files_but_not_stray_ones_or_times(caplog):
    commit(".", {"a": "1"})
    tasks, commands = [{**TASK, "eval": {"command": "false"}}], {"t": "ls"}
    run_commands("local", tasks, commands, "--no-memory")
    overlay({"a": "1", "run.log": ""}, Path())
    traces, _ = run_commands("local", tasks, commands, "--resume", "--generations=2")
    assert (printed(traces["t"]).split(), "run.log" in caplog.text) == (["a"], True)
    overlay({"a": "2"}, Path())
    assert main(["--resume", "--generations=3"]) == 2
