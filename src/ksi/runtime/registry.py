"""The registry of runtimes."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass

from ksi.options import Option
from ksi.protocols import RuntimeExecutor
from ksi.registry import Lazy, Registry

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


RUNTIMES = Registry("runtime", RuntimeSpec)
REGISTRY = RUNTIMES.by_name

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
