"""An ARC attempt as pictures for the report, and as Kaggle's `submission.json`."""

from ksi.benchmarks.arc.evaluator import SUBMITTED_KEY
from ksi.benchmarks.arc.puzzle import OUTPUTS_KEY, Grid, Puzzle
from ksi.models import Picture, TaskSpec, TaskTrace

_PALETTE = (
    *("#000000", "#0074d9", "#ff4136", "#2ecc40", "#ffdc00"),
    *("#aaaaaa", "#f012be", "#ff851b", "#7fdbff", "#870c25"),
)
# Kaggle demands both attempts, for every test input.
_NO_ANSWER: Grid = [[0, 0], [0, 0]]


def pictures(task: TaskSpec, trace: TaskTrace | None, *, show_hidden: bool) -> list[Picture]:
    puzzle = Puzzle.of(task)
    titled = [] if trace else puzzle.titled_examples()
    tests = zip(puzzle.test_inputs, _trials(task, trace), task.metadata[OUTPUTS_KEY], strict=True)
    for number, (grid, trials, output) in enumerate(tests, 1):
        titled.append((f"Test input {number}", grid))
        titled += [(f"Test {number}, trial {n}", trial) for n, trial in enumerate(trials, 1)]
        if show_hidden and output:
            titled.append((f"Test {number}, expected", output))
    return [Picture(caption, grid, _PALETTE) for caption, grid in titled]


def submission(
    attempts: list[tuple[TaskSpec, TaskTrace | None]],
) -> dict[str, list[dict[str, Grid]]]:
    return {
        task.id: [_kaggle_entry(trials) for trials in _trials(task, trace)]
        for task, trace in attempts
    }


def _kaggle_entry(trials: list[Grid]) -> dict[str, Grid]:
    first = trials[0] if trials else _NO_ANSWER
    return {"attempt_1": first, "attempt_2": trials[1] if len(trials) > 1 else first}


def _trials(task: TaskSpec, trace: TaskTrace | None) -> list[list[Grid]]:
    submitted = trace.eval_result.get(SUBMITTED_KEY) if trace else None
    return submitted or [[] for _ in Puzzle.of(task).test_inputs]
