"""Groups an experiment's tasks by the value of a column or key."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from ksi.errors import InputError
from ksi.files.inputs import normalize_key, suggest
from ksi.memory.store import Experiment
from ksi.models import COLUMNS_KEY, TaskSpec
from ksi.report.reading import task_spec

Groups = dict[str, set[str]]
"""Task ids, by a label such as `kind = join`."""

MAX_SLICES = 200


def groups_in(experiment: Experiment, keys: Sequence[str]) -> Groups:
    tasks = [task_spec(experiment, each) for each in experiment.tasks.by_id] if keys else []
    return groups_of(tasks, keys)


def groups_of(tasks: Sequence[TaskSpec], keys: Sequence[str]) -> Groups:
    """A task whose value is a list belongs to the slice of each item."""
    fields = {task.id: _fields(task) for task in tasks}
    known = {name for each in fields.values() for name in each}
    groups: Groups = {}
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
        groups |= {f"{key} = {value}": by_value[value] for value in sorted(by_value)}
    return groups


def _fields(task: TaskSpec) -> dict[str, Any]:
    fields: dict[str, Any] = ({"repo": task.repo} if task.repo else {}) | task.metadata
    if isinstance(fields.get(COLUMNS_KEY), dict):
        fields |= fields.pop(COLUMNS_KEY)
    return {normalize_key(str(name)): value for name, value in fields.items()}


def _values(value: Any) -> list[str]:
    items = value if isinstance(value, list) else [value]
    texts = [" ".join(str(each).split()) for each in items if each is not None]
    return [each for each in texts if each] or ["(none)"]
