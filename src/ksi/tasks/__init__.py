"""Task sources, and the choice of tasks for a run."""

from typing import Any

from ksi.tasks.registry import TaskSourceSpec, register_task_source, supported_task_sources

__all__ = ["TaskSourceSpec", "register_task_source"]


def __getattr__(name: str) -> Any:
    if name == "SUPPORTED_TASK_SOURCES":
        return supported_task_sources()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
