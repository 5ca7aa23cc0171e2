"""What one run achieved on each task, and what it had spent by then."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from ksi.memory.ledger import Spend
from ksi.memory.store import Experiment
from ksi.memory.tasks import StoredTask

Unit = Literal["dollars", "tokens"]


@dataclass(frozen=True)
class RunOutcome:
    """A run as it stood after `generations`.

    `solved_in` has each task that could be scored, and the generation that solved it, if any.
    For a hold-out, only the last generation counts.
    """

    experiment: Experiment
    generations: int
    solved_in: dict[StoredTask, int | None]
    unscored: int
    spend: Spend

    @classmethod
    def read(cls, experiment: Experiment, generations: int) -> "RunOutcome":
        tasks, threshold = experiment.tasks.by_id, experiment.solved_threshold
        solved_in: dict[StoredTask, int | None] = {}
        unscored = 0
        for each in experiment.attempts.scores():
            task = tasks[each.task_id]
            if each.generation > generations or (task.holdout and each.generation < generations):
                continue
            if each.score is None:
                unscored += 1
            elif not solved_in.get(task):
                solved_in[task] = each.generation if each.score >= threshold else None
        spends = experiment.ledger.by("generation")
        spend = sum((each for number, each in spends.items() if number <= generations), Spend())
        return cls(experiment, generations, solved_in, unscored, spend)

    def solved(self, *, holdout: bool) -> dict[StoredTask, bool]:
        return {t: bool(when) for t, when in self.solved_in.items() if t.holdout == holdout}

    def training_spend(self, unit: Unit) -> float:
        return max((spent for _, spent in self._running_spend(unit)), default=0.0)

    def solved_within(self, limit: float, unit: Unit) -> dict[StoredTask, bool]:
        """Which training tasks were solved before the run had spent more than `limit`."""
        spent_after = dict(self._running_spend(unit))
        return {
            task: when is not None and spent_after[when, task.agent_id] <= limit
            for task, when in self.solved_in.items()
            if not task.holdout
        }

    def _running_spend(self, unit: Unit) -> Iterator[tuple[tuple[int, str], float]]:
        """The total after each attempt, in the order of the tasks, and after each learning phase.

        Hold-outs only measure the run, so what they cost is left out.
        """
        charges: dict[tuple[int, str], float] = defaultdict(float)
        for (generation, phase, agent), spend in self.experiment.ledger.by_unit().items():
            key = (generation, agent if phase in ("seed", "attempt") else "learning")
            charges[key] += spend.priced_usd if unit == "dollars" else spend.usage.total
        agents = [t.agent_id for t in self.experiment.tasks.by_id.values() if not t.holdout]
        spent = 0.0
        for generation in range(1, self.generations + 1):
            for agent in [*agents, "learning"]:
                spent += charges[generation, agent]
                yield (generation, agent), spent
