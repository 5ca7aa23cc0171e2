"""Grades each task with no agent, untouched and with its reference, and says what is wrong."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from textwrap import indent
from typing import Any

from ksi.attempts.cancellation import run_all
from ksi.attempts.jobs import AttemptJob, GradeJob, JobContext
from ksi.config.settings import GenerationConfig
from ksi.errors import InputError
from ksi.eval.forgery import OBSERVED_KEY, Baseline
from ksi.eval.reports import failed_tests
from ksi.memory.attempts import Grade
from ksi.memory.steps import Steps
from ksi.memory.tasks import StoredTask, stored_tree
from ksi.models import RETRY_KEY, TAMPERED_KEY, TaskSpec
from ksi.orchestrator.run import Run
from ksi.protocols import GradesByCommand
from ksi.sandbox.backends import sandbox_factory
from ksi.sandbox.base import Sandbox
from ksi.tasks.registry import environment_of
from ksi.tasks.restoring import Protection
from ksi.tasks.starting import sandbox_spec_of
from ksi.text import clip, counted, digest, listed
from ksi.text.redaction import scrub
from ksi.workspace.forks import fork
from ksi.workspace.trees import Blobs, Tree

log = logging.getLogger(__name__)

_DETAIL_CHARS = 600

_MOST_SHOWN = 5


@dataclass(frozen=True)
class TaskCheck:
    """`reference` is None for a task that has none. `flaky` tells of scores that did not repeat."""

    task: TaskSpec
    config: GenerationConfig
    untouched: Grade
    reference: Grade | None
    flaky: tuple[str, ...]
    protection: Protection

    @property
    def is_solvable(self) -> bool:
        return self.reference is not None and self.config.is_solved(self.reference.score)

    @property
    def baseline(self) -> Baseline:
        reference = self.reference.result if self.reference and self.is_solvable else {}
        return Baseline.of_results(self.untouched.result, reference)

    @property
    def cannot_start(self) -> bool:
        return not self.is_solvable and bool(self._obstacle())

    def problems(self) -> Iterator[str]:
        """Yield what would make the task's scores wrong, and so keeps a run from starting."""
        untouched, reference = self.untouched, self.reference
        may_pass = self.task.metadata.get("passes_untouched")
        if self.config.is_solved(untouched.score) and not may_pass:
            yield (
                f"passes untouched, with the score {untouched.score:g}, so an idle agent would too"
                f"{_grader_output(untouched)}\n  Make the command fail until the task is done "
                "(after a pipe, only the last exit code counts). If this is meant, add "
                '"passes_untouched": true to the task'
            )
        yield from self.protection.problems()
        if stray := self._seen("stray_score_file"):
            yield f"its grader writes {stray}, but only the score.json in the top folder is read"
        if self.cannot_start:
            yield f"its grader cannot start: {self._obstacle()}{_grader_output(untouched)}"
        elif reference and not self.is_solvable:
            outcome = "no verdict" if reference.score is None else f"the score {reference.score:g}"
            remedy = _remedy(reference)
            yield f"fails with its reference, with {outcome}{_grader_output(reference)}\n  {remedy}"

    def doubts(self) -> Iterator[str]:
        """Yield what a run only warns of, and `ksi validate` counts as a problem."""
        yield from self.flaky
        if self.untouched.score is None and not (self.is_solvable or self._obstacle()):
            yield f"no verdict untouched{_grader_output(self.untouched)}"
        if self.reference and self.is_solvable and self.reference.result.get(TAMPERED_KEY):
            yield _remedy(self.reference)

    def warnings(self) -> Iterator[str]:
        return self.protection.warnings()

    def _seen(self, key: str) -> Any:
        return (self.untouched.result.get(OBSERVED_KEY) or {}).get(key)

    def _obstacle(self) -> str | None:
        result = self.untouched.result
        if self.untouched.error and (not result or result.get(RETRY_KEY)):
            return "the grading itself failed. `ksi doctor` shows whether the sandbox works"
        obstacle: str | None = self._seen("obstacle")
        return obstacle


def check_task(
    task: TaskSpec,
    files: Tree,
    jobs: JobContext,
    config: GenerationConfig,
    *,
    twice: bool = False,
) -> TaskCheck:
    """Grade a task untouched and with its reference. With `twice`, repeat each grading."""
    flaky = []
    job = AttemptJob.without_agent(task, files)
    environment = environment_of(task, config)

    def graded(trial: AttemptJob, how: str) -> Grade:
        attempt, first = jobs.attempt_and_grade(trial)
        again = GradeJob(trial.task, trial.files, attempt)
        if twice and (second := jobs.grade(again)).score != first.score:
            flaky.append(f"is flaky: graded twice {how}, it got {first.score} and {second.score}")
        return first

    untouched, reference = graded(replace(job, stand_in="untouched"), "untouched"), None
    if environment.reference():
        reference = graded(replace(job, stand_in="reference"), "with its reference")
    protection = Protection(environment, job.files, jobs.blobs)
    return TaskCheck(task, config, untouched, reference, tuple(flaky), protection)


@contextmanager
def task_sandbox(
    task: TaskSpec, files: Tree, blobs: Blobs, config: GenerationConfig
) -> Iterator[Sandbox]:
    """Start the sandbox of a task on this machine, with a fresh copy of these files."""
    spec = sandbox_spec_of(environment_of(task, config))
    with fork(files, blobs) as workspace, sandbox_factory(config)(workspace.path, spec) as sandbox:
        yield sandbox


def _remedy(reference: Grade) -> str:
    if undone := reference.result.get(TAMPERED_KEY):
        return (
            f"its reference is flagged for {clip(', '.join(undone), _DETAIL_CHARS)}. "
            "If the task asks for that change, list only the other files in eval.protected"
        )
    return "Mend the reference or the grader"


def _grader_output(verdict: Grade) -> str:
    """What the grader said. This is for the task's author, so hidden output is shown too."""
    result = verdict.result
    tails = [text for key, text in result.items() if key.endswith("_tail") and text]
    said = verdict.error or result.get("feedback") or "\n".join(map(str, tails))
    text = scrub(str(said or "")).strip()
    if len(text) > _DETAIL_CHARS and (failed := failed_tests(text)):
        text = f"These tests failed: {listed(failed, 5)}\n{text}"
    text = clip(text, _DETAIL_CHARS)
    return f"\n{indent(text, '    ')}" if text else ""


def check_tasks(run: Run, added: Sequence[StoredTask] = ()) -> None:
    """Check each task that has a grading command, and keep what was seen in `run.baselines`.

    Sound tasks are checked once. An experiment that has attempts can no longer mend the tasks that
    it has stored, so of those only a grader that cannot start stops it. `added` are tasks that are
    about to be stored.
    """
    config, experiment, specs = run.config, run.experiment, run.tasks
    evaluator = run.components.evaluator
    if not isinstance(evaluator, GradesByCommand):
        return
    tasks = [*experiment.tasks.by_id.values(), *(added or run.validation_tasks)]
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
        check = check_task(specs[task.id], stored_tree(steps.database, task), run.jobs, config)
        problems = [f"{task.id}: {text}" for text in check.problems()]
        is_fixed = not is_new and task.id in experiment.tasks.by_id
        if not problems or (is_fixed and not check.cannot_start):
            steps.once(keys[task.id], lambda: asdict(check.baseline))
            return [], problems + _remarks(check)
        return problems, []

    if waiting:
        log.info("checking %s before the first model call", counted(len(waiting), "task"))
    found = run_all(check_one, waiting, config.max_concurrent_tasks, run.cancellation)
    for remark in _first_few([text for _, remarks in found for text in remarks]):
        log.warning("%s", remark)
    if broken := ["\n".join(problems) for problems, _ in found if problems]:
        heading = f"{counted(len(broken), 'task')} would get wrong scores, so the run stops here."
        way_out = "To run all the same, pass --skip-task-check."
        raise InputError("\n".join([heading, *_first_few(broken), way_out]))
    run.baselines.update(_baselines(steps, keys))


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
