"""The commands that only read an experiment: `ksi status`, `show`, `report` and `mcp`."""

from __future__ import annotations

import json
import os
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from ksi.cli.parser import add_experiment_flags, add_version_flag
from ksi.config.options import parse_csv
from ksi.errors import InputError, MissingExtraError
from ksi.files.inputs import suggest
from ksi.report.terminal import say, say_json, say_table
from ksi.text import dollars, share

if TYPE_CHECKING:
    from ksi.memory.store import Experiment

_REPORTS = Path("runtime_state", "reports")
_STATUS_HEADER = (
    "experiment",
    "state",
    "generations",
    "hold-out",
    "mean score",
    "training (best try)",
    "tokens",
    "cost",
)


def add_status_flags(parser: ArgumentParser) -> None:
    add_experiment_flags(parser)
    _add_slice_flag(parser)
    add_version_flag(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")


def status_command(args: Namespace) -> int:
    from ksi.memory.store import open_experiments
    from ksi.report.lookup import store_of_trial
    from ksi.report.status import status_of, verdict_json
    from ksi.report.summary import next_step, print_summary
    from ksi.report.verdict import effect_of, run_verdict, verdict_of

    with ExitStack() as stack:
        store = args.knowledge_db_path or store_of_trial(args.experiment_name, if_latest=False)
        experiments = stack.enter_context(open_experiments(store))
        if args.experiment_name:
            experiments = _named(args.experiment_name, experiments)
        for each in experiments:  # A live run must not move between one table and the next.
            stack.enter_context(each.database.transaction())
        by, statuses = args.by or (), [status_of(each) for each in experiments]
        for each, status in zip(experiments, statuses, strict=True):
            effect = effect_of(each, by)
            status["effect"] = effect and asdict(effect)
        judge = run_verdict if len(experiments) == 1 else verdict_of
        if args.lessons_version:
            judge = partial(run_verdict, version=args.lessons_version)
        verdict = judge(experiments[-1], by) if experiments else None
        if args.json:
            say_json({"experiments": statuses, "verdict": verdict and verdict_json(verdict)})
        elif verdict is None:
            say(f"There is no experiment in {Path.cwd()} yet. Start one with `ksi run`.")
        elif len(experiments) > 1:
            say_table(_STATUS_HEADER, map(_status_row, statuses))
            say(f"\nThe latest:\n{verdict.text(details=bool(by))}")
        else:
            say_table(_STATUS_HEADER, map(_status_row, statuses))
            say()
            print_summary(experiments[0])
            say(f"\n{verdict.text()}")
            if step := next_step(experiments[0], verdict):
                say(f"\n{step}")
    return 0


def _named(name: str, experiments: list[Experiment]) -> list[Experiment]:
    """The experiment of this name, or else the runs of such a comparison."""
    found = [each for each in experiments if each.name == name]
    found = found or [each for each in experiments if each.name.startswith(f"{name}.")]
    if not found:
        hint = suggest(name, [each.name for each in experiments])
        raise InputError(f"there is no experiment {name!r}{hint}")
    return found


def _status_row(status: dict[str, Any]) -> tuple[str, ...]:
    finished, graded = status["generations_finished"], status["attempts_in_unfinished_generation"]
    effect = status["effect"]
    tokens, cost = status["spend"]["tokens"], status["spend"]["cost_usd"]
    whole = [
        it for it in status["generations"] if it["generation"] <= status["generations_measured"]
    ]
    planned = status["generations_planned"]
    return (
        status["experiment"],
        status["state"],
        f"{finished}/{planned}" + (f" (+{graded} graded)" if graded else "") if planned else "-",
        share(whole[-1]["holdouts_solved"], status["holdouts"]) if whole else "-",
        f"{effect['contrast']['means']['score']['first']:.2f}" if effect else "-",
        share(status["solved"], status["tasks"]) if status["tasks"] else "-",
        f"{tokens:,}" if tokens or cost is not None else "unknown",
        dollars(cost),
    )


def add_show_flags(parser: ArgumentParser) -> None:
    parser.add_argument("task", metavar="TASK", help="the task's id")
    add_experiment_flags(parser)
    parser.add_argument("--generation", type=int, metavar="N", help="only this attempt")
    parser.add_argument("--show-hidden", action="store_true", help="include hidden grader output")
    parser.add_argument("--json", action="store_true", help="print JSON, with every attempt whole")


def show_command(args: Namespace) -> int:
    from ksi.report.lookup import attempts_by_task, open_chosen, store_of_trial
    from ksi.report.views import AttemptViewer

    store = args.knowledge_db_path or store_of_trial(args.experiment_name)
    with open_chosen(args.experiment_name, store) as experiment:
        tasks = experiment.tasks.by_id
        if args.task not in tasks:
            hint = suggest(args.task, tasks)
            raise InputError(f"{experiment.name} has no task {args.task!r}{hint}")
        task, scores = tasks[args.task], attempts_by_task(experiment).get(args.task, [])
        viewer = AttemptViewer(experiment, show_hidden=args.show_hidden)
        attempts = [viewer.view(s) for s in scores if args.generation in (None, s.generation)]
    if not attempts and args.generation is not None:
        made = ", ".join(str(each.generation) for each in scores) or "none"
        raise InputError(f"{task.id} has no attempt in generation {args.generation}; it has {made}")
    if args.json:
        about = {"task_id": task.id, "holdout": task.holdout, "statement": task.statement}
        say_json({**about, "attempts": attempts})
        return 0
    _section(task.id + (" (hold-out)" if task.holdout else ""), task.statement)
    if not attempts:
        say("No attempt has been graded yet.")
        return 0
    say_table(
        ("generation", "outcome", "score", "tokens", "lessons shown"), map(_attempt_row, attempts)
    )
    say(f"\nGeneration {attempts[-1]['generation']}\n")
    _print_attempt(attempts[-1])
    return 0


def _attempt_row(attempt: dict[str, Any]) -> tuple[object, ...]:
    score = "-" if attempt["score"] is None else f"{attempt['score']:g}"
    lessons = len(attempt["lessons_shown"])
    outcome = attempt["outcome"] + (", flagged" if attempt["tampered_files"] else "")
    outcome += f", {attempt['stop_reason'].replace('_', ' ')}" if attempt["stop_reason"] else ""
    return attempt["generation"], outcome, score, f"{attempt['tokens']:,}", lessons


def _print_attempt(attempt: dict[str, Any]) -> None:
    _section("Lessons shown", " ".join(attempt["lessons_shown"]))
    for step in attempt["transcript"]:
        if step["type"] == "tool_call":
            _section(f"Tool {step['tool']}", "\n".join(step["input"].values()) or "(no input)")
            _section("Printed", step["output"])
        elif step["type"] == "send_back":
            _section("Sent back", step.get("text", "(hidden; see --show-hidden)"))
        elif step["type"] == "user_message":
            _section("Told", step["text"])
        elif step["text"] != attempt["answer"]:
            _section("Agent", step["text"])
    _section("Last message" if attempt["ended_early"] else "Answer", attempt["answer"])
    _section("Ended early", attempt["ended_early"])
    _section("Patch", attempt["patch"])
    _section("Grade", ", ".join(f"{key} {value}" for key, value in attempt["facts"].items()))
    _section(
        "Flagged: it changed files that decide the grade", "\n".join(attempt["tampered_files"])
    )
    _section("Feedback", attempt["feedback"] or attempt["hint"])
    _section("Error", attempt["error"])
    if "hidden" in attempt:
        _section("Hidden", json.dumps(attempt["hidden"], indent=2, ensure_ascii=False))


def _section(title: str, text: str | None) -> None:
    if text:
        say(f"{title}\n{indent(text.rstrip(), '    ')}\n")


def add_report_flags(parser: ArgumentParser) -> None:
    add_experiment_flags(parser)
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help=f"where (default: in {_REPORTS})"
    )
    parser.add_argument(
        "--control",
        action="append",
        default=[],
        metavar="NAME",
        help="draw this experiment's curves too; a store's path works as well (repeatable)",
    )
    _add_slice_flag(parser)
    add_version_flag(parser)
    parser.add_argument("--show-hidden", action="store_true", help="include hidden grader output")
    parser.add_argument("--force", action="store_true", help="replace a file that is no report")


def report_command(args: Namespace) -> int:
    from ksi.files.outputs import check_own
    from ksi.memory.store import hide_from_git
    from ksi.report.compare.arms import controls_of
    from ksi.report.export import check_destination
    from ksi.report.html.page import write_report
    from ksi.report.lookup import open_chosen, store_of_trial

    with ExitStack() as stack:
        store = args.knowledge_db_path
        own = store or store_of_trial(args.experiment_name)
        experiment = stack.enter_context(open_chosen(args.experiment_name, own))
        controls = controls_of(experiment)
        for given in args.control:
            where = (None, given) if _is_file(given) else (given, store)
            control = stack.enter_context(open_chosen(*where))
            controls[control.name] = control
        path = args.output or _REPORTS / f"{quote(experiment.name, safe='')}_report.html"
        for each in (experiment, *controls.values()):
            check_destination(each, path.expanduser())
        check_own(path.expanduser(), "report", force=args.force)
        write_report(
            experiment,
            path.expanduser(),
            controls,
            show_hidden=args.show_hidden,
            by=args.by or (),
            version=args.lessons_version,
        )
    if not args.output:
        hide_from_git(_REPORTS)
    say(f"Wrote {path}" + (", with hidden grader output" if args.show_hidden else ""))
    return 0


def _is_file(path: str) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (Path's raises on a name that is too long)


def add_mcp_flags(parser: ArgumentParser) -> None:
    add_experiment_flags(parser)
    help = "give lessons with their quotations, which may hold the data of your tasks"
    parser.add_argument("--evidence", action="store_true", help=help)
    add_version_flag(parser)
    parser.add_argument("--force", action="store_true", help="serve lessons that did harm")


def mcp_command(args: Namespace) -> int:
    from ksi.report.knowledge import load_knowledge

    try:
        from ksi.report.mcp_server import server_for
    except ImportError as error:  # Also if `mcp` is installed, but older than the extra's.
        raise MissingExtraError.needed_by("ksi mcp", "mcp") from error

    knowledge = load_knowledge(
        args.knowledge_db_path,
        experiment=args.experiment_name,
        version=args.lessons_version,
        evidence=args.evidence,
        force=args.force,
    )
    server_for(knowledge).run("stdio")
    return 0


def _add_slice_flag(parser: ArgumentParser) -> None:
    help = "also give results for each value of these columns or keys"
    parser.add_argument("--by", type=parse_csv, action="extend", metavar="A,B", help=help)
