"""Reads exercises, from a checkout of the benchmark or from the JSON form."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, Self

from pydantic import BaseModel, field_validator, model_validator

from ksi.benchmarks.polyglot.languages import LANGUAGES
from ksi.errors import InputError
from ksi.files.inputs import (
    Record,
    normalize_id,
    normalize_keys,
    read_json,
    read_records,
    read_text,
    suggest,
    validated,
)
from ksi.models import TaskSpec
from ksi.workspace.trees import safe_relative_path

_MANIFESTS = ("Cargo.toml", "CMakeLists.txt")
_ANSWERS = (".meta/", ".approaches/", ".articles/")
# The official lists miss some test files, such as Go's tables of cases.
_TEST = re.compile(r"(tests?|benches|src/test)/.*|.*(_test\.\w+|\.spec\.js)")
_EXERCISES = "*/exercises/practice/*/"
_STATEMENT = ("introduction.md", "instructions.md", "instructions.append.md")
# Gradle's wrapper, and what a build or an editor may have left in the checkout.
_LEFT_OUT = {"gradle", "gradlew", "gradlew.bat", "build", "target", "node_modules", "__pycache__"}


class Exercise(BaseModel):
    """The fields of the JSON form, which are also a task's metadata."""

    language: str
    exercise_name: str
    starter_code: dict[str, str]
    """The editable files."""
    test_files: dict[str, str]
    """Hidden from the agent."""
    build_files: dict[str, str] = {}
    """Shown to the agent, but graded as they are here."""
    test_command: str = ""
    reference_solution: dict[str, str] = {}

    @classmethod
    def of(cls, task: TaskSpec) -> Self:
        return validated(cls, task.metadata, f"task {task.id!r} is not a Polyglot exercise")

    def is_untouched(self, solution: Mapping[str, bytes]) -> bool:
        return all(solution[path] == text.encode() for path, text in self.starter_code.items())

    @field_validator("language")
    @classmethod
    def _is_known(cls, given: str) -> str:
        name = given.strip().lower()
        if name not in LANGUAGES:
            hint = suggest(name, LANGUAGES) or f"; the languages are {', '.join(LANGUAGES)}"
            raise InputError(f"{given!r} is unknown{hint}")
        return name

    @field_validator("exercise_name")
    @classmethod
    def _can_name_a_folder(cls, name: str) -> str:
        if not re.fullmatch(r"\w[\w.-]{0,99}", name.strip()):
            raise InputError(f"{name!r} must be made of letters, digits, '-', '_' and '.'")
        return name.strip()

    @field_validator("reference_solution", mode="before")
    @classmethod
    def _may_be_one_text(cls, value: Any) -> Any:
        return ({"example": value} if value else {}) if isinstance(value, str) else value

    @field_validator("starter_code", "test_files", "build_files", "reference_solution")
    @classmethod
    def _stay_inside(cls, files: dict[str, str]) -> dict[str, str]:
        return {safe_relative_path(path): text for path, text in files.items()}

    @model_validator(mode="after")
    def _sort_files(self) -> Self:
        given = self.build_files | self.starter_code | self.test_files
        files = {path: given[path] for path in sorted(given) if not path.startswith(_ANSWERS)}
        editable = self.starter_code.keys() - self.test_files.keys() - set(_MANIFESTS)
        tests = self.test_files.keys() | set(filter(_TEST.fullmatch, files.keys() - editable))
        self.starter_code = {path: text for path, text in files.items() if path in editable}
        self.test_files = {path: text for path, text in files.items() if path in tests}
        self.build_files = {p: text for p, text in files.items() if p not in editable | tests}
        if not (self.starter_code and self.test_files):
            raise InputError("an exercise needs at least one editable file and one test file")
        reference = self.reference_solution.items()
        self.reference_solution = {self._place_of(path): text for path, text in reference}
        return self

    def _place_of(self, path: str) -> str:
        """Where a file of the reference goes: over the stub it stands for, or else beside one."""
        example = PurePosixPath(path)
        stubs = [PurePosixPath(each) for each in self.starter_code]
        if example.name == "Cargo-example.toml":
            return "Cargo.toml"
        if example.name.split(".")[0] in ("example", "proof"):
            return str(next((it for it in stubs if it.suffix == example.suffix), stubs[0]))
        return str(stubs[0].with_name(example.name)) if path.startswith(_ANSWERS) else path


def load_tasks(tasks_path: str | Path) -> list[TaskSpec]:
    """Read the exercises of a checkout, or of a file with a JSON array or JSON lines."""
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
