"""What the run's flags add to a task's sandbox: the network, and toolchains."""

from dataclasses import replace

from ksi.sandbox.base import SandboxSpec
from ksi.sandbox.toolchains import with_toolchains
from ksi.tasks.environment import TaskEnvironment
from ksi.tasks.registry import source_of


def sandbox_spec_of(environment: TaskEnvironment) -> SandboxSpec:
    """The task's spec under the run's flags. A source that `is_offline` never gets the network."""
    spec, args, task = environment.sandbox_spec(), environment.args, environment.task
    wanted = spec.network or getattr(args, "allow_network", False)
    spec = replace(spec, network=wanted and not source_of(task).is_offline)
    # A task that brings an image has its own programs.
    shared = () if spec.needs_container else getattr(args, "toolchains", ())
    if names := [*task.metadata.get("toolchains", ()), *shared]:
        return with_toolchains(spec, names, mounted=getattr(args, "sandbox", None) != "local")
    return spec
