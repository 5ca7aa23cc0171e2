"""What the agent sees of an exercise, and its tries inside one attempt."""

import logging
from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from ksi.agent.tool import SendBack
from ksi.benchmarks.polyglot.evaluator import (
    MAX_SOLUTION_BYTES,
    SETUP_FAULTS,
    ExerciseRunner,
    Settings,
)
from ksi.benchmarks.polyglot.loader import Exercise
from ksi.errors import SandboxFileError
from ksi.models import TaskSpec
from ksi.sandbox.base import Sandbox, SandboxFactory, SandboxSpec
from ksi.tasks.environment import Reference, TaskEnvironment
from ksi.text import clip

log = logging.getLogger(__name__)

_MAX_LINE_CHARS = 400


def task_markdown(task: TaskSpec) -> str:
    exercise = Exercise.of(task)
    return (
        f"{task.prompt.rstrip()}\n\n# Your task\n\n"
        f"Solve this {exercise.language} exercise by editing {', '.join(exercise.starter_code)}. "
        "No other file that you change or add is graded. The tests are hidden, and they call the "
        "functions and classes by the names that these files give them, so keep those names. "
        "Use the standard library, and install nothing.\n"
    )


class PolyglotEnvironment(TaskEnvironment):
    """The agent gets the editable files, the build files and the toolchain, but no test."""

    def __init__(self, task: TaskSpec, args: Namespace) -> None:
        super().__init__(task, args)
        self._exercise = Exercise.of(task)
        self._runner = ExerciseRunner(self._exercise, Settings.of(args))
        self._try = 1

    def sandbox_spec(self) -> SandboxSpec:
        return self._runner.spec()

    def check(self, sandbox_factory: SandboxFactory) -> None:
        self._runner.check(sandbox_factory)

    def starting_files(self) -> Mapping[str, str | bytes]:
        return self._exercise.build_files | self._exercise.starter_code

    def keywords(self) -> str:
        return "\n".join([self._exercise.language, *self._exercise.starter_code])

    def prepare(self, sandbox: Sandbox) -> None:
        self._runner.set_up(sandbox)

    def on_submit(
        self, sandbox: Sandbox, answer: str, sandbox_factory: SandboxFactory
    ) -> SendBack | None:
        """Test every try but the last, which is the evaluator's."""
        if self._try >= self._runner.settings.tries:
            return None
        solution = {path: _read(sandbox, path) for path in self._exercise.starter_code}
        try:
            send_back = self._objection(solution, sandbox_factory)
        except SETUP_FAULTS as error:
            # Raising would throw away an attempt that is paid for, and can still be graded.
            log.warning(
                "%s gets no further try, as its tests did not start: %s", self.task.id, error
            )
            return None
        self._try += send_back is not None
        return send_back

    def capture(self, sandbox: Sandbox) -> dict[str, Any]:
        return {"polyglot_tries": self._try}

    def is_protected(self, path: str, *, existed: bool) -> bool:
        return path in self._exercise.build_files and path not in self._exercise.reference_solution

    def reference(self) -> Reference | None:
        files = self._exercise.reference_solution
        return Reference(files=files) if files else None

    def _objection(self, solution: dict[str, bytes], factory: SandboxFactory) -> SendBack | None:
        names = ", ".join(solution)
        if self._exercise.is_untouched(solution):
            return SendBack(f"Nothing has changed in {names}. Write your solution there.")
        outcome = self._runner.test(solution, factory)
        if outcome.resolved:
            return None
        shown = _excerpt(outcome.output, self._runner.settings.feedback_lines)
        request = f"The tests are right. Mend {names}, then give your final message again."
        return SendBack("\n\n".join(filter(None, [outcome.summary, shown, request])), bool(shown))


def _read(sandbox: Sandbox, path: str) -> bytes:
    try:
        return sandbox.read(path, max_bytes=MAX_SOLUTION_BYTES)
    except SandboxFileError:
        return b""


def _excerpt(output: str, limit: int) -> str:
    """Compilers put what matters first, and test runners last."""
    lines = output.splitlines()
    if len(lines) > limit > 0:
        head = limit // 2
        lines[head : head - limit] = [f"[{len(lines) - limit} lines left out]"]
    return "\n".join(clip(it, _MAX_LINE_CHARS).replace("\n", " ") for it in lines) if limit else ""
