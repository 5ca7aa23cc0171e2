"""One exercise, with its files sorted by who may see and change them."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any, Self

from pydantic import BaseModel, field_validator, model_validator

from ksi.benchmarks.polyglot.languages import LANGUAGES
from ksi.errors import InputError
from ksi.files.inputs import suggest
from ksi.models import TaskSpec
from ksi.tasks.records import validated
from ksi.workspace.trees import safe_relative_path

_MANIFESTS = ("Cargo.toml", "CMakeLists.txt")
_ANSWERS = (".meta/", ".approaches/", ".articles/")
# The official lists miss some test files, such as Go's tables of cases.
_TEST = re.compile(r"(tests?|benches|src/test)/.*|.*(_test\.\w+|\.spec\.js)")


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
