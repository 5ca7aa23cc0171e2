"""Runtimes: how agents execute."""

from typing import TYPE_CHECKING, Any

from ksi.models import RuntimeResult
from ksi.runtime.registry import RuntimeSpec, register_runtime

if TYPE_CHECKING:
    from ksi.runtime.container_host import KsiContainerExecutor

__all__ = ["KsiContainerExecutor", "RuntimeResult", "RuntimeSpec", "register_runtime"]


def __getattr__(name: str) -> Any:
    """The agent is imported on use, since every command imports this package's registry."""
    if name != "KsiContainerExecutor":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ksi.runtime.container_host import KsiContainerExecutor

    return KsiContainerExecutor
