"""An experiment's results for other programs: `--output-json`, and each generation's metrics."""

import json
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

from ksi.files.outputs import replacing
from ksi.memory.attempts import Score
from ksi.memory.ledger import Spend
from ksi.memory.steps import validation_key
from ksi.memory.store import Experiment
from ksi.memory.summary import Summary, summarise
from ksi.models import RETRIES_KEY, TaskTrace

KNOWLEDGE_PHASES = ("task_forum", "cross_task_forum", "distill", "seed")


def write_result_file(experiment: Experiment, path: Path) -> None:
    with replacing(path, private=True) as file:
        file.write("{\n")
        for key, value in _header(experiment).items():
            file.write(f"{json.dumps(key)}: {json.dumps(value)},\n")
        file.write('"traces": [')
        retries = []
        for number, trace in enumerate(experiment.attempts.traces()):
            retries.append(_retries(trace))
            more = {"token_usage": trace.token_usage.to_dict(), "retry_attempts": retries[-1]}
            file.write(f"{',' if number else ''}\n{json.dumps(vars(trace) | more)}")
        file.write(f'\n],\n"total_retry_attempts": {sum(retries)},\n')
        file.write(f'"traces_retried_count": {sum(map(bool, retries))}}}\n')


def _retries(trace: TaskTrace) -> int:
    count = trace.runtime_meta.get(RETRIES_KEY)
    return count if isinstance(count, int) and not trace.runtime_meta.get("carry_forward") else 0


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
        **_agents(experiment, summary),
        "arc_split": _arc_split(experiment),
        "knowledge_phase_health_measured": not settings["args"]["no_memory"],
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


def _agents(experiment: Experiment, summary: Summary) -> dict[str, list[dict[str, Any]]]:
    """Return the result file's lists of agents. Each has one task, and no workstream."""
    assignments, ends = [], []
    for generation in (each.generation for each in summary.generations):
        scores, tasks = experiment.attempts.scores(generation), experiment.tasks.by_id
        agents = [tasks[each.task_id].agent_id for each in scores if each.carried_from is None]
        counts = dict.fromkeys(agents, 1)
        assignments.append({"generation": generation, "counts": counts, "total_tasks": len(scores)})
        if generation <= experiment.finished_generations:
            ends.append({"generation": generation, "workstreams": dict.fromkeys(agents, "")})
    return {"assignments": assignments, "generation_end": ends}


def _arc_split(experiment: Experiment) -> str | None:
    """The name of the folder that holds the puzzles."""
    first_id = next(iter(experiment.tasks.by_id), None)
    given = experiment.settings["args"]["tasks_path"]
    metadata = experiment.tasks.spec(first_id).metadata if first_id else {}
    if not given or "arc_puzzle" not in metadata:
        return None
    path = Path(given)
    return (path.parent if path.suffix.lower() == ".json" else path).name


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


def metrics_of(experiment: Experiment, generation: int) -> dict[str, float]:
    """Return what `on_metrics` gets. Tokens and dollars are totals, and unknowns are left out.

    `train/` and `holdout/` are means of this generation's attempts. `train/` is given only if every
    task had one, and a solved task is not attempted again. `train_best/` has each task's best
    attempt so far, with whatever lessons.
    """
    tasks, spend = experiment.tasks.by_id, experiment.ledger.total()
    scores = [each for each in experiment.attempts.scores() if each.generation <= generation]
    best = {each.task_id: each for each in scores if not tasks[each.task_id].holdout}
    best |= experiment.attempts.best(generation)
    fresh = [each for each in scores if each.generation == generation and not each.carried_from]
    training = [each for each in fresh if each.task_id in best]
    metrics = {
        **_means(experiment, "train", training if len(training) == len(best) else []),
        **_means(experiment, "train_best", list(best.values())),
        **_means(experiment, "holdout", [each for each in fresh if each.task_id not in best]),
        "lessons": len(experiment.lessons.active(generation)),
        "tokens": spend.usage.total,
    }
    return metrics if spend.cost_usd is None else metrics | {"cost_usd": spend.cost_usd}


def _means(experiment: Experiment, prefix: str, scores: list[Score]) -> dict[str, float]:
    values, threshold = defaultdict(list), experiment.solved_threshold
    for each in scores:
        own = {
            "score": each.score or 0.0,
            "solved": float(each.reaches(threshold)),
            "unscored": float(each.score is None),
        }
        named = experiment.attempts.metrics(each.key)
        for name, value in (named | own).items():
            values[f"{prefix}/{name}"].append(value)
    return {name: fmean(each) for name, each in values.items()}
