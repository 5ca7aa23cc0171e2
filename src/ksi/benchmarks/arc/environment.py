"""Takes an agent's grids: from the submit tool, `submission.json` or the final message."""

import json
import re
from argparse import Namespace
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ksi.agent.tool import Tool, ToolOutput
from ksi.benchmarks.arc.puzzle import OUTPUTS_KEY, Grid, Puzzle, grid_problem, observations, size
from ksi.errors import InputError
from ksi.files.inputs import read_json
from ksi.models import TaskSpec
from ksi.sandbox.base import Sandbox
from ksi.tasks.environment import Reference, TaskEnvironment

TRIALS_KEY = "arc_trials"
_MAX_GRID_FILE_BYTES = 100_000
SUBMISSION_FILE = "submission.json"

_ROW = r"\[[0-9,\s]*\]"
_LINE = r"^[ \t]*(?:[0-9][0-9, \t]*|\[[0-9, \t]+\][, \t]*)\r?$"
_GRID = re.compile(rf"(?P<nested>\[\s*(?:{_ROW}[,\s]*)+\])|{_LINE}(?:\n{_LINE})*", re.MULTILINE)
_TEST_NUMBER = re.compile(r"\btest(?:[ _](?:input|output|case|grid))?[ _#]*([0-9]{1,3})\b", re.I)
_ANSWER = re.compile(r"answer|attempt_", re.I)
_EXAMPLE = re.compile(r"(?:example|train\w*|pair)[ _#]*(?:[0-9]|input|output)", re.I)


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


@dataclass(frozen=True)
class _Found:
    """`lead` is the last sentence before the grid, and `test` the last test named before it."""

    grid: Grid
    lead: str
    test: int | None


def parse_grid(text: str) -> Grid:
    """The grid that is the whole of `text`: nested lists, or a line of digits for each row."""
    match = _GRID.fullmatch(text.strip())
    if not match:
        raise InputError("expected JSON such as [[1, 2], [3, 4]], with whole numbers from 0 to 9")
    grid = _cells(match)
    if problem := grid_problem(grid):
        raise InputError(problem)
    return grid


def from_file(repo: Path, puzzle: Puzzle) -> list[list[Grid]]:
    """The well-formed grids of `submission.json`, for each test input."""
    try:
        entries = read_json(repo / SUBMISSION_FILE)
    except InputError:
        entries = []
    entries = entries if isinstance(entries, list) else [entries]
    return [
        _attempts(entries[index]) if index < len(entries) else []
        for index in range(len(puzzle.test_inputs))
    ]


def from_message(message: str, puzzle: Puzzle) -> list[list[Grid]]:
    """The answers for each test input. Of too many, the last count: drafts come first."""
    count = len(puzzle.test_inputs)
    answers = _answers_among(list(_scan(message)), puzzle)
    offered: list[list[Grid]] = [[] for _ in range(count)]
    for test, answer in zip(_tests_of(answers, count), answers, strict=True):
        if 1 <= test <= count:
            others = [grid for grid in offered[test - 1] if grid != answer.grid]
            offered[test - 1] = [*others, answer.grid][-puzzle.max_trials :]
    return offered


def _attempts(entry: Any) -> list[Grid]:
    grids = entry.values() if isinstance(entry, dict) else [entry]
    return [grid for grid in grids if not grid_problem(grid)]


def _cells(match: re.Match[str]) -> Grid:
    rows = re.findall(_ROW, match[0]) if match["nested"] else match[0].splitlines()
    # Digits may stand side by side in a bare line. Anywhere else, "12" is one faulty cell.
    cells = (row.strip() if row.strip().isdigit() else re.findall("[0-9]+", row) for row in rows)
    return [[int(cell[:9]) for cell in row] for row in cells]


def _scan(message: str) -> Iterator[_Found]:
    position, test = 0, None
    for match in _GRID.finditer(message):
        before, position = re.sub(r"```\w*", "", message[position : match.start()]), match.end()
        if numbers := _TEST_NUMBER.findall(before):
            test = int(numbers[-1])
        if not grid_problem(grid := _cells(match)):
            yield _Found(grid, re.split(r"\n|\. ", before.strip()[-200:])[-1], test)


def _answers_among(found: list[_Found], puzzle: Puzzle) -> list[_Found]:
    """Grids that are called answers, as the prompt asks; failing those, the ones that are new.

    The words before a grid only rank it. They cannot rule out the only answer.
    """
    inputs = [*(pair["input"] for pair in puzzle.examples), *puzzle.test_inputs]
    quoted = [*inputs, *(pair["output"] for pair in puzzle.examples)]
    own = [each for each in found if not (each.grid in quoted and _EXAMPLE.search(each.lead))]
    declared = [each for each in own if _ANSWER.search(each.lead)]
    # An answer may equal an example's output, as when the rule sorts inputs into a few kinds.
    known = inputs if len(found) == len(puzzle.test_inputs) else quoted
    offered = declared or [each for each in own if each.grid not in known]
    return [each for each in offered if not _EXAMPLE.search(each.lead)] or offered


def _tests_of(answers: list[_Found], count: int) -> list[int]:
    """The test input that each answer is for: by its label, or else by its place."""
    if count == 1:
        return [1] * len(answers)
    if any(each.test is not None for each in answers):
        labels = [each.test for each in answers]
        first = 0 if 0 in labels else 1
        return [0 if label is None else label + 1 - first for label in labels]
    per_test = len(answers) // count if len(answers) % count == 0 else 1
    return [index // per_test + 1 for index in range(len(answers))]
