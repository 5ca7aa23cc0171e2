"""The loop: seed, attempt and grade, learn, and go round again."""

import logging
from collections.abc import Callable

from ksi.knowledge.curation import set_aside_measurement
from ksi.knowledge.versions import lessons_after
from ksi.memory.attempts import GENERATION, Score
from ksi.memory.steps import ADDED_TASKS, generation_key, seeded_key, state_key
from ksi.memory.tasks import StoredTask
from ksi.models import AgentState, Assignment
from ksi.orchestrator.learning.distillation import check_stall, stop_if_nothing_can_be_learned
from ksi.orchestrator.learning.validation import validate_changes
from ksi.orchestrator.results import metrics_of
from ksi.orchestrator.run import Run
from ksi.orchestrator.seeding import generation_memory, seed_tasks, stored_package
from ksi.orchestrator.strategy import ImprovementStrategy, memory_policy_of
from ksi.orchestrator.strategy_hooks import learn

log = logging.getLogger(__name__)


def run_generations(run: Run, strategy: ImprovementStrategy, save: Callable[[], None]) -> None:
    """Run the generations that have no key in the store yet, and `save` after each."""
    steps, tasks = run.experiment.steps, run.experiment.tasks.by_id
    holdouts = run.experiment.tasks.holdouts
    added = steps.get(ADDED_TASKS) or {}
    training = [it for it in run.experiment.tasks.training if added.get(it.id, 1) == 1]
    # With nothing left to train on, one measurement of the final lessons says it all.
    always_measures = bool(holdouts) and getattr(strategy, "measures_final_lessons", False)
    keeps_probing = holdouts and not (run.config.measure_final_lessons or always_measures)
    for generation in range(1, run.config.num_generations + 1):
        key = generation_key(generation)
        if not steps.has(key):
            _run_generation(run, generation, strategy, training + holdouts)
            save()
            check_stall(run, generation)
        outcome = steps.get(key)
        training = [tasks[task_id] for task_id in outcome["next"]]
        if outcome["action"] == "stop" or not (training or keeps_probing):
            log.info(
                "ending after generation %d: %s", generation, outcome["reason"] or "no task left"
            )
            break
    if not _have_scores(run, 1, holdouts):  # They were set aside, since the application changed.
        _attempt_all(run, 1, strategy, holdouts)
    is_due = _is_unmeasured(run, holdouts) if always_measures else run.config.measure_final_lessons
    if is_due:
        _measure_final_lessons(run, strategy, holdouts)


def _have_scores(run: Run, generation: int, tasks: list[StoredTask]) -> bool:
    graded = {each.task_id for each in run.experiment.attempts.scores(generation)}
    return all(task.id in graded for task in tasks)


def _is_unmeasured(run: Run, holdouts: list[StoredTask]) -> bool:
    last = run.experiment.finished_generations
    before, after = (lessons_after(run.experiment, each) for each in (last - 1, last))
    return before.version != after.version or not _have_scores(run, last, holdouts)


def _measure_final_lessons(
    run: Run, strategy: ImprovementStrategy, holdouts: list[StoredTask]
) -> None:
    """Attempt the hold-outs of the next generation, which a longer run would find done."""
    steps, last = run.experiment.steps, run.experiment.finished_generations
    if steps.get(generation_key(last))["action"] == "stop":
        steps.put(seeded_key(last), True)
    version = generation_memory(run, last + 1, memory_policy_of(strategy)).version
    set_aside_measurement(run.experiment, last + 1, version)
    _attempt_all(run, last + 1, strategy, holdouts)
    _announce_end(run, last + 1)


def _run_generation(
    run: Run, generation: int, strategy: ImprovementStrategy, tasks: list[StoredTask]
) -> None:
    _attempt_all(run, generation, strategy, tasks)
    is_last = generation == run.config.num_generations
    run.attempter.faults.check_generation(generation, is_last=is_last)
    plan, state = learn(run, generation, strategy)
    stop_if_nothing_can_be_learned(run, generation)
    validate_changes(run, generation)
    next_ids = [task.id for task in plan.next_tasks]
    outcome = {"action": plan.action, "next": next_ids, "reason": plan.reason}
    with run.experiment.database.transaction():
        run.experiment.steps.put(generation_key(generation), outcome)
        run.experiment.steps.put(state_key(generation), state)
        run.replies.clear()
    _announce_end(run, generation)


def _announce_end(run: Run, generation: int) -> None:
    if run.observers.listens_to("on_metrics"):
        metrics = metrics_of(run.experiment, generation)
        run.observers.on_metrics(generation=generation, metrics=metrics)
    if run.observers.listens_to("on_generation_end"):
        agents = [_finished_agent(run, each) for each in run.experiment.attempts.made(generation)]
        run.observers.on_generation_end(generation=generation, agents=agents)


def _finished_agent(run: Run, attempt: Score) -> AgentState:
    agent_id = run.experiment.tasks.by_id[attempt.task_id].agent_id
    return AgentState(
        agent_id,
        attempt.generation,
        seed_package=stored_package(run, attempt.generation, agent_id),
        tasks_completed=1,
        token_usage=attempt.tokens,
    )


def _attempt_all(
    run: Run, generation: int, strategy: ImprovementStrategy, tasks: list[StoredTask]
) -> None:
    _reset_progress(run, generation)
    fresh = _carry_solved_forward(run, generation, tasks)
    wanted = seed_tasks(run, generation, memory_policy_of(strategy), fresh)
    if run.observers.listens_to("on_generation_start"):
        agents = [
            AgentState(t.agent_id, generation, seed_package=m.read_package()) for t, m in wanted
        ]
        run.observers.on_generation_start(generation=generation, agents=agents)
    assigned = [Assignment(generation, task.agent_id, task.id) for task in fresh]
    run.observers.on_assignment(generation=generation, assigned=assigned, total_tasks=len(tasks))
    run.attempter.once(wanted, GENERATION, generation)


def _carry_solved_forward(run: Run, generation: int, tasks: list[StoredTask]) -> list[StoredTask]:
    """Carry each solved task's attempt into this generation, and return the other tasks."""
    attempts = run.experiment.attempts
    best = attempts.best(generation - 1)
    solved = {t.id for t in tasks if t.id in best and run.config.is_solved(best[t.id].score)}
    carried = solved - {each.task_id for each in attempts.scores(generation)}
    for task_id in carried:
        attempts.carry_forward(best[task_id], generation)
    if carried and run.observers.listens_to("on_task_trace"):
        for each in attempts.scores(generation):
            if each.task_id in carried:
                run.observers.on_task_trace(attempts.trace(each))
    return [task for task in tasks if task.id not in solved]


def _reset_progress(run: Run, generation: int) -> None:
    experiment, progress = run.experiment, run.progress
    scores = experiment.attempts.scores()
    solved = [each for each in scores if run.config.is_solved(each.score)]
    holdouts = {task.id for task in experiment.tasks.holdouts}
    progress.generation = generation
    progress.solved = len({each.task_id for each in solved} - holdouts)
    progress.holdouts_solved = sum(
        each.generation == generation and each.task_id in holdouts for each in solved
    )
    progress.lessons = len(experiment.lessons.active(generation - 1))
