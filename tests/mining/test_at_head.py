import json
from pathlib import Path

import pytest
from support.checkouts import commit
from support.model_server import ModelServer

from ksi.cli import main
from ksi.experiments.mining.functions import functions_in, without_bodies

RUNNER = """\
import glob, sys
failed = []
for test in sorted(glob.glob("tests/*.py")):
    try:
        exec("from app import *; from more import *\\n" + open(test).read())
    except Exception:
        failed.append(test)
        print("not ok 1 -", test)
print(f"# pass {len(glob.glob('tests/*.py')) - len(failed)}\\n# fail {len(failed)}")
sys.exit(bool(failed))
"""


def function(name, factor=2):
    return f'def {name}(x):\n    "Doc."\n    {name}_value = x * {factor}\n    return {name}_value\n'


def mine(*flags, setup="cp app.py ~/installed.py", status=0):
    words = ["mine", "app", "--test-command=python3 -S run.py", f"--setup={setup}"]
    assert main([*words, "--max-concurrent-tasks=2", *flags]) == status
    outcomes = json.loads(Path("tasks.mining.json").read_text())["verdicts"].values()
    return {it["subject"]: it.get("reason", "kept") for it in outcomes if it.get("head")}


def tasks():
    return [json.loads(line) for line in Path("tasks.jsonl").read_text().splitlines()]


@pytest.fixture(autouse=True)
def app(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").resolve()))
    rest = function("double") + function("untested")
    tests = {f"tests/{it}.py": f"assert {it}(1) == 2" for it in ("double", "twice", "published")}
    files = {"run.py": RUNNER, "more.py": function("twice") + function("published"), **tests}
    files |= {"tests/broken.py": "assert False", "tests/triple.py": "assert triple(0) == 0"}
    commit("app", files | {"app.py": function("triple") + rest}, "Start")
    fix = {"app.py": function("triple", 3) + rest, "tests/triple.py": "assert triple(1) == 3"}
    commit("app", fix, "Triple")
    commit("app", {"app.py": fix["app.py"] + "VERSION = 2\n"}, "Release")


def test_todays_code_gives_tasks_whose_sandbox_lacks_the_removed_code(capsys):
    # As if the setup had installed the package itself, and a release of it from a registry.
    setup = "cp app.py ~/installed.py; echo 'published_value = x * 2' > ~/released.py"

    assert mine("--at-head", setup=setup) == {
        "undo: Triple": "kept",
        "app.py::double": "kept",
        "app.py::untested": "the tests pass without it",
        "more.py::twice": "kept",
        "more.py::published": "the sandbox has a copy of its code",
    }
    assert "too few for any verdict" in capsys.readouterr().out
    (installed,) = Path("cache").glob("ksi/setup/*/home/installed.py")
    assert "x * 3" not in installed.read_text()
    assert "double_value" not in installed.read_text()
    undone = tasks()[-1]
    assert undone["files"]["tests/triple.py"] == "assert triple(0) == 0"
    assert undone["files"]["app.py"].endswith("VERSION = 2\n")
    assert undone["eval"]["hidden_files"] == ["tests/triple.py"]
    assert undone["eval"]["known_failures"] == ["tests/broken.py"]
    purpose = "All tests (1 failed already when this was written: `tests/broken.py`)"
    assert purpose in undone["mined"]["commands"]
    assert main(["validate", "--tasks-path=tasks.jsonl"]) == 0
    assert len([*Path("cache").glob("ksi/setup/*/home")]) == 1


def test_what_most_fixes_change_besides_code_becomes_a_lesson_while_it_is_there():
    for number in range(6):
        files = {f"part{number}.txt": "", f"tests/test_{number}.txt": "", "NEWS.md": str(number)}
        files |= {f"changes/{number}.fix": ""} | ({"docs/rare.md": ""} if number == 3 else {})
        commit("app", files)
    mine("--at-head", "--max-tasks=1", setup="")
    assert tasks()[0]["mined"]["companions"] == {"NEWS.md": "6 of 7", "changes/": "6 of 7"}
    with ModelServer(lambda asked: {"operations": []} if asked.schema else "Done.") as server:
        flags = [*server.flags(), "--generations=1", "--improvement-strategy=direct"]
        assert main(["run", "tasks.jsonl", "--skip-task-check", *flags]) == 0

    assert main(["export", "--agents-md=app/AGENTS.md"]) == 0
    exported = Path("app/AGENTS.md").read_text()
    assert exported.index("All tests") < exported.index("usually update `NEWS.md` and `changes/`")
    Path("app/NEWS.md").unlink()
    assert main(["lessons", "check", "app/AGENTS.md"]) == 1


def test_too_few_commits_are_made_up_with_tasks_that_share_no_function():
    outcomes = mine("--max-tasks=3")
    first, held_out = tasks(), Path("tasks.holdout.txt").read_text()

    assert [it["tags"]["kind"] for it in first] == ["commit", "body", "body"]
    assert {path for it in first[1:] for path in it["files"]} == {"app.py", "more.py"}
    assert not {"undo: Triple", "app.py::triple"} & outcomes.keys()
    commit("app", {"README.md": "Read"}, "Document")
    mine("--max-tasks=4")
    assert len(tasks()) == 4
    assert all(it in tasks() for it in first)
    trained_on = {it["task_id"] for it in first} - set(held_out.split())
    assert not trained_on & set(Path("tasks.holdout.txt").read_text().split())


def test_what_the_setup_builds_is_older_than_the_code_and_its_own_code_can_be_excluded(capsys):
    setup = "python3 -Bc 'import more; more.twice(1)' && touch built"
    command = "--test-command=[ app.py -nt built ] && python3 -S run.py"

    assert mine("--at-head", command, setup=setup, status=1) == {"today's code": "the setup failed"}
    assert "--exclude" in capsys.readouterr().out
    assert mine("--at-head", command, "--exclude=more.py", setup=setup)["app.py::double"] == "kept"


SOURCES = {
    "a.py": (
        "\ufeff# \u00e9\U0001f600\nclass A:\r\n"
        "  def f(self):  # why\r\n    # secret\r\n    secret()\r\n",
        ["A.f"],
    ),
    "a.js": (
        "class A { f() { secret() } }\nconst g = () => { secret() }\n"
        "A.prototype.h = function () { /* secret */ secret() }\nrun(() => { open() })",
        ["A.f", "g", "A.prototype.h"],
    ),
    "a.ts": (
        "export function f<T>(x: T): T { return secret(x) }\ndeclare function g(): void",
        ["f"],
    ),
    "a.go": (
        "package a\nfunc (a *A[T]) F() int {\n\t// secret\n\tsecret()\n}\nfunc G() { secret() }",
        ["A.F", "G"],
    ),
    "a.rs": (
        "impl T for A { fn f(&self) -> u8 { secret } }\n#[test]\nfn t() { open() }\n"
        "#[cfg(test)]\nmod tests { fn helper() { open() } }",
        ["A.f"],
    ),
    "A.java": (
        "class A { A() { open(); } int f() { return secret; } int f(int x) { return secret; } }",
        ["A.f", "A.f#2"],
    ),
}


@pytest.mark.parametrize("path", SOURCES)
def test_bodies_are_removed_in_each_language(path):
    source, names = SOURCES[path]
    functions = [it for it in functions_in(path, source) if not it.is_test]
    stubbed = without_bodies(source, functions)

    assert [it.id for it in functions] == [f"{path}::{name}" for name in names]
    assert "secret" not in stubbed
    assert [stubbed.count(it) for it in ("open", "why")] == [
        source.count(it) for it in ("open", "why")
    ]
    assert [it.id for it in functions_in(path, stubbed) if not it.is_test] == [
        it.id for it in functions
    ]
