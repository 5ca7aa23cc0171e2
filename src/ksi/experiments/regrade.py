"""Grades an experiment's stored attempts again, with a mended grader and no new attempt."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

from ksi.attempts import pipeline
from ksi.attempts.cancellation import Cancellation, run_all
from ksi.attempts.executor import LocalExecutor
from ksi.attempts.factories import make_evaluator
from ksi.attempts.jobs import GradeJob, Unsupervised, stored_tree
from ksi.config.settings import GenerationConfig
from ksi.errors import InputError, KsiError
from ksi.eval.baseline import Baseline
from ksi.eval.registry import EVALUATORS, judge_of, visible_keys_of
from ksi.memory.attempts import Grade, Score
from ksi.memory.database import storable
from ksi.memory.ledger import Account, Spend
from ksi.memory.parity import Gate
from ksi.memory.records import Lesson, VisibleAttempt
from ksi.memory.steps import generation_key, seeded_key
from ksi.memory.store import Experiment
from ksi.memory.tasks import StoredTask
from ksi.models import TaskSpec
from ksi.orchestrator.budget import SpendLimit
from ksi.orchestrator.gating import admit
from ksi.orchestrator.results import write_result_file
from ksi.orchestrator.setup.added_tasks import selection_of
from ksi.orchestrator.setup.holdouts import without_twins
from ksi.orchestrator.setup.placing import check_destinations
from ksi.orchestrator.setup.stored_settings import args_of, check_changes
from ksi.orchestrator.setup.tasks import describe_tasks, store_tasks
from ksi.orchestrator.task_check import check_task
from ksi.protocols import AttemptControl, GradesByCommand
from ksi.tokens import Charge


@dataclass(frozen=True)
class Verdict:
    old: Score
    grade: Grade
    visible: VisibleAttempt | None


@dataclass(frozen=True)
class Regraded:
    """`lessons` are those in force that quote an attempt among the `changed`."""

    attempts: int
    changed: list[Verdict]
    lessons: list[Lesson]


class _NoRuntime:
    def run_task(self, **unused: Any) -> NoReturn:
        raise KsiError("regrading makes no attempts")


class _Billed(Unsupervised, pipeline.AttemptRecorder):
    """Puts an evaluator's model calls on the experiment's bill, under its caps."""

    def __init__(self, experiment: Experiment, limit: SpendLimit, attempt: Score) -> None:
        self.spend = Spend()
        self._experiment = experiment
        self._limit = limit
        self._attempt = attempt

    def grading_meter(self) -> AttemptControl:
        return self

    def check(self) -> None:
        self._limit.check()

    def charge(self, charge: Charge) -> None:
        charge = self._limit.priced(charge)
        agent_id = self._experiment.tasks.by_id[self._attempt.task_id].agent_id
        self._experiment.ledger.add(Account(self._attempt.generation, "regrade", agent_id), charge)
        self._limit.add(self, Spend.of(charge))


def regrade(
    experiment: Experiment, config: GenerationConfig, tasks: Sequence[TaskSpec]
) -> Regraded:
    """All new verdicts are stored in one commit, and in a dry run none is."""
    check_destinations(config, tasks)
    selection, args = selection_of(experiment, tasks, config), config.to_args()
    name = EVALUATORS.get(args.evaluator).name
    evaluator = make_evaluator(name, args)
    visible_keys = (*EVALUATORS.get(name).visible_keys, *visible_keys_of(evaluator))
    executor = LocalExecutor(args, _NoRuntime(), evaluator)
    gate = Gate(config.solved_threshold, visible_keys, config.learn_from_hidden_output)
    specs = {task.id: task for task in selection.tasks}
    with experiment.locked():
        mended: dict[str, Any] = {
            "args": args_of(config),
            "evaluator": name,
            "visible_keys": list(visible_keys),
        }
        mended["judged_by"] = judge_of(evaluator, experiment.settings["model"])
        settings = check_changes(experiment, experiment.settings | mended, regrading=True)
        with experiment.database.transaction():
            described = describe_tasks(selection, args, experiment.database, experiment)
            described = without_twins(experiment, described, experiment.database)
            _check_same_for_the_agent(experiment, described)
        executor.check(selection.tasks)
        verdicts = _grade_all(experiment, specs, executor, gate, config)
        regraded = _compare(experiment, verdicts, config)
        if not config.dry_run:
            _commit(experiment, verdicts, described, settings)
            if config.output_json:
                write_result_file(experiment, Path(config.output_json))
    return regraded


def _check_same_for_the_agent(experiment: Experiment, described: list[StoredTask]) -> None:
    """Only what the agent never saw may differ."""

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


def _grade_all(
    experiment: Experiment,
    specs: dict[str, TaskSpec],
    executor: LocalExecutor,
    gate: Gate,
    config: GenerationConfig,
) -> list[Verdict]:
    stop = Cancellation(executor.abort)
    harness = pipeline.JobContext(executor, experiment.database, config.max_task_retries, stop)
    spend_limit = SpendLimit(config, stop)
    spend_limit.add_model(experiment.settings["model"], config.agent_model_settings)
    spend_limit.spend = experiment.ledger.total()

    def baseline_of(task: StoredTask) -> Baseline:
        files = stored_tree(experiment.database, task)
        check = check_task(specs[task.id], files, harness, config)
        if check.cannot_start:
            problems = "\n".join(check.problems())
            raise KsiError(f"nothing was changed. {task.id}: {problems}")
        return check.baseline

    def grade_one(old: Score) -> Verdict | None:
        attempt = experiment.attempts.get(old.key)
        if attempt is None or attempt.error:
            return None
        task, spec = experiment.tasks.by_id[old.task_id], specs[old.task_id]
        job = GradeJob(
            spec, stored_tree(experiment.database, task), attempt, baselines.get(task.id)
        )
        grade = pipeline.grade(job, harness, _Billed(experiment, spend_limit, old))
        trace = replace(
            experiment.attempts.trace(old),
            eval_result=grade.result,
            native_score=grade.score,
            error=grade.error,
        )
        return Verdict(old, grade, admit(gate, spec, trace, holdout=task.holdout))

    checked = [it for it in experiment.tasks.by_id.values() if _is_checked(specs[it.id], executor)]
    found = run_all(baseline_of, checked, config.max_concurrent_tasks, stop)
    baselines = {task.id: baseline for task, baseline in zip(checked, found, strict=True)}
    fresh = [each for each in experiment.attempts.scores() if each.carried_from is None]
    graded = run_all(grade_one, fresh, config.max_concurrent_tasks, stop)
    verdicts = [each for each in graded if each]
    if verdicts and all(each.grade.error for each in verdicts):
        raise KsiError(f"every grading failed, so nothing was changed: {verdicts[0].grade.error}")
    return verdicts


def _is_checked(task: TaskSpec, executor: LocalExecutor) -> bool:
    """A grader that cannot start here would turn every verdict into 0.0."""
    evaluator = executor.evaluator
    by_command = isinstance(evaluator, GradesByCommand) and evaluator.has_command(task)
    return by_command and not executor.args.skip_task_check


def _compare(experiment: Experiment, verdicts: list[Verdict], config: GenerationConfig) -> Regraded:
    before = GenerationConfig(solved_threshold=experiment.solved_threshold)
    changed = [
        each
        for each in verdicts
        if each.old.score != each.grade.score
        or before.is_solved(each.old.score) != config.is_solved(each.grade.score)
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
    verdicts: list[Verdict],
    tasks: list[StoredTask],
    settings: dict[str, Any],
) -> None:
    with experiment.database.transaction():
        solved_before = _solved(experiment)
        for each in verdicts:
            experiment.attempts.regrade(each.old, each.grade, each.visible)
        experiment.tasks.mend(tasks)
        experiment.set_settings(settings)
        _replan(experiment, solved_before, _solved(experiment))


def _solved(experiment: Experiment) -> set[str]:
    threshold = experiment.solved_threshold
    best = experiment.attempts.best(experiment.finished_generations).values()
    return {each.task_id for each in best if each.score is not None and each.score >= threshold}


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
