"""Where an experiment stands, as plain JSON, and the command that would test its lessons."""

import os
import shlex
from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ksi.config.options import Option
from ksi.memory.ledger import Spend
from ksi.memory.store import Experiment
from ksi.memory.summary import summarise
from ksi.orchestrator.options import all_options
from ksi.report.compare.outcomes import measured_generation
from ksi.report.verdict import Verdict, has_tasks_from_python
from ksi.text.redaction import scrub

_USUAL_ARMS = ("retry", "knowledge")
_SET_BY_THE_COMPARISON = (
    "experiment_name",
    "improvement_strategy",
    "no_memory",
    "memory_seed_raw_attempts",
)
_FEWEST_TO_SPLIT = 5


def status_of(experiment: Experiment) -> dict[str, Any]:
    with experiment.database.transaction():
        summary, settings = summarise(experiment), experiment.settings
        finished = experiment.finished_generations
        graded_since = len(experiment.attempts.scores(finished + 1))
        is_final = experiment.state == "finished" and measured_generation(experiment) > finished
    updated = datetime.fromtimestamp(experiment.updated_at, UTC)
    return {
        "experiment": experiment.name,
        "state": experiment.state,
        "updated_at": updated.isoformat(timespec="seconds"),
        "model": settings["model"],
        "model_labelled_by": summary.judged_by,
        "strategy": _strategy(settings["args"]),
        "tasks": 0 if experiment.is_evaluation else summary.tasks,
        "holdouts": summary.holdouts,
        "solved": summary.generations[-1].solved if summary.generations else 0,
        "tries": summary.tries,
        "lessons": summary.lessons,
        "generations_planned": 0 if experiment.is_evaluation else settings["args"]["generations"],
        "generations_finished": finished,
        # The generation after the last may only have measured the final lessons.
        "generations_measured": finished + is_final,
        "attempts_in_unfinished_generation": 0 if is_final else graded_since,
        "generations": [asdict(each) for each in summary.generations],
        "spend": _spend(summary.spend),
        "spend_by_phase": {name: _spend(each) for name, each in summary.spend_by_phase.items()},
        "early_stops": summary.early_stops,
        "failed_learning": {n: scrub(reason) for n, reason in summary.failed_learning.items()},
        "dropped_calls": summary.dropped_calls,
        "comparison_command": comparison_command(experiment),
    }


def verdict_json(verdict: Verdict) -> dict[str, Any]:
    return asdict(verdict) | {"regression": verdict.is_regression}


def _strategy(args: dict[str, Any]) -> str:
    """Two flags overrule the strategy."""
    overruling = (name for name in ("no_memory", "memory_seed_raw_attempts") if args[name])
    return str(next(overruling, args["improvement_strategy"]))


def _spend(spend: Spend) -> dict[str, Any]:
    return {
        "calls": spend.calls,
        "tokens": spend.usage.total,
        "estimated": bool(spend.estimated_calls),
        "unreported": bool(spend.unreported),
        "cost_usd": spend.cost_usd,
    }


def comparison_arguments(experiment: Experiment) -> list[str]:
    """Arguments for `ksi` that run the same experiment beside a control with as many tries.

    There are none if a Python program gave the tasks.
    """
    args, options = experiment.settings["args"], all_options()
    if has_tasks_from_python(args):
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
            arguments += _as_arguments(option, value)
    if len(experiment.tasks.by_id) >= _FEWEST_TO_SPLIT and not experiment.tasks.holdouts:
        arguments += ["--holdout-fraction", "0.2"]
    return arguments


def comparison_command(experiment: Experiment) -> str | None:
    arguments = comparison_arguments(experiment)
    return shlex.join(["ksi", *arguments]) if arguments else None


def _as_arguments(option: Option, value: Any) -> Iterator[str]:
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
