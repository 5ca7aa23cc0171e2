"""`ksi status`: experiments, their progress and their spend."""

from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ksi.cli.comparison import add_slice_flag
from ksi.cli.parser import add_experiment_flags
from ksi.errors import InputError
from ksi.files.inputs import suggest
from ksi.report.terminal import say, say_json, say_table
from ksi.text import dollars, share

if TYPE_CHECKING:
    from ksi.memory.store import Experiment

_HEADER = (
    "experiment",
    "state",
    "generations",
    "hold-out",
    "mean score",
    "training (best try)",
    "tokens",
    "cost",
)


def add_arguments(parser: ArgumentParser) -> None:
    add_experiment_flags(parser)
    add_slice_flag(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")


def execute(args: Namespace) -> int:
    from ksi.memory.store import open_experiments
    from ksi.report.status import status_of, verdict_json
    from ksi.report.summary import next_step, print_summary
    from ksi.report.verdict import effect_of, run_verdict, verdict_of

    with ExitStack() as stack:
        experiments = stack.enter_context(open_experiments(args.knowledge_db_path))
        if args.experiment_name:
            experiments = _named(args.experiment_name, experiments)
        for each in experiments:  # A live run must not move between one table and the next.
            stack.enter_context(each.database.transaction())
        by, statuses = args.by or (), [status_of(each) for each in experiments]
        for each, status in zip(experiments, statuses, strict=True):
            effect = effect_of(each, by)
            status["effect"] = effect and asdict(effect)
        judge = run_verdict if len(experiments) == 1 else verdict_of
        verdict = judge(experiments[-1], by) if experiments else None
        if args.json:
            say_json({"experiments": statuses, "verdict": verdict and verdict_json(verdict)})
        elif verdict is None:
            say(f"There is no experiment in {Path.cwd()} yet. Start one with `ksi run`.")
        elif len(experiments) > 1:
            say_table(_HEADER, map(_row, statuses))
            say(f"\nThe latest:\n{verdict.text(details=bool(by))}")
        else:
            say_table(_HEADER, map(_row, statuses))
            say()
            print_summary(experiments[0])
            say(f"\n{verdict.text()}")
            if step := next_step(experiments[0], verdict):
                say(f"\n{step}")
    return 0


def _named(name: str, experiments: list["Experiment"]) -> list["Experiment"]:
    """The experiment of this name, or else the runs of such a comparison."""
    found = [each for each in experiments if each.name == name]
    found = found or [each for each in experiments if each.name.startswith(f"{name}.")]
    if not found:
        hint = suggest(name, [each.name for each in experiments])
        raise InputError(f"there is no experiment {name!r}{hint}")
    return found


def _row(status: dict[str, Any]) -> tuple[str, ...]:
    finished, graded = status["generations_finished"], status["attempts_in_unfinished_generation"]
    effect = status["effect"]
    tokens, cost = status["spend"]["tokens"], status["spend"]["cost_usd"]
    whole = [
        it for it in status["generations"] if it["generation"] <= status["generations_measured"]
    ]
    return (
        status["experiment"],
        status["state"],
        f"{finished}/{status['generations_planned']}" + (f" (+{graded} graded)" if graded else ""),
        share(whole[-1]["holdouts_solved"], status["holdouts"]) if whole else "-",
        f"{effect['contrast']['means']['score']['first']:.2f}" if effect else "-",
        share(status["solved"], status["tasks"]),
        f"{tokens:,}" if tokens or cost is not None else "unknown",
        dollars(cost),
    )
