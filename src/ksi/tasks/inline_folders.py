"""Gives a task with inline `files` a `repo_path` as well, for plugins that read a folder."""

import json
from functools import cache
from pathlib import Path

from ksi.models import TaskSpec
from ksi.text import digest
from ksi.workspace.files import overlay
from ksi.workspace.temporary import make_temporary_folder

_HOLDER = "ksi-inline-files"


def add_inline_folder(task: TaskSpec) -> None:
    """The folder lasts as long as the process, and a second load of the task gets the same one."""
    if (files := task.metadata.get("files")) and "repo_commit" not in task.metadata:
        folder = _holder() / digest(json.dumps([task.id, files]))[:32]
        if not folder.is_dir():
            folder.mkdir(parents=True, exist_ok=True)
            overlay(files, folder)
        task.metadata["repo_path"] = str(folder)


def is_inline_folder(folder: Path) -> bool:
    """KSI itself reads `files`, which are also there on other machines and in later runs."""
    return folder.parent.name == _HOLDER


@cache
def _holder() -> Path:
    return make_temporary_folder() / _HOLDER
