"""The commands that set arms against each other: `ksi compare`, `trial` and `lessons test`."""

from __future__ import annotations

import json
import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ksi.cli.parser import (
    GRADING_PLUGINS,
    RUNTIME_PLUGINS,
    STRATEGY_PLUGINS,
    Parser,
    add_experiment_flags,
    add_settings,
    with_task_source,
)
from ksi.cli.run import checked_tasks, load_plugins_of, training_config
from ksi.cli.starting import with_demo_defaults
from ksi.config.options import flag_of, parse_csv
from ksi.config.settings import ATTEMPTS, BUDGET, LEARNING, MODEL, TASKS, declared_options
from ksi.errors import BudgetExhausted, InputError, RunStopped
from ksi.files.outputs import check_safe_to_overwrite, replacing
from ksi.orchestrator.options import all_options
from ksi.report.terminal import TYPED, ProgressDisplay, how_to_go_on, note, say, say_json
from ksi.text import counted, dollars, estimate_tokens
from ksi.text.redaction import scrub_data

if TYPE_CHECKING:
    from ksi.experiments.compare import Design, Flags
    from ksi.orchestrator.plan import Plan
    from ksi.report.compare.arms import Arms

REGRESSION = 4
"""The exit code of --fail-on-regression."""

_SEEDS = 3
# With one task only seeds can be counted, and fewer than six never give a verdict.
_SEEDS_FOR_ONE_TASK = 10
_STRATEGIES = ("tested", "knowledge", "direct", "pooled", "retry", "raw_attempts")
_READING_FLAGS = {"knowledge_db_path", "experiment_name", "output_json", "plugin", "by"}
_ONE_STRATEGY_FLAGS = ("improvement_strategy", "no_memory", "memory_seed_raw_attempts")
_ONE_AGENT_FLAGS = ("runtime", "agent_version")


@dataclass(frozen=True)
class _Output:
    """How a result is shown. `lesson_id` names the one lesson that is on trial, if that is so."""

    as_json: bool
    heading: str = ""
    fail_on_regression: bool = False
    lesson_id: str | None = None


def add_compare_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    help = "run nothing, and compare these: experiments, comparisons, or ARM=EXPERIMENT,..."
    add("names", nargs="*", metavar="NAME", help=help)
    help = f"the arms to run (default: {','.join(_STRATEGIES)})"
    add("--strategies", type=parse_csv, metavar="A,B", help=help)
    help = "compare agents instead: each is RUNTIME, or RUNTIME=MODEL for a model of its own"
    add("--runtimes", type=parse_csv, metavar="A,B", help=help)
    help = "an arm with flags of its own, as in 'short=--memory-tokens 500' (repeatable)"
    add("--arm", action="append", metavar="NAME=FLAGS", help=help)
    add("--demo", action="store_const", const=True, help="use the tasks and defaults of ksi demo")
    _add_shared_flags(parser)
    add_settings(parser, without=["add_tasks"], defaults={"experiment_name": "compare"})


def compare_ignores_in_config(args: Namespace) -> set[str]:
    if args.names:
        to_run = {*all_options(), "strategies", "runtimes", "arm", "seeds", "demo"}
        return to_run - {"knowledge_db_path", "by"}
    if args.arm and not (args.runtimes or args.strategies):
        return {"output_json", "experiment_name"}
    varied = _ONE_AGENT_FLAGS if args.runtimes else ["improvement_strategy"]
    return {"output_json", "experiment_name", *varied}


def compare_command(args: Namespace) -> int:
    from ksi.experiments.compare import Design, with_name_and_store
    from ksi.orchestrator.setup.placing import with_store

    flags = {name: value for name, value in vars(args).items() if value is not None}
    names, output = flags.pop("names"), _Output(flags.pop("json"))
    to_run = sorted(flags.keys() - _READING_FLAGS)
    if not to_run:
        return _compare_stored(names, flags, output)
    if names:
        raise InputError(
            f"{flag_of(to_run[0])} is for running a comparison, and names for reading one"
        )
    arms = _take_arms(flags)
    seeds, demo = flags.pop("seeds", _SEEDS), flags.pop("demo", False)
    flags = {"experiment_name": "compare"} | flags
    config = training_config(with_demo_defaults(flags) if demo else flags)
    # A new comparison holds its name from the start, so that a second one gets another.
    with nullcontext(config) if config.resume else with_store(config) as named:
        return _run(with_name_and_store(Design(named, arms, seeds, checked_tasks)), output)


def _take_arms(flags: Flags) -> dict[str, Flags]:
    """Each arm's own settings. The flags that name the arms are taken out of `flags`."""
    from ksi.experiments.compare import runtime_arms, strategy_arms

    own = [_parse_arm(each) for each in flags.pop("arm", ())]
    arms = {}
    if "runtimes" in flags:
        if given := [name for name in ("strategies", *_ONE_AGENT_FLAGS) if flags.get(name)]:
            raise InputError(f"{flag_of(given[0])} cannot go with --runtimes, which names the arms")
        arms = runtime_arms(flags.pop("runtimes"))
    elif "strategies" in flags or not own:
        if given := [name for name in _ONE_STRATEGY_FLAGS if flags.get(name)]:
            raise InputError(f"{flag_of(given[0])} would make all arms alike: use --strategies A,B")
        arms = strategy_arms(flags.pop("strategies", _STRATEGIES))
    if len(arms | dict(own)) < max(len(arms) + len(own), 2):
        raise InputError(
            "a comparison needs two or more strategies, runtimes or arms, each named once"
        )
    return arms | dict(own)


def _parse_arm(text: str) -> tuple[str, Flags]:
    """All arms have the same tasks, seeds and cap, so those flags are no arm's own."""
    from ksi.report.compare.arms import WITH

    name, _, typed = text.partition("=")
    if name == WITH or not name.replace("-", "").replace("_", "").isalnum():
        raise InputError(f"--arm is NAME=FLAGS, and NAME a word other than {WITH!r}: got {text!r}")
    parser = Parser(prog="ksi compare", description="")
    groups = (MODEL, ATTEMPTS, LEARNING, RUNTIME_PLUGINS, STRATEGY_PLUGINS)
    add_settings(parser, groups=groups, also=["price", "max_attempt_cost_usd"], without=["seed"])
    try:
        flags, others = parser.parse_known_args(shlex.split(typed))
    except ValueError as error:
        raise InputError(f"--arm {name}: {error}") from error
    if others:
        raise InputError(
            f"--arm {name}: {others[0]} is no flag of the model, of attempts or of learning"
        )
    return name, vars(flags)


def _compare_stored(names: list[str], flags: Flags, output: _Output) -> int:
    from ksi.memory.store import open_experiments
    from ksi.orchestrator.setup.placing import check_result_file
    from ksi.report.compare.arms import arms_named
    from ksi.report.lookup import store_of_trial

    if "experiment_name" in flags:
        names = [flags["experiment_name"], *names]
    store = flags.get("knowledge_db_path") or store_of_trial(next(iter(names), None))
    with open_experiments(store) as experiments:
        arms, output_json = arms_named(names, experiments), flags.get("output_json")
        for each in (each for runs in arms.values() for each in runs) if output_json else ():
            check_result_file(Path(flags["output_json"]).expanduser(), each.settings["args"])
        return _report(arms, output, output_json, flags.get("by", ()))


def add_trial_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="an instruction file, a skill or a lesson folder")
    add("other", type=Path, nargs="?", metavar="OTHER", help="set it against this, not nothing")
    add("--sections", action="store_true", help="also try it without each of its sections")
    help = f"exit with {REGRESSION} if the file scores lower, or costs more and solves no more"
    add("--fail-on-regression", action="store_true", help=help)
    _add_shared_flags(parser)
    add_settings(
        parser,
        groups=(TASKS, MODEL, ATTEMPTS, BUDGET, GRADING_PLUGINS, RUNTIME_PLUGINS),
        also=("experiment_name", "resume", "knowledge_db_path", "output_json", "memory_tokens"),
        without=("validation_task_ids", "validation_fraction", "drop_solved", "llm_temperature"),
        defaults={"experiment_name": "trial"},
    )


def trial_ignores_in_config(args: Namespace) -> set[str]:
    return {"output_json", "experiment_name", "knowledge_db_path"}


def trial_command(args: Namespace) -> int:
    from ksi.experiments.trial import file_trial, read_subject

    subjects = [read_subject(path) for path in (args.file, args.other) if path]
    flags = with_task_source({name: it for name, it in vars(args).items() if name in all_options()})
    seeds = _SEEDS if args.seeds is None else args.seeds
    design = file_trial(subjects, flags, seeds, checked_tasks, sections=args.sections)
    if output_json := design.config.output_json:
        check_safe_to_overwrite(
            Path(output_json), {it.path: "the file on trial" for it in subjects}
        )
    heading = "\n".join(f"{arm}: {it.path}" for arm, it in zip(design.arms, subjects, strict=False))
    return _run(design, _Output(args.json, heading, args.fail_on_regression))


def add_lesson_test_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("lesson_id", metavar="ID", help="the lesson, or the start of its id")
    add_experiment_flags(parser, positional=False)
    add("--task-ids", type=parse_csv, default=[], metavar="A,B", help="try only these tasks")
    add("--resume", action="store_true", help="continue this lesson's last test")
    _add_shared_flags(parser, f"{_SEEDS}, or {_SEEDS_FOR_ONE_TASK} for a single task")
    add_settings(parser, groups=[BUDGET])


def lesson_test_command(args: Namespace) -> int:
    from ksi.experiments.trial import lesson_trial, tasks_to_try
    from ksi.report.lookup import open_chosen
    from ksi.report.views import find_lesson

    budget = (option.name for _, group, option in declared_options() if group == BUDGET)
    names = {"plugin", "resume", *budget}
    flags = {name: value for name, value in vars(args).items() if name in names}
    with open_chosen(args.experiment_name, args.knowledge_db_path) as experiment:
        load_plugins_of(experiment, flags)
        lesson = find_lesson(experiment, args.lesson_id)
        tasks = tasks_to_try(experiment, lesson, args.task_ids)
        usual_seeds = _SEEDS if len(tasks) > 1 else _SEEDS_FOR_ONE_TASK
        seeds = usual_seeds if args.seeds is None else args.seeds
        design = lesson_trial(experiment, lesson, tasks, flags, seeds)
    return _run(design, _Output(args.json, f"Lesson {lesson.id}: {lesson.text}", False, lesson.id))


def _add_shared_flags(parser: ArgumentParser, usual_seeds: object = _SEEDS) -> None:
    help = f"runs of each arm, each with the next seed (default: {usual_seeds})"
    parser.add_argument("--seeds", type=int, metavar="N", help=help)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def _run(design: Design, output: _Output) -> int:
    """Run the arms and report them, also when the cap stops them."""
    from ksi.experiments.compare import open_arms, plan_arms, run_arms
    from ksi.orchestrator.setup.placing import check_destinations
    from ksi.report.compare.arms import is_trial
    from ksi.report.summary import print_plan

    config, seeds = design.config, design.seeds
    if config.output_json:
        check_destinations(config, design.tasks_for(config))
    plans = plan_arms(design)
    if is_trial(design.arms):
        _announce_trial([*plans.values()], seeds, must_detect=output.fail_on_regression)
    if config.dry_run:
        for arm, plan in plans.items():
            say(f"{arm}, for each of {seeds} seeds:" if seeds > 1 else f"{arm}:")
            print_plan(plan)
            say()
        return 0

    def report() -> int:
        with open_arms(config.knowledge_db_path, config.experiment_name) as begun:
            arms = {arm: begun.get(arm, []) for arm in design.arms}
            status = _report(arms, output, config.output_json)
        if not output.as_json:
            say(f"\nName:  {config.experiment_name}\nStore: {config.knowledge_db_path}")
        return status

    try:
        run_arms(design, ProgressDisplay)
    except (RunStopped, KeyboardInterrupt) as error:
        if isinstance(error, BudgetExhausted):
            report()
        named = [] if output.lesson_id else [f"--experiment-name={config.experiment_name}"]
        added = [flag for flag in ["--resume", *named] if flag not in TYPED.get()]
        error.add_note(how_to_go_on([*TYPED.get(), *added], error))
        raise
    return report()


def _announce_trial(plans: Sequence[Plan], seeds: int, *, must_detect: bool) -> None:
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
        if must_detect:
            raise InputError(f"--fail-on-regression could never fail. {problem}")
        note(f"{problem}.")
    costs = [each.forecast.cost_usd for each in plans if each.forecast]
    attempts = counted(len(plans) * seeds * (plan.tasks + plan.holdouts), "attempt")
    if costs and all(costs):
        note(f"{attempts} in all typically cost {dollars(seeds * sum(filter(None, costs)))}.")


def _report(
    arms: Arms, output: _Output, output_json: str | Path | None, by: Sequence[str] = ()
) -> int:
    from ksi.experiments.trial import attempts_shown
    from ksi.report.compare.comparison import compare
    from ksi.report.verdict import comparison_verdict

    comparison = compare(arms, by)
    verdict = comparison_verdict(comparison, arms)
    result: dict[str, Any] = comparison.to_json() | {
        "verdict": [verdict.headline, *verdict.lines],
        "regression": verdict.is_regression,
    }
    parts = [output.heading, verdict.text()]
    if output.lesson_id:
        result |= {"lesson": output.lesson_id, "shown": attempts_shown(arms, output.lesson_id)}
        parts.append(f"Attempts that were shown the lesson: {result['shown']}")
    if output.as_json:
        say_json(result)
    else:
        say("\n\n".join(filter(None, parts)))
    if output_json:
        with replacing(Path(output_json).expanduser(), private=True) as file:
            json.dump(scrub_data(result), file, indent=2)
    if not comparison.pairs:
        return 1
    return REGRESSION if output.fail_on_regression and verdict.is_regression else 0
