"""What `ksi compare` and `ksi lessons test` share: running the arms, and printing the result."""

from __future__ import annotations

from argparse import ArgumentParser
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from ksi.cli.terminal import TYPED, dollars, how_to_go_on, say, say_table, share
from ksi.config import GenerationConfig
from ksi.errors import BudgetExhausted, InputError, RunStopped

if TYPE_CHECKING:
    from ksi.experiments.compare import TaskLoader
    from ksi.report.compare.arms import Arms
    from ksi.report.compare.comparison import Comparison, Pair

SEEDS = 3
_TITLES = {"holdout": "hold-out", "training": "training", "equal_spend": "at equal spend"}


def add_comparison_flags(parser: ArgumentParser, usual_seeds: object = SEEDS) -> None:
    help = f"runs of each arm, each with the next seed (default: {usual_seeds})"
    parser.add_argument("--seeds", type=int, metavar="N", help=help)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run_and_report(
    configs: Mapping[str, GenerationConfig],
    seeds: int,
    tasks_for: TaskLoader,
    report: Callable[[Arms], int],
    resume_flags: Sequence[str],
) -> int:
    """Run the arms and `report` them, also when the cap stops them."""
    from ksi.cli.progress import ProgressDisplay
    from ksi.cli.summary import print_plan
    from ksi.experiments.compare import open_arms, plan_arms, run_arms
    from ksi.report.compare.interval import require_scipy

    if seeds < 1:
        raise InputError(f"--seeds must be at least 1: got {seeds}")
    require_scipy()
    shared, plans = next(iter(configs.values())), plan_arms(configs, tasks_for)
    if shared.dry_run:
        for arm, plan in plans.items():
            say(f"{arm}, for each of {seeds} seeds:" if seeds > 1 else f"{arm}:")
            print_plan(plan)
            say()
        return 0

    def report_so_far() -> int:
        with open_arms(shared.knowledge_db_path, shared.experiment_name) as arms:
            return report({arm: arms.get(arm, []) for arm in configs})

    try:
        run_arms(configs, seeds, tasks_for, ProgressDisplay)
    except (RunStopped, KeyboardInterrupt) as error:
        if isinstance(error, BudgetExhausted):
            report_so_far()
        added = [flag for flag in resume_flags if flag not in TYPED.get()]
        error.add_note(how_to_go_on([*TYPED.get(), *added], error))
        raise
    return report_so_far()


def print_comparison(comparison: Comparison) -> None:
    measures = list(dict.fromkeys(pair.measure for pair in comparison.pairs))
    if comparison.arms:
        say_table(
            ("arm", "runs", *(_TITLES[each] for each in measures), "tokens", "cost"),
            (
                (
                    arm.name,
                    len(arm.experiments),
                    *(share(arm.rates[each].solved, arm.rates[each].scored) for each in measures),
                    f"{arm.tokens:,}",
                    dollars(arm.cost_usd),
                )
                for arm in comparison.arms
            ),
        )
    for measure in measures:
        say()
        say_table(
            (_TITLES[measure], "points", "95% interval", "tasks", "verdict"),
            (_pair_row(pair) for pair in comparison.pairs if pair.measure == measure),
        )
    say()
    if spend := comparison.equal_spend:
        amount = dollars(spend.amount) if spend.unit == "dollars" else f"{spend.amount:,.0f} tokens"
        say(f"Equal spend is what the cheapest arm spent on training: {amount} a run.")
    for each in comparison.notes:
        say(each)


def _pair_row(pair: Pair) -> tuple[str, ...]:
    points = interval = "-"
    if found := pair.difference:
        points = f"{100 * found.mean:+.0f}"
        interval = f"{100 * found.low:+.1f} to {100 * found.high:+.1f}"
    tasks = f"{pair.tasks}" + (f" ({pair.tasks_left_out} left out)" if pair.tasks_left_out else "")
    return f"{pair.first} - {pair.second}", points, interval, tasks, pair.verdict
