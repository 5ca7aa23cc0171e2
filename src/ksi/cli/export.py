"""`ksi export`: writes out what an experiment holds."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ksi.cli.parser import add_experiment_flags, add_version_flag
from ksi.errors import InputError
from ksi.experiments.lesson_check import Claims, checked_for_export
from ksi.files.outputs import resolved_destination
from ksi.knowledge.formats.bundle import write_bundle
from ksi.knowledge.formats.folder import write_folder
from ksi.knowledge.formats.instructions import write_section
from ksi.knowledge.formats.skill import write_skill
from ksi.knowledge.formats.sources import record_path
from ksi.knowledge.formats.text import write_text
from ksi.knowledge.versions import ExportOptions
from ksi.report.export import (
    check_destination,
    inputs_of,
    write_csv,
    write_solutions,
    write_submission,
)
from ksi.report.knowledge import open_lessons
from ksi.report.pull_request import PullRequest
from ksi.report.terminal import say

# Each flag's placeholder, help and writer. A writer returns a few words on what it wrote.
_LESSON_FORMATS = {
    "--lessons": ("DIR", "lessons, as files to edit and merge", write_folder),
    "--text": ("FILE", "lessons, as the text that is served", write_text),
    "--agents-md": ("FILE", "lessons, as a section of this file", write_section),
    "--skill": ("DIR", "lessons, as an Agent Skill", write_skill),
    "--bundle": ("FILE", "lessons, to seed another run", write_bundle),
}
_ATTEMPT_FORMATS = {
    "--csv": ("FILE", "one row for each attempt", write_csv),
    "--solutions": ("DIR", "each task's best attempt", write_solutions),
    "--submission": ("FILE", "the benchmark's own format", write_submission),
}
_FORMATS = _LESSON_FORMATS | _ATTEMPT_FORMATS
_SWITCHES = {
    "--no-check": "do not check lessons about a repository against its checkout",
    "--all": "keep the lessons that a text or section leaves out",
    "--evidence": "give lessons with their quotations, which may hold the data of your tasks",
    "--force": "replace files that you wrote or changed, and export lessons that did harm",
}


def add_export_flags(parser: ArgumentParser) -> None:
    add_experiment_flags(parser)
    for flag, (metavar, help, _) in _FORMATS.items():
        parser.add_argument(flag, dest=flag, type=Path, metavar=metavar, help=help)
    help = "with --agents-md: the evidence for its change, as Markdown"
    parser.add_argument("--pull-request", type=Path, metavar="FILE", help=help)
    help = "the checkout to check the lessons against (default: that of the tasks or the export)"
    parser.add_argument("--repo", type=Path, metavar="DIR", help=help)
    add_version_flag(parser)
    parser.add_argument("--step", metavar="NAME", help="with --text: that of one step")
    for flag, help in _SWITCHES.items():
        parser.add_argument(flag, action="store_true", help=help)


def export_command(args: Namespace) -> int:
    wanted = _destinations(args)
    has_lessons = not wanted.keys().isdisjoint(_LESSON_FORMATS)
    source = args.knowledge_db_path
    with open_lessons(source, args.experiment_name, args.lessons_version) as (chosen, experiment):
        if has_lessons:
            chosen.raise_if_objected(force=args.force)
        for flag, path in wanted.items():
            if flag in _ATTEMPT_FORMATS and not experiment:
                raise InputError(f"{flag} needs a store, and {source} holds only lessons")
            if experiment and _FORMATS[flag][0] == "FILE":
                check_destination(experiment, path)
        options = ExportOptions(
            force=args.force,
            evidence=args.evidence,
            everything=args.all,
            step=args.step,
            inputs=inputs_of(experiment) if experiment else {},
            all_arms=args.experiment_name != chosen.experiment,
        )
        request = args.pull_request and PullRequest.begin(experiment, args.pull_request, wanted)
        exports = [path for flag, path in wanted.items() if flag in _LESSON_FORMATS]
        to_check = [] if args.no_check else exports
        checked = checked_for_export(
            experiment or Path(source).expanduser(), chosen, to_check, args.repo
        )
        chosen = checked.version
        for flag, path in wanted.items():
            if flag in _LESSON_FORMATS:
                account = _LESSON_FORMATS[flag][2](chosen, path, options)
            else:
                assert experiment
                account = _ATTEMPT_FORMATS[flag][2](experiment, path, options)
            say(f"Wrote {path}: {account}")
        _write_beside(exports, checked.claims)
        if request:
            request.write(chosen.lessons, options, checked.stale)
            say(f"Wrote {request.path}: the evidence for a pull request")
    if has_lessons and chosen.lessons.cross_task:
        say(chosen.summary)
    return 0


def _write_beside(exports: list[Path], claims: Claims | None) -> None:
    """Write the claims, and name the hidden file that belongs with each export."""
    for path in exports:
        if claims:
            claims.write_beside(path)
        if record_path(path).exists():
            say(f"Wrote {record_path(path)}: where the lessons come from; keep it with {path.name}")


def _destinations(args: Namespace) -> dict[str, Path]:
    wanted = {flag: path.expanduser() for flag in _FORMATS if (path := getattr(args, flag))}
    if not wanted:
        raise InputError(f"say what to export, with one or more of {', '.join(_FORMATS)}")
    if len(set(map(resolved_destination, wanted.values()))) < len(wanted):
        raise InputError("two exports cannot share one path")
    return wanted
