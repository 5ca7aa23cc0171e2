"""`ksi export`: writes out what an experiment holds."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ksi.cli.parser import add_experiment_flags
from ksi.cli.terminal import say
from ksi.errors import InputError
from ksi.registry import Lazy

# Flag: its placeholder, its help, its writer, and what the writer counts.
_FORMATS = {
    "--bundle": ("FILE", "lessons, to seed another run", "lessons:write_bundle", "lessons"),
    "--csv": ("FILE", "one row for each attempt", "attempts:write_csv", "attempts"),
    "--submission": ("FILE", "the benchmark's own format", "attempts:write_submission", "tasks"),
}


def add_arguments(parser: ArgumentParser) -> None:
    add_experiment_flags(parser)
    for flag, (metavar, help, _, _) in _FORMATS.items():
        parser.add_argument(flag, dest=flag, type=Path, metavar=metavar, help=help)


def execute(args: Namespace) -> int:
    from ksi.memory.locate import open_experiment

    wanted = {flag: path.expanduser() for flag in _FORMATS if (path := getattr(args, flag))}
    if not wanted:
        raise InputError(f"say what to export, with one or more of {', '.join(_FORMATS)}")
    with open_experiment(args.experiment_name, args.knowledge_db_path) as experiment:
        for flag, path in wanted.items():
            _, _, writer, counted = _FORMATS[flag]
            count = Lazy(f"ksi.report.export.{writer}")(experiment, path)
            say(f"Wrote {path} ({counted}: {count})")
    return 0
