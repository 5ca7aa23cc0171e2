"""What one run achieved on each task, and what it had spent by then."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal

from ksi.memory.attempts import Score
from ksi.memory.ledger import Spend
from ksi.memory.steps import seed_package_key
from ksi.memory.store import Experiment
from ksi.memory.tasks import StoredTask
from ksi.report.compare.contrast import COST_UNITS, TaskOutcome
from ksi.tasks.copies import without_copies
from ksi.text import estimate_tokens

Unit = Literal["dollars", "tokens"]
Outcomes = dict[StoredTask, TaskOutcome]


def measured_generation(experiment: Experiment) -> int:
    """The latest generation that tried every hold-out. It may only measure the final lessons."""
    finished = experiment.finished_generations
    holdouts = {task.id for task in experiment.tasks.holdouts}
    graded = {each.task_id for each in experiment.attempts.scores(finished + 1)}
    return finished + 1 if holdouts and holdouts <= graded else finished


def holdout_outcomes(experiment: Experiment, generation: int) -> Outcomes:
    tasks = experiment.tasks.by_id
    scores = experiment.attempts.scores(generation)
    return outcomes_of(experiment, (each for each in scores if tasks[each.task_id].holdout))


def outcomes_of(experiment: Experiment, scores: Iterable[Score]) -> Outcomes:
    """Of tasks that are copies of each other, only the first counts."""
    outcomes, threshold = {}, experiment.solved_threshold
    by_task = {experiment.tasks.by_id[each.task_id]: each for each in scores}
    for task in without_copies(experiment, list(by_task)):
        each = by_task[task]
        package = experiment.steps.get(seed_package_key(each.generation, task.agent_id))
        memory = experiment.database.get_json(package).get("memory_md", "") if package else ""
        outcomes[task] = TaskOutcome(
            score=each.score,
            solved=each.reaches(threshold),
            metrics=experiment.attempts.metrics(each.key),
            memory_tokens=estimate_tokens(memory),
            costs=_costs(each),
        )
    return outcomes


def _costs(attempt: Score) -> dict[str, float]:
    """An unscored attempt has none, since a fault cut it short."""
    figures = (attempt.cost_usd, attempt.tokens, attempt.turns, attempt.seconds)
    costs = {unit: each for unit, each in zip(COST_UNITS, figures, strict=True) if each}
    return {} if attempt.score is None else costs


@dataclass(frozen=True)
class Point:
    """Where a run stood once it had learned from `generations`. Hold-outs' cost is left out.

    The scores are means: of the hold-outs with those lessons, and of each training task's best.
    """

    generations: int
    spent: float
    holdout_score: float | None
    training_score: float | None


@dataclass(frozen=True)
class RunOutcome:
    """A run as it stood after `generations`.

    A hold-out counts with its last attempt, and a training task with its best. `solved_in` has the
    generation that first solved a training task.
    """

    experiment: Experiment
    generations: int
    holdout: Outcomes
    training: Outcomes
    solved_in: dict[str, int]
    unscored: int
    spend: Spend

    @classmethod
    def read(cls, experiment: Experiment, generations: int, *, final: bool = False) -> "RunOutcome":
        """Read a run's outcome. With `final`, its hold-outs are those with the final lessons."""
        measured = generations + 1 if final else generations
        tasks, threshold = experiment.tasks.by_id, experiment.solved_threshold
        scores = [
            each
            for each in experiment.attempts.scores()
            if each.generation <= generations and not tasks[each.task_id].holdout
        ]
        best = {each.task_id: each for each in scores} | experiment.attempts.best(generations)
        solved = [each for each in scores if each.reaches(threshold)]
        holdout = holdout_outcomes(experiment, measured)
        spends = experiment.ledger.with_shared.by("generation")
        training = outcomes_of(experiment, best.values())
        if generations > 1:  # The best of several tries does not tell what a task costs.
            training = {task: replace(each, costs={}) for task, each in training.items()}
        return cls(
            experiment,
            generations,
            holdout,
            training,
            solved_in={each.task_id: each.generation for each in reversed(solved)},
            unscored=sum(each.score is None for each in scores)
            + sum(each.score is None for each in holdout.values()),
            spend=sum((each for n, each in spends.items() if n <= measured), Spend()),
        )

    def curve(self, unit: Unit) -> list[Point]:
        """Empty if some usage was not reported, since the spend is then unknown."""
        if self.spend.unreported > self.spend.cut_short:
            return []
        experiment, spent_after = self.experiment, dict(self._running_spend(unit))
        measured = measured_generation(experiment)
        tasks = len(experiment.tasks.training)
        holdouts = {task.id for task in self.holdout}

        def point(done: int) -> Point:
            tried = experiment.attempts.scores(done + 1) if done < measured else []
            scores = [each.score or 0.0 for each in tried if each.task_id in holdouts]
            best = sum(each.score or 0.0 for each in experiment.attempts.best(done).values())
            return Point(
                generations=done,
                spent=spent_after.get((done, "learning"), 0.0),
                holdout_score=fmean(scores) if scores else None,
                training_score=best / tasks if done and tasks else None,
            )

        return [point(done) for done in range(self.generations + 1)]

    def training_spend(self, unit: Unit) -> float:
        return max((spent for _, spent in self._running_spend(unit)), default=0.0)

    def solved_within(self, limit: float, unit: Unit) -> Outcomes:
        """A training task scores 1 if it was solved before the run had spent more than `limit`."""
        spent_after = dict(self._running_spend(unit))
        outcomes = {}
        for task, best in self.training.items():
            when = self.solved_in.get(task.id)
            solved = when is not None and spent_after[when, task.agent_id] <= limit
            outcomes[task] = TaskOutcome(None if best.score is None else float(solved), solved)
        return outcomes

    def _running_spend(self, unit: Unit) -> Iterator[tuple[tuple[int, str], float]]:
        """The total after each attempt, in the order of the tasks, and after each learning phase.

        Hold-outs only measure the run, so what they cost is left out.
        """
        charges: dict[tuple[int, str], float] = defaultdict(float)
        spends = self.experiment.ledger.with_shared.by_unit()
        for (generation, phase, agent), spend in spends.items():
            key = (generation, agent if phase in ("seed", "attempt", "grade") else "learning")
            charges[key] += spend.priced_usd if unit == "dollars" else spend.usage.total
        agents = [task.agent_id for task in self.experiment.tasks.training]
        spent = 0.0
        for generation in range(1, self.generations + 1):
            for agent in [*agents, "learning"]:
                spent += charges[generation, agent]
                yield (generation, agent), spent
