"""`ksi export`: writes out what an experiment holds."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ksi.calling import Lazy
from ksi.cli.parser import add_experiment_flags
from ksi.cli.terminal import say
from ksi.errors import InputError

# Each flag's placeholder, help and writer. A writer returns a few words on what it wrote.
_FORMATS = {
    "--bundle": ("FILE", "lessons, to seed another run", "lessons:write_bundle"),
    "--skill": ("DIR", "lessons, as an Agent Skill", "lessons:write_skill"),
    "--agents-md": ("FILE", "lessons, as a section of this file", "lessons:write_agents_md"),
    "--csv": ("FILE", "one row for each attempt", "attempts:write_csv"),
    "--solutions": ("DIR", "each task's best attempt", "solutions:write_solutions"),
    "--submission": ("FILE", "the benchmark's own format", "attempts:write_submission"),
}


def add_arguments(parser: ArgumentParser) -> None:
    add_experiment_flags(parser)
    for flag, (metavar, help, _) in _FORMATS.items():
        parser.add_argument(flag, dest=flag, type=Path, metavar=metavar, help=help)


def execute(args: Namespace) -> int:
    from ksi.report.choosing import open_chosen
    from ksi.report.reading import check_export_paths

    wanted = {flag: path.expanduser() for flag in _FORMATS if (path := getattr(args, flag))}
    if not wanted:
        raise InputError(f"say what to export, with one or more of {', '.join(_FORMATS)}")
    with open_chosen(args.experiment_name, args.knowledge_db_path) as experiment:
        check_export_paths(experiment, *wanted.values())
        for flag, path in wanted.items():
            write = Lazy(f"ksi.report.export.{_FORMATS[flag][2]}")
            say(f"Wrote {path} ({write(experiment, path)})")
    return 0
