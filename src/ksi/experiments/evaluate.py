"""`ksi.evaluate`: measures a set of lessons on a Python function, and learns nothing."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from ksi.config.settings import GenerationConfig
from ksi.errors import InputError, UnknownOptionError
from ksi.experiments.application import App, Metric
from ksi.experiments.examples import Examples, Input
from ksi.experiments.improve import AppExperiment, Improvement
from ksi.experiments.trial import read_subject
from ksi.files.inputs import suggest
from ksi.knowledge.formats import sources_of
from ksi.knowledge.lesson_set import LessonSet, Serving
from ksi.knowledge.privacy import task_hash
from ksi.knowledge.versions import LessonVersion, anonymous_id
from ksi.memory.database import is_database
from ksi.memory.records import Lesson
from ksi.memory.steps import EVALUATION
from ksi.memory.tasks import StoredTask
from ksi.orchestrator.lifecycle import open_run, prepare, running
from ksi.orchestrator.run import Run
from ksi.report.compare.arms import TRIALS_STORE
from ksi.report.knowledge import Knowledge, load_knowledge
from ksi.report.verdict import evaluated_effect
from ksi.tasks.copies import without_copies
from ksi.text import estimate_tokens

Lessons = Knowledge | Improvement | str | os.PathLike[str]

_SETTINGS = (
    *("by", "max_app_calls", "progress", "max_cost_usd", "max_tokens", "price", "resume"),
    *("max_concurrent_tasks", "max_task_retries", "runtime_timeout_sec", "solved_threshold"),
    *("experiment_name", "knowledge_db_path"),
)


def evaluate(
    app: App,
    metric: Metric,
    examples: Iterable[Any],
    *,
    input: Input = None,
    lessons: Lessons,
    against: Lessons | None = None,
    **settings: Any,
) -> Improvement:
    """Measure lessons: call `app` on each example with them and without, and compare the scores.

    It needs no model. In a test, assert that the result's `does_harm` is false.

    Args:
        app: `app(example, lessons)`, as for `improve`.
        metric: `metric(example, output)`, as for `improve`.
        examples: What to measure on. Those that the lessons were learned from are left out.
        input: The key of an example's text, or a function that gives it.
        lessons: The path of a saved folder or of another export, a `Knowledge`, a result of
            `improve`, or a text. A string of one word is taken for a path.
        against: Other lessons to compare them with. By default, none.
        **settings: As for `improve`: `by`, `max_app_calls`, `max_cost_usd`, `max_tokens`, `price`,
            `max_concurrent_tasks`, `max_task_retries`, `runtime_timeout_sec`, `solved_threshold`,
            `resume`, `experiment_name`, `knowledge_db_path` and `progress`.
    """
    return _Evaluating(app, metric, examples, input, lessons, against, settings).run()


async def aevaluate(
    app: App,
    metric: Metric,
    examples: Iterable[Any],
    *,
    input: Input = None,
    lessons: Lessons,
    against: Lessons | None = None,
    **settings: Any,
) -> Improvement:
    """Do what `evaluate` does, from async code. Cancelling it stops the calls.

    The arguments are those of `evaluate`. An async `app` or `metric` runs on the caller's loop.
    """
    return await _Evaluating(app, metric, examples, input, lessons, against, settings).run_async()


@dataclass(frozen=True)
class _Side:
    """Lessons to measure. `sources` are the hashes of the tasks that their author read."""

    knowledge: Knowledge
    sources: frozenset[str] = frozenset()

    @property
    def memory(self) -> LessonSet:
        """The set with its own budget and search, so that a run serves what production would."""
        lessons = self.knowledge.lesson_set
        return Serving.of(lessons).applied_to(lessons.cross_task)

    def used(self, tasks: Iterable[StoredTask]) -> set[str]:
        """The ids of the tasks that the lessons were written from, or chosen by."""
        lessons = self.knowledge.lesson_set.cross_task
        read = self.sources.union(*(each.sources for each in lessons))
        tried = {each for it in lessons for trial in it.trials for each in trial.task_ids}
        return {
            task.id
            for task in tasks
            if task_hash(task.visible_text) in read or anonymous_id(task.id) in tried
        }


class _Evaluating(AppExperiment):
    name = "evaluate"

    def __init__(
        self,
        app: App,
        metric: Metric,
        given: object,
        input: Input,
        lessons: object,
        against: object,
        settings: dict[str, Any],
    ) -> None:
        for name in settings.keys() - _SETTINGS:
            hint = suggest(name, [*_SETTINGS, "against"])
            raise UnknownOptionError(f"ksi.evaluate has no keyword {name!r}{hint}")
        examples = Examples(input)
        if not examples.add(given, "examples"):
            raise InputError("examples is empty; pass the examples to measure the lessons on")
        self._lessons = _side(lessons, "lessons")
        self._rival = _side(Knowledge(LessonVersion()) if against is None else against, "against")
        # In a store apart, it does not become the latest experiment, which exports go by.
        defaults = {"knowledge_db_path": TRIALS_STORE, "generations": 1}
        super().__init__(app, metric, examples, defaults, **settings)

    def execute(self, config: GenerationConfig) -> Improvement:
        parts = {"with_agent": False, **self.components}
        with open_run(config, self.examples.tasks, self.observers, **parts) as run:
            prepare(run)
            experiment, tasks = run.experiment, self._held_out(run)
            experiment.set_settings(experiment.settings | {"is_evaluation": True})
            versions = [each.knowledge.version for each in (self._lessons, self._rival)]
            earlier = experiment.steps.get(EVALUATION)
            self.start(run, extends_finished=bool(earlier and earlier["versions"] != versions))
            run.progress.generations = run.progress.tasks = 0
            run.progress.lessons = len(self._lessons.memory.lessons)
            with running(run):
                experiment.steps.delete(EVALUATION)
                without = _attempts(run, tasks, self._rival, "without")
                sides = [_attempts(run, tasks, self._lessons, "with"), without]
                experiment.steps.put(EVALUATION, {"versions": versions, "sides": sides})
            effect = evaluated_effect(experiment)
            return self.result(experiment, self._lessons.knowledge.measured(effect), effect)

    def _held_out(self, run: Run) -> list[StoredTask]:
        tasks = list(run.experiment.tasks.by_id.values())
        used = self._lessons.used(tasks) | self._rival.used(tasks)
        if len(used) == len(tasks):
            raise InputError(
                "the lessons were learned from every one of these examples, so they would show "
                "nothing. Pass examples that the run did not train on, such as its hold-outs"
            )
        return without_copies(run.experiment, [each for each in tasks if each.id not in used])


def _attempts(run: Run, tasks: list[StoredTask], side: _Side, purpose: str) -> dict[str, Any]:
    """Attempt the tasks, and return the attempts' keys and the mean size of their memory."""
    attempts = run.attempt(tasks, side.memory, purpose=purpose)
    sizes = (estimate_tokens(side.knowledge.select(each.visible_text).text) for each in tasks)
    return {"keys": [each.key for each in attempts], "memory_tokens": round(fmean(sizes))}


def _side(given: object, name: str) -> _Side:
    if isinstance(given, Improvement):
        given = given.lessons
    if isinstance(given, Knowledge):
        return _Side(given)
    if not isinstance(given, str | os.PathLike):
        raise InputError(
            f"{name} must be a path, a Knowledge, a result of ksi.improve or a text: "
            f"got {given!r:.80}"
        )
    if isinstance(given, str) and len(given.split()) != 1 and not os.path.exists(given):  # noqa: PTH110 (a text may be too long for a path)
        return _Side(_of_text(given))
    path = Path(given).expanduser()
    if not path.exists():
        raise InputError(f"{name}: there is no folder or file {path}")
    if (path.is_file() and is_database(path)) or (text := read_subject(path).text) is None:
        return _Side(load_knowledge(path, force=True))
    return _Side(_of_text(text), frozenset(sources_of(path)))


def _of_text(text: str) -> Knowledge:
    lessons = [Lesson(id="text", text=text, always=True)] if text.strip() else []
    histories = {each.id: [each] for each in lessons}
    return Knowledge(LessonVersion(LessonSet(lessons, form="plain"), histories))
