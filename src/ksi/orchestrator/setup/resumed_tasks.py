"""The tasks of a resumed run: those it began with, as they were, and any from `--add-tasks`."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from ksi.config.settings import GenerationConfig
from ksi.errors import InputError
from ksi.memory.steps import ADDED_TASKS, KEPT_FORM, generation_key, seeded_key
from ksi.memory.store import Experiment
from ksi.memory.tasks import StoredTask
from ksi.models import AS_WRITTEN_KEY, TaskSpec
from ksi.orchestrator.setup.holdouts import validation_ids
from ksi.tasks.selection import HOLDOUT_KEY, Selection, select_tasks
from ksi.tasks.table_columns import LABELS
from ksi.text import counted

log = logging.getLogger(__name__)


def selection_for(
    tasks: Sequence[TaskSpec], config: GenerationConfig, earlier: Experiment | None
) -> Selection:
    """Return the tasks of a new run, or of one that resumes the experiment `earlier`."""
    if not tasks:
        return Selection([], [])
    if earlier:
        return _selection_of(earlier, _in_kept_form(earlier, tasks), config)
    return select_tasks(tasks, config)


def _in_kept_form(experiment: Experiment, tasks: Sequence[TaskSpec]) -> Sequence[TaskSpec]:
    """Word the tasks as the experiment began, or a better prompt would be credited to lessons."""
    if not (form := experiment.steps.get(KEPT_FORM)):
        return tasks
    if form["as_written"]:
        log.warning(
            "%r keeps the prompts that it began with; a new run gets today's", experiment.name
        )

    def kept(task: TaskSpec) -> TaskSpec:
        written = task.metadata.get(AS_WRITTEN_KEY)
        if written and written == form["as_written"].get(task.id):
            return experiment.tasks.spec(task.id)
        metadata = {key: it for key, it in task.metadata.items() if key not in form["without"]}
        return replace(task, metadata=metadata)

    return list(map(kept, tasks))


def _selection_of(
    experiment: Experiment, tasks: Sequence[TaskSpec], config: GenerationConfig
) -> Selection:
    """Split the tasks as the store has them, since with added tasks a fraction draws others."""
    chosen = select_tasks(tasks, config)
    if not (config.add_tasks or experiment.steps.has(ADDED_TASKS)):
        return chosen
    by_id, stored = {task.id: task for task in tasks}, experiment.tasks.by_id
    validation = validation_ids(experiment)
    known = {*stored, *validation}
    new = [
        task
        for task in (*chosen.tasks, *chosen.validation)
        if task.id not in known and not task.metadata.get(HOLDOUT_KEY)
    ]
    present = [task for task in stored.values() if task.id in by_id]
    first_id = next(iter(stored))
    for task_id in known & by_id.keys():
        if LABELS in by_id[task_id].metadata:
            earlier = experiment.tasks.spec(task_id if task_id in stored else first_id).metadata
            by_id[task_id] = _with_labels(by_id[task_id], earlier.get(LABELS))
    return replace(
        chosen,
        training=[*(by_id[task.id] for task in present if not task.holdout), *new],
        holdout=[by_id[task.id] for task in present if task.holdout],
        validation=[by_id[each] for each in validation if each in by_id],
    )


def _with_labels(task: TaskSpec, labels: list[str] | None) -> TaskSpec:
    """A table's row as it was before later rows brought new labels, which its prompt may list."""
    if labels is None:
        return task
    prompt = task.prompt.replace(", ".join(task.metadata[LABELS]), ", ".join(labels))
    return replace(task, prompt=prompt, metadata=task.metadata | {LABELS: labels})


def renumbered(
    experiment: Experiment, new: Sequence[StoredTask], validation: Sequence[StoredTask]
) -> tuple[list[StoredTask], list[StoredTask]]:
    """Give new tasks the last positions, so that validation tasks keep their agents' names."""
    shift = len(new) + len(experiment.steps.get(ADDED_TASKS) or ())
    validation = [replace(task, position=task.position - shift) for task in validation]
    taken = (task.position for task in (*experiment.tasks.by_id.values(), *validation))
    numbered = enumerate(new, max(taken, default=0) + 1)
    return [replace(task, position=at) for at, task in numbered], validation


def first_generation(experiment: Experiment, config: GenerationConfig) -> int:
    """Return the generation that first attempts new tasks: the next that has not begun."""
    coming, tasks = experiment.finished_generations + 1, experiment.tasks.by_id
    has_begun = any(not tasks[it.task_id].holdout for it in experiment.attempts.scores(coming))
    if (first := coming + has_begun) > config.num_generations:
        raise InputError(
            f"the new tasks would begin in generation {first}, and --generations is "
            f"{config.num_generations}. Pass --generations {first}, or more"
        )
    return first


def add_tasks(experiment: Experiment, new: list[StoredTask], generation: int) -> None:
    steps, ids, before = experiment.steps, [task.id for task in new], generation - 1
    with experiment.database.transaction():
        experiment.tasks.add(new)
        added = (steps.get(ADDED_TASKS) or {}) | dict.fromkeys(ids, generation)
        steps.replace(ADDED_TASKS, added)
        # A generation that is still to end will find them among the tasks that remain.
        if plan := steps.get(generation_key(before)):
            if plan["action"] == "stop":
                steps.put(seeded_key(before), True)
            going_on = {"action": "seed", "next": [*plan["next"], *ids], "reason": ""}
            steps.replace(generation_key(before), going_on)
    log.info("%s added, to train on from generation %d", counted(len(new), "task"), generation)
