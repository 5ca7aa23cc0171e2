"""The distil phase: batches are distilled side by side, then applied in one commit."""

import logging
from collections.abc import Sequence
from functools import partial

from ksi.errors import DistillationStalledError, ModelError
from ksi.knowledge.distil import Batch, Report, batches_by_quotation, batches_of, distil, reports_of
from ksi.knowledge.library import LessonLibrary
from ksi.knowledge.operations import Operation, Revision
from ksi.memory.records import Credit
from ksi.orchestrator.learning.state import DISTILLER, GenerationState
from ksi.orchestrator.services.run import Run, UnitMeter
from ksi.text import digest

log = logging.getLogger(__name__)

_NEAREST_LESSONS = 30


def distil_lessons(state: GenerationState, task_ids: Sequence[str]) -> None:
    """Distil cross-task lessons from all of the generation, and task lessons for `task_ids`."""
    run, experiment = state.run, state.run.experiment
    active = [lesson for lesson in state.lessons.values() if lesson.active]
    library = LessonLibrary(active, experiment.tasks.by_id, run.build_index)
    key = f"distill/{state.generation}/{digest(*task_ids)[:8]}"

    def plan() -> str:
        batches = _plan_batches(state, task_ids, library)
        return experiment.database.put_json([batch.model_dump() for batch in batches])

    planned = experiment.database.get_json(experiment.steps.once(key, plan))
    batches = [(f"{key}/{number}", Batch(**each)) for number, each in enumerate(planned)]
    work = partial(_distil_once, state, library, experiment.lessons.credit(state.generation - 1))
    outcomes = run.phase("distill", work, batches, run.knowledge_workers)

    revision = Revision(state.lessons, state.generation)
    for (batch_key, batch), operations in zip(batches, outcomes, strict=True):
        revision.apply(batch_key, batch.task_id, operations or [])
    state.commit(key, revision.versions)
    if outcomes and all(operations is None for operations in outcomes):
        experiment.steps.put(f"stalled/{state.generation}", True)


def check_stall(run: Run, generation: int) -> None:
    limit = run.config.abort_on_distill_stall
    recent = range(generation - limit + 1, generation + 1)
    if limit and all(run.experiment.steps.has(f"stalled/{each}") for each in recent):
        raise DistillationStalledError(
            f"every distillation failed in the last {limit} generation(s); see the warnings"
        )


def _plan_batches(
    state: GenerationState, task_ids: Sequence[str], library: LessonLibrary
) -> list[Batch]:
    """Where a forum is off or a post was dropped, the stage before it stands in."""
    run = state.run
    reports: dict[str | None, list[Report]] = {None: []}
    wanted = set(task_ids)
    for task_id, author in state.authors.items():
        own = state.thread(task_id, "task")
        reports[None] += reports_of(author, state.thread(task_id, "cross_task") or own, run.limits)
        if task_id in wanted:
            reports[task_id] = reports_of(author, own, run.limits)
    for post in state.thread(None, "task") + state.thread(None, "cross_task"):
        reports[None].append(Report(outcome="unknown", text=post.text, evidence=post.evidence))
    batches = []
    for scope, found in reports.items():
        if run.limits.compact:
            known = {quote for lesson in library.of_task(scope) for quote in lesson.quotes}
            batches += batches_by_quotation(scope, found, known)
        else:
            batches += batches_of(scope, found, run.limits.batch_posts, run.build_index)
    return batches


def _distil_once(
    state: GenerationState,
    library: LessonLibrary,
    credit: dict[str, Credit],
    keyed_batch: tuple[str, Batch],
) -> list[Operation] | None:
    """The batch's operations, or None if its call failed."""
    key, batch = keyed_batch
    run, steps = state.run, state.run.experiment.steps
    if steps.is_dropped(key):
        return None

    def ask() -> list[object]:
        if batch.task_id:
            model, nearest = run.config.distill_per_task_model, library.of_task(batch.task_id)
        else:
            query = "\n".join(report.searchable for report in batch.reports)
            model = run.config.distill_cross_task_model
            nearest = library.nearest(query, _NEAREST_LESSONS)
        caller = run.structured_caller(
            UnitMeter(run, state.generation, "distill", DISTILLER), model=model
        )
        return [operation.model_dump() for operation in distil(caller, batch, nearest, credit)]

    try:
        return [Operation(**each) for each in steps.once(key, ask)]
    except ModelError as error:
        log.warning("dropped a distillation: %s", error)
        steps.drop(key, state.generation, "distill", str(error))
        return None
