"""`ksi run`, and the commands that only grade: `validate` and `regrade`."""

from __future__ import annotations

import json
import logging
import os
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ksi.cli.parser import (
    GRADING_PLUGINS,
    add_experiment_flags,
    add_settings,
    add_task_file,
    config_from,
    warn_of_ignored_variables,
    with_task_file,
)
from ksi.config.settings import ATTEMPTS, TASKS, GenerationConfig
from ksi.errors import BudgetExhausted, InputError, RunStopped
from ksi.files.inputs import read_content, read_prompts
from ksi.files.outputs import replacing
from ksi.models import TaskSpec
from ksi.plugins.loading import load_stored_plugins
from ksi.report.terminal import TYPED, how_to_go_on, note, say, say_table
from ksi.tasks.registry import get_task_source_spec, source_of
from ksi.tasks.selection import holdout_file_of
from ksi.text.templates import replacing_prompts

if TYPE_CHECKING:
    from ksi.experiments.regrade import Regraded
    from ksi.memory.store import Experiment
    from ksi.orchestrator.plan import Plan
    from ksi.orchestrator.task_check import TaskCheck

log = logging.getLogger(__name__)

_ONLY_FOR_AGENTS = ("runtime", "max_steps", "executor", "ray_address")
_NOT_FOR_VALIDATE = (
    *_ONLY_FOR_AGENTS,
    *("by", "validation_task_ids", "validation_fraction", "skip_task_check", "drop_solved"),
)
_CHOOSING_TASKS = {
    *("holdout_task_ids", "holdout_task_ids_file", "holdout_fraction"),
    *("task_ids", "task_ids_file", "task_map_path"),
}
_FOR_REGRADE = (
    *("tasks_path", "evals_path", "evaluator", "solved_threshold"),
    *("max_cost_usd", "max_tokens", "price"),
)


def add_run_flags(parser: ArgumentParser) -> None:
    add_task_file(parser)
    add_settings(parser)


def run_ignores_in_config(args: Namespace) -> set[str]:
    return {"tasks_path"} if args.task_file else set()


def run_command(args: Namespace) -> int:
    warn_of_ignored_variables()
    return run_experiment(training_config(with_stored_flags(with_task_file(args))))


def training_config(flags: dict[str, Any]) -> GenerationConfig:
    """Unless a flag chooses the tasks, hold out those that `ksi mine` listed beside their file."""
    config = config_from(flags)
    if not config.tasks_path or flags.keys() & _CHOOSING_TASKS:
        return config
    path = holdout_file_of(Path(config.tasks_path))
    if not (os.path.isfile(path) and read_content(path).strip()):  # noqa: PTH113 (Path's may raise)
        return config
    log.info("holding out the tasks in %s; to train on them, pass --holdout-fraction 0", path.name)
    return replace(config, holdout_task_ids_file=str(path))


def with_stored_flags(
    flags: dict[str, Any], default_name: str = GenerationConfig.experiment_name
) -> dict[str, Any]:
    """With `resume`, the experiment's stored settings fill in the flags that were not given."""
    from ksi.memory.store import NoSuchExperiment, open_experiment
    from ksi.orchestrator.setup.placing import name_to_resume

    if not flags.get("resume"):
        return flags
    name, named = flags.get("experiment_name", default_name), "experiment_name" in flags
    # A name with no tasks beside it is no repeated command, so it means just that experiment.
    if not named or flags.keys() & {"tasks_path", "task_source"}:
        name = name_to_resume(name, flags, named=named)
    flags = flags | {"experiment_name": name}
    try:
        with open_experiment(name, flags.get("knowledge_db_path")) as experiment:
            resumed = over_stored_flags(experiment, flags)
    except NoSuchExperiment as error:
        # Scripts pass --resume from their first run on, and then they name the tasks too.
        if not flags.keys() & {"tasks_path", "task_source"}:
            raise InputError(f"nothing to resume: {error}") from error
        log.warning("nothing to resume: %s", error)
        return flags
    source = get_task_source_spec(resumed["task_source"])
    if source.needs_tasks_path and not resumed.get("tasks_path"):
        raise InputError(
            f"{name!r} was given its tasks by a Python program. To go on, run that program again "
            "with resume=True in its GenerationConfig"
        )
    return resumed


def over_stored_flags(experiment: Experiment, flags: dict[str, Any]) -> dict[str, Any]:
    from ksi.orchestrator.setup.stored_settings import stored_flags

    load_plugins_of(experiment, flags)
    return stored_flags(experiment) | flags


def load_plugins_of(experiment: Experiment, flags: dict[str, Any]) -> None:
    """Load what the experiment's tasks need, to be attempted or graded again."""
    if experiment.is_from_transcripts:
        raise InputError(
            f"{experiment.name!r} holds transcripts, which cannot be attempted or graded. "
            "To go on with it, use ksi learn"
        )
    load_stored_plugins(experiment.settings, required="plugin" not in flags)


def run_experiment(
    config: GenerationConfig, ending: Callable[[Experiment], None] | None = None
) -> int:
    """Run it, and print the summary. `ending` replaces the verdict and the next step."""
    from ksi.orchestrator import lifecycle
    from ksi.orchestrator.setup.placing import with_store
    from ksi.report.summary import print_plan

    tasks = checked_tasks(config)
    if get_task_source_spec(config.task_source).upstream_strict and not config.drop_solved:
        log.warning("--no-drop-solved carries answers forward, which the benchmark's rules forbid")
    with with_store(config) as placed:
        if placed.dry_run:
            print_plan(lifecycle.plan(placed, tasks))
            return 0
        return _run(placed, tasks, ending or _print_verdict)


def _run(
    config: GenerationConfig, tasks: list[TaskSpec], ending: Callable[[Experiment], None]
) -> int:
    from ksi.memory.summary import summarise
    from ksi.orchestrator import lifecycle
    from ksi.report.summary import price_lines, print_summary
    from ksi.report.terminal import ProgressDisplay, experiment_flags

    def announce(plan: Plan) -> None:
        log.info("%s", "\n".join(price_lines(plan)))

    display = ProgressDisplay()
    try:
        with lifecycle.execute(config, tasks, [display], on_plan=announce) as experiment:
            print_summary(experiment, config.output_json)
            if fault := summarise(experiment).fault:
                note(f"ksi: no attempt could be scored: {fault}")
                return 1
            ending(experiment)
    except (RunStopped, KeyboardInterrupt) as error:
        if display.latest and not isinstance(error, InputError):
            where = experiment_flags(display.latest.experiment, config.knowledge_db_path)
            error.add_note(how_to_go_on(["--resume", *where], error))
        raise
    return 0


def _print_verdict(experiment: Experiment) -> None:
    from ksi.report.summary import next_step
    from ksi.report.verdict import run_verdict

    verdict = run_verdict(experiment)
    say(f"\n{verdict.text(details=False)}")
    if step := next_step(experiment, verdict):
        say(f"\n{step}")


def checked_tasks(config: GenerationConfig) -> list[TaskSpec]:
    """The tasks. A wrong key in `--by` must show before money is spent."""
    from ksi.report.compare.slices import slices_of

    tasks = load_tasks(config)
    slices_of(tasks, config.by)
    if preview := source_of(tasks[0]).preview:
        (say if config.dry_run else log.info)(preview(tasks[0]))
    return tasks


def load_tasks(config: GenerationConfig) -> list[TaskSpec]:
    from ksi.tasks.loaders import load_tasks_for_source

    if not config.tasks_path and get_task_source_spec(config.task_source).needs_tasks_path:
        hint = "--config ksi.toml" if Path("ksi.toml").is_file() else "ksi demo"
        raise InputError(
            f"--tasks-path is required, or a file as in `ksi run FILE` (or try: {hint})"
        )
    with replacing_prompts(read_prompts(config.prompts_dir)):
        return load_tasks_for_source(**config.flags())


def add_validate_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--output-json", metavar="PATH", help="write each task's two scores here")
    parser.add_argument(
        "--seed", type=int, metavar="N", default=SUPPRESS, help="for a source that draws its tasks"
    )
    add_task_file(parser)
    add_settings(parser, groups=(TASKS, ATTEMPTS, GRADING_PLUGINS), without=_NOT_FOR_VALIDATE)


def validate_ignores_in_config(args: Namespace) -> set[str]:
    return {"output_json", *run_ignores_in_config(args)}


def validate_command(args: Namespace) -> int:
    from ksi.experiments.validate import validate

    config = config_from(with_task_file(args))
    results = validate(config, load_tasks(config))
    if config.output_json:
        _write_checks(results, Path(config.output_json))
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


def _write_checks(results: Sequence[TaskCheck], path: Path) -> None:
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


def add_regrade_flags(parser: ArgumentParser) -> None:
    add_experiment_flags(parser)
    parser.add_argument("--dry-run", action="store_true", help="show the changes, and keep none")
    groups = (ATTEMPTS, GRADING_PLUGINS)
    add_settings(
        parser, groups=groups, also=_FOR_REGRADE, without=(*_ONLY_FOR_AGENTS, "runtime_timeout_sec")
    )


def regrade_command(args: Namespace) -> int:
    from ksi.experiments.regrade import regrade
    from ksi.memory.store import open_experiment

    flags = dict(vars(args))
    name, path = flags.pop("experiment_name"), flags.pop("knowledge_db_path")
    with open_experiment(name, path) as experiment:
        config = config_from(over_stored_flags(experiment, flags))
    try:
        _print_regraded(regrade(config, load_tasks(config)))
    except (BudgetExhausted, KeyboardInterrupt) as stop:
        stop.add_note(how_to_go_on(TYPED.get(), stop))
        raise
    say("Nothing was changed." if config.dry_run else "The old verdicts are kept in the store.")
    return 0


def _print_regraded(regraded: Regraded) -> None:
    if regraded.unpaid_judge:
        say(f"{regraded.unpaid_judge} would be paid to grade {regraded.attempts} attempts again.")
        return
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
