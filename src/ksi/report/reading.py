"""Questions about a stored experiment that several commands ask."""

from collections import defaultdict
from typing import Literal

from ksi.memory.attempts import Score
from ksi.memory.store import Experiment
from ksi.memory.tasks import stored_tree
from ksi.models import TaskSpec
from ksi.workspace.trees import Tree, apply

Outcome = Literal["solved", "partial", "failed", "unscored"]


def outcome_of(score: float | None, solved_threshold: float) -> Outcome:
    if score is None:
        return "unscored"
    return "solved" if score >= solved_threshold else "partial" if score > 0 else "failed"


def attempts_by_task(experiment: Experiment) -> dict[str, list[Score]]:
    """The graded attempts that were really made, without the rows that repeat a solution."""
    found: dict[str, list[Score]] = defaultdict(list)
    for each in experiment.attempts.scores():
        if each.carried_from is None:
            found[each.task_id].append(each)
    return dict(found)


def best_attempts(experiment: Experiment) -> dict[str, Score]:
    """Each attempted task's earliest best attempt, or its latest if none was scored."""

    def best(attempts: list[Score]) -> Score:
        scored = [each for each in attempts if each.score is not None]
        return max(scored, key=lambda each: each.score or 0.0, default=attempts[-1])

    return {task_id: best(each) for task_id, each in attempts_by_task(experiment).items()}


def trees_of(experiment: Experiment, score: Score) -> tuple[Tree, Tree]:
    """The task's files before and after the attempt."""
    change = experiment.attempts.change(score.key)
    before = stored_tree(experiment.database, experiment.tasks.by_id[score.task_id])
    return before, apply(before, change)


def task_spec(experiment: Experiment, task_id: str) -> TaskSpec:
    """The whole task, hidden parts included."""
    return TaskSpec(**experiment.database.get_json(experiment.tasks.by_id[task_id].spec))
