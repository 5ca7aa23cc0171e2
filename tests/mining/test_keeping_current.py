"""From mined tasks to a pull request, by the workflow in the docs, and the checks after it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support.checkouts import commit
from support.model_server import Call, ModelServer
from support.plugin_rig import ROOT
from support.served_loop import schema_name

from ksi.cli import main

PAGE = (ROOT / "docs/keeping-current.md").read_text()
WORKFLOW = PAGE.partition("```yaml\n")[2].partition("```")[0]
TEST = "import unittest, {0}\nclass T(unittest.TestCase):\n    def test_it(self): assert {0}.f()\n"
TESTS = "python3 -m unittest"
RULE = "Add a line to `CHANGES.md` | for each change, @everyone."
LESSONS = [
    {"text": RULE, "files": ["CHANGES.md"], "heading": "Changelog"},
    {"text": "Limits are kept in `limits.txt`.", "files": ["./limits.txt:1"]},
    {"text": "The function in each module only raises an error."},
    {"text": "Build the docs with `make docs`.", "commands": ["make docs"]},
    {"text": "Clean up with `make old`."},
    {"text": "Helpers are in `gone.py`.", "files": ["gone.py"]},
]


def module(name):
    return f"def f():\n    value_of_{name} = 1\n    return value_of_{name}\n"


def is_check(asked):
    return '"holds"' in json.dumps(asked.schema)


def script(asked):
    """An agent that can solve a task once it has been told of the changelog."""
    if is_check(asked):
        holds = "only raises" not in asked.last and "moved" not in asked.last
        return {"reason": "It has changed.", "holds": holds, "commands": ["make old"]}
    if schema_name(asked) == "Distillation":
        return {"operations": [{"op": "add", "evidence": [1], **each} for each in LESSONS]}
    if asked.schema:
        return {"groups": []}
    if not asked.tools:
        return RULE
    solve = "sed -i 's/raise NotImplementedError/return 1/; s/return 0/return 1/' *.py"
    command = solve if RULE in asked.text else "ls"
    return "Done." if asked.step else Call("bash", {"command": command})


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").resolve()))
    files = {"CHANGES.md": "", "limits.txt": "3", "CONTRIBUTING.md": "Sign your commits."}
    workflow = "on: {}\njobs: {{one: {{steps: [uses: an-action, run: the {} step]}}}}".format
    files |= {"Makefile": "lint:\n\t@true\n", ".github/workflows/broken.yml": "pull_request: ["}
    files[".github/workflows/ci.yml"] = workflow("pull_request", "CI")
    files[".github/workflows/publish.yml"] = workflow("release", "upload")
    for name in ("ant", "bee", "cat", "dog"):
        files |= {f"{name}.py": module(name), f"test_{name}.py": TEST.format(name)}
    commit("repo", files | {"dog.py": "def f():\n    return 0\n", "test_dog.py": ""})
    fix = {"dog.py": module("dog"), "test_dog.py": TEST.format("dog"), "CHANGES.md": "- Dogs work"}
    commit("repo", fix, "Mend the dog")
    with ModelServer(script) as server:
        for name, value in server.environment("anthropic").items():
            if name.startswith("ANTHROPIC"):
                monkeypatch.setenv(name, value)
        yield server


def test_the_learner_reads_the_repository_and_no_stale_lesson_is_exported(server, capsys):
    assert main(["mine", "repo", "--at-head", f"--test-command={TESTS}"]) == 0
    flags = ["--generations=1", "--improvement-strategy=direct", "--skip-task-check"]
    flags += ["--holdout-fraction=0"]
    assert main(["run", "tasks.jsonl", "--model=anthropic/claude-haiku-4-5", *flags]) == 0
    read = next(it.text for it in server.requests if schema_name(it) == "Distillation")
    for text in ("already mended", "Sign your commits.", "the CI step", "+- Dogs work"):
        assert text in read
    assert not any(text in read for text in ("value_of_dog", "an-action", "upload"))

    def checks_paid_for(*command, status=0):
        before = len(server.requests)
        assert main([*command]) == status
        return len(server.requests) - before

    export = ("export", "--agents-md=repo/AGENTS.md", "--pull-request=pr.md", "--lessons=repo/kept")
    assert checks_paid_for(*export) == 2
    assert checks_paid_for(*export) == 0
    exported, request = Path("repo/AGENTS.md").read_text(), Path("pr.md").read_text()
    commands = [f"All tests: `{TESTS}`", f"One test: `{TESTS} test_ant.T.test_it`", "`make lint`"]
    places = [exported.index(each) for each in (*commands, "CHANGES.md")]
    assert places == sorted(places)
    assert "limits.txt" in exported
    for stale in ("only raises", "make docs", "make old", "gone.py"):
        assert stale not in exported
        assert stale in request.partition("## Left out")[2]
    assert f"```text\n{RULE}\n```" in request
    assert "\n  - Lint: `make lint`\n" in exported
    said, hidden = capsys.readouterr().out, [it.name for it in Path("repo").glob(".*.json")]
    assert len(hidden) == 2
    assert all(f"{name}: " in said for name in hidden)

    shutil.rmtree("runtime_state")
    check = ("lessons", "check", "repo/AGENTS.md")
    assert checks_paid_for(*check) == 0
    Path("repo/limits.txt").write_text("4")
    assert [checks_paid_for(*check) for _ in range(2)] == [1, 0]
    Path("repo/limits.txt").write_text("moved")
    assert [checks_paid_for(*check, status=1) for _ in range(2)] == [1, 0]
    assert not any("gone.py" in it.read_text() for it in Path("repo/kept").glob("*.md"))
    assert checks_paid_for("lessons", "check", "repo/kept", status=1) == 1
    assert checks_paid_for("export", "--knowledge-db-path=repo/kept", "--text=served.txt") == 0
    assert "CHANGES.md" in Path("served.txt").read_text()
    assert "limits.txt" not in Path("served.txt").read_text()
    Path("repo/Makefile").unlink()
    capsys.readouterr()
    assert checks_paid_for(*check, status=1) == 0
    assert "`make lint` ends with exit code 2" in capsys.readouterr().out


@pytest.mark.slow
def test_the_workflows_commands_give_a_pull_request(server):
    steps = {it["id"]: it["run"] for it in yaml.safe_load(WORKFLOW)["jobs"]["learn"]["steps"]
             if "id" in it}  # fmt: skip
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "TEST_COMMAND": TESTS, "SETUP_COMMAND": ""}

    def run(step):
        return subprocess.run(["bash", "-e", "-c", steps[step]], env=env).returncode

    assert [run("check"), run("learn"), run("check")] == [2, 0, 0]
    request = Path("pull-request.md").read_text()
    for text in ("On 1 hold-out", "Learning took", "```diff", "scored 1.00 against 0.00"):
        assert text in request
