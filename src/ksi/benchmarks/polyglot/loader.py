"""Reads exercises from a checkout of the benchmark, or from the JSON form."""

from collections.abc import Iterator
from pathlib import Path

from ksi.benchmarks.polyglot.exercise import Exercise
from ksi.errors import InputError
from ksi.files.inputs import (
    Record,
    normalize_id,
    normalize_keys,
    read_json,
    read_records,
    read_text,
)
from ksi.models import TaskSpec
from ksi.tasks.records import validated
from ksi.workspace.trees import safe_relative_path

_EXERCISES = "*/exercises/practice/*/"
_STATEMENT = ("introduction.md", "instructions.md", "instructions.append.md")
# Gradle's wrapper, and what a build or an editor may have left in the checkout.
_LEFT_OUT = {"gradle", "gradlew", "gradlew.bat", "build", "target", "node_modules", "__pycache__"}


def load_tasks(tasks_path: str | Path) -> list[TaskSpec]:
    """A folder is a checkout. A file holds a JSON array, or JSON lines, of exercises."""
    path = Path(tasks_path)
    if not path.is_dir():
        return [_from_record(record) for record in read_records(path)]
    folders = sorted(path.glob(_EXERCISES))
    if not folders:
        raise InputError(f"{path} is not a checkout of Polyglot: it holds no {_EXERCISES}")
    return [_from_folder(folder) for folder in folders if not folder.name.startswith(".")]


def _from_record(record: Record) -> TaskSpec:
    fields = normalize_keys(record.data, record.where)
    exercise = validated(Exercise, fields, record.where)
    statement = fields.get("problem_statement")
    if not (isinstance(statement, str) and statement.strip()):
        raise InputError(f"{record.where}: problem_statement must be text, and not empty")
    given = fields.get("instance_id", "")
    task_id = "" if given == "" else normalize_id(given, f"{record.where}: instance_id")
    return _task(exercise, statement, task_id)


def _from_folder(folder: Path) -> TaskSpec:
    solution, tests, examples = _listed_files(folder / ".meta/config.json")
    if (folder / ".meta/Cargo-example.toml").exists():
        examples.append(".meta/Cargo-example.toml")

    def read(paths: list[str]) -> dict[str, str]:
        return {path: read_text(folder / safe_relative_path(path)) for path in paths}

    fields = {
        "language": folder.parents[2].name,
        "exercise_name": folder.name,
        "starter_code": read(solution),
        "test_files": read(tests),
        "build_files": read([it.relative_to(folder).as_posix() for it in _files_in(folder)]),
        "reference_solution": read(examples),
    }
    pages = [folder / ".docs" / name for name in _STATEMENT]
    texts = [read_text(page) for page in pages if page.exists() or page.stem == "instructions"]
    return _task(validated(Exercise, fields, str(folder)), "\n".join(texts))


def _listed_files(config: Path) -> list[list[str]]:
    match read_json(config):
        case {"files": {"solution": list(solution), "test": list(tests)} as files}:
            lists = [solution, tests, files.get("example") or []]
            if all(isinstance(it, list) and all(isinstance(p, str) for p in it) for it in lists):
                return lists
    raise InputError(f"{config}: files.solution, .test and .example must be lists of paths")


def _files_in(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if not (path.name.startswith(".") or path.name in _LEFT_OUT or path.is_symlink()):
            yield from _files_in(path) if path.is_dir() else [path]


def _task(exercise: Exercise, statement: str, task_id: str = "") -> TaskSpec:
    return TaskSpec(
        id=task_id or f"{exercise.language}__{exercise.exercise_name}",
        prompt=statement,
        metadata={"task_source": "polyglot", **exercise.model_dump()},
    )
