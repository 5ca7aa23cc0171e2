"""What `--dry-run` reports: the work that a run has before it."""

from collections.abc import Sequence
from dataclasses import dataclass

from ksi.config.settings import GenerationConfig
from ksi.knowledge.limits import PromptLimits
from ksi.llm.chat import ChatModel
from ksi.memory.ledger import Spend
from ksi.memory.steps import generation_key
from ksi.memory.store import Experiment
from ksi.memory.tasks import StoredTask
from ksi.models import TaskSpec
from ksi.orchestrator.services.spending import SpendLimit
from ksi.orchestrator.setup.components import Components
from ksi.orchestrator.setup.forecast import Forecast, forecast_of
from ksi.orchestrator.strategy import holds_forums, memory_policy_of
from ksi.tasks.registry import source_of
from ksi.tasks.selection import Selection


@dataclass(frozen=True)
class Plan:
    """`calls` holds the fewest and the most model calls of each phase in the next generation.

    It leaves out retries and repairs, and takes the strategy to use the built-in phases.
    """

    experiment: str
    config: GenerationConfig
    model: ChatModel | None
    knowledge_model: ChatModel | None
    tasks: int
    holdouts: int
    generations_done: int
    calls: dict[str, tuple[int, int]]
    spend: Spend
    forecast: Forecast | None

    @property
    def generations_left(self) -> int:
        return max(self.config.num_generations - self.generations_done, 0)


def plan_of(
    experiment: Experiment,
    components: Components,
    limits: PromptLimits,
    selection: Selection,
    spend_limit: SpendLimit,
    new: Sequence[StoredTask],
) -> Plan:
    """`new` are tasks that are about to be added."""
    config, tasks = components.config, experiment.tasks.by_id | {task.id: task for task in new}
    holdout_ids = [task.id for task in tasks.values() if task.holdout]
    done = experiment.finished_generations
    training_ids = [task.id for task in tasks.values() if not task.holdout]
    if done:
        training_ids = experiment.steps.get(generation_key(done))["next"] + [it.id for it in new]
    training, holdouts = len(training_ids), len(holdout_ids)
    attempts = training + holdouts
    coming = {*training_ids, *holdout_ids}
    attempted = [(task, tasks[task.id]) for task in selection.tasks if task.id in coming]
    calls = {"attempt": (attempts, _most_calls([task for task, _ in attempted], config))}
    if components.judge:
        calls["grade"] = (attempts, attempts)
    if components.learns:
        authors = training if holds_forums(components.strategy) else 0
        posts = authors * config.cross_task_forum_rounds
        batches = -(-training // limits.fewest_cases)
        # One more call for every batch but the first is room for merging their duplicates.
        distillations = authors + max(2 * batches - 1, 0)
        calls |= {
            "task_forum": (authors * config.per_task_forum_rounds,) * 2,
            "cross_task_forum": (min(posts, authors), posts),
            "distill": (0, distillations if config.distill_enabled else 0),
            "seed": (0, attempts if memory_policy_of(components.strategy).model_chooses else 0),
        }
        if selection.validation:
            calls["validation"] = (0, 2 * _most_calls(selection.validation, config))
    return Plan(
        experiment=experiment.name,
        config=config,
        model=components.model,
        knowledge_model=components.knowledge_model,
        tasks=training,
        holdouts=holdouts,
        generations_done=done,
        calls=calls,
        spend=experiment.ledger.total(),
        forecast=forecast_of(components, attempted, calls, spend_limit),
    )


def _most_calls(tasks: Sequence[TaskSpec], config: GenerationConfig) -> int:
    """For one attempt at each task. An answer without tools is a single call."""
    args = config.to_args()
    environments = (source_of(task).environment(task, args) for task in tasks)
    return sum(1 if each.answer_only else config.max_steps for each in environments)
