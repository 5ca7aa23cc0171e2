"""`ksi validate`: checks a task set before money is spent on it."""

from __future__ import annotations

import json
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ksi.cli.parser import PLUGINS, add_run_flags, config_from
from ksi.cli.run import load_tasks
from ksi.config.settings import ATTEMPTS, TASKS
from ksi.files.outputs import replacing
from ksi.report.terminal import say

if TYPE_CHECKING:
    from ksi.orchestrator.task_check import TaskCheck


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--output-json", metavar="PATH", help="write each task's two scores here")
    parser.add_argument(
        "--seed", type=int, metavar="N", default=SUPPRESS, help="for a source that draws its tasks"
    )
    add_run_flags(parser, groups=(TASKS, ATTEMPTS, PLUGINS))


def not_from_config(args: Namespace) -> set[str]:
    return {"output_json"}


def execute(args: Namespace) -> int:
    from ksi.experiments.validate import validate
    from ksi.orchestrator.setup.placing import check_destinations

    config = config_from(vars(args))
    tasks = load_tasks(config)
    check_destinations(config, tasks)
    results = validate(config, tasks)
    if config.output_json:
        _write(results, Path(config.output_json))
    faulty = 0
    for each in results:
        problems = [*each.problems(), *each.doubts()]
        faulty += bool(problems)
        for text in [*problems, *(f"warning: {it}" for it in each.warnings())]:
            say(f"{each.task.id}: {text}")
    say(f"Tasks checked: {len(results)}. With a problem: {faulty}.")
    if lacking := sum(each.reference is None for each in results):
        say(f"Without a reference, so not shown to be solvable: {lacking}.")
    return 1 if faulty else 0


def _write(results: Sequence[TaskCheck], path: Path) -> None:
    tasks = [
        {
            "task_id": each.task.id,
            "untouched_score": each.untouched.score,
            "reference_score": each.reference.score if each.reference else None,
        }
        for each in results
    ]
    with replacing(path) as file:
        file.write(json.dumps({"tasks": tasks}, indent=2) + "\n")
