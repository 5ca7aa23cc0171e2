"""Reads ARC task files, folders of them, and Kaggle's pair of challenges and solutions."""

import logging
from pathlib import Path
from typing import Any

from ksi.benchmarks.arc.puzzle import OUTPUTS_KEY, Grid, Puzzle, grid_problem, prompt_for
from ksi.errors import InputError
from ksi.files.inputs import normalize_id, normalize_keys, read_json
from ksi.models import TaskSpec
from ksi.tasks.selection import provenance_of
from ksi.text import digest

log = logging.getLogger(__name__)

# The official splits share many ids, so each is known by the digest of all its sorted ids.
_OFFICIAL_SPLITS = {
    "799f8cdec697": "arc1/training",
    "4ae9062e4f28": "arc1/evaluation",
    "a91ce39be11e": "arc2/training",
    "9a771bd311a0": "arc2/evaluation",
}


def load_tasks(
    tasks_path: Path,
    *,
    evals_path: Path | None = None,
    arc_max_trials: int = 2,
    task_map_path: str | Path | None = None,
) -> list[TaskSpec]:
    found = _read_folder(tasks_path) if tasks_path.is_dir() else _read_file(tasks_path)
    split = _OFFICIAL_SPLITS.get(digest(*sorted(found))[:12], "")
    if split and task_map_path:
        _check_map(Path(task_map_path), split, tasks_path)
    solutions_path = evals_path or _solutions_beside(tasks_path)
    solutions = _read_solutions(solutions_path) if solutions_path else None
    tasks = []
    for task_id, (data, where) in found.items():
        puzzle, outputs = _parse(data, where, arc_max_trials)
        if solutions is not None:
            outputs = _solution(solutions.get(task_id), puzzle, f"{solutions_path}, task {task_id}")
        metadata = {**puzzle.as_metadata(), OUTPUTS_KEY: outputs}
        tasks.append(TaskSpec(task_id, split, prompt_for(puzzle), metadata))
    if blind := sum(None in task.metadata[OUTPUTS_KEY] for task in tasks):
        log.warning("%d ARC tasks lack test outputs and will be unscored (see --evals-path)", blind)
    return tasks


def _read_folder(folder: Path) -> dict[str, tuple[Any, str]]:
    paths = sorted(
        path
        for path in folder.iterdir()
        if path.suffix.lower() == ".json" and not path.name.startswith(".")
    )
    if challenges := [path.name for path in paths if "challenges" in path.name]:
        raise InputError(f"{folder} holds Kaggle's files; name one of: {', '.join(challenges)}")
    if not paths:
        below = sorted({str(path.parent) for path in folder.glob("**/*.json")})[:4]
        hint = f"; name one split, such as {' or '.join(below)}" if below else ""
        raise InputError(f"{folder} holds no .json task files{hint}")
    return {path.stem: (read_json(path), str(path)) for path in paths}


def _read_file(path: Path) -> dict[str, tuple[Any, str]]:
    data = read_json(path)
    if isinstance(data, dict) and data and all(isinstance(each, dict) for each in data.values()):
        return {
            normalize_id(key, str(path)): (task, f"{path}, task {key}")
            for key, task in data.items()
        }
    return {path.stem: (data, str(path))}


def _solutions_beside(path: Path) -> Path | None:
    sibling = path.parent / path.name.replace("challenges", "solutions")
    return sibling if sibling != path and sibling.is_file() else None


def _read_solutions(path: Path) -> dict[str, Any]:
    solutions = read_json(path)
    if not isinstance(solutions, dict):
        raise InputError(f"{path}: expected an object that maps each task id to a list of grids")
    return {normalize_id(key, str(path)): grids for key, grids in solutions.items()}


def _check_map(path: Path, split: str, tasks_path: Path) -> None:
    provenance = provenance_of(path)
    wanted = f"{provenance.get('benchmark')}/{provenance.get('split')}"
    if wanted != split and wanted in _OFFICIAL_SPLITS.values():
        raise InputError(
            f"{path} selects from {wanted}, but {tasks_path} is {split}. "
            "The splits share ids, and some tasks differ under the same id"
        )


def _parse(data: Any, where: str, max_trials: int) -> tuple[Puzzle, list[Grid | None]]:
    if not isinstance(data, dict):
        raise InputError(f'{where}: an ARC task is an object with "train" and "test"')
    data = normalize_keys(data, where)
    examples = _pairs(data, "train", where, required=("input", "output"))
    tests = _pairs(data, "test", where, required=("input",))
    puzzle = Puzzle(examples, [pair["input"] for pair in tests], max_trials)
    return puzzle, [pair.get("output") for pair in tests]


def _pairs(
    data: dict[str, Any], key: str, where: str, required: tuple[str, ...]
) -> list[dict[str, Grid]]:
    pairs = data.get(key)
    if not (isinstance(pairs, list) and pairs and all(isinstance(it, dict) for it in pairs)):
        raise InputError(f'{where}: "{key}" must be a list of objects with "input" and "output"')
    checked: list[dict[str, Grid]] = []
    for number, pair in enumerate(pairs, 1):
        place = f"{where}, {key} pair {number}"
        pair = normalize_keys(pair, place)
        sides = [side for side in ("input", "output") if side in pair or side in required]
        checked.append({side: _grid(pair.get(side), f"{place}, {side}") for side in sides})
    return checked


def _solution(grids: Any, puzzle: Puzzle, where: str) -> list[Grid | None]:
    count = len(puzzle.test_inputs)
    if not isinstance(grids, list) or len(grids) != count:
        raise InputError(f"{where}: expected a list with one grid for each test input ({count})")
    return [_grid(grid, f"{where}, grid {number}") for number, grid in enumerate(grids, 1)]


def _grid(value: Any, where: str) -> Grid:
    if problem := grid_problem(value):
        raise InputError(f"{where}: {problem}")
    return list(value)
