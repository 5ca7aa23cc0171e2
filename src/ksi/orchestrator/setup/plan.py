"""What `--dry-run` reports: the work that a run has before it."""

from dataclasses import dataclass

from ksi.knowledge.limits import PromptLimits
from ksi.memory.ledger import Spend
from ksi.memory.steps import generation_key
from ksi.memory.store import Experiment
from ksi.orchestrator.setup.components import Components
from ksi.orchestrator.strategy import DirectStrategy


@dataclass(frozen=True)
class Plan:
    """`calls` holds the fewest and the most model calls of each phase in the next generation.

    It leaves out retries and repairs, and takes the strategy to use the built-in phases.
    """

    experiment: str
    model: str | None
    evaluator: str | None
    tasks: int
    holdouts: int
    generations_done: int
    generations: int
    calls: dict[str, tuple[int, int]]
    spend: Spend


def plan_of(
    experiment: Experiment, components: Components, limits: PromptLimits, validation_tasks: int = 0
) -> Plan:
    config, tasks = components.config, experiment.tasks.by_id
    holdouts = sum(task.holdout for task in tasks.values())
    done = experiment.finished_generations
    training = len(tasks) - holdouts
    if done:
        training = len(experiment.steps.get(generation_key(done))["next"])
    attempts = training + holdouts
    calls = {"attempt": (attempts, attempts * config.max_steps)}
    if components.learns:
        authors = 0 if isinstance(components.strategy, DirectStrategy) else training
        posts = authors * config.cross_task_forum_rounds
        batches = -(-training // limits.fewest_cases)
        # One more call for every batch but the first is room for merging their duplicates.
        distillations = authors + max(2 * batches - 1, 0)
        calls |= {
            "task_forum": (authors * config.per_task_forum_rounds,) * 2,
            "cross_task_forum": (min(posts, authors), posts),
            "distill": (0, distillations if config.distill_enabled else 0),
            "seed": (0, attempts),
        }
        if validation_tasks:
            calls["validation"] = (0, 2 * validation_tasks * config.max_steps)
    return Plan(
        experiment=experiment.name,
        model=components.model.name if components.model else None,
        evaluator=config.evaluator,
        tasks=training,
        holdouts=holdouts,
        generations_done=done,
        generations=config.num_generations,
        calls=calls,
        spend=experiment.ledger.total(),
    )
