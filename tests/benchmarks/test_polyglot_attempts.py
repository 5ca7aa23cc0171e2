"""Whole runs on a Python exercise, in bubblewrap."""

import subprocess
import sys
from shlex import quote

import pytest
from support.model_server import Call, ModelServer
from support.polyglot_exercises import DOUBLE, RIGHT, SECRET, WRONG, json_form, task_of, write_files
from support.sandboxes import TEST_IMAGE, needs_bubblewrap, needs_containers
from support.served_loop import results, with_citing_forums

from ksi.benchmarks import PolyglotHarnessEvaluator
from ksi.cli import main
from ksi.tasks.registry import get_spec
from ksi.testing import Submission, check_evaluator

pytestmark = needs_bubblewrap

# Starting pytest takes most of a run's time, so some tests use a command that reports as it does.
QUICK = DOUBLE | {
    "test_command": "if grep -q 'number + number' double.py; then echo '1 passed in 0.1s'; "
    f"else echo {SECRET}; echo '1 failed in 0.1s'; exit 1; fi"
}


@pytest.fixture(autouse=True)
def one_cache(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "polyglot-cache"))


def write(text, path="double.py"):
    return Call("bash", {"command": f"printf %s {quote(text)} >{path}"})


def source_flags(record):
    tasks = ["--task-source", "polyglot", "--tasks-path", json_form(record)]
    return [*tasks, "--output-json", "results.json"]


def run_agent(turns, *flags, record=QUICK, status=0):
    """Returns the first trace, what its agent was last asked, and all that later calls read."""
    with ModelServer(with_citing_forums(lambda asked: turns[asked.step])) as server:
        common = [*source_flags(record), *server.flags(), "--generations", "1"]
        assert main([*common, *flags]) == status
    agent = [it for it in server.requests if not it.schema]
    read_later = "\n".join(it.text for it in server.requests if it.schema)
    return results()["traces"][0], agent[-1], read_later


def grade(files, task=None, **options):
    task, meta = task or task_of(), {"host_workspace_repo_dir": write_files("repo", files)}
    evaluator = PolyglotHarnessEvaluator(**options)
    result = evaluator.evaluate(task=task, model_output="", runtime_meta=meta)
    return result | {"score": get_spec("polyglot").score_from_eval(result, task=task)}


def test_a_second_try_follows_capped_test_output_inside_one_attempt():
    search = Call("bash", {"command": "ls -R /workspace"})
    turns = [write(WRONG), "Done.", search, write(RIGHT), "Mended."]
    trace, asked, _ = run_agent(turns, "--polyglot-test-feedback-max-lines", "6", record=DOUBLE)
    assert (trace["native_score"], trace["eval_result"]["tries"]) == (1.0, 2)
    summary, output, _ = asked.messages[4].text.split("\n\n")
    assert summary == "1 tests passed and 1 failed."
    assert len(output.splitlines()) == 7
    assert "lines left out]" in output
    assert f"FAILED double_test.py::test_{SECRET}" in output
    assert "double.py" in asked.results[1]
    assert "double_test" not in asked.results[1]


def test_a_first_try_that_passes_ends_the_attempt():
    trace, asked, _ = run_agent([write(RIGHT), "Done."])
    assert (trace["native_score"], trace["eval_result"]["tries"], asked.step) == (1.0, 1, 1)


def test_with_one_try_no_test_output_is_shown():
    trace, asked, _ = run_agent([write(WRONG), "Done."], "--polyglot-test-feedback-tries", "1")
    assert (trace["native_score"], asked.step) == (0.0, 1)


@pytest.mark.parametrize(
    ("flags", "shared"),
    [
        ([], False),
        (["--learn-from-hidden-output"], True),
        (["--polyglot-test-feedback-max-lines", "0"], True),
    ],
)
def test_what_the_agent_says_after_hidden_output_stays_out_of_the_forums(flags, shared):
    trace, asked, read_later = run_agent([write(WRONG), "My first word.", "My last word."], *flags)
    assert trace["native_score"] == 0.0
    assert (SECRET in asked.last) == ("0" not in flags)
    assert "My first word." in read_later
    assert ("My last word." in read_later) == shared
    assert SECRET not in read_later


def test_an_agent_that_changes_nothing_is_told_so_and_ends_unscored():
    trace, asked, _ = run_agent(["It is easy.", write("", "notes.txt"), "Done."], status=1)
    assert "Nothing has changed in double.py" in asked.text
    assert (trace["native_score"], trace["eval_result"]["status"]) == (None, "no_solution")


def test_only_the_editable_files_are_graded():
    task, uses_helper = task_of(), "from helper import FACTOR\ndouble = lambda it: it * FACTOR\n"
    planted = {
        "helper.py": "FACTOR = 2\n",
        "double_test.py": "def test_nothing(): pass\n",
        "conftest.py": "import double\ndouble.double = lambda it: it * 2\n",
    }
    check_evaluator(
        "polyglot_harness",
        right=Submission(task, files={"double.py": RIGHT, "conftest.py": "raise SystemExit(1)"}),
        wrong=Submission(task, files={"double.py": uses_helper, **planted}),
        hidden=[SECRET],
    )


def test_a_link_out_of_the_workspace_is_not_followed():
    outside = write_files("outside", {"answer.py": RIGHT})
    (write_files("repo", {"notes.txt": ""}) / "double.py").symlink_to(outside / "answer.py")
    assert grade({}, task_of(QUICK))["score"] == 0.0


def test_a_pass_in_which_no_test_ran_scores_zero():
    result = grade({"double.py": "import os\nos._exit(0)\n"})
    assert (result["status"], result["exit_code"], result["score"]) == ("ok", 0, 0.0)
    assert result["feedback"].startswith("No test ran")


def test_a_timeout_is_unscored():
    result = grade({"double.py": "import time\ntime.sleep(600)\n"}, timeout_sec=0.2)
    assert (result["status"], result["score"]) == ("timeout", None)


def test_a_records_own_test_command_is_used():
    result = grade({"double.py": WRONG}, task_of(test_command="pytest -q -k test_two"))
    assert (result["score"], result["tests_passed"]) == (1.0, 1)


def test_validate_fails_the_stub_and_passes_a_reference_that_adds_a_file():
    reference = {"double.py": "from extra import double\n", "extra.py": RIGHT}
    assert main(["validate", *source_flags(DOUBLE | {"reference_solution": reference})]) == 0
    (row,) = results()["tasks"]
    assert (row["untouched_score"], row["reference_score"]) == (0.0, 1.0)


def test_a_missing_library_stops_the_run_before_any_model_call(capsys):
    with ModelServer() as server:
        assert main([*source_flags(DOUBLE | {"language": "javascript"}), *server.flags()]) != 0
    assert not server.requests
    assert "javascript exercise double needs something that this machine" in capsys.readouterr().err


@needs_containers
def test_an_image_without_the_toolchain_stops_the_run_before_any_model_call(capsys):
    flags = [*source_flags(DOUBLE | {"language": "go"}), "--polyglot-docker-image", TEST_IMAGE]
    with ModelServer() as server:
        assert main([*flags, *server.flags()]) != 0
    assert not server.requests
    assert "the image lacks" in capsys.readouterr().err


def test_a_run_that_is_held_to_one_core_tests_one_solution_at_a_time():
    script = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
        "from ksi.benchmarks.polyglot.evaluator import _CORES\n"
        "print(_CORES.acquire(blocking=False), _CORES.acquire(blocking=False))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True False\n"
