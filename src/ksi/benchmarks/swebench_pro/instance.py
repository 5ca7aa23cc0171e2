"""One row of the dataset. None of it but the statement may reach an agent."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import PurePosixPath
from typing import Any, Self

from ksi.errors import InputError

LIST_COLUMNS = ("fail_to_pass", "pass_to_pass", "selected_test_files_to_run")
_NEEDED_COLUMNS = ("base_commit", "before_repo_set_cmd", *LIST_COLUMNS)
_LONGEST_TAG = 128
# The one instance whose image's tag shortens neither the project's name nor its own.
_UNABRIDGED_ID = "instance_element-hq__element-web-ec0f940ef0e8e3b61078f145f34dc40d1938e6c5-vnan"


def is_conftest(path: str) -> bool:
    return PurePosixPath(path).name == "conftest.py"


@dataclass(frozen=True)
class Instance:
    """The columns that attempting and grading need, under the dataset's names."""

    instance_id: str
    base_commit: str
    before_repo_set_cmd: str
    fail_to_pass: list[str]
    pass_to_pass: list[str]
    selected_test_files_to_run: list[str]
    repo: str = ""
    dockerhub_tag: str = ""
    patch: str = ""

    @classmethod
    def of(cls, row: Mapping[str, Any], where: str) -> Self:
        """Take a parsed row, or name what it lacks."""
        missing = [name for name in _NEEDED_COLUMNS if name not in row]
        if not row.get("dockerhub_tag") and "/" not in row.get("repo", ""):
            missing.append("repo (as OWNER/NAME) or dockerhub_tag")
        if missing:
            raise InputError(f"{where}: has no {', '.join(missing)}")
        if not row["fail_to_pass"]:
            raise InputError(f"{where}: fail_to_pass is empty, so no test could show a fix")
        return cls(**{each.name: row[each.name] for each in fields(cls) if each.name in row})

    def image(self, dockerhub_username: str) -> str:
        return f"{dockerhub_username}/sweap-images:{self.dockerhub_tag or self._derived_tag()}"

    @property
    def test_checkout(self) -> str:
        """The command that brings in the hidden tests. The lines before it would undo a patch."""
        return self.before_repo_set_cmd.strip().split("\n")[-1]

    def is_protected(self, path: str) -> bool:
        """Whether the file decides how tests go, and the reference does without changing it."""
        hidden_tests = self.test_checkout.partition(" -- ")[2].split()
        decides = path in hidden_tests or is_conftest(path)
        return decides and f"diff --git a/{path} " not in self.patch

    def _derived_tag(self) -> str:
        project = self.repo.lower().replace("/", ".")
        name = self.instance_id.removeprefix("instance_")
        if self.instance_id != _UNABRIDGED_ID:
            project = project.replace("element-hq.element-web", "element-hq.element")
            name = name.removesuffix("-vnan")
        return f"{project}-{name}"[:_LONGEST_TAG]
