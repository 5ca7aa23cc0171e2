"""A runtime that is no agent, for checking a task."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from ksi.models import RuntimeResult
from ksi.protocols import RuntimeExecutor
from ksi.sandbox.base import SandboxFactory
from ksi.tasks.environment import Reference, TaskEnvironment, defines
from ksi.tasks.network import sandbox_spec_of
from ksi.workspace.files import overlay


def stand_in(*, with_reference: bool) -> RuntimeExecutor:
    """Leaves the task untouched, or does what its reference says."""
    return cast(RuntimeExecutor, _StandIn(with_reference))


@dataclass(frozen=True)
class _StandIn:
    with_reference: bool
    keeps_deadline = True

    def check_task(
        self, task: object, environment: TaskEnvironment, sandbox_factory: SandboxFactory
    ) -> None:
        if _needs_sandbox(environment, environment.reference() or Reference()):
            sandbox_factory.check(sandbox_spec_of(environment))

    def run_task(
        self,
        *,
        workspace: Path,
        environment: TaskEnvironment,
        sandbox_factory: SandboxFactory,
        **unused: Any,
    ) -> RuntimeResult:
        reference = (environment.reference() if self.with_reference else None) or Reference()
        overlay(reference.files, workspace / "repo")
        if _needs_sandbox(environment, reference):
            with sandbox_factory(workspace, sandbox_spec_of(environment)) as sandbox:
                if reference.act:
                    reference.act(sandbox)
        return RuntimeResult(reference.output, runtime_meta={"validation": True})


def _needs_sandbox(environment: TaskEnvironment, reference: Reference) -> bool:
    has_hooks = defines(environment, "prepare", "capture") and not environment.answer_only
    return has_hooks or bool(reference.act)
