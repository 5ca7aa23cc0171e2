"""Lessons as a bundle, as an Agent Skill, and as a section of AGENTS.md."""

import json
from collections import defaultdict
from pathlib import Path

from ksi.knowledge.bundles import bundle_of
from ksi.memory.records import Lesson
from ksi.memory.store import Experiment
from ksi.outputs import replacing


def write_bundle(experiment: Experiment, path: Path) -> int:
    """One file that both `--seed-bundle-path` and `--seed-per-task-bundles-path` read."""
    lessons = experiment.lessons.active()
    by_scope: dict[str | None, list[Lesson]] = defaultdict(list)
    for lesson in lessons:
        by_scope[lesson.task_id].append(lesson)
    document = {
        "meta": {"experiment": experiment.name, "model": experiment.settings["model"]},
        "cross_task": bundle_of(by_scope.pop(None, [])),
        "bundles": [
            {"task_id": task_id, "per_task_bundle": bundle_of(own)}
            for task_id, own in by_scope.items()
        ],
    }
    with replacing(path) as file:
        file.write(json.dumps(document, indent=2, ensure_ascii=False) + "\n")
    return len(lessons)
