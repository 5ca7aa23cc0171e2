"""`ksi run`: the loop, on the tasks of a source."""

from __future__ import annotations

import logging
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from ksi.cli.parser import add_run_flags, config_from
from ksi.cli.terminal import note
from ksi.config import GenerationConfig
from ksi.errors import InputError
from ksi.models import TaskSpec
from ksi.tasks.registry import get_task_source_spec

if TYPE_CHECKING:
    from ksi.memory.store import Experiment

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add_run_flags(parser)


def execute(args: Namespace) -> int:
    return run_experiment(config_from(vars(args)))


def run_experiment(
    config: GenerationConfig, epilogue: Callable[[Experiment], None] = lambda experiment: None
) -> int:
    from ksi.cli.progress import ProgressDisplay
    from ksi.cli.summary import print_summary
    from ksi.orchestrator import lifecycle
    from ksi.orchestrator.summary import summarise

    tasks = load_tasks(config)
    if get_task_source_spec(config.task_source).upstream_strict and not config.drop_solved:
        log.warning("--no-drop-solved carries answers forward, which the benchmark's rules forbid")
    config = _with_store(config)
    with lifecycle.execute(config, tasks, [ProgressDisplay()]) as experiment:
        summary = summarise(experiment)
        epilogue(experiment)
    print_summary(summary, config.output_json)
    if summary.fault:
        note(f"ksi: no attempt could be scored: {summary.fault}")
    return 1 if summary.fault else 0


def load_tasks(config: GenerationConfig) -> list[TaskSpec]:
    from ksi.tasks.loaders import load_tasks_for_source

    if not config.tasks_path and get_task_source_spec(config.task_source).needs_tasks_path:
        raise InputError("--tasks-path is required (see ksi --help, or try: ksi demo)")
    return load_tasks_for_source(**vars(config.to_args()))


def _with_store(config: GenerationConfig) -> GenerationConfig:
    """By default each experiment has a store of its own, found again by its name."""
    from ksi.memory.store import candidate_names, default_store_path

    if config.knowledge_db_path:
        return config
    names = candidate_names(config.experiment_name)
    name = next(each for each in names if config.resume or not default_store_path(each).exists())
    return replace(
        config, experiment_name=name, knowledge_db_path=default_store_path(name).absolute()
    )
