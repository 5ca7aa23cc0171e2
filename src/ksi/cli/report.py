"""`ksi report`: writes an experiment as one HTML page."""

import os
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote

from ksi.cli.comparison import add_slice_flag
from ksi.cli.parser import add_experiment_flags
from ksi.report.terminal import say


def add_arguments(parser: ArgumentParser) -> None:
    add_experiment_flags(parser)
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="where (default: NAME_report.html)"
    )
    parser.add_argument(
        "--control",
        action="append",
        default=[],
        metavar="NAME",
        help="draw this experiment's curves too; a store's path works as well (repeatable)",
    )
    add_slice_flag(parser)
    parser.add_argument("--show-hidden", action="store_true", help="include hidden grader output")
    parser.add_argument("--force", action="store_true", help="replace a file that is no report")


def execute(args: Namespace) -> int:
    from ksi.report.choosing import open_chosen
    from ksi.report.compare.arms import controls_of
    from ksi.report.export.destinations import check_destination, check_own
    from ksi.report.html.page import write_report

    with ExitStack() as stack:
        store = args.knowledge_db_path
        experiment = stack.enter_context(open_chosen(args.experiment_name, store))
        controls = controls_of(experiment)
        for given in args.control:
            where = (None, given) if _is_file(given) else (given, store)
            control = stack.enter_context(open_chosen(*where))
            controls[control.name] = control
        path = args.output or Path(f"{quote(experiment.name, safe='')}_report.html")
        for each in (experiment, *controls.values()):
            check_destination(each, path.expanduser())
        check_own(path.expanduser(), "report", force=args.force)
        write_report(
            experiment, path.expanduser(), controls, show_hidden=args.show_hidden, by=args.by or ()
        )
    say(f"Wrote {path}" + (", with hidden grader output" if args.show_hidden else ""))
    return 0


def _is_file(path: str) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (Path's raises on a name that is too long)
