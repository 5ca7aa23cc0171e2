"""What `ksi compare` and trials share: running the arms, and printing the result."""

from __future__ import annotations

from argparse import ArgumentParser
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from ksi.config.settings import GenerationConfig
from ksi.errors import BudgetExhausted, InputError, RunStopped
from ksi.report.terminal import TYPED, how_to_go_on, say

if TYPE_CHECKING:
    from ksi.experiments.compare import TaskLoader
    from ksi.orchestrator.setup.plan import Plan
    from ksi.report.compare.arms import Arms

SEEDS = 3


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
    on_plans: Callable[[Sequence[Plan]], None] = lambda plans: None,
) -> int:
    """Run the arms and `report` them, also when the cap stops them."""
    from ksi.experiments.compare import open_arms, plan_arms, run_arms
    from ksi.report.summary import print_plan
    from ksi.report.terminal import ProgressDisplay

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
