"""`ksi status`: experiments, their progress and their spend."""

from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ksi.cli.comparison import add_slice_flag, section_text
from ksi.cli.parser import add_experiment_flags
from ksi.errors import InputError
from ksi.files.inputs import suggest
from ksi.report.terminal import say, say_json, say_table
from ksi.text import dollars, share

if TYPE_CHECKING:
    from ksi.memory.store import Experiment
    from ksi.report.compare.effect import Effect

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
    from ksi.report.compare.effect import effect_of
    from ksi.report.status import status_of

    with ExitStack() as stack:
        experiments = stack.enter_context(open_experiments(args.knowledge_db_path))
        if args.experiment_name:
            experiments = _named(args.experiment_name, experiments)
        for each in experiments:  # A live run must not move between one table and the next.
            stack.enter_context(each.database.transaction())
        statuses = [status_of(each) for each in experiments]
        effects = [effect_of(each, args.by or ()) for each in experiments]
        for status, effect in zip(statuses, effects, strict=True):
            status["effect"] = effect and asdict(effect)
        if args.json:
            say_json({"experiments": statuses})
        elif not statuses:
            say(f"There is no experiment in {Path.cwd()} yet. Start one with `ksi run`.")
        else:
            say_table(_HEADER, map(_row, statuses))
            if len(experiments) == 1:
                _print_details(experiments[0])
            if len(experiments) == 1 or args.by:
                _print_effects(experiments, effects)
    return 0


def _named(name: str, experiments: list["Experiment"]) -> list["Experiment"]:
    """The experiment of this name, or else the runs of such a comparison."""
    found = [each for each in experiments if each.name == name]
    found = found or [each for each in experiments if each.name.startswith(f"{name}.")]
    if not found:
        hint = suggest(name, [each.name for each in experiments])
        raise InputError(f"there is no experiment {name!r}{hint}")
    return found


def _print_details(experiment: "Experiment") -> None:
    from ksi.memory.summary import summarise
    from ksi.orchestrator.setup.stored_settings import comparison_arguments
    from ksi.report.summary import print_summary

    say()
    if experiment.settings["args"]["no_memory"]:
        say("Memory was off (--no-memory).\n")
    print_summary(summarise(experiment), comparison_arguments(experiment))


def _print_effects(experiments: list["Experiment"], effects: list["Effect | None"]) -> None:
    from ksi.report.compare.wording import effect_section

    for experiment, effect in zip(experiments, effects, strict=True):
        if effect and effect.had_memory:
            say(f"\n{experiment.name}, generation {effect.generation} against generation 1")
            say(section_text(effect_section(effect, experiment)))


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
