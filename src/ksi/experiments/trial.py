"""A trial: arms that differ only in what their agents are told, and that learn nothing."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ksi.errors import InputError
from ksi.experiments.instructions import Subject, without_each_section
from ksi.models import TaskSpec
from ksi.report.compare.arms import WITH

WITHOUT, OTHER = "without", "other"

ONE_TRY: dict[str, Any] = {
    "generations": 1,
    "improvement_strategy": "knowledge",
    "per_task_forum_rounds": 0,
    "cross_task_forum_rounds": 0,
    "distill_enabled": False,
    "no_memory": False,
    "memory_seed_raw_attempts": False,
    "validation_task_ids": [],
    "validation_fraction": 0.0,
}
"""The flags of each run: one generation, in which nothing is learned."""


def arms_of(subjects: Sequence[Subject], *, sections: bool) -> dict[str, dict[str, Any]]:
    """Each arm's own settings. The first arm is on trial, and the second is its rival."""
    first, *others = subjects
    if others and first.settings == others[0].settings:
        raise InputError(f"{first.path} and {others[0].path} say the same")
    rival, settings = (OTHER, others[0].settings) if others else (WITHOUT, {})
    arms = {WITH: first.settings, rival: settings}
    for heading, text in without_each_section(first).items() if sections else ():
        words = re.findall(r"[a-z\d]+", heading.lower())[:5]
        arms["-".join([WITHOUT, *words])] = {"instructions": text}
    return arms


def without_subjects(task: TaskSpec, subjects: Sequence[Subject]) -> TaskSpec:
    """A file on trial is none of the starting files, where every arm could read it."""
    folder = task.metadata.get("repo_path")
    paths = [it.path for it in subjects if folder and Path(folder).resolve() in it.path.parents]
    if not paths:
        return task
    left_out = [*task.metadata.get("repo_left_out", ()), *map(str, paths)]
    return replace(task, metadata={**task.metadata, "repo_left_out": left_out})
