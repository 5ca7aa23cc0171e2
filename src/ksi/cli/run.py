"""`ksi run`: the loop, on the tasks of a source."""

from __future__ import annotations

import logging
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ksi.cli.ignored_flags import warn_of_ignored_variables
from ksi.cli.parser import add_run_flags, config_from
from ksi.config.settings import GenerationConfig
from ksi.errors import InputError, RunStopped
from ksi.models import TaskSpec
from ksi.plugins.loading import load_stored_plugins
from ksi.report.terminal import how_to_go_on, note, say
from ksi.tasks.registry import get_task_source_spec

if TYPE_CHECKING:
    from ksi.memory.store import Experiment
    from ksi.orchestrator.setup.plan import Plan

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add_run_flags(parser)


def execute(args: Namespace) -> int:
    warn_of_ignored_variables()
    return run_experiment(config_from(with_stored_flags(vars(args))))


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

    if experiment.is_from_transcripts:
        raise InputError(
            f"{experiment.name!r} holds transcripts, which cannot be attempted or graded. "
            "To go on with it, use ksi learn"
        )
    load_stored_plugins(experiment.settings, required="plugin" not in flags)
    return stored_flags(experiment) | flags


def run_experiment(
    config: GenerationConfig, ending: Callable[[Experiment], None] | None = None
) -> int:
    """`ending` prints what follows the summary, in place of the verdict and the next step."""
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
    from ksi.report.summary import experiment_flags, price_lines, print_summary
    from ksi.report.terminal import ProgressDisplay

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
    return tasks


def load_tasks(config: GenerationConfig) -> list[TaskSpec]:
    from ksi.tasks.loaders import load_tasks_for_source

    if not config.tasks_path and get_task_source_spec(config.task_source).needs_tasks_path:
        hint = "--config ksi.toml" if Path("ksi.toml").is_file() else "ksi demo"
        raise InputError(f"--tasks-path is required (see ksi --help, or try: {hint})")
    return load_tasks_for_source(**vars(config.to_args()))
