"""`ksi export`: writes out what an experiment holds."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ksi.cli.parser import add_experiment_flags
from ksi.errors import InputError
from ksi.files.outputs import resolved_destination
from ksi.plugins.calling import Lazy
from ksi.report.terminal import say

# Each flag's placeholder, help and writer. A writer returns a few words on what it wrote.
_FORMATS = {
    "--bundle": ("FILE", "lessons, to seed another run", "lessons:write_bundle"),
    "--lessons": ("DIR", "lessons, as files to edit and merge", "lesson_folder:write_lessons"),
    "--skill": ("DIR", "lessons, as an Agent Skill", "lessons:write_skill"),
    "--agents-md": ("FILE", "lessons, as a section of this file", "lessons:write_agents_md"),
    "--csv": ("FILE", "one row for each attempt", "attempts:write_csv"),
    "--solutions": ("DIR", "each task's best attempt", "solutions:write_solutions"),
    "--submission": ("FILE", "the benchmark's own format", "attempts:write_submission"),
}
_SWITCHES = {
    "--all": "keep the lessons that a short skill or section leaves out",
    "--evidence": "give lessons with their quotations, which may hold the data of your tasks",
    "--force": "replace files that you wrote or changed",
}


def add_export_flags(parser: ArgumentParser) -> None:
    add_experiment_flags(parser)
    for flag, (metavar, help, _) in _FORMATS.items():
        parser.add_argument(flag, dest=flag, type=Path, metavar=metavar, help=help)
    for flag, help in _SWITCHES.items():
        parser.add_argument(flag, action="store_true", help=help)


def export_command(args: Namespace) -> int:
    from ksi.report.choosing import open_chosen
    from ksi.report.export import ExportOptions
    from ksi.report.export.destinations import check_destination

    wanted = {flag: path.expanduser() for flag in _FORMATS if (path := getattr(args, flag))}
    if not wanted:
        raise InputError(f"say what to export, with one or more of {', '.join(_FORMATS)}")
    if len(set(map(resolved_destination, wanted.values()))) < len(wanted):
        raise InputError("two exports cannot share one path")
    with open_chosen(args.experiment_name, args.knowledge_db_path) as experiment:
        all_arms = args.experiment_name != experiment.name
        options = ExportOptions(
            force=args.force, evidence=args.evidence, everything=args.all, all_arms=all_arms
        )
        for flag, path in wanted.items():
            if _FORMATS[flag][0] == "FILE":
                check_destination(experiment, path)
        for flag, path in wanted.items():
            write = Lazy(f"ksi.report.export.{_FORMATS[flag][2]}")
            say(f"Wrote {path} ({write(experiment, path, options)})")
    return 0
