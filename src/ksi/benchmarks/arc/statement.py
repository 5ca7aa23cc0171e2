"""What the solver is told, and the shorter statement that forums read."""

from ksi.benchmarks.arc.features import observations
from ksi.benchmarks.arc.puzzle import Puzzle, draw, size
from ksi.models import TaskSpec
from ksi.text.templates import render

_PACKAGE = "ksi.benchmarks.arc"


def prompt_for(puzzle: Puzzle, *, has_memory: bool = False) -> str:
    # Spaces give each cell a token of its own, which helps a model to count columns.
    grids = _grids(puzzle, gap=" ")
    return render(_PACKAGE, "solve.j2", puzzle=puzzle, grids=grids, has_memory=has_memory)


def execution_prompt(task: TaskSpec, *, has_memory: bool, generation: int) -> str:
    return prompt_for(Puzzle.of(task), has_memory=has_memory)


def task_markdown(task: TaskSpec) -> str:
    """Forums may see only the head of this, so the summary comes before the grids."""
    puzzle = Puzzle.of(task)
    sizes = ", ".join(f"{size(it['input'])} to {size(it['output'])}" for it in puzzle.examples)
    summary = f"ARC puzzle ({sizes}): {'; '.join(observations(puzzle))}."
    return f"{summary}\n\n{_grids(puzzle, gap='')}\n"


def _grids(puzzle: Puzzle, gap: str) -> str:
    titled = puzzle.titled_examples()
    titled += [(f"Test input {number}", grid) for number, grid in enumerate(puzzle.test_inputs, 1)]
    return "\n\n".join(f"{title} ({size(grid)}):\n{draw(grid, gap)}" for title, grid in titled)
