"""Where a task's starting files come from."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

from ksi.models import TaskSpec
from ksi.sandbox.backends import PRIVATE_PATHS
from ksi.tasks.environment import TaskEnvironment
from ksi.workspace.hidden import HiddenContent, HiddenFiles
from ksi.workspace.origin import Origin

ORIGIN_KEYS = ("repo_commit", "repo_include_ignored", "repo_left_out")
"""The keys of a task's metadata that say which files of its `repo_path` it starts with."""


def origin_of(environment: TaskEnvironment) -> Origin | None:
    """The run's own files are always left out, as are the other attempts' workspaces."""
    if (folder := environment.starting_folder()) is None:
        return None
    commit, include_ignored, left_out = map(environment.task.metadata.get, ORIGIN_KEYS)
    own = [getattr(environment.args, name, None) for name in PRIVATE_PATHS]
    private = [*filter(None, own), *(left_out or ()), tempfile.gettempdir()]
    return Origin(
        folder.resolve(),
        commit,
        tuple(include_ignored or ()),
        frozenset(Path(each).resolve() for each in private),
    )


def hidden_by_folder(tasks: Iterable[TaskSpec]) -> dict[Path, HiddenContent]:
    """For each starting folder, the hidden files and references of the tasks that start from it."""
    found: dict[str, list[HiddenFiles]] = {}
    for task in tasks:
        groups = (task.metadata.get(key) or {} for key in ("eval_hidden_files", "reference_files"))
        files = [(path, content or "") for group in groups for path, content in group.items()]
        if files and (folder := task.metadata.get("repo_path")):
            found.setdefault(folder, []).append(HiddenFiles(task.id, task.prompt, files))
    return {Path(folder).resolve(): HiddenContent(hidden) for folder, hidden in found.items()}
