"""The part of an ARC task that its solver may see, and how it is put into words."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ksi.errors import InputError
from ksi.models import TaskSpec
from ksi.text.templates import render

Grid = list[list[int]]

MAX_SIDE = 30
OUTPUTS_KEY = "arc_test_outputs"
"""The metadata key of the hidden grids. Only grading, references and pictures read it."""
_PACKAGE = "ksi.benchmarks.arc"


@dataclass(frozen=True)
class Puzzle:
    """The visible part of an ARC task. Each example has an `input` and an `output`."""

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


def prompt_for(puzzle: Puzzle, *, has_memory: bool = False) -> str:
    return render(_PACKAGE, "solve.j2", puzzle=puzzle, grids=_grids(puzzle), has_memory=has_memory)


def execution_prompt(task: TaskSpec, *, has_memory: bool, generation: int) -> str:
    return prompt_for(Puzzle.of(task), has_memory=has_memory)


def task_markdown(task: TaskSpec) -> str:
    """Return a summary of the puzzle and its grids, without the instructions for solving."""
    puzzle = Puzzle.of(task)
    sizes = ", ".join(f"{size(it['input'])} to {size(it['output'])}" for it in puzzle.examples)
    summary = f"ARC puzzle ({sizes}): {'; '.join(observations(puzzle))}."
    return f"{summary}\n\n{_grids(puzzle)}\n"


def _grids(puzzle: Puzzle) -> str:
    titled = puzzle.titled_examples()
    titled += [(f"Test input {number}", grid) for number, grid in enumerate(puzzle.test_inputs, 1)]
    return "\n\n".join(f"{title} ({size(grid)}):\n{draw(grid)}" for title, grid in titled)


def observations(puzzle: Puzzle) -> list[str]:
    """What holds in every example."""
    pairs = [(pair["input"], pair["output"]) for pair in puzzle.examples]
    found = [words for words, holds in _FEATURES.items() if all(holds(*pair) for pair in pairs)]
    if len({shape(after) for _, after in pairs}) == 1 < len({shape(it) for it, _ in pairs}):
        found.append("fixed output size")
    return found or ["irregular change of size"]


def _area(grid: Grid) -> int:
    return len(grid) * len(grid[0])


def _colours(grid: Grid) -> Counter[int]:
    return Counter(cell for row in grid for cell in row)


def _background(grid: Grid) -> int:
    return _colours(grid).most_common(1)[0][0]


def _transposed(grid: Grid) -> Grid:
    return [list(column) for column in zip(*grid, strict=True)]


def _is_symmetric(grid: Grid) -> bool:
    mirrors = (grid[::-1], [row[::-1] for row in grid], _transposed(grid))
    return len(_colours(grid)) > 1 and grid in mirrors


def _has_separator(grid: Grid) -> bool:
    background = _background(grid)
    inner_lines = [*grid[1:-1], *_transposed(grid)[1:-1]]
    return any(len(line) > 2 and set(line) == {line[0]} != {background} for line in inner_lines)


def _is_periodic(grid: Grid) -> bool:
    return any(
        lines[period:] == lines[:-period] and lines[1:] != lines[:-1]
        for lines in (grid, _transposed(grid))
        for period in range(2, len(lines) // 2 + 1)
    )


def _is_multiple(large: Grid, small: Grid) -> bool:
    sides = zip(shape(large), shape(small), strict=True)
    return _area(large) > _area(small) > 1 and all(long % short == 0 for long, short in sides)


def _contains(large: Grid, small: Grid) -> bool:
    height, width = shape(small)
    return _area(large) > _area(small) > 1 and any(
        all(large[top + down][left : left + width] == row for down, row in enumerate(small))
        for top in range(len(large) - height + 1)
        for left in range(len(large[0]) - width + 1)
    )


def _changed_from(before: Grid, after: Grid) -> set[int]:
    """The input's colours at the cells that change. Empty if the size changes."""
    if shape(before) != shape(after):
        return set()
    rows = zip(before, after, strict=True)
    return {old for pair in rows for old, new in zip(*pair, strict=True) if old != new}


def _only_draws(before: Grid, after: Grid) -> bool:
    return _changed_from(before, after) == {_background(before)}


def _only_repaints(before: Grid, after: Grid) -> bool:
    changed = _changed_from(before, after)
    return bool(changed) and _background(before) not in changed


_FEATURES: dict[str, Callable[[Grid, Grid], bool]] = {
    "same size": lambda before, after: shape(before) == shape(after),
    "smaller output": lambda before, after: _area(after) < _area(before),
    "larger output": lambda before, after: _area(after) > _area(before),
    "single cell answer": lambda before, after: _area(after) == 1,
    "size multiplied (scale, tile)": lambda before, after: _is_multiple(after, before),
    "size divided (blocks, panels)": _is_multiple,
    "cut out of the input (crop, extract)": _contains,
    "contains the input": lambda before, after: _contains(after, before),
    "only background changes (draw, fill, extend)": _only_draws,
    "only objects change (recolour, erase)": _only_repaints,
    "colour counts kept (move, rearrange)": lambda before, after: (
        _colours(before) == _colours(after)
    ),
    "new colour": lambda before, after: bool(_colours(after).keys() - _colours(before)),
    "a colour vanishes": lambda before, after: bool(_colours(before).keys() - _colours(after)),
    "separator lines": lambda before, after: _has_separator(before),
    "symmetric input": lambda before, after: _is_symmetric(before),
    "symmetric output (mirror symmetry)": lambda before, after: _is_symmetric(after),
    "periodic output (repeating pattern)": lambda before, after: _is_periodic(after),
    "many colours": lambda before, after: len(_colours(before)) > 6,
}
