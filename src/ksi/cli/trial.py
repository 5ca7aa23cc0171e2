"""`ksi trial`: the same tasks with an instruction file, and without it."""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ksi.cli.comparison import (
    SEEDS,
    add_comparison_flags,
    run_and_report,
)
from ksi.cli.parser import GRADING_PLUGINS, RUNTIME_PLUGINS, add_settings, config_from
from ksi.cli.run import checked_tasks
from ksi.config.settings import ATTEMPTS, BUDGET, MODEL, TASKS, GenerationConfig
from ksi.errors import InputError
from ksi.files.outputs import check_expendable, replacing
from ksi.report.terminal import note, say, say_json
from ksi.text import counted, dollars, estimate_tokens

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from ksi.experiments.compare import TaskLoader
    from ksi.models import TaskSpec
    from ksi.orchestrator.setup.plan import Plan
    from ksi.report.compare.arms import Arms

REGRESSION = 4
"""The exit code of --fail-on-regression."""
_NAME = "trial"
_OWN_FLAGS = ("file", "other", "sections", "fail_on_regression", "seeds", "json")


def add_trial_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="an instruction file, a skill or a lesson folder")
    add("other", type=Path, nargs="?", metavar="OTHER", help="set it against this, not nothing")
    add("--sections", action="store_true", help="also try it without each of its sections")
    help = f"exit with {REGRESSION} if the file scores lower, or costs more and solves no more"
    add("--fail-on-regression", action="store_true", help=help)
    add_comparison_flags(parser)
    add_settings(
        parser,
        groups=(TASKS, MODEL, ATTEMPTS, BUDGET, GRADING_PLUGINS, RUNTIME_PLUGINS),
        without=("validation_task_ids", "validation_fraction", "drop_solved", "llm_temperature"),
        also=("experiment_name", "resume", "knowledge_db_path", "output_json", "memory_tokens"),
        defaults={"experiment_name": _NAME},
    )


def trial_ignores_in_config(args: Namespace) -> set[str]:
    return {"output_json", "experiment_name", "knowledge_db_path"}


def trial_command(args: Namespace) -> int:
    from ksi.experiments import trial
    from ksi.experiments.compare import placed
    from ksi.experiments.instructions import read_subject
    from ksi.orchestrator.setup.placing import check_destinations
    from ksi.report.compare.arms import TRIALS_STORE, WITH

    subjects = [read_subject(path) for path in (args.file, args.other) if path]
    arms = trial.arms_of(subjects, sections=args.sections)
    flags = {name: value for name, value in vars(args).items() if name not in _OWN_FLAGS}
    usual = {"experiment_name": _NAME, "knowledge_db_path": TRIALS_STORE}
    shared = config_from(usual | flags | trial.ONE_TRY)
    # Among the trials of one name, --resume means the one that tried this file.
    first = placed(replace(shared, **arms[WITH]))
    config = replace(first, **{name: getattr(shared, name) for name in arms[WITH]})

    def tasks_for(config: GenerationConfig) -> list[TaskSpec]:
        return [trial.without_subjects(task, subjects) for task in checked_tasks(config)]

    if config.output_json:
        check_destinations(config, tasks_for(config))
        check_expendable(
            Path(config.output_json), {it.path: "the file on trial" for it in subjects}
        )
    return run_trial(
        {arm: replace(config, **own) for arm, own in arms.items()},
        SEEDS if args.seeds is None else args.seeds,
        tasks_for,
        Reporting(
            heading="\n".join(f"{arm}: {it.path}" for arm, it in zip(arms, subjects, strict=False)),
            as_json=args.json,
            fail_on_regression=args.fail_on_regression,
        ),
        ["--resume", f"--experiment-name={config.experiment_name}"],
    )


@dataclass(frozen=True)
class Reporting:
    """`lesson_id` names the one lesson that is on trial, if that is so."""

    heading: str
    as_json: bool
    fail_on_regression: bool = False
    lesson_id: str | None = None


def run_trial(
    configs: Mapping[str, GenerationConfig],
    seeds: int,
    tasks_for: TaskLoader,
    reporting: Reporting,
    resume_flags: Sequence[str],
) -> int:
    report = partial(_report, next(iter(configs.values())), reporting)
    announce = partial(_announce, seeds, reporting)
    return run_and_report(configs, seeds, tasks_for, report, resume_flags, announce)


def _announce(seeds: int, reporting: Reporting, plans: Sequence[Plan]) -> None:
    """Say what the trial can show and will cost, before it spends."""
    from ksi.report.compare.interval import detectable_points

    plan = plans[0]
    longest = max(estimate_tokens(each.config.instructions) for each in plans)
    if plan.model and longest > plan.model.context_tokens:
        raise InputError(
            f"the instructions take about {longest:,} tokens, and the model's window has "
            f"{plan.model.context_tokens:,}"
        )
    judged = plan.holdouts or plan.tasks
    size = (
        f"{counted(judged, 'hold-out' if plan.holdouts else 'task')} and {counted(seeds, 'seed')}"
    )
    if points := detectable_points(judged, seeds):
        note(
            f'{size} can show a change of about {points} points. Below that, expect "cannot tell".'
        )
    else:
        problem = f"{size} can show no change: a verdict takes at least 6 tasks and 2 seeds"
        if reporting.fail_on_regression:
            raise InputError(f"--fail-on-regression could never fail. {problem}")
        note(f"{problem}.")
    costs = [each.forecast.cost_usd for each in plans if each.forecast]
    attempts = counted(len(plans) * seeds * (plan.tasks + plan.holdouts), "attempt")
    if costs and all(costs):
        note(f"{attempts} in all typically cost {dollars(seeds * sum(filter(None, costs)))}.")


def _report(config: GenerationConfig, reporting: Reporting, arms: Arms) -> int:
    from ksi.experiments.lesson_trial import attempts_shown
    from ksi.report.compare.comparison import compare
    from ksi.report.verdict import comparison_verdict

    comparison = compare(arms)
    verdict = comparison_verdict(comparison, arms)
    result = comparison.to_json() | {"regression": verdict.is_regression}
    if lesson_id := reporting.lesson_id:
        result |= {"lesson": lesson_id, "shown": attempts_shown(arms, lesson_id)}
    if reporting.as_json:
        say_json(result)
    else:
        say(f"{reporting.heading}\n")
        say(verdict.text())
        if lesson_id:
            say(f"Attempts that were shown the lesson: {result['shown']}")
        say(f"Trial: {config.experiment_name}\nStore: {config.knowledge_db_path}")
    if config.output_json:
        with replacing(Path(config.output_json), private=True) as file:
            json.dump(result, file, indent=2)
    if not comparison.pairs:
        return 1
    return REGRESSION if reporting.fail_on_regression and result["regression"] else 0
