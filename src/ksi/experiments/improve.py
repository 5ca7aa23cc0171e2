"""`improve` and `aimprove`: they check their arguments, and hand them to the ordinary run."""

import asyncio
import contextvars
import inspect
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from ksi.attempts.cancellation import on_a_thread
from ksi.config.settings import GenerationConfig
from ksi.errors import (
    BudgetExhausted,
    Cancelled,
    CapCannotHold,
    InputError,
    RunStopped,
    UnknownOptionError,
)
from ksi.experiments.application import APP_CALLS_KEY, App, Application, Metric, MetricVerdict
from ksi.experiments.calls import Calls, private_loop
from ksi.experiments.examples import Examples, Input
from ksi.files.inputs import suggest
from ksi.knowledge.versions import LessonVersion
from ksi.memory.store import Experiment
from ksi.orchestrator import lifecycle
from ksi.orchestrator.options import all_options, checked_observer, complete
from ksi.orchestrator.run import Run
from ksi.orchestrator.setup.placing import name_to_resume, with_store
from ksi.plugins.loading import load_plugins
from ksi.protocols import LLMCaller
from ksi.report.compare.contrast import Means
from ksi.report.compare.slices import slices_of
from ksi.report.knowledge import Knowledge, version_of
from ksi.report.summary import print_plan
from ksi.report.terminal import ProgressDisplay, printable
from ksi.report.verdict import effect_of, run_verdict, spend_text
from ksi.text import counted

log = logging.getLogger(__name__)

_DEFAULTS = {
    "experiment_name": "improve",
    "generations": 3,
    # The application gets the text that it will be served, so lessons about one task are no use.
    "memory_as_served": True,
    "improvement_strategy": "direct",
    "measure_final_lessons": True,
    "max_task_retries": 8,  # About a minute in all, which outlasts most rate limits.
}
_HOLDOUT_FRACTION = 0.25
_REPLACED = {
    "runtime": "app",
    "evaluator": "metric",
    "tasks_path": "train",
    "task_source": "train",
    "executor": "max_concurrent_tasks",
}


@dataclass(frozen=True)
class Change:
    """A metric's two means on the hold-outs, and the 95% interval of `after - before`."""

    before: float
    after: float
    low: float
    high: float


@dataclass(frozen=True, repr=False)
class Improvement:
    """The lessons, and what they did to the hold-outs. Printing it gives the verdict.

    `before` and `after` are mean scores. `better` is None where the hold-outs cannot tell.
    `metrics` and each of `slices` have `score`, `solved` and the metric's named numbers.
    `fixed` and `broken` hold the examples themselves.
    """

    lessons: Knowledge
    experiment: str
    store: Path
    text: str
    before: float | None = None
    after: float | None = None
    better: bool | None = None
    metrics: dict[str, Change] = field(default_factory=dict)
    slices: dict[str, dict[str, Change]] = field(default_factory=dict)
    worse_slices: list[str] = field(default_factory=list)
    fixed: list[Any] = field(default_factory=list)
    broken: list[Any] = field(default_factory=list)
    added_tokens: float = 0.0

    def __repr__(self) -> str:
        return self.text


def improve(
    app: App,
    metric: Metric,
    train: Iterable[Any],
    *,
    holdout: Iterable[Any] | None = None,
    input: Input = None,
    model: str | LLMCaller | None = None,
    **settings: Any,
) -> Improvement:
    """Learn lessons that raise `metric(example, app(example, lessons))`, and measure them.

    `input` is the key of an example's text, or a function that gives it. Nothing else of an example
    is searched by or shown to a model. Without `holdout`, a quarter of `train` is held out.
    `model` writes the lessons.

    `settings` are the fields of `GenerationConfig`, and these: `validation`, examples on which new
    lessons must do no harm; `by`, the keys to slice results by; `max_app_calls`, a cap; `observer`,
    an object or a list of them; `progress=False`.
    """
    if _is_loop_running() and any(map(inspect.iscoroutinefunction, (app, metric))):
        raise InputError(
            "ksi.improve would block the event loop that an async app or metric needs; "
            "write `await ksi.aimprove(...)` with the same arguments"
        )
    with private_loop() as loop:
        job = _Job(app, metric, train, holdout, input, model, Calls(loop), **settings)
        return job.run()


async def aimprove(
    app: App,
    metric: Metric,
    train: Iterable[Any],
    *,
    holdout: Iterable[Any] | None = None,
    input: Input = None,
    model: str | LLMCaller | None = None,
    **settings: Any,
) -> Improvement:
    """`improve` for async code. Async functions run on this loop, and cancelling stops the run."""
    calls = Calls(asyncio.get_running_loop())
    job = _Job(app, metric, train, holdout, input, model, calls, **settings)
    finished = asyncio.wrap_future(on_a_thread(partial(contextvars.copy_context().run, job.run)))
    try:
        return await asyncio.shield(finished)
    except asyncio.CancelledError:
        job.stop()
        # The store must be closed before the caller can resume.
        await asyncio.gather(finished, return_exceptions=True)
        raise


class _Job:
    """One call's checked arguments, and its run once that has begun."""

    def __init__(
        self,
        app: App,
        metric: Metric,
        train: object,
        holdout: object,
        input: Input,
        model: str | LLMCaller | None,
        calls: Calls,
        /,
        *,
        validation: object = None,
        by: str | Sequence[str] = (),
        max_app_calls: int | None = None,
        observer: object = (),
        progress: bool = True,
        **settings: Any,
    ) -> None:
        _check_function(app, "app", "example, lessons")
        _check_function(metric, "metric", "example, output")
        if max_app_calls is not None and not (isinstance(max_app_calls, int) and max_app_calls > 0):
            raise InputError(f"max_app_calls must be a whole number above 0: got {max_app_calls!r}")
        self._examples = Examples(input)
        if not self._examples.add(train, "train"):
            raise InputError("train is empty; pass the examples to learn from")
        self._by = [by] if isinstance(by, str) else by or []
        if not (isinstance(self._by, list | tuple) and all(isinstance(k, str) for k in self._by)):
            raise InputError(f"by must be a key of the examples, or a list of keys: got {by!r:.80}")
        observers = (
            observer if isinstance(observer, list | tuple) else [observer] if observer else []
        )
        self._observers = [
            checked_observer(each) for each in observers if not isinstance(each, str)
        ]
        self._observers += [ProgressDisplay(always=True)] if progress else []
        settings["observer"] = [each for each in observers if isinstance(each, str)]
        settings["model"] = model if isinstance(model, str) else None
        self._is_named = "experiment_name" in settings
        settings |= self._split(holdout, settings)
        if validation is not None:
            settings["validation_task_ids"] = self._examples.add(validation, "validation")
        self._config = _config(settings | {"by": list(self._by)})
        slices_of(self._examples.tasks, self._by)  # A wrong key must show before money is spent.
        self._calls = calls
        self._application = Application(app, metric, self._examples.by_id, calls, max_app_calls)
        self._given: dict[str, Any] = {
            "runtime": self._application,
            "evaluator": MetricVerdict(),
            "llm": model,
        }
        self._run: Run | None = None
        self._is_stopped = False

    def run(self) -> Improvement:
        config = self._config
        if config.resume:
            flags = {"holdout_task_ids": config.holdout_task_ids}
            name = name_to_resume(config.experiment_name, flags, named=self._is_named)
            config = replace(config, experiment_name=name)
        try:
            with with_store(config) as placed:
                return self._plan(placed) if config.dry_run else self._execute(placed)
        except (RunStopped, KeyboardInterrupt) as error:
            if self._run:
                error.add_note(_how_to_go_on(self._run.experiment.name, error))
            raise
        finally:
            self._calls.cancel()

    def _plan(self, config: GenerationConfig) -> Improvement:
        plan = lifecycle.plan(config, self._examples.tasks, **self._given)
        print_plan(plan)
        store = Path(config.knowledge_db_path or "")
        lessons = Knowledge(LessonVersion())
        return Improvement(lessons, plan.experiment, store, "A dry run learns nothing.")

    def _execute(self, config: GenerationConfig) -> Improvement:
        with lifecycle.execute(
            config, self._examples.tasks, self._observers, on_start=self._start, **self._given
        ) as experiment:
            return _improvement_of(experiment, self._examples.by_id)

    def stop(self) -> None:
        self._is_stopped = True
        if self._run:
            self._run.cancellation.interrupt()
        self._calls.cancel()

    def _start(self, run: Run) -> None:
        self._run = run
        if self._is_stopped:
            raise Cancelled("interrupted")
        self._application.start(run)

    def _split(self, holdout: object, settings: Mapping[str, Any]) -> dict[str, Any]:
        if holdout is not None:
            ids = self._examples.add(holdout, "holdout")
            return {"holdout_task_ids": ids} if ids else {"measure_final_lessons": False}
        if len(self._examples.tasks) == 1:
            raise InputError("one example is too few to hold any out; pass holdout=")
        return {"holdout_fraction": settings.get("holdout_fraction", _HOLDOUT_FRACTION)}


def _improvement_of(experiment: Experiment, examples: Mapping[str, Any]) -> Improvement:
    lessons = Knowledge(version_of(experiment))
    effect, verdict = effect_of(experiment), run_verdict(experiment)
    text = printable(f"{verdict.text()}\n{_footer(experiment, lessons)}")
    facts = (lessons, experiment.name, experiment.database.path, text)
    if effect is None:
        return Improvement(*facts)
    found = effect.contrast
    return Improvement(
        *facts,
        before=found.means.score.second,
        after=found.means.score.first,
        better=None if found.better is None else found.better == "first",
        metrics=_changes(found.means),
        slices={label: _changes(means) for label, means in found.slices.items()},
        worse_slices=found.worse_slices,
        fixed=[examples[each] for each in found.fixed],
        broken=[examples[each] for each in found.broken],
        added_tokens=found.added_tokens,
    )


def _changes(means: Means) -> dict[str, Change]:
    differences = {**means.metrics, "score": means.score, "solved": means.solve_rate}
    return {
        name: Change(each.second, each.first, each.interval.low, each.interval.high)
        for name, each in differences.items()
    }


def _footer(experiment: Experiment, lessons: Knowledge) -> str:
    general = sum(not each.task_id for each in lessons.lessons)
    calls = counted(experiment.steps.get(APP_CALLS_KEY) or 0, "call")
    return (
        f"In all: {calls} of the application, {spend_text(experiment.ledger.total())}\n"
        f"Experiment: {experiment.name}, with {counted(general, 'lesson')}, "
        f"in {experiment.database.path}"
    )


def _config(settings: dict[str, Any]) -> GenerationConfig:
    plugins = load_plugins(settings.pop("plugin", None) or ())
    flags = _DEFAULTS | settings.pop("options", {}) | settings
    flags["generations"] = flags.pop("num_generations", flags["generations"])
    own = ["holdout", "validation", "input", "by", "max_app_calls", "progress"]
    known = [*own, *all_options(), *(each.name for each in fields(GenerationConfig))]
    for name in flags:
        if name in _REPLACED:
            raise InputError(f"ksi.improve takes no {name}; use {_REPLACED[name]}")
        if name not in known:
            raise UnknownOptionError(f"ksi.improve has no keyword {name!r}{suggest(name, known)}")
    config = replace(GenerationConfig.from_flags(flags), plugin=plugins)
    return complete(config)


def _how_to_go_on(name: str, stop: BaseException) -> str:
    keywords = f"resume=True, experiment_name={name!r}"
    if isinstance(stop, CapCannotHold):
        keywords += ", and max_app_calls=N to bound what the application spends"
    elif isinstance(stop, BudgetExhausted):
        keywords += ", and a higher cap"
    return f"Finished work is stored. To go on, make the same call with {keywords}."


def _check_function(function: object, name: str, parameters: str) -> None:
    expected = f"{name} must be a function that takes ({parameters})"
    if not callable(function):
        raise InputError(f"{expected}: got {function!r:.80}")
    try:
        signature = inspect.signature(function)
        signature.bind(None, None)
    except ValueError:
        return  # Some built-in functions have no signature.
    except TypeError as error:
        raise InputError(f"{expected}, and it takes {signature}") from error


def _is_loop_running() -> bool:
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False
