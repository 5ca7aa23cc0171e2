"""`ksi compare`: runs strategies side by side."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace

from ksi.cli.demo import with_demo_defaults
from ksi.cli.parser import add_run_flags, config_from
from ksi.cli.run import load_tasks
from ksi.options import parse_csv

STRATEGIES = ("knowledge", "pooled", "retry", "raw_attempts")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--strategies", type=parse_csv, default=STRATEGIES, metavar="A,B")
    parser.add_argument("--seeds", type=int, default=3, metavar="N")
    parser.add_argument("--demo", action="store_true", help="use the demo's tasks and defaults")
    add_run_flags(parser)


def execute(args: Namespace) -> int:
    from ksi.cli.progress import ProgressDisplay
    from ksi.report.compare.running import placed, run_arms

    flags = {"experiment_name": "compare"} | vars(args)
    strategies, seeds, demo = map(flags.pop, ("strategies", "seeds", "demo"))
    config = placed(config_from(with_demo_defaults(flags) if demo else flags))
    arms = {name: replace(config, improvement_strategy=name) for name in strategies}
    run_arms(arms, seeds, load_tasks, ProgressDisplay)
    return 0
