"""The registry of runtimes."""

import logging
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ksi.config.options import Option
from ksi.config.settings import GenerationConfig
from ksi.plugins.calling import Lazy, blame
from ksi.plugins.registry import Registry
from ksi.protocols import Closes, RuntimeExecutor

if TYPE_CHECKING:
    from ksi.runtime.agents import Recipe

__all__ = [
    "RuntimeSpec",
    "get_runtime_spec",
    "register_runtime",
    "resolve_runtime",
    "supported_runtimes",
]

_AGENT_OPTIONS = (
    Option("agent_version", help="the exact version of the command-line agent to install"),
    Option("agent_path", help="your own copy of the command-line agent", type=Path),
)

log = logging.getLogger(__name__)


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

    @classmethod
    def for_agent(
        cls,
        name: str,
        recipe: "Callable[[Namespace], Recipe]",
        description: str = "",
        options: tuple[Option, ...] = (),
    ) -> "RuntimeSpec":
        """The runtime that runs a command-line agent by this recipe, behind the model proxy."""
        factory = partial(Lazy("ksi.runtime.agents.runtime:CommandLineRuntime"), name, recipe)
        return cls(name, factory, (), description, (*_AGENT_OPTIONS, *options), takes_model=True)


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
register_runtime(
    RuntimeSpec.for_agent(
        "claude_code", Lazy("ksi.runtime.agents.built_in:ClaudeCode"), "Claude Code"
    )
)
register_runtime(RuntimeSpec.for_agent("codex", Lazy("ksi.runtime.agents.built_in:Codex"), "Codex"))
register_runtime(
    RuntimeSpec.for_agent(
        "mini_swe_agent", Lazy("ksi.runtime.agents.built_in:MiniSweAgent"), "mini-swe-agent"
    )
)
register_runtime(
    RuntimeSpec.for_agent(
        "command",
        Lazy("ksi.runtime.agents.built_in:Command"),
        "any agent that a shell command starts",
        (Option("runtime_command", help="starts the agent, which reads its prompt on stdin"),),
    )
)


def needs_container(name: str, runtime: object) -> bool:
    """Whether a run must use containers, by its `--runtime` or by the object in that place."""
    return any(getattr(it, "needs_container", False) for it in (RUNTIMES.resolve(name), runtime))


def make_runtime(
    name: str, config: GenerationConfig, provider_env: dict[str, str], model: object = None
) -> RuntimeExecutor:
    offered = {"model": model} if RUNTIMES.get(name).takes_model else {}
    runtime: RuntimeExecutor = RUNTIMES.build(
        name, RuntimeExecutor, config.to_args(), provider_env, **offered
    )
    return runtime


def close_runtime(runtime: RuntimeExecutor) -> None:
    """Close a runtime. A failure is only logged, so that it does not cost the results."""
    try:
        if isinstance(runtime, Closes):
            runtime.close()
    except Exception as error:  # noqa: BLE001
        log.warning("while closing, %s", blame("runtime", runtime, error))
