"""What the engine lends to a runtime for one attempt: its control and its sandbox.

Both hold the runtime to the attempt's time limit, whether or not it watches the clock.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

from ksi.attempts.cancellation import on_a_thread
from ksi.config.machine import awake_time
from ksi.errors import Cancelled, KsiError
from ksi.protocols import AttemptControl
from ksi.sandbox.base import CommandResult, Sandbox, SandboxFactory, SandboxSpec
from ksi.tasks.environment import TaskEnvironment, defines
from ksi.tasks.starting import sandbox_spec_of

T = TypeVar("T")

_POLL_SEC = 0.25
# A runtime that knows of the deadline gets time to wind up and return its steps.
_GRACE_SEC = 10.0
_TIME_IS_UP = CommandResult(124, "", "Not run: the attempt's time is up.\n", timed_out=True)


class TimeIsUp(KsiError):
    """The runtime did not return by the deadline."""


class Deadline:
    """The `control` that a runtime receives. Once the runtime is given up on, it allows no call."""

    def __init__(self, control: AttemptControl) -> None:
        self.has_journal = True
        self.charge = control.charge
        self.extend_deadline = control.extend_deadline
        self.mark_waiting = control.mark_waiting
        self.search = control.search
        self._control = control
        self._pauses: list[None] = []
        self._is_watched = False
        self._is_over = False

    def seconds_left(self) -> float | None:
        self._is_watched = True
        return self._control.seconds_left()

    def check(self) -> None:
        with self._paused():
            self._control.check()

    def wait(self, seconds: float) -> None:
        with self._paused():
            self._control.wait(seconds)

    def journal(self) -> list[Any]:
        return self._control.journal() if self.has_journal else []

    def record(self, step: int, entry: Any) -> None:
        if self.has_journal and not self._is_over:
            self._control.record(step, entry)

    @contextmanager
    def clock_paused(self) -> Iterator[None]:
        """Stop the clock for a block whose time is not the agent's."""
        started = awake_time()
        with self._paused():
            try:
                yield
            finally:
                self._control.extend_deadline(awake_time() - started)

    def enforce(self, work: Callable[[], T]) -> T:
        """Run `work`, or raise `TimeIsUp` at the deadline and leave its thread behind."""
        if self._control.seconds_left() is None:
            return work()
        outcome = on_a_thread(work)
        # The deadline only ever moves later, so there is nothing to check before it.
        while not wait([outcome], max(self._control.seconds_left() or 0, _POLL_SEC)).done:
            overdue_sec = -(self._control.seconds_left() or 0)
            if not self._pauses and overdue_sec > (_GRACE_SEC if self._is_watched else 0):
                self._is_over = True
                raise TimeIsUp
        return outcome.result()

    @contextmanager
    def _paused(self) -> Iterator[None]:
        """The deadline moves only after a wait, so it must not be enforced during one."""
        if self._is_over:
            raise Cancelled("the attempt's time is up")
        self._pauses.append(None)
        try:
            yield
        finally:
            self._pauses.pop()


class SandboxLender:
    """A sandbox factory whose sandboxes for `workspace` are prepared, and keep the deadline.

    If a hook needs the live sandbox after the runtime has ended, it stays open until `close`.
    """

    def __init__(
        self,
        factory: SandboxFactory,
        workspace: Path,
        environment: TaskEnvironment,
        control: Deadline,
    ) -> None:
        self._factory = factory
        self._workspace = workspace
        self._environment = environment
        self._control = control
        self._outlives_runtime = defines(environment, "on_submit", "capture")
        self._started: list[Sandbox] = []
        self._spec: SandboxSpec | None = None
        self._is_prepared = False

    @property
    def has_started(self) -> bool:
        return bool(self._started)

    @property
    def sandbox(self) -> Sandbox:
        """The latest sandbox, for the task's hooks. If there is none, one starts on first use."""
        if self._started:
            return self._started[-1]
        return cast(Sandbox, _StartsOnUse(lambda: self._start(sandbox_spec_of(self._environment))))

    def check(self, spec: SandboxSpec) -> None:
        self._factory.check(spec)

    def __call__(self, workspace: Path, spec: SandboxSpec | None = None) -> Sandbox:
        if workspace != self._workspace:
            return self._factory(workspace, spec)
        spec = self._for_the_task(spec)
        if spec != self._spec:
            with self._control.clock_paused():
                self._start_prepared(spec)
        return cast(Sandbox, _LentSandbox(self._started[-1], self._control, self._give_back))

    def prepare(self) -> None:
        """Run `prepare` now, for a runtime that may never ask for a sandbox."""
        with self._control.clock_paused():
            self._environment.prepare(self.sandbox)
        self._is_prepared = not self._started

    def close(self) -> None:
        for sandbox in self._started:
            sandbox.close()

    def _for_the_task(self, spec: SandboxSpec | None) -> SandboxSpec:
        """A runtime may add mounts or variables to the task's spec, but needs its image."""
        if spec and (spec.needs_container or not self._outlives_runtime):
            return spec
        own = sandbox_spec_of(self._environment)
        return own if spec is None or own.needs_container else spec

    def _start_prepared(self, spec: SandboxSpec) -> None:
        if self._outlives_runtime:
            self.close()
        sandbox = self._start(spec)
        if not self._is_prepared:
            self._environment.prepare(sandbox)

    def _start(self, spec: SandboxSpec) -> Sandbox:
        self._started.append(self._factory(self._workspace, spec))
        self._spec = spec
        return self._started[-1]

    def _give_back(self, sandbox: Sandbox) -> None:
        if not self._outlives_runtime:
            self._spec = None
            sandbox.close()


class _StartsOnUse:
    def __init__(self, start: Callable[[], Sandbox]) -> None:
        self._start = start
        self._sandbox: Sandbox | None = None

    def __getattr__(self, name: str) -> Any:
        self._sandbox = self._sandbox or self._start()
        return getattr(self._sandbox, name)


class _LentSandbox:
    """Runs no command past the deadline. The lender decides whether closing it ends it."""

    def __init__(
        self, sandbox: Sandbox, control: AttemptControl, give_back: Callable[[Sandbox], None]
    ) -> None:
        self._sandbox = sandbox
        self._control = control
        self._give_back = give_back

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sandbox, name)

    def run(self, command: str, *, timeout_sec: float, **options: Any) -> CommandResult:
        left = self._control.seconds_left()
        if left is not None and left <= 0:
            return _TIME_IS_UP
        # With `until`, the runtime watches the deadline itself, since that can move meanwhile.
        limit = timeout_sec if left is None or options.get("until") else min(timeout_sec, left)
        return self._sandbox.run(command, timeout_sec=limit, **options)

    def close(self) -> None:
        self._give_back(self._sandbox)

    def __enter__(self) -> "_LentSandbox":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
