"""`ksi.improve`: the ordinary run, around a Python function and its metric."""

import asyncio
import contextvars
import inspect
from abc import ABC, abstractmethod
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
from ksi.experiments.app_changes import AppChanges
from ksi.experiments.application import APP_CALLS_KEY, App, Application, Metric, MetricVerdict
from ksi.experiments.calls import Calls, private_loop
from ksi.experiments.examples import Examples, Input
from ksi.files.inputs import suggest
from ksi.knowledge.versions import LessonVersion, current_lessons, lessons_after
from ksi.memory.steps import generation_key
from ksi.memory.store import Experiment
from ksi.orchestrator import lifecycle
from ksi.orchestrator.options import all_options, checked_observer, complete
from ksi.orchestrator.run import Run
from ksi.orchestrator.setup.placing import experiment_to_resume, name_to_resume, with_store
from ksi.plugins.loading import load_plugins
from ksi.protocols import LLMCaller
from ksi.report.compare.contrast import Means
from ksi.report.compare.outcomes import holdout_outcomes
from ksi.report.compare.slices import slices_in, slices_of
from ksi.report.knowledge import Knowledge, version_of
from ksi.report.summary import print_plan
from ksi.report.terminal import ProgressDisplay, printable
from ksi.report.verdict import Effect, effect_between, effect_of, run_verdict, spend_text
from ksi.text import counted

_DEFAULTS = {
    "generations": 3,
    "improvement_strategy": "tested",
    "measure_final_lessons": True,
}
_APP_DEFAULTS = {
    # The application gets the text that it will be served, so lessons about one task are no use.
    "memory_as_served": True,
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
    `does_harm` needs less proof: the hold-outs lost more than one standard error.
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
    does_harm: bool = False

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

    Args:
        app: `app(example, lessons)` puts `lessons`, a text, into its prompt. With several prompts,
            each takes `lessons.for_step(name)`. It may return anything, and with a `RuntimeResult`
            the learner sees its messages, and its spend is counted.
        metric: `metric(example, output)` returns a score from 0 to 1, a pair of that and
            feedback, or a dict with `score`, `feedback` and other named numbers.
        train: The examples to learn from: dicts, objects or texts.
        holdout: The examples that only measure the lessons. By default, a quarter of `train`.
        input: The key of an example's text, or a function that gives it. Nothing else of an
            example is searched by or shown to a model.
        model: What writes the lessons: `PROVIDER/NAME`, or an `LLMCaller`.
        **settings: The flags of `ksi run` with underscores, such as `max_cost_usd`, `trial_tokens`
            and `resume`, and these: `validation`, examples on which new lessons must do no harm;
            `by`, the keys to slice results by; `max_app_calls`, a cap on the calls of `app`;
            `observer`, an object or a list of them; `progress=False`, to print nothing.
    """
    return _Improving(app, metric, train, holdout, input, model, settings).run()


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
    """Do what `improve` does, from async code. Cancelling it stops the run, which can be resumed.

    The arguments are those of `improve`. An async `app` or `metric` runs on the caller's loop.
    """
    return await _Improving(app, metric, train, holdout, input, model, settings).run_async()


class AppExperiment(ABC):
    """One call of `improve` or `evaluate`: its checked arguments, and its run once that began."""

    name: str

    def __init__(
        self,
        app: App,
        metric: Metric,
        examples: Examples,
        defaults: Mapping[str, Any],
        /,
        *,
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
        keys = [by] if isinstance(by, str) else by or []
        if not (isinstance(keys, list | tuple) and all(isinstance(each, str) for each in keys)):
            raise InputError(f"by must be a key of the examples, or a list of keys: got {by!r:.80}")
        slices_of(examples.tasks, keys)  # A wrong key must show before money is spent.
        given = observer if isinstance(observer, list | tuple) else [observer] if observer else []
        self._functions, self._changes = (app, metric), AppChanges(app, metric)
        self.observers = [checked_observer(each) for each in given if not isinstance(each, str)]
        self.observers += [self._changes, *([ProgressDisplay(always=True)] if progress else [])]
        settings |= {"by": list(keys), "observer": [it for it in given if isinstance(it, str)]}
        settings = settings.pop("options", {}) | settings
        self.named_settings = set(settings)
        self._config = _config({"experiment_name": self.name, **defaults, **settings})
        self.examples = examples
        self._calls = Calls()
        self._application = Application(app, metric, examples.by_id, self._calls, max_app_calls)
        self.components: dict[str, Any] = {
            "runtime": self._application,
            "evaluator": MetricVerdict(),
        }
        self._run: Run | None = None
        self._is_stopped = False

    @abstractmethod
    def execute(self, config: GenerationConfig) -> Improvement:
        """Do the work in the store that `config` names. Call `start` before the first attempt."""

    def run(self) -> Improvement:
        if _is_loop_running() and any(map(inspect.iscoroutinefunction, self._functions)):
            raise InputError(
                f"ksi.{self.name} would block the event loop that an async app or metric needs; "
                f"write `await ksi.a{self.name}(...)` with the same arguments"
            )
        with private_loop() as loop:
            return self._run_with(loop)

    async def run_async(self) -> Improvement:
        work = partial(contextvars.copy_context().run, self._run_with, asyncio.get_running_loop())
        finished = asyncio.wrap_future(on_a_thread(work))
        try:
            return await asyncio.shield(finished)
        except asyncio.CancelledError:
            self._stop()
            # The store must be closed before the caller can resume.
            await asyncio.gather(finished, return_exceptions=True)
            raise

    def start(self, run: Run, *, extends_finished: bool) -> None:
        """Tie the app to the run. With `extends_finished`, the hold-outs are measured anew."""
        self._run = run
        if self._is_stopped:
            raise Cancelled("interrupted")
        self._application.start(run)
        self._changes.start(run, assume_changed=extends_finished)

    def result(
        self, experiment: Experiment, lessons: Knowledge, effect: Effect | None
    ) -> Improvement:
        text = printable(f"{run_verdict(experiment).text()}\n{_footer(experiment, lessons)}")
        facts = (lessons, experiment.name, experiment.database.path, text)
        if effect is None:
            return Improvement(*facts)
        found, examples = effect.contrast, self.examples.by_id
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
            does_harm=effect.does_harm,
        )

    def _run_with(self, loop: asyncio.AbstractEventLoop) -> Improvement:
        config, self._calls.loop = self._config, loop
        if config.resume:
            flags = {key: getattr(config, key) for key in ("holdout_task_ids", "knowledge_db_path")}
            is_named = "experiment_name" in self.named_settings
            name = name_to_resume(config.experiment_name, flags, named=is_named)
            config = replace(config, experiment_name=name)
        try:
            with with_store(config) as placed:
                return self.execute(placed)
        except (RunStopped, KeyboardInterrupt) as error:
            if self._run:
                error.add_note(_how_to_go_on(self._run.experiment.name, error))
            raise
        finally:
            self._calls.cancel()

    def _stop(self) -> None:
        self._is_stopped = True
        if self._run:
            self._run.cancellation.interrupt()
        self._calls.cancel()


class _Improving(AppExperiment):
    name = "improve"

    def __init__(
        self,
        app: App,
        metric: Metric,
        train: object,
        holdout: object,
        input: Input,
        model: str | LLMCaller | None,
        settings: dict[str, Any],
    ) -> None:
        examples = Examples(input)
        if not examples.add(train, "train"):
            raise InputError("train is empty; pass the examples to learn from")
        if holdout is not None:
            ids = examples.add(holdout, "holdout")
            settings |= {"holdout_task_ids": ids} if ids else {"measure_final_lessons": False}
        elif len(examples.tasks) == 1:
            raise InputError("one example is too few to hold any out; pass holdout=")
        else:
            settings.setdefault("holdout_fraction", _HOLDOUT_FRACTION)
        if (validation := settings.pop("validation", None)) is not None:
            settings["validation_task_ids"] = examples.add(validation, "validation")
        settings["model"] = model if isinstance(model, str) else None
        super().__init__(app, metric, examples, _DEFAULTS, **settings)
        self.components["llm"] = model

    def execute(self, config: GenerationConfig) -> Improvement:
        tasks, given = self.examples.tasks, self.components
        if config.resume and "improvement_strategy" not in self.named_settings:
            config = _with_stored_strategy(config)
        if config.dry_run:
            plan = lifecycle.plan(config, tasks, **given)
            print_plan(plan)
            nothing, store = Knowledge(LessonVersion()), Path(config.knowledge_db_path or "")
            return Improvement(nothing, plan.experiment, store, "A dry run learns nothing.")

        def start(run: Run) -> None:
            self.start(run, extends_finished=_extends_finished(run))

        with lifecycle.execute(config, tasks, self.observers, on_start=start, **given) as stored:
            return self.result(stored, Knowledge(version_of(stored)), _effect(stored))


def _with_stored_strategy(config: GenerationConfig) -> GenerationConfig:
    """A run goes on with the strategy that it began with, whatever the default is now."""
    with experiment_to_resume(config) as earlier:
        stored = earlier.settings.get("args") if earlier else None
    return (
        replace(config, improvement_strategy=stored["improvement_strategy"]) if stored else config
    )


def _extends_finished(run: Run) -> bool:
    """Whether a finished run now has more generations to go, or lessons that it never measured."""
    experiment, last = run.experiment, run.experiment.finished_generations
    if experiment.state != "finished":
        return False
    plan = experiment.steps.get(generation_key(last))
    goes_on = run.config.num_generations > last and plan["action"] != "stop" and plan["next"]
    return bool(goes_on or (run.selection.holdout and not _effect(experiment)))


def _effect(experiment: Experiment) -> Effect | None:
    """If the run kept nothing, its first measurement is that of its result too."""
    version, effect = current_lessons(experiment).version, effect_of(experiment)
    if effect or version != lessons_after(experiment, 0).version:
        return effect
    first = holdout_outcomes(experiment, 1)
    return effect_between(first, first, slices_in(experiment), version)


def _changes(means: Means) -> dict[str, Change]:
    differences = {**means.metrics, "score": means.score, "solved": means.solve_rate}
    return {
        name: Change(each.second, each.first, each.interval.low, each.interval.high)
        for name, each in differences.items()
    }


def _footer(experiment: Experiment, lessons: Knowledge) -> str:
    general = sum(not each.task_id for each in lessons.lessons)
    calls = counted(experiment.steps.get(APP_CALLS_KEY) or 0, "call")
    spend = experiment.ledger.total()
    cost = spend_text(spend) if spend.usage.total or spend.priced_usd else "which reported no usage"
    return (
        f"In all: {calls} of the application, {cost}\n"
        f"Experiment: {experiment.name}, with {counted(general, 'lesson')}, "
        f"in {experiment.database.path}"
    )


def _config(settings: dict[str, Any]) -> GenerationConfig:
    plugins = load_plugins(settings.pop("plugin", None) or ())
    flags = _APP_DEFAULTS | settings
    if "num_generations" in flags:
        flags["generations"] = flags.pop("num_generations")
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
