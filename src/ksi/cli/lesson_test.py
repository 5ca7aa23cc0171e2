"""`ksi lessons test`: the same tasks with a lesson, and without it."""

from argparse import ArgumentParser, Namespace

from ksi.cli.comparison import SEEDS, add_comparison_flags
from ksi.cli.parser import add_experiment_flags, add_settings, config_from
from ksi.cli.run import over_stored_flags
from ksi.cli.trial import Reporting, run_trial
from ksi.config.options import parse_csv
from ksi.config.settings import BUDGET, declared_options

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
    add_settings(parser, groups=[BUDGET])


def execute(args: Namespace) -> int:
    from ksi.experiments import lesson_trial
    from ksi.experiments.compare import placed
    from ksi.memory.store import open_experiment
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
    reporting = Reporting(f"Lesson {lesson.id}: {lesson.text}", args.json, lesson_id=lesson.id)
    return run_trial(configs, seeds, lambda config: specs, reporting, ["--resume"])
