"""Sets a run up, hands it to the engine, and cleans up after it."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ksi.config import GenerationConfig
from ksi.errors import InputError
from ksi.knowledge.budget import Budget
from ksi.knowledge.bundles import read_cross_task_bundle, read_per_task_bundles
from ksi.memory.parity import Gate
from ksi.memory.records import Lesson
from ksi.memory.replies import Replies
from ksi.memory.store import Experiment, Store
from ksi.models import TaskSpec
from ksi.orchestrator.cast import Cast, assemble
from ksi.orchestrator.engine import run_generations
from ksi.orchestrator.enrolment import describe_tasks, enrol
from ksi.orchestrator.jobs import LocalExecutor
from ksi.orchestrator.persistence import CompositePersistence
from ksi.orchestrator.progress import Progress
from ksi.orchestrator.provenance import settings_of
from ksi.orchestrator.result_file import write_result_file
from ksi.orchestrator.run import Run
from ksi.orchestrator.spending import Purse
from ksi.orchestrator.stop import Stop
from ksi.orchestrator.strategy import ImprovementStrategy
from ksi.tasks.selection import Selection, select_tasks

log = logging.getLogger(__name__)

_USUAL_CONTEXT_TOKENS = 128_000


@contextmanager
def execute(
    config: GenerationConfig, tasks: Sequence[TaskSpec], observers: Sequence[object], **given: Any
) -> Iterator[Experiment]:
    """Run to the end, and yield the experiment while its store is still open."""
    selection = select_tasks(tasks, config)
    imported = _imported_lessons(config)
    with ExitStack() as stack:
        cast = stack.enter_context(assemble(config, selection, **given))
        purse = _purse(cast)
        executor = LocalExecutor(cast.config.to_args(), cast.runtime, cast.evaluator)
        for task in (*selection.training, *selection.holdout):
            executor.check(task)
        path = config.knowledge_db_path or Path(stack.enter_context(TemporaryDirectory()), "store")
        experiment = _open_experiment(stack.enter_context(Store(path)), cast, selection, stack)
        experiment.ledger.fill_in_prices(purse.priced)
        purse.spend = experiment.ledger.total()
        experiment.lessons.commit("import", imported)
        run = _new_run(experiment, cast, selection, executor, purse, observers)
        _run_to_the_end(run, cast.strategy)
        yield experiment


def _imported_lessons(config: GenerationConfig) -> list[Lesson]:
    lessons = []
    if config.seed_bundle_path:
        lessons += read_cross_task_bundle(config.seed_bundle_path)
    if config.seed_per_task_bundles_path:
        lessons += read_per_task_bundles(config.seed_per_task_bundles_path)
    if lessons and (config.no_memory or config.memory_seed_raw_attempts):
        log.warning("with these memory flags, agents do not see the seed bundles")
    return lessons


def _purse(cast: Cast) -> Purse:
    config, model = cast.config, cast.model
    purse = Purse(config, model.name if model else None)
    if model:
        others = filter(None, (config.distill_per_task_model, config.distill_cross_task_model))
        purse.require_prices([model.name, *(model.sibling(name).name for name in others)])
    return purse


def _open_experiment(
    store: Store, cast: Cast, selection: Selection, stack: ExitStack
) -> Experiment:
    config = cast.config
    experiment = store.find(config.experiment_name) if config.resume else None
    if config.resume and experiment is None and store.experiments():
        names = ", ".join(each.name for each in store.experiments())
        raise InputError(f"no experiment {config.experiment_name!r} to resume; there is: {names}")
    with store.database.transaction():
        tasks = describe_tasks(selection, config.to_args(), store.database)
        experiment = experiment or store.create(config.experiment_name)
        stack.enter_context(experiment.locked())
        enrol(experiment, tasks)
        experiment.set_settings(settings_of(cast, experiment.name, selection))
    return experiment


def _new_run(
    experiment: Experiment,
    cast: Cast,
    selection: Selection,
    executor: LocalExecutor,
    purse: Purse,
    observers: Sequence[object],
) -> Run:
    holdout_ids = [task.id for task in selection.holdout]
    config = replace(cast.config, experiment_name=experiment.name, holdout_task_ids=holdout_ids)
    window = config.context_tokens or (cast.model and cast.model.context_tokens)
    return Run(
        config=config,
        experiment=experiment,
        tasks={task.id: task for task in (*selection.training, *selection.holdout)},
        executor=executor,
        model=cast.model,
        gate=Gate(config.solved_threshold, cast.visible_keys, config.learn_from_hidden_output),
        budget=Budget.for_window(window or _USUAL_CONTEXT_TOKENS, config.memory_tokens),
        observers=CompositePersistence(observers),
        progress=Progress(
            experiment=experiment.name,
            generations=config.num_generations,
            tasks=len(selection.training),
            holdouts=len(holdout_ids),
        ),
        stop=Stop(on_interrupt=executor.abort),
        purse=purse,
        replies=Replies(experiment.database, experiment.experiment_id),
    )


def _run_to_the_end(run: Run, strategy: ImprovementStrategy) -> None:
    def save() -> None:
        if run.config.output_json:
            write_result_file(run.experiment, Path(run.config.output_json))

    run.experiment.set_state("running")
    try:
        save()
        run_generations(run, strategy, save)
        run.experiment.set_state("finished")
    finally:
        if run.experiment.state == "running":
            run.experiment.set_state("stopped")
        run.observers.on_run_end(token_summary=run.purse.spend.usage)
        save()
