"""Each task's best attempt, as files and as a patch."""

import json
import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from ksi.files.export_folder import exporting_folder
from ksi.files.exported import SOLUTIONS_INDEX
from ksi.knowledge.versions import ExportOptions
from ksi.memory.attempts import Score
from ksi.memory.store import Experiment
from ksi.report.reading import best_attempts, outcome_of, trees_of
from ksi.text import counted, digest, well_formed
from ksi.workspace.patches import patch_between
from ksi.workspace.writing import materialise

PATCH, ANSWER, FILES = "solution.patch", "answer.txt", "files"
_PORTABLE = re.compile(
    r"(?!(con|prn|aux|nul|com\d|lpt\d)(\.|$))[a-z\d][\w.-]{0,149}(?<!\.)", re.I | re.A
)


def write_solutions(experiment: Experiment, root: Path, options: ExportOptions) -> str:
    best, names = best_attempts(experiment), folder_names(experiment.tasks.by_id)
    threshold = experiment.solved_threshold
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
    whole, inputs = [names[task_id] for task_id in best], options.inputs
    with exporting_folder(root, force=options.force, whole=whole, inputs=inputs) as staging:
        (staging / SOLUTIONS_INDEX).write_text(json.dumps(index, indent=2) + "\n")
        for task_id, each in best.items():
            _write_one(experiment, each, staging / names[task_id])
    solved = sum(each["outcome"] == "solved" for each in index)
    return f"{counted(len(index), 'task')}, {solved} solved"


def folder_names(task_ids: Collection[str]) -> dict[str, str]:
    """An id names its folder only if that is safe and distinct on every file system."""
    uses = Counter(each.lower() for each in [*task_ids, SOLUTIONS_INDEX])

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
    folder.mkdir()
    for name, data in contents.items():
        (folder / name).write_bytes(data)
    materialise(after, folder / FILES, experiment.database)
