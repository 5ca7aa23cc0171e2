"""`ksi demo`: the real loop, with a small model on this machine."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from ksi.cli.parser import add_run_flags, config_from
from ksi.cli.run import run_experiment, with_stored_flags
from ksi.demo import RUN_DEFAULTS, SMALL_MODEL_DEFAULTS
from ksi.llm.hosts import HOSTS
from ksi.llm.settings import split_model
from ksi.report.terminal import command_line, say

if TYPE_CHECKING:
    from ksi.memory.store import Experiment


def add_arguments(parser: ArgumentParser) -> None:
    add_run_flags(parser, defaults=RUN_DEFAULTS | SMALL_MODEL_DEFAULTS)


def execute(args: Namespace) -> int:
    flags = with_stored_flags(vars(args), str(RUN_DEFAULTS["experiment_name"]))
    return run_experiment(config_from(with_demo_defaults(flags)), _print_ending)


def with_demo_defaults(flags: dict[str, Any]) -> dict[str, Any]:
    if flags.get("holdout_fraction"):
        flags = {"holdout_task_ids": []} | flags
    if flags.get("provider_profile"):
        return RUN_DEFAULTS | {"model": None} | flags
    provider, _ = split_model(flags.get("model") or "")
    # A server that only its user can name most often runs a small model on this machine.
    hosted = provider in HOSTS and (HOSTS[provider].default_url or HOSTS[provider].key_page)
    return RUN_DEFAULTS | ({} if hosted else SMALL_MODEL_DEFAULTS) | flags


def _print_ending(experiment: Experiment) -> None:
    """What was learned, what that gained, and the next step."""
    from ksi.report.verdict import run_verdict

    lessons = [lesson for lesson in experiment.lessons.active() if lesson.task_id is None]
    if lessons:
        say("\nWhat it learned:")
    for lesson in lessons:
        say(f"- {lesson.text}")
    say(f"\n{run_verdict(experiment).text(details=False)}")
    say("\n`ksi report` shows each attempt in a browser, and `ksi export` writes the lessons out.")
    say(f"To start on your own tasks, run:\n  {command_line('init', 'my-experiment')}")
