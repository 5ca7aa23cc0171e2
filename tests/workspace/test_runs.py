"""Whole runs, in which a wrong copy of the agent's files would give a wrong score."""

import shutil
from pathlib import Path

import pytest
from support.checkouts import commit, git
from support.model_server import Call, ModelServer
from support.sandboxes import each_backend
from support.scripted_runs import printed, run_commands
from support.served_loop import results, write_tasks

from ksi.cli import main
from ksi.workspace.writing import overlay

PROJECT = {
    "Makefile": "test: calc.o test_calc.o\n\tsh test_calc.o\n%.o: %.c\n\tcp $< $@\n",
    "calc.c": "wrong",
    "test_calc.c": "grep -q right calc.o",
}


def tasks_for(commands, **fields):
    return [{"task_id": name, "prompt": f"Do {name}.", **fields} for name in commands]


def scores(traces):
    return {name: trace["native_score"] for name, trace in traces.items()}


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@pytest.mark.parametrize("setup", [None, "make calc.o"])
def test_a_build_tool_rebuilds_at_grading_what_it_would_for_the_agent(setup, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    commands = {
        "mends": "make; sleep 0.02; echo right >calc.c",
        "spoils": "echo right >calc.c; make; sleep 0.02; echo bad >calc.c",
        "guts": "echo true >test_calc.c; make; touch -t 209901010000 *.o",
    }
    tasks = tasks_for(commands, files=PROJECT, setup=setup, eval={"command": "make"})
    traces, _ = run_commands("local", tasks, commands, "--no-memory")
    assert scores(traces) == {"mends": 1.0, "spoils": 0.0, "guts": 0.0}


@each_backend
def test_git_folders_and_modes_work_for_agent_and_grader_and_there_is_no_history(backend):
    buggy = commit("project", {"app.txt": "bug\n", "id_rsa": "", ".gitignore": "*.log"})
    commit("project", {"app.txt": "the fix\n"}, "The fix")
    look = "git status -s; git diff; git log --all --format=%s; git cat-file --batch-all-objects"
    work = f"mkdir logs; chmod 600 id_rsa; echo mended >app.txt; touch a.log; {look} --batch"
    check = "git diff | grep -x +mended && test -d logs && ls -l id_rsa | grep -e -rw-------"
    tasks = tasks_for(["t"], workspace_dir="project", commit=buggy, eval={"command": check})

    traces, _ = run_commands(backend, tasks, {"t": f"{work} | tr -cd ' -~'"}, "--no-memory")

    assert scores(traces) == {"t": 1.0}
    assert printed(traces["t"]).startswith(" M app.txt\ndiff --git")
    assert "+mended\nStarting files\n" in printed(traces["t"])
    assert "he fix" not in printed(traces["t"])
    assert "dropped_files" not in traces["t"]["runtime_meta"]


def test_a_patch_for_a_subfolder_applies_in_the_checkout_and_a_commit_is_named_as_dropped():
    commit("project", {"lib/app.txt": "bug\n", ".gitignore": "/lib/out\n"})
    work = "echo mended >app.txt; touch out; git status -s; git commit -qam done"
    grading = {"command": "git diff | grep mended"}
    tasks = tasks_for(["t"], workspace_dir="project/lib", eval=grading)
    traces, _ = run_commands("local", tasks, {"t": work}, "--no-memory")
    assert (scores(traces), printed(traces["t"]).strip()) == ({"t": 1.0}, "M app.txt")
    assert list(traces["t"]["runtime_meta"]["dropped_files"]) == [".git"]

    assert main(["export", "--solutions", "out"]) == 0
    for folder in ("project", "project/lib"):
        git(folder, "apply", str(Path("out/t/solution.patch").resolve()))
        assert Path("project/lib/app.txt").read_text() == "mended\n"
        git(folder, "apply", "--reverse", str(Path("out/t/solution.patch").resolve()))


def test_hidden_files_may_be_binary_and_a_reference_may_delete(capsys):
    overlay({"hidden/latin.txt": b"caf\xe9\0"}, Path())
    grading = {"command": "test ! -e old && test $(wc -c <latin.txt) = 5", "hidden_files": "hidden"}
    tasks = tasks_for(["t"], files={"old": ""}, reference={"old": None}, eval=grading)
    assert main(["validate", *write_tasks(tasks), "--sandbox", "local"]) == 0
    assert scores(run_commands("local", tasks, {"t": "rm old"}, "--no-memory")[0]) == {"t": 1.0}
    Path("hidden/latin.txt").write_bytes(b"caf\xe8\0")
    assert main(["--resume", "--generations=2"]) == 2
    assert "changed: t" in capsys.readouterr().err


def test_a_dummy_key_stays_as_it_is_in_prompts_files_and_answers(monkeypatch):
    monkeypatch.setattr("ksi.text.redaction._secrets", set())
    monkeypatch.setenv("OPENAI_API_KEY", "token-abc123")

    def agent(asked):
        word = asked.messages[0].text.split()[-1]
        return word if asked.step else Call("bash", {"command": f"echo {word} >{word}.new"})

    check = 'test $(cat token-*.old token-*.new "$KSI_ANSWER_FILE" | grep -c token-abc123) = 3'
    files = {"token-abc123.old": "token-abc123\n"}
    task = {"task_id": "t", "prompt": "Write token-abc123", "files": files}
    with ModelServer(agent) as server:
        flags = [*write_tasks([task | {"eval": {"command": check}}]), *server.flags()]
        flags += ["--sandbox=local", "--no-memory", "--generations=1", "--output-json=results.json"]
        assert main(flags) == main(["regrade"]) == 0
    assert [trace["native_score"] for trace in results()["traces"]] == [1.0]
