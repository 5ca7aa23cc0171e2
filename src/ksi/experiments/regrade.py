"""Grades an experiment's stored attempts again, with a mended grader and no new attempt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ksi.attempts.cancellation import run_all
from ksi.config.settings import GenerationConfig
from ksi.errors import InputError, KsiError
from ksi.eval.registry import judge_of
from ksi.memory.attempts import Grade, Score
from ksi.memory.database import storable
from ksi.memory.records import Lesson, VisibleAttempt
from ksi.memory.steps import generation_key, seeded_key
from ksi.memory.store import Experiment
from ksi.memory.tasks import StoredTask, stored_tree
from ksi.models import TaskSpec
from ksi.orchestrator.gating import admit
from ksi.orchestrator.lifecycle import open_run
from ksi.orchestrator.results import write_result_file
from ksi.orchestrator.run import Run
from ksi.orchestrator.setup.holdouts import without_twins
from ksi.orchestrator.setup.stored_settings import args_of, check_changes
from ksi.orchestrator.setup.tasks import describe_tasks, store_tasks
from ksi.orchestrator.task_check import check_task
from ksi.protocols import GradesByCommand
from ksi.text import digest

_WAITING = "regrade/"


@dataclass(frozen=True)
class Regrade:
    old: Score
    grade: Grade
    visible: VisibleAttempt | None


@dataclass(frozen=True)
class Regraded:
    """`lessons` are those in force that quote an attempt among the `changed`.

    With `unpaid_judge`, a dry run graded none of the `attempts`, since that model would be paid.
    """

    attempts: int
    changed: Sequence[Regrade] = ()
    lessons: Sequence[Lesson] = ()
    unpaid_judge: str | None = None


def regrade(config: GenerationConfig, tasks: Sequence[TaskSpec]) -> Regraded:
    """Grade the experiment that `config` names again, with its mended `tasks` and settings.

    All new verdicts are stored in one commit, and in a dry run none is. A judge's verdicts wait in
    the store until then, so that a stop loses none that was paid for.
    """
    here = replace(config, resume=True, executor="threads", observer=[])
    with open_run(here, tasks, with_agent=False) as run:
        if run.resumed is None:
            return Regraded(0)
        experiment, parts = run.experiment, run.components
        mended = {
            "args": args_of(config),
            "evaluator": run.config.evaluator,
            "visible_keys": list(run.gate.visible_keys),
            "judged_by": judge_of(parts.evaluator, experiment.settings["model"]),
        }
        settings = check_changes(experiment, experiment.settings | mended, regrading=True)
        with experiment.database.transaction():
            described = describe_tasks(run.selection, run.config, run.blobs, experiment)
            described = without_twins(experiment, described, run.blobs)
            _check_same_for_the_agent(experiment, described)
        faulted = experiment.attempts.faulted()
        scores = experiment.attempts.made()
        old = [each for each in scores if (each.generation, each.task_id) not in faulted]
        if config.dry_run and parts.judge:
            return Regraded(len(old), unpaid_judge=parts.judge.name)
        verdicts = _grade_all(run, old, {task.id: task for task in described})
        regraded = _compare(experiment, verdicts, config)
        if not config.dry_run:
            _commit(experiment, verdicts, described, settings)
            if config.output_json:
                write_result_file(experiment, Path(config.output_json))
    return regraded


def _check_same_for_the_agent(experiment: Experiment, described: list[StoredTask]) -> None:
    """Refuse tasks that changed in anything that their agents saw."""

    def seen(task: StoredTask) -> tuple[str, ...]:
        prompt = experiment.database.get_json(task.spec)["prompt"]
        return prompt, storable(task.statement), task.keywords, task.files

    stored = experiment.tasks.by_id
    for task in described:
        if task.id in stored and seen(task) != seen(stored[task.id]):
            raise InputError(
                f"cannot regrade {experiment.name!r}: the prompt or the starting files of "
                f"{task.id!r} changed, so its attempts answer another task. Restore them, or "
                "start a new experiment"
            )
    store_tasks(
        experiment,
        [replace(t, fingerprint=stored.get(t.id, t).fingerprint) for t in described],
    )


def _grade_all(run: Run, old: list[Score], tasks: Mapping[str, StoredTask]) -> list[Regrade]:
    experiment, steps = run.experiment, run.experiment.steps
    _check_graders(run)
    run.attempter  # noqa: B018 (threads must not build one each)

    def grade_one(score: Score) -> Regrade:
        task, attempt = tasks[score.task_id], experiment.attempts.get(score.key)
        key = _WAITING + digest(score.key, task.fingerprint, run.components.settings_digest)
        assert attempt is not None
        if waiting := steps.get(key):
            grade = Grade(**waiting)
        else:
            stored = experiment.tasks.by_id[task.id]
            grade = run.grade(stored, attempt, generation=score.generation, phase="regrade")
            if run.components.judge and not grade.error:
                steps.put(key, vars(grade))
        trace = experiment.attempts.trace(score)
        trace = replace(
            trace, eval_result=grade.result, native_score=grade.score, error=grade.error
        )
        visible = admit(run.gate, run.tasks[task.id], trace, holdout=task.holdout)
        return Regrade(score, grade, visible)

    verdicts = run_all(grade_one, old, run.config.max_concurrent_tasks, run.cancellation)
    if verdicts and all(each.grade.error for each in verdicts):
        raise KsiError(f"every grading failed, so nothing was changed: {verdicts[0].grade.error}")
    return verdicts


def _check_graders(run: Run) -> None:
    """Fill `run.baselines`. A grader that cannot start here would turn every verdict into 0.0."""
    evaluator, jobs, config = run.components.evaluator, run.jobs, run.config
    if config.skip_task_check or not isinstance(evaluator, GradesByCommand):
        return

    def check_one(task: StoredTask) -> None:
        check = check_task(run.tasks[task.id], stored_tree(run.blobs, task), jobs, config)
        if check.cannot_start:
            problems = "\n".join(check.problems())
            raise KsiError(f"nothing was changed. {task.id}: {problems}")
        run.baselines[task.id] = check.baseline

    tasks = run.experiment.tasks.by_id.values()
    checked = [each for each in tasks if evaluator.has_command(run.tasks[each.id])]
    run_all(check_one, checked, config.max_concurrent_tasks, run.cancellation)


def _compare(experiment: Experiment, verdicts: list[Regrade], config: GenerationConfig) -> Regraded:
    old_threshold = experiment.solved_threshold
    changed = [
        each
        for each in verdicts
        if each.old.score != each.grade.score
        or each.old.reaches(old_threshold) != config.is_solved(each.grade.score)
    ]
    keys = {(each.old.generation, each.old.task_id) for each in changed}
    lessons = [
        lesson
        for lesson in experiment.lessons.active()
        if any((each.generation, each.task_id) in keys for each in lesson.evidence)
    ]
    return Regraded(len(verdicts), changed, lessons)


def _commit(
    experiment: Experiment,
    verdicts: list[Regrade],
    tasks: list[StoredTask],
    settings: dict[str, Any],
) -> None:
    with experiment.database.transaction():
        solved_before = _solved(experiment)
        for each in verdicts:
            experiment.attempts.regrade(each.old, each.grade, each.visible)
        experiment.steps.delete_all(_WAITING)
        experiment.tasks.mend(tasks)
        experiment.set_settings(settings)
        _replan(experiment, solved_before, _solved(experiment))


def _solved(experiment: Experiment) -> set[str]:
    threshold = experiment.solved_threshold
    best = experiment.attempts.best(experiment.finished_generations).values()
    return {each.task_id for each in best if each.reaches(threshold)}


def _replan(experiment: Experiment, solved_before: set[str], solved: set[str]) -> None:
    """The next generation gets back the tasks that are no longer solved, and loses the solved."""
    generation, args = experiment.finished_generations, experiment.settings["args"]
    if solved == solved_before or not args["drop_solved"]:
        return
    key = generation_key(generation)
    plan = experiment.steps.get(key)
    wanted = {*plan["next"], *solved_before} - solved
    if wanted and not plan["next"] and plan["action"] == "stop":
        plan |= {"action": "seed", "reason": ""}
        experiment.steps.put(seeded_key(generation), True)
    plan["next"] = [task_id for task_id in experiment.tasks.by_id if task_id in wanted]
    experiment.steps.replace(key, plan)
    if wanted and plan["action"] != "stop" and generation < args["generations"]:
        experiment.set_state("stopped")
