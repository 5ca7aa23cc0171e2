"""Each language's command, and the reading of its report.

Most real toolchains take too long for a test, so stand-ins on PATH print reports in their forms.
"""

import os
import shutil
from argparse import Namespace
from pathlib import Path
from shlex import quote

import pytest
from support.model_server import ModelServer
from support.polyglot_exercises import DOUBLE, json_form, task_of, write_files
from support.sandboxes import factory_for, needs_bubblewrap

import ksi
from ksi.cli import main
from ksi.tasks.registry import get_spec

pytestmark = needs_bubblewrap

ARGS = Namespace(sandbox="bubblewrap", container_image=None, polyglot_cache_dir="cache")
# When it is asked to test, it runs the solution as a shell script.
STAND_IN = """#!/bin/sh
case "${0##*/} $*" in
    "go env GOCACHE") echo /tmp/go-cache ;;
    *test* | "make ") for file in solution ../solution; do [ ! -f $file ] || . ./$file; done ;;
    cmake*) echo "cmake $*" ;;
esac
"""
PROGRAMS = ("c++", "cargo", "cc", "cmake", "go", "gradle", "javac", "make", "node", "npm", "rustc")
LIBRARIES = ("node_modules/.bin/jest", "node_modules/@exercism/babel-preset-javascript")

CARGO = "test result: {}. {} passed; {} failed; 0 ignored; 0 measured; 0 filtered out\n"
REPORTS = [
    ("cpp", "All tests passed (50 assertions in 3 test cases)", 0, 3, 0),
    ("cpp", "All tests passed (1 assertion in 1 test case)", 0, 1, 0),
    ("cpp", "test cases: 3 | 2 passed | 1 failed\nassertions: 9 | 4 passed | 5 failed", 2, 2, 1),
    ("cpp", "No tests ran", 0, 0, 0),
    ("go", "=== RUN   TestA\n--- PASS: TestA (0.00s)\nPASS\nok  \tsum\t0.002s", 0, 1, 0),
    ("go", "--- FAIL: TestA (0.00s)\n    --- PASS: TestA/b (0.00s)\nFAIL", 1, 1, 1),
    ("go", "testing: warning: no tests to run\nPASS\nok  \tsum\t0.002s [no tests to run]", 0, 0, 0),
    ("java", "SumTest > adds() PASSED\n\nSumTest > carries() SKIPPED\nBUILD SUCCESSFUL", 0, 1, 0),
    ("java", "SumTest > a() PASSED\nSumTest > b() FAILED\n> Task :test FAILED", 1, 1, 1),
    ("java", "> Task :test NO-SOURCE\nBUILD SUCCESSFUL in 4s", 0, 0, 0),
    ("javascript", "Test Suites: 1 passed, 1 total\nTests:  3 skipped, 2 passed, 5 total", 0, 2, 0),
    ("javascript", "\x1b[1mTests:       \x1b[22m3 failed, 7 passed, 10 total", 1, 7, 3),
    ("javascript", "Tests:       4 skipped, 4 total", 0, 0, 0),
    (
        "rust",
        CARGO.format("ok", 0, 0) + CARGO.format("ok", 6, 0) + CARGO.format("ok", 0, 0),
        0,
        6,
        0,
    ),
    ("rust", CARGO.format("ok", 1, 0) + CARGO.format("FAILED", 4, 12), 101, 5, 12),
    ("rust", CARGO.format("ok", 0, 0), 0, 0, 0),
]


@pytest.fixture
def stand_ins(monkeypatch):
    folder = write_files("toolchain/bin", dict.fromkeys(PROGRAMS, STAND_IN))
    for program in folder.iterdir():
        program.chmod(0o755)
    write_files("cache", dict.fromkeys(LIBRARIES, ""))
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    return folder


def grade(task, files):
    meta = {"host_workspace_repo_dir": write_files("repo", files)}
    evaluator = ksi.build_evaluator("polyglot_harness", **vars(ARGS))
    return evaluator.evaluate(task=task, model_output="", runtime_meta=meta)


def run_script(language, script, tests="", **changes):
    files = {"starter_code": {"solution": ""}, "test_files": {"tests.txt": tests}}
    return grade(task_of(language=language, **files, **changes), {"solution": script})


@pytest.mark.parametrize(("language", "report", "exit_code", "passed", "failed"), REPORTS)
def test_reports_are_read(stand_ins, language, report, exit_code, passed, failed):
    result = run_script(language, f"printf '%s\\n' {quote(report)}; exit {exit_code}")
    assert (result["tests_passed"], result["tests_failed"]) == (passed, failed)
    assert result["native_score"] == (1.0 if passed and not failed else 0.0)


def test_a_command_that_fails_after_its_tests_pass_scores_zero(stand_ins):
    result = run_script("go", "echo '--- PASS: TestA (0.00s)'; exit 2")
    assert (result["native_score"], result["tests_passed"]) == (0.0, 1)


@pytest.mark.parametrize(
    ("language", "start", "end"),
    [
        ("cpp", "cmake -DEXERCISM_RUN_ALL_TESTS=1 -G Unix Makefiles ..", "make"),
        ("go", "go", "test ./..."),
        ("java", "gradle --offline", " test"),
        ("javascript", "npm", "run test"),
        ("rust", "cargo", "test -- --include-ignored"),
    ],
)
def test_the_official_command_runs(stand_ins, language, start, end):
    output = run_script(language, 'echo "${0##*/}" "$@"')["test_stdout_tail"]
    assert output.startswith(start)
    assert output.endswith(end)


@pytest.mark.parametrize(
    ("language", "written", "run"),
    [
        ("javascript", "xtest(a); xit(b); test.skip(c)", "test(a); xit(b); test.skip(c)"),
        ("java", '@Disabled("Later")\n@Test a\n@Disabled\n@Test b', "@Test a\n@Disabled\n@Test b"),
    ],
)
def test_skipped_tests_are_turned_on_as_officially(stand_ins, language, written, run):
    assert run_script(language, "cat tests.txt", tests=written)["test_stdout_tail"] == run


def test_a_go_solution_that_is_itself_a_test_suite_runs_as_one(stand_ins):
    changes = {"language": "go", "build_files": {"maker.go": 'os.Getenv("COUNTER_IMPL")'}}
    task = task_of(starter_code={"solution": "", "counter.go": ""}, **changes)
    files = {"solution": "cat counter_test.go; echo $COUNTER_IMPL", "counter.go": "variant "}
    assert grade(task, files)["test_stdout_tail"] == "variant 4"


def test_a_missing_dependency_is_unscored_and_names_the_remedy(stand_ins):
    gradle = {"build.gradle": '    implementation "org.json:json:20190722"\n'}
    result = run_script("java", "true", build_files=gradle)
    assert (result["status"], result["native_score"]) == ("setup_failed", None)
    assert result["error"].endswith(f"install.sh {Path.cwd() / 'cache'} java")


def test_a_broken_compiler_stops_the_run_before_any_model_call(stand_ins, capsys):
    (stand_ins / "go").write_text("#!/bin/sh\necho 'cannot find GOROOT' >&2; exit 2")
    path = json_form(DOUBLE | {"language": "rust"}, DOUBLE | {"language": "go"})
    with ModelServer() as server:
        assert main(["--task-source", "polyglot", "--tasks-path", path, *server.flags()]) != 0
    assert not server.requests
    message = capsys.readouterr().err
    assert "cannot find GOROOT" in message
    assert "conda install -c conda-forge go" in message


def test_a_sandbox_sees_a_toolchains_programs_but_not_the_settings_beside_them(stand_ins):
    settings = write_files(stand_ins.parent, {"etc/npmrc": "token"}) / "etc/npmrc"
    result = run_script("javascript", f"test -e {settings} && echo seen || echo unseen")
    assert result["test_stdout_tail"] == "unseen"


CPP = {
    "language": "cpp",
    "exercise_name": "two-fold",
    "problem_statement": "Double a number.",
    "starter_code": {"fold.h": ""},
    "test_files": {
        "two-fold_test.cpp": '#include "fold.h"\nbool passes() { return fold(19) == 38; }\n',
        "test/tests-main.cpp": '#define CATCH_CONFIG_MAIN\n#include "catch.hpp"\n',
        "test/catch.hpp": """bool passes(); extern "C" int puts(const char *);
            int main() { puts("All tests passed (1 assertion in 1 test case)"); return !passes(); }
        """,
    },
    "build_files": {
        "CMakeLists.txt": """cmake_minimum_required(VERSION 3.10)
            get_filename_component(name ${CMAKE_SOURCE_DIR} NAME)
            project(${name} CXX)
            add_executable(program ${name}_test.cpp test/tests-main.cpp)
            add_custom_target(run ALL COMMAND program)
        """
    },
}


@pytest.mark.skipif(
    not all(map(shutil.which, ["cmake", "c++", "make"])), reason="needs cmake, g++ and make"
)
def test_cpp_builds_in_a_folder_of_its_name_with_the_prebuilt_main():
    task, solution = task_of(CPP), {"fold.h": "inline int fold(int it) { return it * 2; }\n"}
    get_spec("polyglot").environment(task, ARGS).check(factory_for("bubblewrap"))
    assert grade(task, solution)["native_score"] == 1.0
    (prebuilt,) = Path("cache/prebuilt").glob("cpp-*/main.o")
    prebuilt.write_text("no object file")
    assert grade(task, solution)["native_score"] == 0.0
