"""Groups tasks by the value of a column or key."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ksi.errors import InputError
from ksi.files.inputs import normalize_key, suggest
from ksi.memory.store import Experiment
from ksi.models import COLUMNS_KEY, TaskSpec
from ksi.report.compare.contrast import Slices

MAX_SLICES = 200


def slices_in(experiment: Experiment, keys: Sequence[str] = ()) -> Slices:
    """The slices that the experiment was given, and those of `keys`."""
    asked = set(map(normalize_key, keys))
    stored = [
        it for it in experiment.settings["args"].get("by", ()) if normalize_key(it) not in asked
    ]
    if not (keys or stored):
        return {}
    tasks = [experiment.tasks.spec(each) for each in experiment.tasks.by_id]
    slices = dict(slices_of(tasks, keys))
    for key in stored:
        with suppress(InputError):  # The tasks that were selected may lack it.
            slices |= slices_of(tasks, [key])
    return slices


def slices_of(tasks: Sequence[TaskSpec], keys: Sequence[str]) -> Slices:
    """Group the tasks by each key's value. A task whose value is a list is in each item's slice."""
    fields = {task.id: _fields(task) for task in tasks} if keys else {}
    known = {name for each in fields.values() for name in each}
    slices: dict[str, set[str]] = {}
    for key in keys:
        if normalize_key(key) not in known:
            hint = suggest(key, known) or f"; they have: {', '.join(sorted(known)) or 'none'}"
            raise InputError(f"cannot slice by {key!r}: no task has that column or key{hint}")
        by_value = defaultdict(set)
        for task_id, each in fields.items():
            for value in _values(each.get(normalize_key(key))):
                by_value[value].add(task_id)
        if len(by_value) > MAX_SLICES:
            raise InputError(
                f"cannot slice by {key!r}: its {len(by_value):,} values are more than the limit "
                f"of {MAX_SLICES}; choose a column that names kinds of task"
            )
        slices |= {f"{key} = {value}": by_value[value] for value in sorted(by_value)}
    return slices


def _fields(task: TaskSpec) -> dict[str, Any]:
    fields: dict[str, Any] = ({"repo": task.repo} if task.repo else {}) | task.metadata
    if isinstance(fields.get(COLUMNS_KEY), dict):
        fields |= fields.pop(COLUMNS_KEY)
    return {normalize_key(str(name)): value for name, value in fields.items()}


def _values(value: Any) -> list[str]:
    items = value if isinstance(value, list) else [value]
    texts = [" ".join(str(each).split()) for each in items if each is not None]
    return [each for each in texts if each] or ["(none)"]
