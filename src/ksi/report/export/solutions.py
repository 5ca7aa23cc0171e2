"""Each task's best attempt, as files and as a patch."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from ksi.errors import InputError
from ksi.memory.attempts import Score
from ksi.memory.store import Experiment
from ksi.outputs import replacing
from ksi.report.patches import patch_between
from ksi.report.reading import best_attempts, outcome_of, trees_of
from ksi.sandbox import files, folders
from ksi.text import counted, digest, well_formed

INDEX, PATCH, ANSWER, FILES = "solutions.json", "solution.patch", "answer.txt", "files"
_PORTABLE = re.compile(
    r"(?!(con|prn|aux|nul|com\d|lpt\d)(\.|$))[a-z\d][\w.-]{0,149}(?<!\.)", re.I | re.A
)


def write_solutions(experiment: Experiment, root: Path) -> str:
    best, names = best_attempts(experiment), folder_names(experiment.tasks.by_id)
    threshold = experiment.solved_threshold
    _check_replaceable(root / INDEX, _is_index)
    for task_id in best:
        _check_replaceable(root / names[task_id], _is_solution)
    index = [
        {
            "task_id": task_id,
            "folder": names[task_id],
            "generation": each.generation,
            "score": each.score,
            "outcome": outcome_of(each.score, threshold),
        }
        for task_id, each in best.items()
    ]
    with replacing(root / INDEX) as file:
        file.write(json.dumps(index, indent=2) + "\n")
    for task_id, each in best.items():
        _write_one(experiment, each, root / names[task_id])
    solved = sum(each["outcome"] == "solved" for each in index)
    return f"{counted(len(index), 'task')}, {solved} solved"


def _check_replaceable(path: Path, is_ours: Callable[[Path], bool]) -> None:
    with suppress(OSError, ValueError):
        if not os.path.lexists(path) or is_ours(path):
            return
    raise InputError(f"{path} is in the way, and is not as KSI exported it")


def _is_index(path: Path) -> bool:
    index = json.loads(path.read_bytes())
    return isinstance(index, list) and all(isinstance(e, dict) and "folder" in e for e in index)


def _is_solution(folder: Path) -> bool:
    return {each.name for each in folder.iterdir()} - {FILES} == {PATCH, ANSWER}


def folder_names(task_ids: Collection[str]) -> dict[str, str]:
    """An id names its folder only if that is safe and distinct on every file system."""
    uses = Counter(each.lower() for each in [*task_ids, INDEX])

    def name(task_id: str) -> str:
        if _PORTABLE.fullmatch(task_id) and uses[task_id.lower()] == 1:
            return task_id
        stem = re.sub(r"[^A-Za-z0-9]+", "-", task_id)[:60].strip("-") or "task"
        return f"{stem}+{digest(task_id)[:12]}"

    return {each: name(each) for each in task_ids}


def _write_one(experiment: Experiment, score: Score, folder: Path) -> None:
    before, after = trees_of(experiment, score)
    contents = {
        PATCH: patch_between(before, after, experiment.database),
        ANSWER: well_formed(experiment.attempts.trace(score).model_output or "").encode(),
    }
    folders.discard(folder)
    try:
        for name, data in contents.items():
            files.write_file(folder, name, data, files.REGULAR)
    except OSError as error:
        raise InputError(f"cannot write {folder}: {error.strerror or error}") from error
    files.materialise(after, folder / FILES, experiment.database)
