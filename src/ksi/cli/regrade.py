"""`ksi regrade`: new verdicts for stored attempts."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from ksi.cli.parser import PLUGINS, add_experiment_flags, add_run_flags, config_from
from ksi.cli.run import load_tasks, over_stored_flags
from ksi.config.settings import ATTEMPTS, TASKS
from ksi.report.terminal import say, say_table

if TYPE_CHECKING:
    from ksi.experiments.regrade import Regraded


def add_arguments(parser: ArgumentParser) -> None:
    add_experiment_flags(parser)
    parser.add_argument("--dry-run", action="store_true", help="show the changes, and keep none")
    add_run_flags(parser, groups=(TASKS, ATTEMPTS, PLUGINS))


def execute(args: Namespace) -> int:
    from ksi.experiments.regrade import regrade
    from ksi.memory.store import open_experiment

    flags = dict(vars(args))
    name, path = flags.pop("experiment_name"), flags.pop("knowledge_db_path")
    with open_experiment(name, path, writable=True) as experiment:
        config = config_from(over_stored_flags(experiment, flags))
        _print(regrade(experiment, config, load_tasks(config)))
    say("Nothing was changed." if config.dry_run else "The old verdicts are kept in the store.")
    return 0


def _print(regraded: Regraded) -> None:
    say(f"Graded {regraded.attempts} attempts again. Verdicts changed: {len(regraded.changed)}.")
    if regraded.changed:
        say_table(
            ("generation", "task", "before", "now"),
            (
                (v.old.generation, v.old.task_id, _shown(v.old.score), _shown(v.grade.score))
                for v in regraded.changed
            ),
        )
    if regraded.lessons:
        say("\nThese lessons rest on changed verdicts (see ksi lessons --help to retire one):")
        say_table(("lesson", "text"), ((lesson.id, lesson.text) for lesson in regraded.lessons))


def _shown(score: float | None) -> str:
    return "unscored" if score is None else f"{score:g}"
