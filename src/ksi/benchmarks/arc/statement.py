"""What the solver is told, and the statement that forums and the distiller read."""

from ksi.benchmarks.arc.features import observations
from ksi.benchmarks.arc.puzzle import Puzzle, draw, size
from ksi.models import TaskSpec
from ksi.text.templates import render

_PACKAGE = "ksi.benchmarks.arc"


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
