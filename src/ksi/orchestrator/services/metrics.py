"""A generation's figures as one flat dict, for experiment trackers."""

from collections import defaultdict
from statistics import fmean

from ksi.memory.attempts import Score
from ksi.memory.store import Experiment


def metrics_of(experiment: Experiment, generation: int) -> dict[str, float]:
    """A training task counts with its latest attempt, so that those solved earlier still count.

    Tokens and dollars are totals so far. A figure that is not known is left out.
    """
    tasks, spend = experiment.tasks.by_id, experiment.ledger.total()
    scores = [each for each in experiment.attempts.scores() if each.generation <= generation]
    latest = {each.task_id: each for each in scores}.values()
    metrics = {
        **_means(experiment, "train", [s for s in latest if not tasks[s.task_id].holdout]),
        **_means(experiment, "holdout", [s for s in latest if tasks[s.task_id].holdout]),
        "lessons": len(experiment.lessons.active(generation)),
        "tokens": spend.usage.total,
    }
    return metrics if spend.cost_usd is None else metrics | {"cost_usd": spend.cost_usd}


def _means(experiment: Experiment, prefix: str, scores: list[Score]) -> dict[str, float]:
    values, threshold = defaultdict(list), experiment.solved_threshold
    for each in scores:
        own = {
            "score": each.score or 0.0,
            "solved": float(each.score is not None and each.score >= threshold),
            "unscored": float(each.score is None),
        }
        named = experiment.attempts.metrics(each.generation, each.task_id)
        for name, value in (named | own).items():
            values[f"{prefix}/{name}"].append(value)
    return {name: fmean(each) for name, each in values.items()}
