"""Whether a task's sandbox gets the network."""

from dataclasses import replace

from ksi.sandbox.base import SandboxSpec
from ksi.tasks.environment import TaskEnvironment
from ksi.tasks.registry import source_of


def sandbox_spec_of(environment: TaskEnvironment) -> SandboxSpec:
    """The task's spec under `--allow-network`. A source that `is_offline` overrules both."""
    spec = environment.sandbox_spec()
    wanted = spec.network or getattr(environment.args, "allow_network", False)
    return replace(spec, network=wanted and not source_of(environment.task).is_offline)
