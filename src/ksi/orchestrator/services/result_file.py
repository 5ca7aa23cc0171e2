"""Writes `--output-json`, one trace at a time, so that memory does not grow with the run."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ksi.memory.ledger import Spend
from ksi.memory.steps import validation_key
from ksi.memory.store import Experiment
from ksi.orchestrator.services.summary import Summary, summarise
from ksi.outputs import replacing

KNOWLEDGE_PHASES = ("task_forum", "cross_task_forum", "distill", "seed")


def write_result_file(experiment: Experiment, path: Path) -> None:
    with replacing(path, private=True) as file:
        file.write("{\n")
        for key, value in _header(experiment).items():
            file.write(f"{json.dumps(key)}: {json.dumps(value)},\n")
        file.write('"traces": [')
        for number, trace in enumerate(experiment.attempts.traces()):
            record = {**vars(trace), "token_usage": trace.token_usage.to_dict()}
            file.write(f"{',' if number else ''}\n{json.dumps(record)}")
        file.write("\n]}\n")


def _header(experiment: Experiment) -> dict[str, Any]:
    summary, settings, ledger = summarise(experiment), experiment.settings, experiment.ledger
    dropped = experiment.steps.dropped_counts()
    return {
        "args": settings["args"],
        "run_complete": experiment.state == "finished",
        "resolved_model": settings["model"],
        "scoring_mode": settings["evaluator"],
        "model_labelled_by": summary.judged_by,
        "code_commit": settings["code_commit"],
        "task_map": settings["task_map"],
        "setting_changes": settings["changes"],
        "num_tasks": summary.tasks,
        "num_traces": len(experiment.attempts.scores()),
        "generations": [asdict(each) for each in summary.generations],
        "holdout_solve_rate_by_generation": _holdout_rates(summary),
        "knowledge_phase_health": {
            each.generation: {
                f"{phase}_failures": dropped.get((each.generation, phase), 0)
                for phase in KNOWLEDGE_PHASES
            }
            for each in summary.generations
        },
        "lesson_validation": {
            each.generation: outcome
            for each in summary.generations
            if (outcome := experiment.steps.get(validation_key(each.generation)))
        },
        "token_usage_total": summary.spend.usage.total,
        "token_usage_breakdown": {
            "total": summary.spend.usage.to_dict(),
            "by_agent": _usages(ledger.by("agent_id")),
            "by_generation": _usages(ledger.by("generation")),
            "by_phase": _usages(summary.spend_by_phase),
            "by_model": _usages(ledger.by("model")),
            "estimated_calls": summary.spend.estimated_calls,
        },
        "cost_usd": summary.spend.cost_usd,
        "cost_usd_by_model": {name: each.cost_usd for name, each in ledger.by("model").items()},
        "cost_usd_by_phase": {name: each.cost_usd for name, each in summary.spend_by_phase.items()},
    }


def _holdout_rates(summary: Summary) -> dict[int, dict[str, float]]:
    return {
        each.generation: {
            "solved": each.holdouts_solved,
            "total": summary.holdouts,
            "rate": each.holdouts_solved / summary.holdouts,
        }
        for each in summary.generations
        if summary.holdouts
    }


def _usages(spends: dict[Any, Spend]) -> dict[Any, dict[str, int]]:
    return {key: spend.usage.to_dict() for key, spend in spends.items()}
