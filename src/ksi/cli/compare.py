"""`ksi compare`: runs strategies or agents side by side, or compares experiments that exist."""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ksi.cli.comparison import (
    SEEDS,
    add_comparison_flags,
    run_and_report,
)
from ksi.cli.parser import add_settings, config_from
from ksi.cli.run import checked_tasks, load_tasks
from ksi.cli.starting import with_demo_defaults
from ksi.config.options import parse_csv
from ksi.config.settings import GenerationConfig
from ksi.errors import InputError
from ksi.files.outputs import replacing
from ksi.orchestrator.setup.options import all_options
from ksi.orchestrator.strategy import get_strategy_spec
from ksi.report.terminal import say, say_json
from ksi.runtime.registry import get_runtime_spec

if TYPE_CHECKING:
    from ksi.report.compare.arms import Arms

_STRATEGIES = ("knowledge", "pooled", "retry", "raw_attempts")
_NAME = "compare"
_READING_FLAGS = {"knowledge_db_path", "experiment_name", "output_json", "plugin", "by"}
_ONE_ARM_FLAGS = ("improvement_strategy", "no_memory", "memory_seed_raw_attempts")
_ONE_AGENT_FLAGS = ("runtime", "agent_version")


def add_compare_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help="run nothing, and compare these: experiments, comparisons, or ARM=EXPERIMENT,...",
    )
    parser.add_argument(
        "--strategies",
        type=parse_csv,
        metavar="A,B",
        help=f"the arms to run (default: {','.join(_STRATEGIES)})",
    )
    parser.add_argument(
        "--runtimes",
        type=parse_csv,
        metavar="A,B",
        help="compare agents instead: each is RUNTIME, or RUNTIME=MODEL for a model of its own",
    )
    parser.add_argument(
        "--demo", action="store_const", const=True, help="use the tasks and defaults of ksi demo"
    )
    add_comparison_flags(parser)
    add_settings(parser, without=["add_tasks"], defaults={"experiment_name": _NAME})


def compare_ignores_in_config(args: Namespace) -> set[str]:
    if args.names:
        return {*all_options(), "strategies", "runtimes", "seeds", "demo"} - {
            "knowledge_db_path",
            "by",
        }
    varied = set(_ONE_AGENT_FLAGS) if args.runtimes else {"improvement_strategy"}
    return {"output_json", "experiment_name", *varied}


def compare_command(args: Namespace) -> int:
    from ksi.memory.store import open_experiments
    from ksi.orchestrator.setup.placing import check_result_file
    from ksi.report.compare.arms import arms_named

    flags = {name: value for name, value in vars(args).items() if value is not None}
    names, as_json = flags.pop("names"), flags.pop("json")
    if to_run := sorted(flags.keys() - _READING_FLAGS):
        if names:
            flag = _flag(to_run[0])
            raise InputError(f"{flag} is for running a comparison, and names for reading one")
        return _run({"experiment_name": _NAME} | flags, as_json)
    if "experiment_name" in flags:
        names = [flags["experiment_name"], *names]
    with open_experiments(flags.get("knowledge_db_path")) as experiments:
        arms, output_json = arms_named(names, experiments), flags.get("output_json")
        for each in (each for runs in arms.values() for each in runs) if output_json else ():
            check_result_file(Path(flags["output_json"]).expanduser(), each.settings["args"])
        return _report(arms, as_json, flags.get("by", []), output_json)


def _run(flags: dict[str, Any], as_json: bool) -> int:
    from ksi.experiments.compare import placed
    from ksi.orchestrator.setup.placing import with_store

    arms = _runtime_arms(flags) if "runtimes" in flags else _strategy_arms(flags)
    seeds, demo = flags.pop("seeds", SEEDS), flags.pop("demo", False)
    config = config_from(with_demo_defaults(flags) if demo else flags)
    # A new comparison holds its name from the start, so that a second one gets another.
    with nullcontext(config) if config.resume else with_store(config) as named:
        return _run_arms(placed(named), arms, seeds, as_json)


def _run_arms(
    config: GenerationConfig,
    arms: dict[str, dict[str, Any]],
    seeds: int,
    as_json: bool,
) -> int:
    from ksi.orchestrator.setup.placing import check_destinations

    check_destinations(config, checked_tasks(config))
    configs = {name: replace(config, **changes) for name, changes in arms.items()}
    resume_flags = ["--resume", f"--experiment-name={config.experiment_name}"]

    def report(arms: Arms) -> int:
        status = _report(arms, as_json, config.by, config.output_json)
        if not as_json:
            say(f"Comparison: {config.experiment_name}\nStore:      {config.knowledge_db_path}")
        return status

    return run_and_report(configs, seeds, load_tasks, report, resume_flags)


def _strategy_arms(flags: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Each arm's own settings. Takes the flag that names the arms out of `flags`."""
    if given := [name for name in _ONE_ARM_FLAGS if flags.get(name)]:
        raise InputError(f"{_flag(given[0])} would make all arms alike: use --strategies A,B")
    strategies = [get_strategy_spec(each).name for each in flags.pop("strategies", _STRATEGIES)]
    if len(set(strategies)) < max(len(strategies), 2):
        raise InputError("--strategies needs two or more strategies, each named once")
    return {name: {"improvement_strategy": name} | _without_seeds(name) for name in strategies}


def _without_seeds(strategy: str) -> dict[str, Any]:
    """A control that is given no lessons is given no seed bundle either."""
    from ksi.orchestrator.strategy import make_strategy, memory_policy_of

    if memory_policy_of(make_strategy(strategy)).imported_lessons:
        return {}
    return {"seed_bundle_path": None, "seed_per_task_bundles_path": None}


def _runtime_arms(flags: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Like `_strategy_arms`, for --runtimes."""
    if given := [name for name in ("strategies", *_ONE_AGENT_FLAGS) if flags.get(name)]:
        raise InputError(f"{_flag(given[0])} cannot go with --runtimes, which names the arms")
    named = [each.partition("=") for each in flags.pop("runtimes")]
    models = {get_runtime_spec(name).name: model.strip() for name, _, model in named}
    if len(models) < max(len(named), 2):
        raise InputError("--runtimes needs two or more runtimes, each named once")
    return {
        name: {"runtime": name} | ({"model": model} if model else {})
        for name, model in models.items()
    }


def _report(arms: Arms, as_json: bool, by: list[str], output_json: str | Path | None) -> int:
    from ksi.report.compare.comparison import compare
    from ksi.report.verdict import comparison_verdict

    comparison = compare(arms, by=by)
    if as_json:
        say_json(comparison.to_json())
    else:
        say(comparison_verdict(comparison, arms).text())
    if output_json:
        with replacing(Path(output_json).expanduser(), private=True) as file:
            json.dump(comparison.to_json(), file, indent=2)
    return 0 if comparison.pairs else 1


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
