"""The registry of runtimes."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass

from ksi.calling import Lazy
from ksi.options import Option
from ksi.protocols import RuntimeExecutor
from ksi.registry import Registry

__all__ = [
    "RuntimeSpec",
    "get_runtime_spec",
    "register_runtime",
    "resolve_runtime",
    "supported_runtimes",
]


@dataclass(frozen=True)
class RuntimeSpec:
    """A runtime's name and its `factory(args, provider_env)`.

    With `takes_model`, the factory also gets the run's model, or None, as `model=`.
    """

    name: str
    factory: Callable[[Namespace, dict[str, str]], RuntimeExecutor]
    aliases: tuple[str, ...] = ()
    description: str = ""
    options: tuple[Option, ...] = ()
    takes_model: bool = False
    needs_container: bool = False
    """Attempts and grading get only containers. A runtime object may carry this attribute too."""


RUNTIMES = Registry("runtime", RuntimeSpec)

register_runtime = RUNTIMES.register
resolve_runtime = RUNTIMES.resolve
get_runtime_spec = RUNTIMES.get
supported_runtimes = RUNTIMES.names

register_runtime(
    RuntimeSpec(
        "sandbox",
        Lazy("ksi.runtime.agent_runtime:AgentRuntime"),
        description="the built-in agent, in the best isolation that works here",
        takes_model=True,
    )
)
register_runtime(
    RuntimeSpec(
        "container",
        Lazy("ksi.runtime.container_host:build"),
        description="the built-in agent, always in Docker or Podman",
        takes_model=True,
        needs_container=True,
    )
)


def needs_container(name: str, runtime: object) -> bool:
    """Whether a run must use containers, by its `--runtime` or by the object in that place."""
    return any(getattr(it, "needs_container", False) for it in (RUNTIMES.resolve(name), runtime))
