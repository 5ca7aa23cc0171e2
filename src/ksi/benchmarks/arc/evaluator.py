"""Scores an ARC attempt as the official scorer does, and exports and draws its grids."""

from argparse import Namespace
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any

from ksi.benchmarks.arc.environment import TRIALS_KEY, from_file, from_message
from ksi.benchmarks.arc.puzzle import OUTPUTS_KEY, Grid, Puzzle, draw, grid_problem, size
from ksi.eval.score import score_from_eval_results
from ksi.models import Picture, TaskSpec, TaskTrace

SUBMITTED_KEY = "submitted_grids"
_UNSCORED = (
    "no_runtime_submission",
    "missing_reference",
    "missing_reference_output",
    "invalid_reference_output",
)
_FOREIGN_TOOLS = (
    "grids given through arc_set_output_grid and arc_submit_trial are not read; have the runtime "
    "put them in its final message, or in repo/submission.json"
)
_PALETTE = (
    *("#000000", "#0074d9", "#ff4136", "#2ecc40", "#ffdc00"),
    *("#aaaaaa", "#f012be", "#ff851b", "#7fdbff", "#870c25"),
)
# Kaggle demands both attempts, for every test input.
_NO_ANSWER: Grid = [[0, 0], [0, 0]]


class ArcSessionEvaluator:
    """Gives the share of test inputs for which one of the trials is exact.

    Trials are taken from the submit tool, then `submission.json`, then the final message.
    """

    def evaluate(
        self,
        *,
        task: TaskSpec,
        model_output: str | None,
        runtime_meta: Mapping[str, Any] | None = None,
        tool_trace: list[dict[str, Any]] | None = None,
        **kwargs: Any,
    ) -> dict[str, Any]:
        meta, outputs = runtime_meta or {}, task.metadata.get(OUTPUTS_KEY)
        result: dict[str, Any] = {"instance_id": task.id, "task_type": "arc", "native_score": None}
        if not outputs:
            return {**result, "status": "missing_reference", "error": "the task has no test pairs"}
        trials = _trials(Puzzle.of(task), model_output or "", meta)
        result = {**result, SUBMITTED_KEY: trials}
        if None in outputs:
            return {**result, "status": "missing_reference_output"}
        if problem := next(filter(None, map(grid_problem, outputs)), None):
            return {**result, "status": "invalid_reference_output", "error": problem}
        if not any(trials) and any(map(_is_foreign_submission, tool_trace or ())):
            return {**result, "status": "no_runtime_submission", "error": _FOREIGN_TOOLS}
        ran = model_output or tool_trace or TRIALS_KEY in meta or meta.get("validation")
        if not (ran or any(trials)):
            error = "the runtime returned no message, no steps and no grid"
            return {**result, "status": "no_runtime_submission", "error": error}
        return {**result, **_verdict(trials, outputs)}


def build(args: Namespace) -> ArcSessionEvaluator:
    return ArcSessionEvaluator()


def score(eval_result: Mapping[str, Any], *, task: TaskSpec) -> float | None:
    if eval_result.get("status") in _UNSCORED:
        return None
    return score_from_eval_results(eval_result)


def _trials(puzzle: Puzzle, message: str, meta: Mapping[str, Any]) -> list[list[Grid]]:
    repo = meta.get("host_workspace_repo_dir")
    channels = [
        meta.get(TRIALS_KEY, []),
        from_file(Path(repo), puzzle) if repo else [],
        from_message(message, puzzle),
    ]
    trials: list[list[Grid]] = [[] for _ in puzzle.test_inputs]
    for channel in channels:
        for kept, offered in zip(trials, channel, strict=False):
            for grid in offered:
                if grid not in kept and len(kept) < puzzle.max_trials:
                    kept.append(grid)
    return trials


def _is_foreign_submission(step: Mapping[str, Any]) -> bool:
    """A step of the original KSI's ARC tools, whose names may carry an MCP server's prefix."""
    name = str(step.get("tool_name") or step.get("name"))
    return name.endswith(("arc_set_output_grid", "arc_submit_trial"))


def _verdict(trials: list[list[Grid]], outputs: list[Grid]) -> dict[str, Any]:
    correct = sum(output in grids for output, grids in zip(outputs, trials, strict=True))
    each_test = map(_feedback, count(1), trials, outputs)
    return {
        "status": "ok" if any(trials) else "no_submission",
        "native_score": correct / len(outputs),
        "resolved": correct == len(outputs),
        "correct_count": correct,
        "total_count": len(outputs),
        "feedback": "" if correct == len(outputs) else "\n\n".join(each_test),
    }


def _feedback(test: int, grids: list[Grid], output: Grid) -> str:
    """Say whether the test was right, and show the agent's own grids: nothing else of `output`."""
    if not grids:
        return f"No well-formed grid was submitted for test {test}."
    if output in grids:
        trial = grids.index(output) + 1
        return f"Test {test} was right, in trial {trial} ({size(output)}):\n{draw(output)}"
    return "\n\n".join(
        f"Test {test} was wrong. Trial {trial} submitted ({size(grid)}):\n{draw(grid)}"
        for trial, grid in enumerate(grids, 1)
    )


def pictures(task: TaskSpec, trace: TaskTrace | None, *, show_hidden: bool) -> list[Picture]:
    puzzle = Puzzle.of(task)
    titled = [] if trace else puzzle.titled_examples()
    tests = zip(
        puzzle.test_inputs, _submitted(task, trace), task.metadata[OUTPUTS_KEY], strict=True
    )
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
        task.id: [_kaggle_entry(trials) for trials in _submitted(task, trace)]
        for task, trace in attempts
    }


def _kaggle_entry(trials: list[Grid]) -> dict[str, Grid]:
    first = trials[0] if trials else _NO_ANSWER
    return {"attempt_1": first, "attempt_2": trials[1] if len(trials) > 1 else first}


def _submitted(task: TaskSpec, trace: TaskTrace | None) -> list[list[Grid]]:
    submitted = trace.eval_result.get(SUBMITTED_KEY) if trace else None
    return submitted or [[] for _ in Puzzle.of(task).test_inputs]
