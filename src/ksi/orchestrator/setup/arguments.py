"""The command that tests whether an experiment's lessons helped."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ksi.config.options import Option
from ksi.memory.store import Experiment
from ksi.orchestrator.setup.options import all_options
from ksi.tasks.registry import TASK_SOURCES
from ksi.text.redaction import scrub

_USUAL_ARMS = ("retry", "knowledge")
_SET_BY_THE_COMPARISON = (
    "experiment_name",
    "improvement_strategy",
    "no_memory",
    "memory_seed_raw_attempts",
)
_FEWEST_TO_SPLIT = 5


def comparison_arguments(experiment: Experiment) -> list[str]:
    """Arguments for `ksi` that run the same experiment beside a control with as many tries.

    There are none if a Python program gave the tasks.
    """
    args, options = experiment.settings["args"], all_options()
    if not args.get("tasks_path") and _needs_tasks_path(args["task_source"]):
        return []
    args = args | {"model": args.get("model") or experiment.settings["model"]}
    strategy = args["improvement_strategy"]
    own, other, *_ = dict.fromkeys([strategy, *_USUAL_ARMS])
    arguments = ["compare", "--strategies", f"{own},{other}"]
    for name, value in args.items():
        option = options.get(name)
        if option is None or option.output or option.on_resume == "reset":
            continue
        if name not in _SET_BY_THE_COMPARISON and value not in (option.default, None, "", []):
            arguments += _typed(option, value)
    tasks = experiment.tasks.by_id.values()
    if len(tasks) >= _FEWEST_TO_SPLIT and not any(each.holdout for each in tasks):
        arguments += ["--holdout-fraction", "0.2"]
    return arguments


def comparison_command(experiment: Experiment) -> str | None:
    arguments = comparison_arguments(experiment)
    return shlex.join(["ksi", *arguments]) if arguments else None


def _needs_tasks_path(source: str) -> bool:
    return source in TASK_SOURCES.names() and TASK_SOURCES.get(source).needs_tasks_path


def _typed(option: Option, value: Any) -> Iterator[str]:
    if option.name == "plugin":
        texts = value
    elif isinstance(value, list):
        texts = [",".join(map(str, value))]
    elif option.parser is Path and Path(value).is_relative_to(Path.cwd()):
        texts = [os.path.relpath(value)]
    else:
        texts = [str(value).lower() if isinstance(value, bool) else str(value)]
    for text in texts:
        # Under its name, a plugin's key is recognised as one.
        text = scrub(f"{option.name.upper()}={text}").partition("=")[2]
        yield from [f"{option.flag}={text}"] if text.startswith("-") else [option.flag, text]
