"""Checks a run's tasks before it pays for an attempt at them."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict

from ksi.attempts.cancellation import run_all
from ksi.attempts.jobs import stored_tree
from ksi.attempts.pipeline import JobContext
from ksi.config.settings import GenerationConfig
from ksi.errors import InputError
from ksi.eval.baseline import Baseline
from ksi.memory.steps import Steps
from ksi.memory.store import Experiment
from ksi.memory.tasks import StoredTask
from ksi.models import TaskSpec
from ksi.orchestrator.components import Components
from ksi.orchestrator.task_check import TaskCheck, check_task
from ksi.protocols import GradesByCommand
from ksi.text import clip, counted, digest

log = logging.getLogger(__name__)

_MOST_SHOWN = 5


def check_tasks(
    experiment: Experiment,
    tasks: Sequence[StoredTask],
    specs: Mapping[str, TaskSpec],
    components: Components,
    harness: JobContext,
) -> dict[str, Baseline]:
    """Return what was seen of each task that has a grading command. Sound ones are checked once.

    An experiment that has attempts can no longer mend the tasks that it has stored. So of
    those, only a grader that cannot start stops it.
    """
    config, evaluator = components.config, components.evaluator
    if not isinstance(evaluator, GradesByCommand):
        return {}
    steps, is_new = experiment.steps, not experiment.attempts.exist()
    answers = {task.id: evaluator.has_command(specs[task.id]) for task in tasks}
    lacking = [task_id for task_id, answer in answers.items() if answer is False]
    tasks = [task for task in tasks if answers[task.id] is True]
    # One generation may be run for its attempts alone. More would have nothing to learn from.
    is_pointless = len(lacking) == len(answers) and config.num_generations > 1
    if is_pointless and is_new and not config.skip_task_check:
        raise InputError(
            'no task has a grading command, so no attempt could be scored. Add "eval": '
            '{"command": ...} to each, choose another --evaluator, or pass --evaluator none'
        )
    if lacking:
        names = clip(", ".join(lacking), 200)
        log.warning("these tasks have no grading command, and will stay unscored: %s", names)
    keys = {task.id: _key(task, config) for task in tasks}
    waiting = [] if config.skip_task_check else [it for it in tasks if not steps.has(keys[it.id])]

    def check_one(task: StoredTask) -> tuple[list[str], list[str]]:
        check = check_task(specs[task.id], stored_tree(steps.database, task), harness, config)
        problems = [f"{task.id}: {text}" for text in check.problems()]
        is_fixed = not is_new and task.id in experiment.tasks.by_id
        if not problems or (is_fixed and not check.cannot_start):
            steps.once(keys[task.id], lambda: asdict(check.baseline))
            return [], problems + _remarks(check)
        return problems, []

    if waiting:
        log.info("checking %s before the first model call", counted(len(waiting), "task"))
    found = run_all(check_one, waiting, config.max_concurrent_tasks, harness.cancellation)
    for remark in _first_few([text for _, remarks in found for text in remarks]):
        log.warning("%s", remark)
    if broken := ["\n".join(problems) for problems, _ in found if problems]:
        heading = f"{counted(len(broken), 'task')} would get wrong scores, so the run stops here."
        way_out = "To run all the same, pass --skip-task-check."
        raise InputError("\n".join([heading, *_first_few(broken), way_out]))
    return _baselines(steps, keys)


def _key(task: StoredTask, config: GenerationConfig) -> str:
    """A task is checked again when its grader or its sandbox has changed."""
    sandbox = (config.sandbox, config.container_image, config.allow_network, config.toolchains)
    return f"task_check/{digest(task.id, task.fingerprint, config.solved_threshold, *sandbox)}"


def _baselines(steps: Steps, keys: Mapping[str, str]) -> dict[str, Baseline]:
    stored = {task_id: steps.get(key) for task_id, key in keys.items()}
    return {task_id: Baseline.from_json(seen) for task_id, seen in stored.items() if seen}


def _remarks(check: TaskCheck) -> list[str]:
    return [f"{check.task.id}: {text}" for text in check.doubts()]


def _first_few(texts: list[str]) -> list[str]:
    more = [f"and {len(texts) - _MOST_SHOWN} more, which `ksi validate` lists."]
    return texts[:_MOST_SHOWN] + (more if len(texts) > _MOST_SHOWN else [])
