"""Sets a run up, hands it to the engine, and cleans up after it."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from ksi.attempts.cancellation import Cancellation
from ksi.attempts.executor import LocalExecutor
from ksi.attempts.jobs import Executor
from ksi.attempts.pipeline import JobContext
from ksi.config.settings import GenerationConfig
from ksi.errors import BudgetExhausted, InputError, KsiError
from ksi.eval.baseline import Baseline
from ksi.knowledge.learner import Learner
from ksi.knowledge.limits import MemoryLimits
from ksi.memory.database import Database
from ksi.memory.parity import Gate
from ksi.memory.records import Lesson
from ksi.memory.search import IndexBuilder, index_builder
from ksi.memory.steps import Replies
from ksi.memory.store import Experiment, Store
from ksi.memory.tasks import StoredTask
from ksi.models import TaskSpec
from ksi.orchestrator.budget import SpendLimit
from ksi.orchestrator.components import Components, assemble
from ksi.orchestrator.engine import run_generations
from ksi.orchestrator.persistence import CompositePersistence
from ksi.orchestrator.progress import Progress
from ksi.orchestrator.results import write_result_file
from ksi.orchestrator.run import Run
from ksi.orchestrator.setup.added_tasks import (
    add_tasks,
    first_generation,
    renumbered,
    selection_for,
)
from ksi.orchestrator.setup.holdouts import without_lessons_of_holdouts, without_twins
from ksi.orchestrator.setup.learning import (
    imported_lessons,
    learner_of,
    record_validation,
    split_off_validation,
    with_validation_held_out,
)
from ksi.orchestrator.setup.options import build_observer
from ksi.orchestrator.setup.placing import check_destinations
from ksi.orchestrator.setup.plan import Plan, plan_of
from ksi.orchestrator.setup.stored_settings import check_changes, settings_of
from ksi.orchestrator.setup.task_check import check_tasks
from ksi.orchestrator.setup.tasks import check_count, describe_tasks, store_tasks
from ksi.orchestrator.strategy import ImprovementStrategy
from ksi.tasks.selection import Selection
from ksi.text import USUAL_CONTEXT_TOKENS
from ksi.workspace.templates import remove_idle_templates
from ksi.workspace.temporary import temporary_folder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Setup:
    """All that can be built and checked without the store."""

    components: Components
    selection: Selection
    imported: list[Lesson]
    executor: Executor
    spend_limit: SpendLimit
    learner: Learner
    memory_limits: MemoryLimits
    build_index: IndexBuilder
    settings: dict[str, Any]


class _Tasks(NamedTuple):
    """`described` are all. The `new` ones are not stored yet, and validation tasks never are."""

    described: list[StoredTask]
    new: list[StoredTask]
    validation: list[StoredTask]


@contextmanager
def execute(
    config: GenerationConfig,
    tasks: Sequence[TaskSpec],
    observers: Sequence[object],
    *,
    on_plan: Callable[[Plan], None] | None = None,
    on_start: Callable[[Run], None] = lambda run: None,
    **given: Any,
) -> Iterator[Experiment]:
    """Run to the end, and yield the experiment while its store is still open.

    `on_plan` gets the plan and `on_start` the run, before any work is done. A dry run checks
    everything, and yields an empty experiment.
    """
    if config.dry_run:
        plan(config, tasks, **given)
        with _store_at(None) as store:
            yield store.create(config.experiment_name)
        return
    with _set_up(config, tasks, given) as setup, _store_at(config.knowledge_db_path) as store:
        resumed = _to_resume(store, config)
        observers = [*observers, *map(build_observer, config.observer)]
        with _entered(store, resumed, setup) as (experiment, stored):
            if stored.new:
                generation = first_generation(experiment, config)
                _check_tasks(experiment, stored.new, setup, Cancellation(setup.executor.abort))
                add_tasks(experiment, stored.new, generation)
            run = _new_run(experiment, stored.validation, setup, observers)
            if on_plan:
                on_plan(_plan_of(experiment, setup))
            on_start(run)
            run.baselines = _check_tasks(experiment, stored.validation, setup, run.cancellation)
            _run_to_the_end(run, setup.components.strategy)
            yield experiment


def plan(config: GenerationConfig, tasks: Sequence[TaskSpec], **given: Any) -> Plan:
    """Check what `execute` checks, with no model call and no change to the store."""
    with _set_up(config, tasks, given) as setup, _store_at(None) as scratch, ExitStack() as stack:
        store, path = scratch, config.knowledge_db_path
        if path and Path(path).exists():
            store = stack.enter_context(Store(path, writable=False))
        name = store.free_name(config.experiment_name)
        experiment = _to_resume(store, config) or scratch.create(name)
        check_changes(experiment, setup.settings)
        stored = _store_tasks(experiment, setup, scratch.database, experiment)
        without_lessons_of_holdouts(setup.imported, stored.described, config)
        if stored.new:
            first_generation(experiment, config)
        if config.dry_run and experiment.database is scratch.database:
            _check_tasks(experiment, stored.validation, setup, Cancellation(setup.executor.abort))
        return _plan_of(experiment, setup, stored.new)


def _check_tasks(
    experiment: Experiment, more: list[StoredTask], setup: _Setup, stop: Cancellation
) -> dict[str, Baseline]:
    """Check the experiment's tasks, and `more` that are not stored among them."""
    components, selection = setup.components, setup.selection
    specs = {task.id: task for task in [*selection.tasks, *selection.validation]}
    harness = JobContext(
        setup.executor, experiment.database, components.config.max_task_retries, stop
    )
    tasks = [*experiment.tasks.by_id.values(), *more]
    return check_tasks(experiment, tasks, specs, components, harness)


def _plan_of(experiment: Experiment, setup: _Setup, new: Sequence[StoredTask] = ()) -> Plan:
    limits = setup.learner.limits
    return plan_of(experiment, setup.components, limits, setup.selection, setup.spend_limit, new)


@contextmanager
def _set_up(
    config: GenerationConfig, tasks: Sequence[TaskSpec], given: dict[str, Any]
) -> Iterator[_Setup]:
    check_destinations(config, tasks)
    selection = selection_for(tasks, config)
    check_count(selection)
    if config.measure_final_lessons and not selection.holdout:
        raise InputError("--measure-final-lessons needs hold-outs: add --holdout-fraction 0.2")
    build_index = index_builder(config.require_vector)
    with assemble(config, selection, **given) as components:
        imported = imported_lessons(components)
        spend_limit = _spend_limit(components)
        settings = settings_of(components, selection, imported)
        window = settings["context_tokens"] or USUAL_CONTEXT_TOKENS
        attempted = with_validation_held_out(selection).tasks
        with _executor(components, attempted) as executor:
            executor.check(attempted)
            yield _Setup(
                components,
                selection,
                imported,
                executor,
                spend_limit,
                learner_of(components, window, build_index),
                MemoryLimits.for_window(window, config.memory_tokens),
                build_index,
                settings,
            )


@contextmanager
def _executor(components: Components, tasks: Sequence[TaskSpec]) -> Iterator[Executor]:
    config = components.config
    if config.executor == "threads":
        runtime, evaluator = components.runtime, components.evaluator
        yield LocalExecutor(config.to_args(), runtime, evaluator, components.model)
        return
    from ksi.attempts.ray.connection import connected

    with connected(config.ray_address) as started_here:
        from ksi.attempts.ray.executor import RayExecutor

        given = {seam: getattr(components, seam) for seam in components.given}
        args, source = config.to_args(), components.source.name
        yield RayExecutor(args, source, given, components.model, tasks, may_grow=not started_here)


def _spend_limit(components: Components) -> SpendLimit:
    """Builds every model of the run, so that a missing key shows before money is spent."""
    config, models = components.config, (components.model, components.knowledge_model)
    spend_limit = SpendLimit(config, *(model.name if model else None for model in models))
    if writer := components.knowledge_model or components.model:
        others = filter(None, (config.distill_per_task_model, config.distill_cross_task_model))
        used = [*filter(None, (*models, components.judge)), *map(writer.sibling, others)]
        for model in used:
            model.look_up()
        spend_limit.require_prices(model.name for model in used)
    return spend_limit


@contextmanager
def _store_at(path: str | Path | None) -> Iterator[Store]:
    with ExitStack() as stack:
        path = path or Path(stack.enter_context(temporary_folder()), "store")
        stack.callback(remove_idle_templates)
        yield stack.enter_context(Store(path))


def _to_resume(store: Store, config: GenerationConfig) -> Experiment | None:
    """A start that came to nothing begins anew, so that its tasks and bundles may be mended."""
    experiment = store.find(config.experiment_name) if config.resume else None
    if config.resume and experiment is None and store.experiments():
        names = ", ".join(each.name for each in store.experiments())
        raise InputError(f"no experiment {config.experiment_name!r} to resume; there is: {names}")
    return experiment if experiment and experiment.is_running_or_has_work else None


@contextmanager
def _entered(
    store: Store, resumed: Experiment | None, setup: _Setup
) -> Iterator[tuple[Experiment, _Tasks]]:
    """Lock and fill the experiment, and yield it with its tasks.

    A new one that meets bad input before any work is removed.
    """
    config = setup.components.config
    with ExitStack() as lock:
        with store.database.transaction():
            experiment = resumed or store.create(config.experiment_name)
            lock.enter_context(experiment.locked())
            settings = check_changes(experiment, setup.settings)
            settings["args"]["experiment_name"] = experiment.name
            stored = _store_tasks(experiment, setup, store.database, resumed)
            record_validation(experiment, stored.validation)
            experiment.set_settings(settings)
            if not resumed:
                seeds = without_lessons_of_holdouts(setup.imported, stored.described, config)
                experiment.lessons.commit("import", seeds)
            experiment.ledger.fill_in_prices(setup.spend_limit.priced)
        try:
            yield experiment, stored
        except InputError:
            if not resumed and experiment.is_blank:
                store.delete(experiment)
            raise


def _store_tasks(
    experiment: Experiment, setup: _Setup, blobs: Database, earlier: Experiment | None
) -> _Tasks:
    selection, args = setup.selection, setup.components.config.to_args()
    described = describe_tasks(with_validation_held_out(selection), args, blobs, earlier)
    distinct = without_twins(experiment, described, blobs)
    own, validation = split_off_validation(experiment, distinct, selection)
    known = experiment.tasks.by_id
    is_adding = args.add_tasks and bool(known)
    store_tasks(experiment, [it for it in own if it.id in known or not is_adding], blobs)
    new = [it for it in own if it.id not in known and is_adding]
    if is_adding and not new:
        log.warning("--add-tasks found no task that %r lacks", experiment.name)
    return _Tasks(described, *renumbered(experiment, new, validation))


def _new_run(
    experiment: Experiment, validation: list[StoredTask], setup: _Setup, observers: Sequence[object]
) -> Run:
    components, selection = setup.components, setup.selection
    holdout_ids = [task.id for task in selection.holdout]
    config = replace(
        components.config, experiment_name=experiment.name, holdout_task_ids=holdout_ids
    )
    setup.spend_limit.spend = experiment.ledger.total()
    stored = [task for task in selection.tasks if task.id in experiment.tasks.by_id]
    return Run(
        config=config,
        experiment=experiment,
        tasks={task.id: task for task in [*stored, *selection.validation]},
        executor=setup.executor,
        model=components.model,
        gate=Gate(
            config.solved_threshold, components.visible_keys, config.learn_from_hidden_output
        ),
        learner=setup.learner,
        memory_limits=setup.memory_limits,
        observers=CompositePersistence(observers),
        progress=Progress(
            experiment=experiment.name,
            generations=config.num_generations,
            tasks=len(experiment.tasks.by_id) - len(holdout_ids),
            holdouts=len(holdout_ids),
        ),
        cancellation=Cancellation(on_interrupt=setup.executor.abort),
        spend_limit=setup.spend_limit,
        replies=Replies(experiment.database, experiment.experiment_id),
        build_index=setup.build_index,
        knowledge_model=components.knowledge_model,
        validation_tasks=validation,
    )


def _run_to_the_end(run: Run, strategy: ImprovementStrategy) -> None:
    def save() -> None:
        if run.config.output_json:
            write_result_file(run.experiment, Path(run.config.output_json))

    try:
        run.experiment.set_state("running")
        save()
        run_generations(run, strategy, save)
        run.experiment.set_state("finished")
        save()
    except BaseException as stop:
        try:
            run.experiment.set_state("stopped")
            save()
        except KsiError as second:
            log.warning("while stopping: %s", second)
        if isinstance(stop, BudgetExhausted):
            run.spend_limit.check()  # Its figure has the calls that were in flight at the cap.
        raise
    finally:
        run.observers.on_run_end(token_summary=run.spend_limit.spend.usage)
