import json
from pathlib import Path

import pytest
from support.checkouts import commit, git
from support.model_server import ModelServer

from ksi.cli import main
from ksi.eval.reports import failed_tests, fails_only, read_report
from ksi.tasks.custom import load_tasks

# A runner that is quick to start, and reports as `node --test` does.
RUNNER = """
echo run >> "$(cat "$HOME/log-name")"; pass=0; fail=0
for test in tests/*.sh; do
  if (. ./lib.sh; . "$test"); then pass=$((pass + 1))
  else fail=$((fail + 1)); echo "not ok 1 - $test"; fi
done
echo "# pass $pass"; echo "# fail $fail"; [ $fail = 0 ]
"""
START = {"run.sh": RUNNER, "lib.sh": "", "tests/ok.sh": "true", "tests/broken.sh": "false"}
CARGO = "test bad ... FAILED\ntest result: FAILED. 2 passed; 1 failed\nerror: test failed"
FIX = "greeting_text = helper(1, 2) # in a line of some length"


def mine(*flags, status=0):
    log = Path("log").absolute()
    setup = f"echo setup >> {log}; echo {log} > ~/log-name"
    words = ["mine", "app", "--test-command=sh run.sh", f"--setup={setup}", "--sandbox=local"]
    assert main([*words, *flags]) == status
    verdicts = json.loads(Path("tasks.mining.json").read_text())["verdicts"].values()
    return {each["subject"]: each.get("reason", "kept") for each in verdicts}


def tasks():
    return [json.loads(line) for line in Path("tasks.jsonl").read_text().splitlines()]


def fix(name, message, **more):
    source = Path("app/lib.sh").read_text() + f"{name}() {{ true; }}\n"
    return commit("app", {"lib.sh": source, f"tests/{name}.sh": name} | more, message)


@pytest.fixture(autouse=True)
def app(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").resolve()))
    commit("app", START | {"old.txt": "old"}, "Start")


def test_commits_become_tasks_or_are_dropped_with_a_reason():
    odd_files = {"tests/data.bin": b"\xff\0", "old.txt": None}
    fix("say_hello", "Greet (#12)\n\nCloses #3\nSigned-off-by: t <t@localhost>", **odd_files)
    commit("app", {"README.md": "Read", "tests/more.sh": "true"}, "Document")
    commit("app", {"notes.txt": "x", "tests/same.sh": "true"}, "Refactor")
    commit("app", {"package.json": "{}", ".github/test.yml": "x"}, "Depend")
    fix("say_bye", "Part")
    commit("app", {"lib.sh": "third() { true; }", "tests/third.sh": "third"}, "Break")
    Path("app/lib.sh").write_text("an edit that is not committed")
    before = git("app", "status", "--porcelain"), git("app", "reflog")

    assert mine() == {
        "Start": "no parent in this clone",
        "Greet (#12)": "kept",
        "Document": "changes no source file",
        "Refactor": "no failing test passes after the fix",
        "Depend": "changes no test file",
        "Part": "kept",
        "Break": "the fix breaks a test",
    }
    assert (git("app", "status", "--porcelain"), git("app", "reflog")) == before
    assert sorted(Path("log").read_text().split()) == ["run"] * (2 * 4 + 2 * 2) + ["setup"] * 2
    greet, part = load_tasks("tasks.jsonl")
    assert greet.prompt == "Greet\n\nThe tests use these names: `say_hello`."
    assert greet.metadata["eval_known_failures"] == ["tests/broken.sh"]
    assert greet.metadata["eval_hidden_files"]["tests/data.bin"] == b"\xff\0"
    assert greet.metadata["reference_files"]["old.txt"] is None
    assert Path("tasks.holdout.txt").read_text().split() == [part.id]
    assert main(["validate", "--tasks-path=tasks.jsonl", "--sandbox=local"]) == 0


def test_mining_again_tests_only_new_commits_and_keeps_edits():
    fix("one", "Add a word")
    mine()
    Path("tasks.jsonl").write_text(json.dumps(tasks()[0] | {"prompt": "My words"}))
    fix("two", "Add another")
    fix("three", "add  ANOTHER")

    assert mine("--max-commits=2")["add  ANOTHER"] == "another task has its title"
    assert [each["prompt"] for each in tasks()] == ["My words", "Add another"]
    assert sorted(Path("log").read_text().split()) == ["run"] * 12 + ["setup"]


def test_a_flaky_commit_is_dropped(capsys):
    once = Path("once").absolute()
    commit("app", {"lib.sh": "x=1", "tests/x.sh": f'[ "$x" ] && mkdir {once}'}, "Flake")

    assert mine(status=1)["Flake"] == "a second run of its tests ended differently"
    assert "No commit gave a task" in capsys.readouterr().out
    assert not Path("tasks.jsonl").exists()


def test_a_model_rewrites_each_prompt_once_and_may_not_quote_the_fix():
    fix("say_hello", "Greet")
    fix("say_bye", "Part", **{"more.py": FIX})
    with ModelServer(lambda asked: FIX if FIX in asked.text else "It should greet.") as server:
        mine(*server.flags(), "--max-tokens=1", "--max-concurrent-tasks=1", status=3)
        mine(*server.flags())
        mine(*server.flags(), "--max-tokens=1")
    mine()

    assert [each["prompt"] for each in tasks()] == [
        "It should greet.\n\nThe tests use these names: `say_hello`.",
        "Part\n\nThe tests use these names: `say_bye`.",
    ]
    assert json.loads(Path("tasks.mining.json").read_text())["spend"]["calls"] == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("nowhere", "is not a git checkout"), ("app -o mine.jsonl", "ksi mine did not write it")],
)
def test_bad_input_is_refused(capsys, arguments, message):
    Path("mine.jsonl").write_text("precious")

    assert main(["mine", *arguments.split(), "--test-command=true"]) == 2
    assert message in capsys.readouterr().err
    assert Path("mine.jsonl").read_text() == "precious"


@pytest.mark.parametrize(
    ("output", "passes"),
    [
        ("FAILED t.py::a[x - y] - assert 0\n1 failed, 2 passed in 0.1s", True),
        ("FAILED t.py::b\n1 failed, 2 passed in 0.1s", False),
        ("FAILED t.py::a[x - y]\n2 failed, 2 passed in 0.1s", False),
        ("FAILED t.py::a[x - y]\n1 failed, 1 passed in 0.1s", False),
        ("FAILED t.py::a[x - y]\n! stopping after 1 failures\n1 failed, 2 passed in 0.1s", False),
        ("FAILED t.py::a[x - y]", False),
        ("FAIL: test_a (t.T.test_a)\nRan 3 tests in 0.1s\n\nFAILED (failures=1)", True),
        (CARGO, False),
        (f"{CARGO}\nerror: 1 target failed:", True),
        ("\u2716 bad (1.25ms)\n\u2139 pass 2\n\u2139 fail 1\n\u2716 failing tests:", True),
    ],
)
def test_only_known_failures_of_a_whole_run_are_excused(output, passes):
    known = ["t.py::a[x - y]", "test_a (t.T.test_a)", "bad"]
    assert fails_only(known, 2, read_report(output), failed_tests(output)) == passes
