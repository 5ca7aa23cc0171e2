"""An experiment's outcome, computed from the store."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from ksi.memory.attempts import Score
from ksi.memory.ledger import Spend
from ksi.memory.steps import ADDED_TASKS
from ksi.memory.store import Experiment


@dataclass(frozen=True)
class GenerationSummary:
    """`solved` counts those solved so far of the training `tasks` that the run had by then.

    The other counts are this generation's.
    """

    generation: int
    tasks: int
    solved: int
    unscored: int
    holdouts_solved: int
    holdouts_unscored: int
    holdouts_waiting: int


@dataclass(frozen=True)
class Summary:
    """`fault` is set if faults left every attempt unscored.

    `tries` is the most that a training task had. Later generations tried only the hold-outs.
    `early_stops` counts attempts by their `stop_reason`. `failed_learning` has the commonest
    reason for each generation in which knowledge calls failed and no lesson changed.
    """

    experiment: str
    store_path: Path
    tasks: int
    holdouts: int
    generations: list[GenerationSummary]
    tries: int
    lessons: int
    spend: Spend
    spend_by_phase: dict[str, Spend]
    dropped_calls: int
    early_stops: dict[str, int]
    failed_learning: dict[int, str]
    fault: str | None
    judged_by: str | None


def summarise(experiment: Experiment) -> Summary:
    holdouts = {task.id for task in experiment.tasks.holdouts}
    scores = experiment.attempts.scores()
    faults = (each.error for each in scores if each.error)
    tries = Counter(each.task_id for each in scores if each.task_id not in holdouts)
    return Summary(
        experiment=experiment.name,
        store_path=experiment.database.path,
        tasks=len(experiment.tasks.training),
        holdouts=len(holdouts),
        generations=_by_generation(experiment, scores, holdouts),
        tries=max(tries.values(), default=0),
        lessons=len(experiment.lessons.active()),
        spend=experiment.ledger.total(),
        spend_by_phase=experiment.ledger.by("phase"),
        dropped_calls=sum(experiment.steps.dropped_counts().values()),
        early_stops=experiment.attempts.early_stops(),
        failed_learning=_failed_learning(experiment),
        fault=next(faults, None) if all(each.score is None for each in scores) else None,
        judged_by=experiment.settings.get("judged_by"),
    )


def model_labelled(judged_by: str) -> str:
    """What stands beside scores that a model gave."""
    return f"The scores are model-labelled: {judged_by} gave them, and no test has checked them."


def _failed_learning(experiment: Experiment) -> dict[int, str]:
    reasons = experiment.steps.commonest_drop_reasons()
    histories = experiment.lessons.histories().values() if reasons else ()
    fruitful = {version.generation for history in histories for version in history}
    return {number: reason for number, reason in reasons.items() if number not in fruitful}


def _by_generation(
    experiment: Experiment, scores: list[Score], holdouts: set[str]
) -> list[GenerationSummary]:
    threshold, training = experiment.solved_threshold, len(experiment.tasks.training)
    added_in = (experiment.steps.get(ADDED_TASKS) or {}).values()
    grouped: dict[int, list[Score]] = defaultdict(list)
    for each in scores:
        grouped[each.generation].append(each)
    solved_so_far: set[str] = set()
    summaries = []
    for generation, group in grouped.items():
        solved = {each.task_id for each in group if each.reaches(threshold)}
        unscored = {each.task_id for each in group if each.score is None}
        solved_so_far |= solved - holdouts
        summaries.append(
            GenerationSummary(
                generation=generation,
                tasks=training - sum(first > generation for first in added_in),
                solved=len(solved_so_far),
                unscored=len(unscored - holdouts),
                holdouts_solved=len(solved & holdouts),
                holdouts_unscored=len(unscored & holdouts),
                holdouts_waiting=len(holdouts - {each.task_id for each in group}),
            )
        )
    return summaries
