"""Tells stored tasks that ask the same from those that only read alike."""

import json
import re
from collections import Counter
from collections.abc import Sequence

from ksi.memory.database import Database
from ksi.memory.store import Experiment
from ksi.memory.tasks import StoredTask
from ksi.models import EXAMPLE_KEY
from ksi.tasks.selection import HOLDOUT_KEY
from ksi.tasks.starting import ORIGIN_KEYS
from ksi.text import digest

# Keys of the metadata that file a task away, and say nothing of what it asks.
_LABELS = {HOLDOUT_KEY, "repo_path", "columns", "split", "tags", "title", "source", "date"}
_LABELS |= set(ORIGIN_KEYS)


def without_copies(experiment: Experiment, tasks: Sequence[StoredTask]) -> list[StoredTask]:
    """The first of each set of tasks that read the same and differ in no file or detail."""
    # Where all tasks read the same, a plugin tells them apart by their ids.
    all_alike = len({each.visible_text for each in experiment.tasks.by_id.values()}) == 1
    if all_alike and not any(EXAMPLE_KEY in details_of(e, experiment.database) for e in tasks[:1]):
        return list(tasks)
    readings = Counter(each.visible_text for each in tasks)
    firsts: dict[str, StoredTask] = {}
    for task in tasks:
        details = details_of(task, experiment.database) if readings[task.visible_text] > 1 else {}
        firsts.setdefault(digest(task.visible_text, task.files, sorted(details.items())), task)
    return list(firsts.values())


def details_of(task: StoredTask, blobs: Database) -> dict[str, str]:
    """A task's metadata as text, since a plugin may keep the question itself there.

    The task's own id is left out, where it stands in a path or a command.
    """
    spec = blobs.get_json(task.spec)
    details = {key: value for key, value in spec["metadata"].items() if key not in _LABELS}
    own_id = re.escape(task.id)
    # A number is too common to be taken for the id anywhere but in a value of its own.
    pattern = f'^"{own_id}"$' if task.id.isdigit() else rf"(?<![^\W_]){own_id}(?![^\W_])"
    return {
        key: re.sub(pattern, "", json.dumps(value, sort_keys=True, ensure_ascii=False))
        for key, value in {**details, "repo": spec["repo"]}.items()
    }
