"""Grids, and the part of a task that its solver may see."""

from dataclasses import dataclass
from typing import Any

from ksi.errors import InputError
from ksi.models import TaskSpec

Grid = list[list[int]]

MAX_SIDE = 30
OUTPUTS_KEY = "arc_test_outputs"
"""The metadata key of the hidden grids. Only grading, references and pictures read it."""


@dataclass(frozen=True)
class Puzzle:
    """Each example has an `input` and an `output`."""

    examples: list[dict[str, Grid]]
    test_inputs: list[Grid]
    max_trials: int

    @classmethod
    def of(cls, task: TaskSpec) -> "Puzzle":
        if "arc_puzzle" not in task.metadata:
            raise InputError(f"{task.id!r} is not an ARC task: load it with the task source 'arc'")
        return cls(**task.metadata["arc_puzzle"])

    def titled_examples(self) -> list[tuple[str, Grid]]:
        return [
            (f"Example {number} {side}", pair[side])
            for number, pair in enumerate(self.examples, 1)
            for side in ("input", "output")
        ]

    def as_metadata(self) -> dict[str, Any]:
        return {"arc_puzzle": dict(vars(self))}


def grid_problem(value: Any) -> str | None:
    """Why `value` is not a grid, or None if it is one."""
    if not isinstance(value, list) or not value:
        return "a grid is a list of one or more rows"
    for number, row in enumerate(value, 1):
        if not isinstance(row, list) or not row:
            return f"row {number} is not a list of one or more cells"
        if len(row) != len(value[0]):
            return f"row {number} has {len(row)} cells, but row 1 has {len(value[0])}"
        for cell in row:
            # Python would take True and 1.0 for 1.
            if type(cell) is not int or not 0 <= cell <= 9:
                return f"row {number} holds {cell!r:.20}; a cell is a whole number from 0 to 9"
    if max(shape(value)) > MAX_SIDE:
        return f"it is {size(value)}, and a side has at most {MAX_SIDE} cells"
    return None


def shape(grid: Grid) -> tuple[int, int]:
    return len(grid), len(grid[0])


def size(grid: Grid) -> str:
    return "{}x{}".format(*shape(grid))


def draw(grid: Grid) -> str:
    """Spaces give each cell a token of its own, which helps a model to count columns."""
    return "\n".join(" ".join(map(str, row)) for row in grid)
