"""Small Polyglot exercises, in the JSON form and as a checkout."""

import json
from pathlib import Path

from ksi.tasks.loaders import load_tasks_for_source

SECRET = "nineteen_doubles_to_thirty_eight"
STUB = "def double(number):\n    pass\n"
RIGHT = "def double(number):\n    return number + number\n"
WRONG = "def double(number):\n    return number + 2\n"
TESTS = f"""from double import double

def test_two():
    assert double(2) == 4

def test_{SECRET}():
    assert double(19) == 38
"""
DOUBLE = {
    "language": "python",
    "exercise_name": "double",
    "problem_statement": "Double a number.",
    "starter_code": {"double.py": STUB},
    "test_files": {"double_test.py": TESTS},
    "build_files": {"helper.py": "FACTOR = 3\n"},
    "reference_solution": {"double.py": RIGHT},
}


def write_files(folder, files):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)
    return Path(folder).resolve()


def json_form(*records):
    Path("exercises.json").write_text(json.dumps(records))
    return "exercises.json"


def checkout(language, name, files, **listed):
    """Adds an exercise. `listed` holds the lists of its config.json."""
    about = {".meta/config.json": json.dumps({"files": listed}), ".docs/instructions.md": "Do it."}
    write_files(f"checkout/{language}/exercises/practice/{name}", about | files)
    return "checkout"


def load(path):
    return load_tasks_for_source(task_source="polyglot", tasks_path=path)


def task_of(record=DOUBLE, **changes):
    (task,) = load(json_form(record | changes))
    return task
