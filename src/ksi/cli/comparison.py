"""What `ksi compare` and trials share: running the arms, and printing the result."""

from __future__ import annotations

from argparse import ArgumentParser
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from ksi.cli.terminal import TYPED, dollars, how_to_go_on, say, say_table, share, table_text
from ksi.config import GenerationConfig
from ksi.errors import BudgetExhausted, InputError, RunStopped
from ksi.options import parse_csv

if TYPE_CHECKING:
    from ksi.experiments.compare import TaskLoader
    from ksi.orchestrator.setup.plan import Plan
    from ksi.report.compare.arms import Arms
    from ksi.report.compare.comparison import Arm, Comparison, Measure, Pair
    from ksi.report.compare.wording import Section

SEEDS = 3
_TITLES = {"holdout": "hold-out", "training": "training", "equal_spend": "at equal spend"}


def add_comparison_flags(parser: ArgumentParser, usual_seeds: object = SEEDS) -> None:
    help = f"runs of each arm, each with the next seed (default: {usual_seeds})"
    parser.add_argument("--seeds", type=int, metavar="N", help=help)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_slice_flag(parser: ArgumentParser) -> None:
    help = "split the scores by this column or key of the tasks (comma-separated)"
    parser.add_argument("--by", type=parse_csv, action="extend", metavar="KEY", help=help)


def run_and_report(
    configs: Mapping[str, GenerationConfig],
    seeds: int,
    tasks_for: TaskLoader,
    report: Callable[[Arms], int],
    resume_flags: Sequence[str],
    on_plans: Callable[[Sequence[Plan]], None] = lambda plans: None,
) -> int:
    """Run the arms and `report` them, also when the cap stops them."""
    from ksi.cli.progress import ProgressDisplay
    from ksi.cli.summary import print_plan
    from ksi.experiments.compare import open_arms, plan_arms, run_arms

    if seeds < 1:
        raise InputError(f"--seeds must be at least 1: got {seeds}")
    shared, plans = next(iter(configs.values())), plan_arms(configs, tasks_for)
    on_plans([*plans.values()])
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


def print_comparison(comparison: Comparison, arms: Arms) -> None:
    from ksi.report.compare.comparison import details

    measures = list(dict.fromkeys(pair.measure for pair in comparison.pairs))
    if comparison.arms:
        say_table(
            ("arm", "runs", *(_TITLES[each] for each in measures), "tokens", "cost"),
            (
                (
                    arm.name,
                    len(arm.experiments),
                    *(_rate(arm, each) for each in measures),
                    f"{arm.tokens:,}",
                    dollars(arm.cost_usd),
                )
                for arm in comparison.arms
            ),
        )
    for measure in measures:
        say()
        _print_pairs([pair for pair in comparison.pairs if pair.measure == measure])
    for each in details(comparison, arms):
        say(f"\n{section_text(each)}")
    say()
    if spend := comparison.equal_spend:
        amount = dollars(spend.amount) if spend.unit == "dollars" else f"{spend.amount:,.0f} tokens"
        say(f"Equal spend is what the cheapest arm spent on training: {amount} a run.")
    for note in comparison.notes:
        say(note)


def section_text(section: Section) -> str:
    return "\n".join([section.headline, table_text(section.header, section.rows), *section.lines])


def _rate(arm: Arm, measure: Measure) -> str:
    """The mean score is added where it is not the solve rate over again."""
    rate, mean = arm.rates[measure], arm.mean_scores.get(measure)
    is_the_rate = mean is None or mean == rate.solved / rate.scored
    return share(rate.solved, rate.scored) + ("" if is_the_rate else f", mean {mean:.2f}")


def _print_pairs(pairs: Sequence[Pair]) -> None:
    from ksi.report.compare.wording import amounts, points

    means = [pair.contrast.means for pair in pairs if pair.contrast]
    with_scores = any(each.score != each.solve_rate for each in means)
    columns = ["points", "95% interval", *(["mean score", "95% interval"] if with_scores else [])]

    def row(pair: Pair) -> list[str]:
        figures = ["-"] * len(columns)
        if found := pair.contrast:
            figures = points(found.means.solve_rate.interval) + amounts(found.means.score.interval)
        left_out = f" ({pair.tasks_left_out} left out)" if pair.tasks_left_out else ""
        names = f"{pair.first} - {pair.second}"
        return [names, *figures[: len(columns)], f"{pair.tasks}{left_out}", pair.verdict]

    say_table((_TITLES[pairs[0].measure], *columns, "tasks", "verdict"), map(row, pairs))
