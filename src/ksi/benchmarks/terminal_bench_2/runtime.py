"""Keeps a task's container alive around any runtime, so that the verifier can follow it."""

import logging
import time
from argparse import Namespace
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from ksi.benchmarks.terminal_bench_2.environment import TerminalEnvironment
from ksi.calling import call_accepting
from ksi.models import RuntimeResult
from ksi.protocols import AttemptControl, RuntimeExecutor
from ksi.sandbox.base import SandboxFactory, SandboxSpec
from ksi.tasks.network import sandbox_spec_of

log = logging.getLogger(__name__)


class _Proxy:
    def __init__(self, target: Any) -> None:
        self._target = target

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_target"), name)


class LiveContainerRuntime(_Proxy):
    """Lends `base` the task's container through `sandbox_factory`, and verifies when it is done."""

    def __init__(self, base: RuntimeExecutor, args: Namespace) -> None:
        super().__init__(base)
        if args.runtime_timeout_sec >= 0:
            log.info("for each task's own time limit, as in Harbor, add --runtime-timeout-sec -1")

    def run_task(self, **given: Any) -> Any:
        environment = given.get("environment")
        if not isinstance(environment, TerminalEnvironment):
            return call_accepting(self._target.run_task, **given)
        with ExitStack() as stack:
            lender = _Lender(given["sandbox_factory"], environment, given["control"], stack)
            result = call_accepting(self._target.run_task, **{**given, "sandbox_factory": lender})
            result = RuntimeResult(result) if isinstance(result, str) else result
            if lender.sandbox is None or not isinstance(result, RuntimeResult):
                return result
            meta = {**result.runtime_meta, **environment.capture(lender.sandbox)}
        return replace(result, runtime_meta=meta)


class _LentSandbox(_Proxy):
    """A sandbox that its borrower cannot close."""

    def close(self) -> None:
        pass

    def __enter__(self) -> "_LentSandbox":
        return self

    def __exit__(self, *error: object) -> None:
        pass


class _Lender(_Proxy):
    """A sandbox factory that starts the task's container once, for as long as `stack` lasts."""

    def __init__(
        self,
        factory: SandboxFactory,
        environment: TerminalEnvironment,
        control: AttemptControl,
        stack: ExitStack,
    ) -> None:
        super().__init__(factory)
        self._environment = environment
        self._control = control
        self._stack = stack
        self.sandbox: Any = None

    def __call__(self, workspace: Path, spec: SandboxSpec | None = None) -> Any:
        if self.sandbox is None:
            started = time.monotonic()
            # A runtime may add mounts or variables to the task's spec, but needs its image.
            spec = spec if spec and spec.needs_container else sandbox_spec_of(self._environment)
            sandbox: Any = _LentSandbox(self._stack.enter_context(self._target(workspace, spec)))
            self._environment.prepare(sandbox)
            self.sandbox = sandbox
            self._control.extend_deadline(time.monotonic() - started)
        return self.sandbox
