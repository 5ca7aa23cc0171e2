"""Opens a run, checks and stores what it starts from, and takes it through its generations."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ksi.config.settings import GenerationConfig
from ksi.errors import BudgetExhausted, InputError, KsiError
from ksi.files.inputs import read_prompts
from ksi.knowledge.formats import read_lessons, read_seeds
from ksi.knowledge.versions import adopt_serving
from ksi.memory.records import Lesson
from ksi.memory.store import Experiment, State
from ksi.memory.tasks import StoredTask
from ksi.models import TaskSpec
from ksi.orchestrator.components import Components
from ksi.orchestrator.engine import run_generations
from ksi.orchestrator.options import build_observer
from ksi.orchestrator.plan import Plan, plan_of
from ksi.orchestrator.results import write_result_file
from ksi.orchestrator.run import Run
from ksi.orchestrator.setup.holdouts import (
    record_validation,
    split_off_validation,
    with_validation_held_out,
    without_lessons_of_holdouts,
    without_twins,
)
from ksi.orchestrator.setup.placing import check_destinations, experiment_to_resume
from ksi.orchestrator.setup.resumed_tasks import (
    add_tasks,
    first_generation,
    renumbered,
    selection_for,
)
from ksi.orchestrator.setup.stored_settings import check_changes, settings_of
from ksi.orchestrator.setup.tasks import check_count, describe_tasks, store_tasks
from ksi.orchestrator.strategy import (
    STRATEGIES,
    ImprovementStrategy,
    as_configured,
    calls_a_model,
    make_strategy,
    memory_policy_of,
)
from ksi.orchestrator.task_check import check_tasks
from ksi.text.templates import replacing_prompts

log = logging.getLogger(__name__)


@contextmanager
def open_run(
    config: GenerationConfig,
    tasks: Sequence[TaskSpec] = (),
    observers: Sequence[object] = (),
    *,
    read_only: bool = False,
    **given: Any,
) -> Iterator[Run]:
    """Open a run, and close all that it has built when the block ends.

    Nothing is built or stored until it is used. A new experiment is removed again if it meets bad
    input before any work.

    Args:
        config: The settings. With `resume`, the experiment that it names goes on. Without a
            `knowledge_db_path`, the store is temporary.
        tasks: All that were loaded. `config` selects among them.
        observers: Objects with `on_*` methods, besides those that `config` names.
        read_only: Leave the store as it is, for a dry run.
        given: `runtime`, `evaluator` or `llm`, as objects or names; `with_agent=False`, for a
            run that only checks tasks or grades; or the name of its `comparison`.
    """
    check_destinations(config, tasks)
    with experiment_to_resume(config) as earlier:
        selection = selection_for(tasks, config, earlier)
    config = replace(config, resume=earlier is not None)
    check_count(selection)
    observers = [*observers, *map(build_observer, () if read_only else config.observer)]
    with ExitStack() as cleanup:
        cleanup.enter_context(replacing_prompts(read_prompts(config.prompts_dir)))
        attempted = with_validation_held_out(selection).tasks
        components = Components(config, attempted, cleanup, **given)
        run = Run(components, selection, observers, cleanup, read_only=read_only)
        try:
            yield run
        except InputError:
            run.discard_if_blank()
            raise


def prepare(run: Run, imported: Sequence[Lesson] = ()) -> list[StoredTask]:
    """Store a new experiment's tasks, settings and `imported` lessons, or check a resumed one's.

    Returns the tasks that `--add-tasks` brings, which are not stored yet.
    """
    components = run.components
    # Whatever can be refused without the store comes first, so that no file is left behind.
    if components.model:
        components.check_model(components.model)
    components.executor  # noqa: B018
    settings = settings_of(components, run.selection, imported)
    with run.blobs.transaction():
        experiment = run.experiment
        settings = check_changes(experiment, settings)
        settings["args"]["experiment_name"] = experiment.name
        described, new = _store_tasks(run)
        seeds = [] if run.resumed else without_lessons_of_holdouts(imported, described, run.config)
        if not run.read_only:
            record_validation(experiment, run.validation_tasks)
            experiment.set_settings(settings)
            experiment.lessons.commit("import", seeds)
            if run.config.seed_bundle_path and not run.resumed:
                adopt_serving(experiment, read_lessons(run.config.seed_bundle_path).lessons)
            experiment.ledger.fill_in_prices(run.spend_limit.priced)
    run.spend_limit.spend = experiment.ledger.total()
    run.attempter  # noqa: B018 (threads must not build one each)
    run.progress.holdouts = len(run.selection.holdout)
    run.progress.tasks = len(experiment.tasks.by_id) + len(new) - run.progress.holdouts
    return new


@contextmanager
def running(run: Run) -> Iterator[None]:
    """Mark the experiment as running, and then as finished or stopped. Observers hear the end."""
    try:
        _set_state(run, "running")
        yield
        _set_state(run, "finished")
    except BaseException as stop:
        try:
            _set_state(run, "stopped")
        except KsiError as second:
            log.warning("while stopping: %s", second)
        if isinstance(stop, BudgetExhausted):
            run.spend_limit.raise_if_exhausted()  # Its figure has the calls that were in flight.
        raise
    finally:
        run.observers.on_run_end(token_summary=run.spend_limit.spend.usage)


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
    """Run all generations, and yield the experiment while its store is still open.

    `on_plan` gets the plan and `on_start` the run, before any work is done. `given` is as for
    `open_run`, and may hold a `strategy`.
    """
    with _open_loop(config, tasks, observers, **given) as (run, strategy, new):
        if new:
            generation = first_generation(run.experiment, config)
            check_tasks(run, new)
            add_tasks(run.experiment, new, generation)
        if on_plan:
            on_plan(plan_of(run, strategy))
        on_start(run)
        check_tasks(run)
        with running(run):
            run_generations(run, strategy, lambda: _write_results(run))
        yield run.experiment


def plan(config: GenerationConfig, tasks: Sequence[TaskSpec], **given: Any) -> Plan:
    """Check what `execute` checks, with no model call and no change to the store."""
    with _open_loop(config, tasks, (), read_only=True, **given) as (run, strategy, new):
        if new:
            first_generation(run.experiment, config)
        if config.dry_run and not run.resumed:
            check_tasks(run)
        return plan_of(run, strategy, new)


@contextmanager
def _open_loop(
    config: GenerationConfig,
    tasks: Sequence[TaskSpec],
    observers: Sequence[object],
    *,
    strategy: ImprovementStrategy | str | None = None,
    **given: Any,
) -> Iterator[tuple[Run, ImprovementStrategy, list[StoredTask]]]:
    """Yield a prepared run, its strategy, and the tasks that are to be added to it."""
    strategy = config.improvement_strategy if strategy is None else strategy
    name = STRATEGIES.name_of(strategy, ImprovementStrategy)
    config = replace(config, improvement_strategy=name)
    strategy = make_strategy(name) if isinstance(strategy, str) else strategy
    strategy, cause = as_configured(strategy, config)
    with open_run(config, tasks, observers, **given) as run:
        if config.measure_final_lessons and not run.selection.holdout:
            raise InputError("--measure-final-lessons needs hold-outs: add --holdout-fraction 0.2")
        run.build_index  # noqa: B018 (a missing extra shows now)
        run.components.evaluator  # noqa: B018
        if calls_a_model(strategy, config):
            _check_knowledge_models(run)
        has_seeds = config.seed_bundle_path or config.seed_per_task_bundles_path
        if has_seeds and not (memory_policy_of(strategy).imported_lessons or run.resumed):
            raise InputError(
                f"with {cause}, no agent would see the seed bundle. To serve it and learn nothing "
                "new, use --improvement-strategy direct --no-distill-enabled"
            )
        seeds = read_seeds(config.seed_bundle_path, config.seed_per_task_bundles_path)
        yield run, strategy, prepare(run, seeds)


def _check_knowledge_models(run: Run) -> None:
    writer, config = run.components.knowledge_model, run.config
    others = filter(None, (config.distill_per_task_model, config.distill_cross_task_model))
    for model in (writer, *map(writer.sibling, others)):
        run.components.check_model(model)


def _store_tasks(run: Run) -> tuple[list[StoredTask], list[StoredTask]]:
    """Return all tasks as they were described, and those that are to be added."""
    experiment, selection, blobs = run.experiment, run.selection, run.blobs
    everything = with_validation_held_out(selection)
    described = describe_tasks(everything, run.config, blobs, run.resumed)
    distinct = without_twins(experiment, described, blobs)
    own, validation = split_off_validation(experiment, distinct, selection)
    known = experiment.tasks.by_id
    is_adding = run.config.add_tasks and bool(known)
    store_tasks(experiment, [it for it in own if it.id in known or not is_adding], blobs)
    new = [it for it in own if it.id not in known and is_adding]
    if is_adding and not new:
        log.warning("--add-tasks found no task that %r lacks", experiment.name)
    new, run.validation_tasks = renumbered(experiment, new, validation)
    return described, new


def _set_state(run: Run, state: State) -> None:
    run.experiment.set_state(state)
    _write_results(run)


def _write_results(run: Run) -> None:
    if run.config.output_json:
        write_result_file(run.experiment, Path(run.config.output_json))
