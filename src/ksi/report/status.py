"""Where an experiment stands, as plain JSON."""

from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from ksi.memory.ledger import Spend
from ksi.memory.store import Experiment
from ksi.memory.summary import summarise
from ksi.orchestrator.setup.stored_settings import comparison_command
from ksi.report.compare.outcomes import measured_generation
from ksi.report.verdict import Verdict
from ksi.text.redaction import scrub


def status_of(experiment: Experiment) -> dict[str, Any]:
    with experiment.database.transaction():
        summary, settings = summarise(experiment), experiment.settings
        finished = experiment.finished_generations
        graded_since = len(experiment.attempts.scores(finished + 1))
        is_final = experiment.state == "finished" and measured_generation(experiment) > finished
    updated = datetime.fromtimestamp(experiment.updated_at, UTC)
    return {
        "experiment": experiment.name,
        "state": experiment.state,
        "updated_at": updated.isoformat(timespec="seconds"),
        "model": settings["model"],
        "model_labelled_by": summary.judged_by,
        "strategy": _strategy(settings["args"]),
        "tasks": summary.tasks,
        "holdouts": summary.holdouts,
        "solved": summary.generations[-1].solved if summary.generations else 0,
        "tries": summary.tries,
        "lessons": summary.lessons,
        "generations_planned": settings["args"]["generations"],
        "generations_finished": finished,
        # The generation after the last may only have measured the final lessons.
        "generations_measured": finished + is_final,
        "attempts_in_unfinished_generation": 0 if is_final else graded_since,
        "generations": [asdict(each) for each in summary.generations],
        "spend": _spend(summary.spend),
        "spend_by_phase": {name: _spend(each) for name, each in summary.spend_by_phase.items()},
        "early_stops": summary.early_stops,
        "failed_learning": {n: scrub(reason) for n, reason in summary.failed_learning.items()},
        "dropped_calls": summary.dropped_calls,
        "comparison_command": comparison_command(experiment),
    }


def verdict_json(verdict: Verdict) -> dict[str, Any]:
    return asdict(verdict) | {"regression": verdict.is_regression}


def _strategy(args: dict[str, Any]) -> str:
    """Two flags overrule the strategy."""
    overruling = (name for name in ("no_memory", "memory_seed_raw_attempts") if args[name])
    return str(next(overruling, args["improvement_strategy"]))


def _spend(spend: Spend) -> dict[str, Any]:
    return {
        "calls": spend.calls,
        "tokens": spend.usage.total,
        "estimated": bool(spend.estimated_calls),
        "unreported": bool(spend.unreported),
        "cost_usd": spend.cost_usd,
    }
