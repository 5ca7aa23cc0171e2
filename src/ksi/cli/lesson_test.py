"""`ksi lessons test`: the same tasks with a lesson, and without it."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from functools import partial
from typing import TYPE_CHECKING

from ksi.cli.comparison import SEEDS, add_comparison_flags, print_comparison, run_and_report
from ksi.cli.parser import add_experiment_flags, add_run_flags, config_from
from ksi.cli.run import over_stored_flags
from ksi.cli.terminal import say, say_json
from ksi.config import BUDGET, GenerationConfig, declared_options
from ksi.options import parse_csv

if TYPE_CHECKING:
    from ksi.memory.records import Lesson
    from ksi.report.compare.arms import Arms

# With one task only seeds can be counted, and fewer than six never give a verdict.
_SEEDS_FOR_ONE_TASK = 10


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("lesson_id", metavar="ID", help="the lesson, or the start of its id")
    add_experiment_flags(parser, positional=False)
    parser.add_argument(
        "--task-ids", type=parse_csv, default=[], metavar="A,B", help="try only these tasks"
    )
    parser.add_argument("--resume", action="store_true", help="continue this lesson's last test")
    add_comparison_flags(parser, f"{SEEDS}, or {_SEEDS_FOR_ONE_TASK} for a single task")
    add_run_flags(parser, groups=[BUDGET])


def execute(args: Namespace) -> int:
    from ksi.experiments import lesson_trial
    from ksi.experiments.compare import placed
    from ksi.memory.locate import open_experiment
    from ksi.report.lesson_view import find_lesson
    from ksi.report.reading import task_spec

    names = {"plugin", *(each.name for _, group, each in declared_options() if group == BUDGET)}
    given = {name: value for name, value in vars(args).items() if name in names}
    with open_experiment(args.experiment_name, args.knowledge_db_path) as experiment:
        lesson = find_lesson(experiment, args.lesson_id)
        tasks = lesson_trial.tasks_to_try(experiment, lesson, args.task_ids)
        specs = [task_spec(experiment, task.id) for task in tasks]
        flags = lesson_trial.trial_flags(experiment, lesson, tasks, resume=args.resume) | given
        config = placed(config_from(over_stored_flags(experiment, flags)))
        configs = lesson_trial.trial_arms(experiment, lesson, config)
    usual_seeds = SEEDS if len(tasks) > 1 else _SEEDS_FOR_ONE_TASK
    seeds = usual_seeds if args.seeds is None else args.seeds
    report = partial(_report, lesson, config, args.json)
    return run_and_report(configs, seeds, lambda config: specs, report, ["--resume"])


def _report(lesson: Lesson, config: GenerationConfig, as_json: bool, arms: Arms) -> int:
    from ksi.experiments.lesson_trial import attempts_shown
    from ksi.report.compare.comparison import compare

    comparison, shown = compare(arms, at_equal_spend=False), attempts_shown(arms, lesson.id)
    if as_json:
        say_json({"lesson": lesson.id, "shown": shown, **comparison.to_json()})
    else:
        say(f"Lesson {lesson.id}: {lesson.text}\n")
        print_comparison(comparison, arms)
        say(f"Attempts that were shown the lesson: {shown}")
        say(f"Store: {config.knowledge_db_path}")
    return 0 if comparison.pairs else 1
