"""Where a task's starting files come from."""

import tempfile
from pathlib import Path

from ksi.sandbox.backends import PRIVATE_PATHS
from ksi.tasks.environment import TaskEnvironment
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
