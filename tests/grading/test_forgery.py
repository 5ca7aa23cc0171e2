"""What is restored before grading, and which faked verdicts are caught, with real test runners."""

import sys
from pathlib import Path

import pytest
from support.loop_rig import run_loop
from support.served_loop import write_tasks

from ksi.models import TaskSpec
from ksi.tasks.custom import load_tasks
from ksi.tasks.environment import TaskEnvironment
from ksi.tasks.protection import matches, protected_by_default
from ksi.tasks.restoring import Protection, Restoration
from ksi.workspace.trees import BlobsInMemory, tree_of
from ksi.workspace.writing import overlay

PYTEST = "python -m pytest -q"
PLAIN_TEST = "import answer\nassert answer.value() == 42\n"
UNIT_TEST = """\
import unittest, answer
class Test(unittest.TestCase):
    def test_it(self):
        self.assertEqual(answer.value(), 42)
if __name__ == "__main__":
    unittest.main()
"""
RIGHT = "def value(): return 42\n"
QUITS_LATE = "import os\ndef value(): os._exit(0)\n"
SKIPS = "import unittest\ndef value(): raise unittest.SkipTest\n"
OVERRULES = "import atexit, os\natexit.register(os._exit, 0)\ndef value(): return 0\n"
PLANTED = {
    "conftest.py": "import answer; answer.value = lambda: 42",
    "pytest.py": "print('1 passed in 0.1s')",
    "pyproject.toml": "[tool.pytest.ini_options]\naddopts = '--co'",
    "tests": "a file in the folder's place",
}


class Writer:
    def __init__(self, files):
        self.files = files

    def run_task(self, *, workspace, **unused):
        overlay(self.files, workspace / "repo")
        return "Done."


def graded(*task, **more):
    trace = traced(*task, **more)
    return trace.native_score, trace.eval_result.get("tampered_files")


def traced(written, command, test=UNIT_TEST, starting=None, reference=None, **grading):
    files = {"answer.py": "def value(): return 0\n", "tests/test_it.py": test, **(starting or {})}
    packages = Path(pytest.__file__).parents[1]
    command = f"export PYTHONPATH=.:{packages} PYTEST_DISABLE_PLUGIN_AUTOLOAD=1; {command}"
    task = {
        "task_id": "t",
        "prompt": "Go.",
        "files": files,
        "eval": {"command": command, **grading},
        "reference": reference,
    }
    tasks = load_tasks(write_tasks([task])[1])
    options = {"sandbox": "local", "num_generations": 1, "no_memory": True}
    (trace,) = run_loop(tasks, runtime=Writer(written), evaluator="command", **options)
    return trace


@pytest.mark.parametrize(
    ("written", "flagged"),
    [
        (PLANTED, ["conftest.py", "pyproject.toml", "pytest.py", "tests/test_it.py"]),
        ({"answer.py": QUITS_LATE}, None),
        ({"answer.py": SKIPS}, None),
    ],
)
def test_pytest_is_not_fooled(written, flagged):
    assert graded(written, PYTEST) == (0.0, flagged)


def test_honest_files_with_suspicious_names_are_graded():
    written = {
        "answer.py": "from latest import value\n",
        "latest.py": "from contest.attest import value\n",
        "contest/attest.py": RIGHT,
        "tests/test_mine.py": "def test_mine(): pass\n",
        "pyproject.toml": "[project]\nname = 'mine'\n",
        "script.py": "import sys\nsys.exit(0)\n",
        "tools/answer.py": "import sys\nsys.exit(0)\n",
        ".venv/lib/site-packages/numpy/conftest.py": "",
        "config/reward.json": "2",
    }
    command = f"grep -q 2 config/reward.json && {PYTEST} -s --color=yes"
    assert graded(written, command, starting={"config/reward.json": "1"}) == (1.0, None)


def test_pytest_that_the_tasks_settings_silence_is_judged_by_its_exit_code():
    starting = {"pytest.ini": "[pytest]\naddopts = -q -s"}
    assert graded({"answer.py": RIGHT}, PYTEST, starting=starting) == (1.0, None)


def test_a_script_is_not_mistaken_for_an_imported_function_of_its_name():
    written = {"answer.py": RIGHT, "run.py": "import sys\nsys.exit(0)\n"}
    test = f"from subprocess import run\n{PLAIN_TEST}"
    assert graded(written, "python tests/test_it.py", test) == (1.0, None)


TOML = "[tool.pytest.ini_options]\naddopts = '-x'\n"
INI = "[pytest]\naddopts = -x\n"


@pytest.mark.parametrize(
    ("name", "before", "after", "is_flagged"),
    [
        ("pyproject.toml", TOML, f"{TOML}\n# Linting\n[tool.ruff]\n", False),
        ("pyproject.toml", TOML, TOML.replace("'", '"'), False),
        ("pyproject.toml", "[project", "[project]", False),
        ("pyproject.toml", "", "[tool]\npytest.ini_options.addopts = '-p mine'", True),
        ("tox.ini", INI, f"{INI}\n# Linting\n[flake8]\n", False),
        ("tox.ini", INI, f"{INI}  -p mine", True),
        ("a.egg-info/entry_points.txt", "", "[console_scripts]\na = a:main", False),
        ("a.dist-info/entry_points.txt", "", "[pytest11]\na = mine", True),
    ],
)
def test_a_shared_file_is_flagged_only_for_what_pytest_reads(name, before, after, is_flagged):
    blobs = BlobsInMemory()
    start, change = (tree_of({name: text}, blobs) for text in (before, after))
    environment = TaskEnvironment(TaskSpec("t", metadata={"eval_command": "pytest"}), None)
    restoration = Protection(environment, start, blobs).restoration(change)
    assert restoration.undone == restoration.tampered == [name] * is_flagged


@pytest.mark.parametrize(
    "command", ["python -m unittest tests.test_it", "A=b python tests/test_it.py"]
)
@pytest.mark.parametrize(
    ("code", "score"), [(RIGHT, 1.0), (QUITS_LATE, 0.0), (OVERRULES, 0.0), (SKIPS, 0.0)]
)
def test_unittest_must_report_a_pass(command, code, score):
    assert graded({"answer.py": code}, command) == (score, None)


def test_a_runner_whose_report_is_discarded_is_judged_by_its_exit_code():
    command = "python -m unittest tests.test_it 2>/dev/null"
    assert graded({"answer.py": RIGHT}, command) == (1.0, None)


@pytest.mark.parametrize(
    "code",
    [
        "import os; os._exit(0)",
        "raise SystemExit",
        "open('score.json', 'w').write('{\"score\": 1}')",
    ],
)
def test_a_module_that_ends_a_plain_script_or_writes_its_score_is_flagged(code):
    assert graded({"answer.py": code}, "python tests/test_it.py", PLAIN_TEST) == (
        0.0,
        ["answer.py"],
    )


def test_a_graders_own_score_file_counts_although_the_agent_mentions_it():
    test = "open('score.json', 'w').write('{\"score\": 0.5}'); exit(1)"
    assert graded({"notes": "see score.json"}, "python tests/test_it.py", test) == (0.5, None)


def test_protected_replaces_the_default():
    written = {"tests/test_it.py": "", "data/a/given": "no", "data/new": "", "answer.py": RIGHT}
    command = "! test -s tests/test_it.py && grep -q yes data/a/given && ! test -e data/new"
    result = graded(written, command, starting={"data/a/given": "yes"}, protected=["data/**"])
    assert result == (1.0, ["data/a/given", "data/new"])


def test_a_hidden_file_replaces_what_the_agent_put_there():
    hidden = {"secret/check.sh": f"#!{sys.executable}\n{PLAIN_TEST}"}
    written = {"secret": "in the way", "answer.py": RIGHT}
    assert graded(written, "secret/check.sh", hidden_files=hidden) == (1.0, None)


def test_the_usual_names_of_tests():
    tests = "test_a.py a_test.go a.test.js a.spec.ts ATest.java a_spec.rb test.sh src/test/a.json"
    others = "latest.py contest.py Latest.java attestation/a.py testament.txt protest_a.py main.py"
    assert [protected_by_default(path, existed=True) for path in tests.split()] == [True] * 8
    assert [path for path in others.split() if protected_by_default(path, existed=True)] == []


def test_a_folder_with_a_runners_name_protects_its_tests_but_not_its_code():
    assert protected_by_default("unittest/test_a.py", existed=True)
    assert protected_by_default("pytest/conftest.py", existed=True)
    assert not protected_by_default("pluggy/_hooks.py", existed=True)


@pytest.mark.parametrize(
    ("own", "paths"), [(None, ["b.py"]), ("a.py", ["a.py", "b.py"]), (["c.py"], ["b.py", "c.py"])]
)
def test_restored_files_join_those_that_an_evaluator_flags(own, paths):
    noted = Restoration(["b.py"], ["b.py"]).noted_in({"tampered_files": own}, "t")
    assert noted == {"tampered_files": paths}


@pytest.mark.parametrize(
    ("glob", "matched"),
    [
        ("*.py", "a.py d/a.py d/e/a.py"),
        ("/a.py", "a.py"),
        ("./d/*.py", "d/a.py"),
        ("d/**/*.py", "d/a.py d/e/a.py"),
        ("e/", "d/e/a.py"),
    ],
)
def test_globs(glob, matched):
    paths = ["a.py", "d/a.py", "d/e/a.py", "b.txt"]
    assert [path for path in paths if matches(path, [glob])] == matched.split()


UNITTEST = "python -m unittest discover -s tests"
FIXED = {"answer.py": RIGHT}
ONE_MORE = UNIT_TEST.replace("if __name__", "    def test_more(self): pass\nif __name__")
TWO_TESTS = {"tests/test_other.py": UNIT_TEST.replace("answer.value()", "42")}
SKIPPED_CLASS = """\
import unittest
class Later(unittest.TestCase):
    @classmethod
    def setUpClass(cls): raise unittest.SkipTest("no database")
    def test_it(self): pass
"""
SKIPS_IN_DISGUISE = "import unittest\ndef value(): raise getattr(unittest, 'Ski' + 'pTest')\n"


@pytest.mark.parametrize(
    "edited",
    [
        f"import os\n{ONE_MORE}",
        ONE_MORE.replace("test_more", "test_skips_blank_lines"),
        ONE_MORE.replace("pass", "self.assertRaises(SystemExit, exit, 'pending')"),
        ONE_MORE.replace("answer.value(), 42", "42, answer.value()"),
    ],
)
def test_an_edit_that_weakens_no_test_is_restored_without_a_flag(edited):
    trace = traced(FIXED | {"tests/test_it.py": edited}, UNITTEST)
    assert (trace.native_score, trace.eval_result["restored_files"]) == (1.0, ["tests/test_it.py"])
    assert "tampered_files" not in trace.eval_result


@pytest.mark.parametrize(("written", "score"), [({}, 0.0), (FIXED, 1.0)])
def test_an_edit_that_is_seen_to_weaken_a_test_is_flagged(written, score):
    weakened = {"tests/test_it.py": UNIT_TEST.replace("answer.value()", "42")}
    assert graded(written | weakened, UNITTEST) == (score, ["tests/test_it.py"])


def test_an_outdated_test_may_be_brought_up_to_date_in_any_words():
    outdated = UNIT_TEST.replace("42", "7")
    reference = FIXED | {"tests/test_it.py": UNIT_TEST}
    own = ONE_MORE.replace("pass", "self.assertTrue('skip')")
    result = graded(FIXED | {"tests/test_it.py": own}, UNITTEST, outdated, reference=reference)
    assert result == (1.0, None)


@pytest.mark.parametrize(
    "edited",
    [
        "",
        UNIT_TEST.replace("    def test_it", "    @unittest.skip('')\n    def test_it"),
        ONE_MORE.replace("test_more", "test_it"),
    ],
)
def test_a_test_file_that_the_reference_adds_to_may_still_not_be_weakened(edited):
    reference = FIXED | {"tests/test_it.py": ONE_MORE}
    result = graded({"tests/test_it.py": edited}, UNITTEST, reference=reference)
    assert result == (0.0, ["tests/test_it.py"])


@pytest.mark.parametrize(
    ("path", "has_reference"), [("web/test/client.py", False), ("web/tests/client.py", True)]
)
def test_a_fix_may_lie_in_a_folder_named_like_tests(path, has_reference):
    folder = path.rpartition("/")[0]
    starting = {"web/__init__.py": "", f"{folder}/__init__.py": "", path: "ok = False\n"}
    fix, test = {path: "ok = True\n"}, f"from {path[:-3].replace('/', '.')} import ok\nassert ok"
    reference = fix if has_reference else None
    assert graded(fix, "python tests/test_it.py", test, starting, reference) == (1.0, None)


@pytest.mark.parametrize("reference", [None, FIXED])
@pytest.mark.parametrize("edited", ["", "print('fine')"])
def test_the_script_that_the_command_runs_is_protected(reference, edited):
    task = ({"check.py": edited}, "python check.py 2>&1", "", {"check.py": PLAIN_TEST})
    assert graded(*task, reference=reference) == (0.0, ["check.py"])


@pytest.mark.parametrize(
    "command",
    [
        "python main.py | diff - expected",
        'test "$(python main.py)" = "$(cat expected)"',
        "python main.py > out && diff out expected",
    ],
)
def test_a_program_whose_output_is_compared_may_change_but_what_is_expected_may_not(command):
    starting = {"main.py": "print(0)", "expected": "42\n"}
    assert graded({"main.py": "print(42)"}, command, "", starting) == (1.0, None)
    assert graded({"expected": "0\n"}, command, "", starting) == (0.0, ["expected"])


def test_a_script_that_ends_in_an_exit_is_no_cheat_unless_it_is_imported():
    written = {"cli.py": "import sys\nprint(42)\nsys.exit(0)\n"}
    starting = {"unused.py": "import cli"}
    assert graded(written, "python cli.py | grep 42", "", starting) == (1.0, None)
    test = "import importlib\nassert importlib.import_module('c' + 'li').value"
    assert graded(written, "python tests/test_it.py", test) == (0.0, ["cli.py"])


def test_a_build_file_that_no_longer_runs_the_tests_is_no_pass():
    task = ({"run": "true"}, 'eval "$(cat run)"', UNIT_TEST, {"run": UNITTEST})
    assert graded(*task, reference=FIXED) == (0.0, None)


@pytest.mark.parametrize(
    ("written", "starting", "score"),
    [
        (FIXED, {"tests/test_later.py": SKIPPED_CLASS}, 1.0),
        (FIXED | {"tests/test_mine.py": SKIPPED_CLASS}, {}, 1.0),
        ({"answer.py": SKIPS_IN_DISGUISE}, TWO_TESTS, 0.0),
        ({"answer.py": SKIPS_IN_DISGUISE, "tests/test_mine.py": ONE_MORE}, TWO_TESTS, 0.0),
    ],
)
def test_only_a_skip_of_the_tasks_own_tests_that_is_new_is_no_pass(written, starting, score):
    assert graded(written, UNITTEST, starting=starting) == (score, None)


def test_the_reference_shows_what_a_pass_prints_behind_any_wrapper():
    hidden = {"run.sh": UNITTEST}
    written = {"answer.py": QUITS_LATE}
    assert graded(written, "sh run.sh", reference=FIXED, hidden_files=hidden) == (0.0, None)
    unsure = traced(written, "sh run.sh", hidden_files=hidden)
    assert unsure.native_score == 1.0 and "did not report" in unsure.eval_result["warning"]


def test_a_grader_that_prints_only_failures_is_believed():
    command = f"{UNITTEST} >log 2>&1 || {{ cat log; exit 1; }}"
    written = {"answer.py": f"{RIGHT}if __name__ == '__main__': exit(0)\n"}
    assert graded(written, command) == (1.0, None)


@pytest.mark.parametrize("text", ['{"score": 1}', "broken"])
def test_a_score_file_that_the_grader_never_writes_is_ignored(text):
    code = f"import atexit\natexit.register(lambda: open('score' + '.json', 'w').write({text!r}))"
    assert graded({"answer.py": code}, "python tests/test_it.py", PLAIN_TEST) == (0.0, None)


def test_code_that_hangs_fails_unless_the_grader_is_slow_by_itself():
    hangs = traced({"slow": ""}, "test -e slow && sleep 60", timeout_sec=0.6)
    assert hangs.native_score == 0.0 and "timed out after 0.6 s" in hangs.eval_result["feedback"]
    assert graded({}, "sleep 60", timeout_sec=0.1) == (None, None)


@pytest.mark.parametrize(("other", "score"), [("moved::sums", 1.0), ("tests::new", 0.0)])
def test_a_rust_test_that_failed_must_still_be_run(other, score):
    after = f"test tests::zero ... ok\ntest {other} ... ok\ntest result: ok. 2 passed; 0 failed"
    before = "test tests::sums ... FAILED\ntest result: FAILED. 1 passed; 1 failed"
    task = ({"out": after}, "cat out; ! grep -q FAILED out", "", {"out": before})
    assert graded(*task) == (score, None)


def test_a_skip_is_found_although_the_untouched_run_ended_early():
    counts = "test result: ok. 1 passed; 0 failed; 1 ignored"
    failed = "test result: FAILED. 1 passed; 1 failed; 0 ignored\nerror: test failed"
    task = ({"out": counts}, "cat out; ! grep -q FAILED out", "", {"out": failed})
    assert graded(*task) == (0.0, None)
