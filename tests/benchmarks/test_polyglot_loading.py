from argparse import Namespace
from pathlib import Path

import pytest
from support.polyglot_exercises import (
    DOUBLE,
    RIGHT,
    SECRET,
    STUB,
    TESTS,
    checkout,
    json_form,
    load,
    task_of,
)

from ksi.config.settings import GenerationConfig
from ksi.errors import InputError
from ksi.tasks.registry import get_spec
from ksi.testing import check_task_source


def environment_of(task, **options):
    args = Namespace(**vars(GenerationConfig().to_args()) | options)
    return get_spec("polyglot").environment(task, args)


def double_checkout(**more):
    files = {
        "double.py": STUB,
        "double_test.py": TESTS,
        "helper.py": "FACTOR = 3\n",
        ".meta/example.py": RIGHT,
        ".approaches/adding/snippet.txt": RIGHT,
        ".docs/instructions.md": "Double a number.",
        ".docs/hints.md": SECRET,
    }
    lists = {"solution": ["double.py"], "test": ["double_test.py"], "example": [".meta/example.py"]}
    return checkout("python", "double", files | more, **lists)


def test_a_checkout_and_the_json_form_give_the_same_task():
    (task,) = load(double_checkout())
    assert task == task_of()
    assert task.id == "python__double"


@pytest.mark.parametrize("form", [double_checkout, lambda: json_form(DOUBLE)])
def test_the_agent_is_shown_neither_tests_nor_answers(form):
    hidden = [SECRET, "double_test", "number + number"]
    (task,) = check_task_source("polyglot", form(), hidden=lambda task: hidden)
    assert set(environment_of(task).starting_files()) == {"double.py", "helper.py"}


def test_the_statement_joins_its_pages_and_names_the_editable_files():
    pages = {".docs/introduction.md": "Before.", ".docs/instructions.append.md": "After."}
    (task,) = load(double_checkout(**pages))
    statement = get_spec("polyglot").task_markdown_builder(task)
    assert statement.startswith("Before.\nDouble a number.\nAfter.")
    assert "by editing double.py." in statement


def test_the_same_name_in_two_languages_is_two_tasks():
    path = json_form(DOUBLE, DOUBLE | {"language": " Go "}, DOUBLE | {"instance_id": "mine"})
    assert [task.id for task in load(path)] == ["python__double", "go__double", "mine"]


def test_test_files_that_the_lists_miss_are_hidden_too():
    files = dict.fromkeys(["sum.go", "sum_test.go", "cases_test.go", "go.mod"], "text")
    (task,) = load(checkout("go", "sum", files, solution=["sum.go"], test=["sum_test.go"]))
    assert set(environment_of(task).starting_files()) == {"sum.go", "go.mod"}
    assert set(task.metadata["test_files"]) == {"sum_test.go", "cases_test.go"}


def test_answers_among_the_build_files_of_the_json_form_are_dropped():
    task = task_of(build_files={".meta/example.py": RIGHT, "more_test.py": TESTS})
    assert set(environment_of(task).starting_files()) == {"double.py"}


def test_a_manifest_is_not_editable_though_a_reference_may_bring_its_own():
    files = {
        **dict.fromkeys(["src/lib.rs", "Cargo.toml", "tests/sum.rs"], "stub"),
        ".meta/example.rs": "code",
        ".meta/Cargo-example.toml": "crates",
    }
    lists = {"solution": ["src/lib.rs", "Cargo.toml"], "test": ["tests/sum.rs"]}
    (task,) = load(checkout("rust", "sum", files, example=[".meta/example.rs"], **lists))
    assert list(task.metadata["starter_code"]) == ["src/lib.rs"]
    assert environment_of(task).reference().files == {"src/lib.rs": "code", "Cargo.toml": "crates"}


@pytest.mark.parametrize(
    ("stubs", "reference", "placed"),
    [
        (["a.py"], "text", ["a.py"]),
        (["a.js"], {".meta/proof.ci.js": "text"}, ["a.js"]),
        (["a.cpp", "a.h"], {".meta/example.h": "text"}, ["a.h"]),
        (["src/A.java"], {".meta/src/reference/java/B.java": "text"}, ["src/B.java"]),
    ],
)
def test_a_reference_goes_over_its_stub_or_beside_it(stubs, reference, placed):
    task = task_of(starter_code=dict.fromkeys(stubs, ""), reference_solution=reference)
    assert environment_of(task).reference().files == dict.fromkeys(placed, "text")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"language": "pyton"}, "did you mean 'python'"),
        ({"exercise_name": "../up"}, "exercise_name: '../up' must be made of"),
        ({"problem_statement": " "}, "problem_statement must be text"),
        ({"test_files": {}}, "one test file"),
        ({"test_files": None}, "test_files: Field required"),
        ({"starter_code": "pass"}, "starter_code: Input should be a valid dictionary"),
        ({"build_files": {"../out.py": ""}}, "build_files: .*out.py"),
    ],
)
def test_a_bad_record_is_refused_with_its_line_and_cause(change, cause):
    with pytest.raises(InputError, match=f"exercises.json, record 1: .*{cause}"):
        task_of(**change)


def test_a_bad_checkout_is_refused_with_its_cause():
    with pytest.raises(InputError, match="not a checkout of Polyglot"):
        load(".")
    folder = Path(double_checkout(), "python/exercises/practice/double")
    (folder / "double_test.py").unlink()
    with pytest.raises(InputError, match=r"double_test\.py: cannot read it"):
        load("checkout")
    (folder / ".meta/config.json").write_text('{"files": {"solution": "double.py"}}')
    with pytest.raises(InputError, match=r"config\.json: .* must be lists of paths"):
        load("checkout")


def test_a_container_engine_builds_the_shipped_dockerfile_unless_an_image_is_named():
    spec = environment_of(task_of(), sandbox="docker").sandbox_spec()
    assert spec.image is None
    assert Path(spec.dockerfile).with_name("install.sh").is_file()
    named = environment_of(task_of(), polyglot_docker_image="localhost/mine").sandbox_spec()
    assert named.image == "localhost/mine"
