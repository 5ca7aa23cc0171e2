import json
import os
from hashlib import sha256
from pathlib import Path

import pytest
from support.checkouts import commit, git
from support.model_server import ModelServer

from ksi.cli import main
from ksi.eval.reports import failed_tests, fails_only, read_report
from ksi.experiments.mining.history import History
from ksi.experiments.mining.statements import from_message
from ksi.tasks.custom import load_tasks
from ksi.workspace.writing import overlay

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
BODY = "A user who arrives should be given a greeting."
FIX = "greeting_text = helper(1, 2) # in a line of some length"


def mine(*flags, status=0):
    log = Path("log").absolute()
    setup = f"echo setup >> {log}; echo {log} > ~/log-name"
    words = ["mine", "app", "--test-command=sh run.sh", f"--setup={setup}", "--sandbox=local"]
    words += ["--exclude=*"]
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
    message = f"Greet (#12)\n\n{BODY}\n\n---------\n\nCloses #3\nSigned-off-by: t <t@localhost>"
    fix("say_hello", message, **odd_files)
    fix("say_it", "Name a file in Latin-1", **{"caf\udce9.txt": "x"})
    commit("app", {"README.md": "Read", "tests/more.sh": "true"}, "Document")
    commit("app", {"notes.txt": "x", "tests/same.sh": "true"}, "Refactor")
    commit("app", {"package.json": "{}", ".github/test.yml": "x"}, "Depend")
    fix("say_bye", "Part")
    commit("app", {"lib.sh": "third() { true; }", "tests/third.sh": "third"}, "Break")
    Path("app/lib.sh").write_text("an edit that is not committed")
    before = git("app", "status", "--porcelain"), git("app", "reflog")

    assert mine() == {
        "Start": "the first commit of this clone",
        "Greet (#12)": "kept",
        "Name a file in Latin-1": "changes a file whose name is not UTF-8",
        "Document": "changes no source file",
        "Refactor": "no failing test passes after the fix",
        "Depend": "changes no test file",
        "Part": "kept",
        "Break": "the fix breaks a test",
    }
    assert (git("app", "status", "--porcelain"), git("app", "reflog")) == before
    assert sorted(Path("log").read_text().split()) == ["run"] * (2 * 4 + 2 * 2 + 1) + ["setup"] * 2
    greet, part = load_tasks("tasks.jsonl")
    assert greet.prompt == f"Greet\n\n{BODY}\n\nThe tests use these names: `say_hello`."
    assert part.prompt.startswith("Part\n\nWith these changes, the tests must pass:")
    assert "+++ b/tests/say_bye.sh" in part.prompt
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
    assert [each["prompt"].split("\n")[0] for each in tasks()] == ["My words", "Add another"]
    assert sorted(Path("log").read_text().split()) == ["run"] * (3 * 4 + 1) + ["setup"]


def test_a_flaky_commit_is_dropped(capsys):
    once = Path("once").absolute()
    commit("app", {"lib.sh": "x=1", "tests/x.sh": f'[ "$x" ] && mkdir {once}'}, "Flake")

    assert mine(status=1)["Flake"] == "a second run of its tests ended differently"
    assert "No candidate gave a task" in capsys.readouterr().out
    assert not Path("tasks.jsonl").exists()


def test_a_model_rewrites_each_prompt_once_and_may_not_quote_the_fix():
    fix("say_hello", "Greet")
    fix("say_bye", BODY, **{"more.py": FIX})
    with ModelServer(lambda asked: FIX if FIX in asked.text else "It should greet.") as server:
        mine(*server.flags(), "--max-tokens=1", "--max-concurrent-tasks=1", status=3)
        mine(*server.flags())
        mine(*server.flags(), "--max-tokens=1")
    mine()

    assert [each["prompt"] for each in tasks()] == [
        "It should greet.\n\nThe tests use these names: `say_hello`.",
        f"{BODY}\n\nThe tests use these names: `say_bye`.",
    ]
    assert json.loads(Path("tasks.mining.json").read_text())["spend"]["calls"] == 2


def test_a_prompt_states_what_the_tests_demand_and_not_their_own_names():
    source = "def pick(items, predicate, at_most=1):\n    raise KeyError('no such item')\n"
    test = "def test():\n    predicate = bool\n    pick([], predicate, at_most=2)\n"
    commit("app", {"pick.py": source, "test_pick.py": test}, BODY)
    changed = {"pick.py": source.replace("item'", "thing'"), "test_pick.py": "X = 'no such thing'"}
    commit("app", changed, BODY)
    history = History(Path("app"))
    second, first = (from_message(history, history.commit(it)) for it in history.ids()[:2])

    assert first == f"{BODY}\n\nThe tests use these names: `at_most`, `pick`."
    assert "+X = 'no such thing'" in second


def test_a_partial_clone_is_not_fetched_into_and_the_advice_works(capsys):
    fix("one", "Add a word")
    Path("app").rename("origin")
    git("origin", "config", "uploadpack.allowFilter", "true")
    git(".", "clone", "--quiet", "--filter=blob:none", Path("origin").absolute().as_uri(), "app")
    before = git("app", "count-objects", "-v")

    assert main(["mine", "app", "--test-command=true"]) == 2
    assert git("app", "count-objects", "-v") == before
    git("app", *capsys.readouterr().err.partition("run there: git ")[2].split())
    assert mine()["Add a word"] == "kept"


def test_files_in_git_lfs_are_taken_from_the_clone():
    name = sha256(b"large").hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{name}\nsize 5\n"
    overlay({f"lfs/objects/{name[:2]}/{name[2:4]}/{name}": "large"}, Path("app/.git"))
    commit("app", {"old.bin": pointer}, "Store")
    test = "[ $x = $(cat old.bin) ] && [ $x = $(cat tests/new.bin) ]"
    commit("app", {"lib.sh": "x=large", "tests/x.sh": test, "tests/new.bin": pointer}, "Read")

    assert mine()["Read"] == "kept"


def test_the_toolchain_that_a_command_names_is_found(monkeypatch):
    overlay({"bin/cargo": "#!/bin/sh\nexec sh run.sh"}, Path("rust"))
    Path("rust/bin/cargo").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('rust/bin').absolute()}:{os.environ['PATH']}")
    fix("one", "Add a word")

    assert mine("--test-command=cd . && CI=1 cargo test")["Add a word"] == "kept"
    assert tasks()[0]["toolchains"] == ["cargo"]
    assert tasks()[0]["eval"]["command"].endswith("cargo test --no-fail-fast")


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
        ("SUBFAILED[m - x] (i=1) t.py::s - assert 0\n1 failed, 2 passed in 0.1s", True),
        ("SUBFAILED[m - x] (i=2) t.py::s - assert 0\n1 failed, 2 passed in 0.1s", False),
        ("== FAILURES ==\n___ bad ___\n_ _ _ _ _\n1 failed, 2 passed in 0.1s", True),
        ("== ERRORS ==\n___ ERROR at setup of bad ___\n2 passed, 1 error in 0.1s", False),
        ("bad --- FAILED\ntest result: FAILED. 2 passed; 1 failed\nerror: 1 target failed:", True),
        ("  1) bad\n  2 passing\n  1 failing\n\n  1) suite\n       bad:\n     Error: x:", True),
        ("[ERROR] bad -- Time elapsed: 0 s <<< ERROR!\n[ERROR] Tests run: 3, Errors: 1", True),
        (CARGO, False),
        (f"{CARGO}\nerror: 1 target failed:", True),
        ("\u2716 bad (1.25ms)\n\u2139 pass 2\n\u2139 fail 1\n\u2716 failing tests:", True),
    ],
)
def test_only_known_failures_of_a_whole_run_are_excused(output, passes):
    known = ["t.py::a[x - y]", "t.py::s [m - x] (i=1)", "test_a (t.T.test_a)", "bad", "suite bad"]
    assert fails_only(known, 2, read_report(output), failed_tests(output)) == passes
