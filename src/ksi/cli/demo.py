"""`ksi demo`: the real loop, with a small model on this machine."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from textwrap import indent
from typing import TYPE_CHECKING, Any

from ksi.cli.parser import add_run_flags, config_from
from ksi.cli.run import run_experiment
from ksi.cli.terminal import say
from ksi.demo import RUN_DEFAULTS, SMALL_MODEL_DEFAULTS

if TYPE_CHECKING:
    from ksi.memory.store import Experiment


def add_arguments(parser: ArgumentParser) -> None:
    add_run_flags(parser, defaults=RUN_DEFAULTS | SMALL_MODEL_DEFAULTS)


def execute(args: Namespace) -> int:
    return run_experiment(config_from(with_demo_defaults(vars(args))), epilogue=_print_lessons)


def with_demo_defaults(flags: dict[str, Any]) -> dict[str, Any]:
    if "provider_profile" in flags:
        return RUN_DEFAULTS | {"model": None} | flags
    hosted = flags.get("model", "").lower().startswith(("anthropic/", "openai/"))
    return RUN_DEFAULTS | ({} if hosted else SMALL_MODEL_DEFAULTS) | flags


def _print_lessons(experiment: Experiment) -> None:
    lessons = [lesson for lesson in experiment.lessons.active() if lesson.task_id is None]
    if lessons:
        say("\nCross-task lessons, each with the quotation that code attached:")
    for lesson in lessons:
        say(f"- {lesson.text}")
        say(indent("\n".join(lesson.quotes), "    > "))
    say()
