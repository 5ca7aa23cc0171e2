"""Gives the agent the grids as a file, and a tool that takes its answers."""

import json
from argparse import Namespace
from collections.abc import Mapping
from functools import partial
from typing import Any

from ksi.agent.tool import Tool, ToolOutput
from ksi.benchmarks.arc.answers import SUBMISSION_FILE, parse_grid
from ksi.benchmarks.arc.puzzle import OUTPUTS_KEY, Grid, Puzzle, size
from ksi.benchmarks.arc.statement import observations
from ksi.errors import InputError
from ksi.models import TaskSpec
from ksi.sandbox.base import Sandbox
from ksi.tasks.environment import Reference, TaskEnvironment

TRIALS_KEY = "arc_trials"
_MAX_GRID_FILE_BYTES = 100_000


class ArcEnvironment(TaskEnvironment):
    def __init__(self, task: TaskSpec, args: Namespace) -> None:
        super().__init__(task, args)
        self._puzzle = Puzzle.of(task)
        self._trials: list[list[Grid]] = [[] for _ in self._puzzle.test_inputs]
        self._has_offered_tool = False

    def starting_files(self) -> Mapping[str, str]:
        tests = [{"input": grid} for grid in self._puzzle.test_inputs]
        return {"task.json": json.dumps({"train": self._puzzle.examples, "test": tests})}

    def keywords(self) -> str:
        return "; ".join(observations(self._puzzle))

    def tools(self, sandbox: Sandbox) -> list[Tool]:
        self._has_offered_tool = True
        return [
            Tool(
                "submit_grid",
                "Use one trial for test input number `test`, counted from 1. Give either `path`, "
                "a file that holds the grid as a JSON list of rows, or `grid` itself. "
                "A malformed grid uses no trial. You are not told whether the grid is right.",
                {
                    "test": {"type": "integer"},
                    "path": {"type": "string"},
                    "grid": {
                        "type": "array",
                        "items": {"type": "array", "items": {"type": "integer"}},
                    },
                },
                partial(self._submit, sandbox),
                optional=("path", "grid"),
            )
        ]

    def capture(self, sandbox: Sandbox) -> dict[str, Any]:
        return {TRIALS_KEY: self._trials} if self._has_offered_tool else {}

    def reference(self) -> Reference | None:
        outputs = self.task.metadata.get(OUTPUTS_KEY)
        if not outputs or None in outputs:
            return None
        return Reference({SUBMISSION_FILE: json.dumps([{"attempt_1": it} for it in outputs])})

    def _submit(self, sandbox: Sandbox, test: int, path: str = "", grid: Any = None) -> ToolOutput:
        try:
            return ToolOutput(self._record(test, _given_grid(sandbox, path, grid)))
        except InputError as error:
            return ToolOutput(f"Not submitted: {error}.", is_error=True)

    def _record(self, test: int, grid: Grid) -> str:
        if not 1 <= test <= len(self._trials):
            raise InputError(f"test must be from 1 to {len(self._trials)}")
        trials, limit = self._trials[test - 1], self._puzzle.max_trials
        if grid in trials:
            raise InputError(f"this grid is already a trial for test {test}")
        if len(trials) == limit:
            raise InputError(f"test {test} has no trials left")
        trials.append(grid)
        waiting = ", ".join(str(n) for n, each in enumerate(self._trials, 1) if not each)
        receipt = f"Recorded a {size(grid)} grid as trial {len(trials)} of {limit} for test {test}."
        return f"{receipt} Still without a grid: test {waiting}." if waiting else receipt


def _given_grid(sandbox: Sandbox, path: str, grid: Any) -> Grid:
    if bool(path) == bool(grid):
        raise InputError("give either path or grid")
    content = sandbox.read(path, max_bytes=_MAX_GRID_FILE_BYTES) if path else None
    return parse_grid(json.dumps(grid) if content is None else content.decode(errors="replace"))
