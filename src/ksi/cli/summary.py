"""The summary that closes a run."""

from pathlib import Path

from ksi.cli.terminal import dollars, say, say_table, share
from ksi.memory.ledger import Spend
from ksi.orchestrator.summary import Summary


def print_summary(summary: Summary, output_json: str | Path | None = None) -> None:
    say_table(
        ("generation", "solved so far", "hold-out" if summary.holdouts else ""),
        (
            (
                each.generation,
                _rate(each.solved, summary.tasks, each.unscored),
                _rate(each.holdouts_solved, summary.holdouts, each.holdouts_unscored),
            )
            for each in summary.generations
        ),
    )
    say()
    spends = [*summary.spend_by_phase.items(), ("total", summary.spend)]
    say_table(("phase", "calls", "tokens", "cost"), (_spend_row(*each) for each in spends))
    say()
    if summary.dropped_calls:
        say(f"Dropped:    {summary.dropped_calls} unusable knowledge replies")
    say(f"Experiment: {summary.experiment}, with {summary.lessons} lessons")
    say(f"Store:      {summary.store_path}")
    if output_json:
        say(f"Results:    {output_json}")


def _rate(solved: int, total: int, unscored: int) -> str:
    if not total:
        return ""
    return share(solved, total) + (f", {unscored} unscored" if unscored else "")


def _spend_row(phase: str, spend: Spend) -> tuple[str, int, str, str]:
    tokens = f"{spend.usage.total:,}" + (" (partly estimated)" if spend.estimated_calls else "")
    return phase.replace("_", " "), spend.calls, tokens, dollars(spend.cost_usd)
