"""Sets up what a run learns with: its learner, its first lessons and its validation tasks."""

from dataclasses import replace

from ksi.errors import InputError
from ksi.knowledge.bundles import read_bundle, read_per_task_bundles
from ksi.knowledge.learner import Learner, learner_for
from ksi.memory.records import Lesson
from ksi.memory.search import IndexBuilder
from ksi.memory.store import Experiment
from ksi.memory.tasks import StoredTask
from ksi.orchestrator.components import Components
from ksi.orchestrator.strategy import memory_policy_of
from ksi.tasks.selection import Selection

_VALIDATION_TASKS = "validation-tasks"


def learner_of(components: Components, agents_window: int, build_index: IndexBuilder) -> Learner:
    model = components.knowledge_model
    window = model.context_tokens if model else agents_window
    config = components.config
    return learner_for(window, config.learner_context_share, build_index, config.verbatim_examples)


def imported_lessons(components: Components) -> list[Lesson]:
    config = components.config
    if not (config.seed_bundle_path or config.seed_per_task_bundles_path):
        return []
    policy = memory_policy_of(components.strategy)
    obstacles = {
        "--no-memory": config.no_memory,
        "--memory-seed-raw-attempts": config.memory_seed_raw_attempts,
        f"the strategy {config.improvement_strategy}": not policy.imported_lessons,
    }
    if obstacle := next((name for name, holds in obstacles.items() if holds), None):
        raise InputError(
            f"with {obstacle}, no agent would see the seed bundle. To serve it and learn nothing "
            "new, use --improvement-strategy direct --no-distill-enabled"
        )
    if config.seed_bundle_path:
        return read_bundle(config.seed_bundle_path, config.seed_per_task_bundles_path)
    return read_per_task_bundles(config.seed_per_task_bundles_path or "")


def with_validation_held_out(selection: Selection) -> Selection:
    """Validation tasks are checked, described and kept from training just as hold-outs are."""
    return replace(selection, holdout=[*selection.holdout, *selection.validation])


def split_off_validation(
    experiment: Experiment, described: list[StoredTask], selection: Selection
) -> tuple[list[StoredTask], list[StoredTask]]:
    """The experiment's own tasks, and the validation tasks, which a resume may not change."""
    ids = {task.id for task in selection.validation}
    validation = [task for task in described if task.id in ids]
    stored = experiment.steps.get(_VALIDATION_TASKS)
    if stored and stored != _fingerprints(validation):
        raise InputError(
            f"cannot resume {experiment.name!r} with other validation tasks. "
            "Restore them, or start a new experiment"
        )
    return [task for task in described if task.id not in ids], validation


def record_validation(experiment: Experiment, validation: list[StoredTask]) -> None:
    if validation:
        experiment.steps.put(_VALIDATION_TASKS, _fingerprints(validation))


def validation_ids(experiment: Experiment) -> list[str]:
    return [task_id for task_id, _ in experiment.steps.get(_VALIDATION_TASKS) or ()]


def _fingerprints(validation: list[StoredTask]) -> list[list[str]]:
    return [[task.id, task.fingerprint] for task in validation]
