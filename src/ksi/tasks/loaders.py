"""Loads the tasks of any registered source."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ksi.errors import InputError, PluginError
from ksi.models import TaskSpec
from ksi.plugins.calling import blaming, call_accepting
from ksi.tasks.registry import TaskSourceSpec, get_task_source_spec
from ksi.tasks.selection import check_unique

__all__ = ["load_tasks_for_source"]


def load_tasks_for_source(
    *, task_source: str, tasks_path: str | Path | None, **options: Any
) -> list[TaskSpec]:
    """Load a source's tasks. Its loader gets those of `options` that its signature takes."""
    spec = get_task_source_spec(task_source)
    path = Path(tasks_path) if tasks_path else None
    if path is None and spec.needs_tasks_path:
        raise InputError(f"the task source {spec.name!r} needs --tasks-path")
    offered = {
        "task_source": spec.name,
        "arc_max_trials": 2,  # Part of the public signature of every loader.
        **{option.name: option.default for option in spec.options},
        **options,
        "evals_path": Path(options["evals_path"]) if options.get("evals_path") else None,
    }
    origin = f"the task source {spec.name!r}" + (f" at {path}" if path else "")
    with blaming(origin):
        tasks = _call_hooks(spec, path, offered)
    check_types(tasks, origin)
    if not tasks:
        raise InputError(f"{origin} has no tasks")
    check_unique([task.id for task in tasks], origin)
    # A source that wraps another's loader takes the tasks over, so that its own hooks apply.
    return [replace(task, metadata={**task.metadata, "task_source": spec.name}) for task in tasks]


def _call_hooks(spec: TaskSourceSpec, path: Path | None, offered: dict[str, Any]) -> list[TaskSpec]:
    if spec.loader is None:
        raise PluginError(f"the task source {spec.name!r} has no loader")
    if spec.validate_tasks_path and path:
        problem = call_accepting(spec.validate_tasks_path, path, evals_path=offered["evals_path"])
        if problem:
            raise InputError(problem)
    return call_accepting(spec.loader, path, **offered)


def check_types(tasks: object, origin: str) -> None:
    if not isinstance(tasks, list | tuple):
        raise PluginError(f"{origin} must return a list of TaskSpec, not {type(tasks).__name__}")
    for task in tasks:
        if not isinstance(task, TaskSpec):
            raise PluginError(f"{origin}: got a {type(task).__name__} in place of a TaskSpec")
        if not (isinstance(task.id, str) and task.id.strip()):
            raise PluginError(f"{origin}: a task's id is not text: {task.id!r}")
        if not (isinstance(task.prompt, str) and isinstance(task.metadata, dict)):
            raise PluginError(f"{origin}: {task.id!r} needs text as prompt and a dict as metadata")
