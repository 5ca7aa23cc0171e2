"""Writes attempts as a spreadsheet, as a benchmark's submission, and as files and patches."""

import csv
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from ksi.errors import InputError, PluginError
from ksi.files.exported import SOLUTIONS_INDEX
from ksi.files.outputs import (
    check_own,
    check_safe_to_overwrite,
    exporting_folder,
    replacing,
    resolved_destination,
)
from ksi.knowledge.versions import ExportOptions
from ksi.memory.attempts import Score
from ksi.memory.store import Experiment
from ksi.orchestrator.options import named_files
from ksi.report.compare.arms import RunName, arms_of, seed_of
from ksi.report.lookup import attempts_by_task, best_attempts, outcome_of, trees_of
from ksi.report.status import comparison_command
from ksi.report.views import AttemptViewer
from ksi.tasks.registry import source_of
from ksi.text import clip, counted, digest, well_formed
from ksi.workspace.git import patch_between
from ksi.workspace.writing import materialise

_COLUMNS = (
    *("experiment", "generation", "task_id", "holdout", "outcome", "score", "carried_from"),
    *("input_tokens", "output_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"),
    *("total_tokens", "error", "tampered_files", "answer"),
    *("arm", "seed", "lessons_version", "cost_usd", "turns", "seconds", "run_cost_usd"),
)
# Excel splits a cell of more than 32,767 characters, and the rest starts a cell of its own.
_CELL_CHARS = 8_000
_PATCH, _ANSWER, _FILES = "solution.patch", "answer.txt", "files"
_PORTABLE = re.compile(
    r"(?!(con|prn|aux|nul|com\d|lpt\d)(\.|$))[a-z\d][\w.-]{0,149}(?<!\.)", re.I | re.A
)


def check_destination(experiment: Experiment, path: Path) -> None:
    """Raise if `path` is a store, a read-only file or an input, which no flag lets us replace."""
    if resolved_destination(path) == resolved_destination(experiment.database.path):
        raise InputError(f"{path} is the store itself; choose another path")
    check_safe_to_overwrite(path, inputs_of(experiment))


def inputs_of(experiment: Experiment) -> dict[Path, str]:
    return named_files(experiment.settings["args"])


def write_csv(experiment: Experiment, path: Path, options: ExportOptions) -> str:
    """One row for each attempt of a generation: of this run, or of its whole comparison."""
    check_own(path, "csv", force=options.force)
    arms = arms_of(experiment) if options.all_arms else {}
    runs, count = [each for arm in arms.values() for each in arm] or [experiment], 0
    with replacing(path) as file:
        file.write("\ufeff")  # Without it, Excel does not read the file as UTF-8.
        writer = csv.DictWriter(file, _COLUMNS, quoting=csv.QUOTE_NONNUMERIC)
        writer.writeheader()
        for row in chain.from_iterable(map(_rows, runs)):
            writer.writerow({name: _inert(cell) for name, cell in row.items()})
            count += 1
    return counted(count, "attempt") + (f" of {len(runs)} runs" if len(runs) > 1 else "")


def _rows(experiment: Experiment) -> Iterator[dict[str, object]]:
    viewer, name = AttemptViewer(experiment), RunName.parse(experiment.name)
    of_run = {
        "experiment": experiment.name,
        "arm": name and name.arm,
        "seed": seed_of(experiment),
        "run_cost_usd": experiment.ledger.with_shared.total().cost_usd,
    }
    for each in experiment.attempts.scores():
        trace = experiment.attempts.trace(each)
        view = viewer.verdict(each, trace)
        effort = {"cost_usd": each.cost_usd, "turns": each.turns, "seconds": each.seconds}
        yield of_run | {
            "generation": each.generation,
            "task_id": each.task_id,
            "holdout": int(experiment.tasks.by_id[each.task_id].holdout),
            "outcome": view["outcome"],
            "score": each.score,
            "carried_from": each.carried_from,
            **trace.token_usage.to_dict(),
            "error": view["error"],
            "tampered_files": "\n".join(view["tampered_files"]),
            "answer": view["answer"],
            "lessons_version": each.lessons_version,
            **(effort if each.carried_from is None else dict.fromkeys(effort, 0)),
        }


def _inert(cell: object) -> object:
    """Text that a spreadsheet would evaluate gets a leading apostrophe."""
    if not isinstance(cell, str):
        return cell
    text = clip(cell, _CELL_CHARS).replace("\0", "\ufffd")
    harmless = not text or text[0].isalnum()
    return text if harmless else f"'{text}"


def write_submission(experiment: Experiment, path: Path, options: ExportOptions) -> str:
    tasks = [experiment.tasks.spec(task_id) for task_id in experiment.tasks.by_id]
    name, source = tasks[0].metadata.get("task_source"), source_of(tasks[0])
    if name and not source.name:
        raise InputError(f"the task source {name!r} is not loaded; name its module with --plugin")
    if source.submission is None:
        raise InputError("these tasks have no submission format; try --solutions")
    best = best_attempts(experiment)
    traces = {task_id: experiment.attempts.trace(each) for task_id, each in best.items()}
    document = source.submission([(task, traces.get(task.id)) for task in tasks])
    try:
        text = json.dumps(document)
    except (TypeError, ValueError) as error:
        raise PluginError(f"the submission of {name!r} is not JSON: {error}") from error
    if not _has_the_form_of(path, document):
        check_own(path, "submission", force=options.force)
    with replacing(path) as file:
        file.write(text + "\n")
    tries = max(map(len, attempts_by_task(experiment).values()), default=0)
    if tries < 2:
        return counted(len(tasks), "task")
    command = comparison_command(experiment)
    advice = f". To see whether lessons help, run: {command}" if command else ""
    choice = f"each as the best of up to {tries} tries, chosen by its grade"
    return f"{counted(len(tasks), 'task')}, {choice}{advice}"


def _has_the_form_of(path: Path, document: Any) -> bool:
    """A submission's format is the benchmark's, so KSI's own bears no mark."""

    def form(value: Any) -> Any:
        if isinstance(value, list):
            return [form(each) for each in value[:1]]
        return set(value) if isinstance(value, dict) else type(value)

    try:
        return bool(form(json.loads(path.read_bytes())) == form(document))
    except (OSError, ValueError):
        return False


def write_solutions(experiment: Experiment, root: Path, options: ExportOptions) -> str:
    best, names = best_attempts(experiment), _folder_names(experiment.tasks.by_id)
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
            _write_solution(experiment, each, staging / names[task_id])
    solved = sum(each["outcome"] == "solved" for each in index)
    return f"{counted(len(index), 'task')}, {solved} solved"


def _folder_names(task_ids: Collection[str]) -> dict[str, str]:
    """An id names its folder only if that is safe and distinct on every file system."""
    uses = Counter(each.lower() for each in [*task_ids, SOLUTIONS_INDEX])

    def name(task_id: str) -> str:
        if _PORTABLE.fullmatch(task_id) and uses[task_id.lower()] == 1:
            return task_id
        stem = re.sub(r"[^A-Za-z0-9]+", "-", task_id)[:60].strip("-") or "task"
        return f"{stem}+{digest(task_id)[:12]}"

    return {each: name(each) for each in task_ids}


def _write_solution(experiment: Experiment, score: Score, folder: Path) -> None:
    before, after = trees_of(experiment, score)
    contents = {
        _PATCH: patch_between(before, after, experiment.database),
        _ANSWER: well_formed(experiment.attempts.trace(score).model_output or "").encode(),
    }
    folder.mkdir()
    for name, data in contents.items():
        (folder / name).write_bytes(data)
    materialise(after, folder / _FILES, experiment.database)
