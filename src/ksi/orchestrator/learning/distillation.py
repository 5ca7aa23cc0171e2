"""The distil phase: a learner proposes for each batch, side by side, and one commit applies all.

A run whose knowledge calls keep failing is stopped, before it pays for more attempts.
"""

import logging
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

from ksi.errors import ContentRefused, DistillationStalledError, ModelError
from ksi.knowledge.cases import Case, related_groups
from ksi.knowledge.learner import Batch, PresentLessons, reworded
from ksi.knowledge.library import LessonLibrary
from ksi.knowledge.operations import DELETED, Operation, Revision
from ksi.knowledge.structured import StructuredCaller
from ksi.memory.records import Lesson
from ksi.memory.steps import stalled_key
from ksi.orchestrator.learning.state import DISTILLER, GenerationState
from ksi.orchestrator.learning.validation import refused_changes
from ksi.orchestrator.run import Run
from ksi.text import digest
from ksi.text.redaction import scrub

log = logging.getLogger(__name__)

_COMPARISON_ROUNDS = 3
_FAILED_CALLS = 10


def distil_lessons(state: GenerationState, task_ids: Sequence[str]) -> None:
    """Distil cross-task lessons from all of the generation, and task lessons for `task_ids`."""
    run, experiment = state.run, state.run.experiment
    key = f"distill/{state.generation}/{digest(*task_ids)[:8]}"
    plan = experiment.steps.once(key, lambda: experiment.database.put_json(_plan(state, task_ids)))
    batches = {f"{key}/{n}": each for n, each in enumerate(experiment.database.get_json(plan))}
    work = partial(_propose, state, present_lessons(state, state.lessons.values()))
    proposals = run.phase("distill", work, list(batches.items()), run.knowledge_workers)

    revision = Revision(state.lessons, state.generation)
    cross_task_batches = 0
    for (batch_key, batch), operations in zip(batches.items(), proposals, strict=True):
        revision.apply(batch_key, batch["task_id"], operations or [])
        cross_task_batches += bool(operations and not batch["task_id"])
    versions = revision.versions
    if cross_task_batches > 1:
        versions += _reconcile(state, key, versions)
    state.commit(key, versions)
    if proposals and all(operations is None for operations in proposals):
        experiment.steps.put(stalled_key(state.generation), True)


def present_lessons(state: GenerationState, lessons: Iterable[Lesson]) -> PresentLessons:
    """Return what a learner is told of these lessons, and of those that were turned away."""
    run, experiment = state.run, state.run.experiment
    active = [lesson for lesson in lessons if lesson.active]
    gone = (each for each in state.lessons.values() if each.reason == DELETED)
    deleted = [each.model_copy(update={"active": True}) for each in gone]
    return PresentLessons(
        LessonLibrary(active, experiment.tasks.by_id, run.build_index),
        experiment.lessons.credit(state.generation - 1),
        [*refused_changes(run, state.generation), *deleted],
    )


def _plan(state: GenerationState, task_ids: Sequence[str]) -> list[dict[str, Any]]:
    """Each batch's scope, and the names of its cases: task ids, or those of posts with no task."""
    names = [*state.authors, *state.notes()]
    groups = state.run.learner.batches([_case(state, name) for name in names])
    about = {"task_id": None, "window": state.run.learner.limits.context_tokens}
    shared = [about | {"cases": [names[each] for each in group]} for group in groups]
    return shared + [{"task_id": e, "cases": [e]} for e in task_ids if e in state.authors]


def _case(state: GenerationState, name: str, *, whole: bool = False) -> Case:
    if name not in state.authors:
        return Case(None, posts=[state.notes()[name]])
    author = state.authors[name]
    return state.with_posts((state.whole(author) if whole else author).case)


def _propose(
    state: GenerationState, present: PresentLessons, keyed_batch: tuple[str, dict[str, Any]]
) -> list[Operation] | None:
    key, planned = keyed_batch
    run, scope = state.run, planned["task_id"]

    def read_cases(caller: StructuredCaller, names: Sequence[str]) -> list[Operation]:
        cases = [_case(state, name, whole=True) for name in names]
        groups = [cases]
        if caller.limits.context_tokens < planned.get("window", 0):  # A refusal has shown that.
            groups = [[cases[each] for each in group] for group in run.learner.batches(cases)]
        attempts = [case.attempt for case in cases if case.attempt]
        operations = [
            operation
            for group in groups
            for operation in run.learner.propose(Batch(group, scope), present, caller)
        ]
        if not scope:
            problem_of = partial(state.task_data.problem, read=attempts)
            operations = [reworded(each, problem_of, caller) for each in operations]
        read = [attempt.task_id for attempt in attempts]
        read += [e.task_id or "" for case in cases for post in case.posts for e in post.evidence]
        return [state.task_data.with_sources(each, read) for each in operations]

    model = run.config.distill_per_task_model if scope else run.config.distill_cross_task_model
    return _once(state, key, model, partial(_unless_refused, state, read_cases, planned["cases"]))


def _unless_refused(
    state: GenerationState,
    read: Callable[[StructuredCaller, Sequence[str]], list[Operation]],
    names: Sequence[str],
    caller: StructuredCaller,
) -> list[Operation]:
    """Read the cases, in halves if the model refuses: one must not cost the others their turn."""
    try:
        return read(caller, names)
    except ContentRefused as error:
        if half := len(names) // 2:
            parts = names[:half], names[half:]
            return [each for part in parts for each in _unless_refused(state, read, part, caller)]
        log.warning("%s is not learned from: %s", names[0], error)
        key, reason = f"refused/{state.generation}/{names[0]}", f"{names[0]}: {error}"
        state.run.experiment.steps.drop(key, state.generation, "distill", reason)
        return []


def _reconcile(state: GenerationState, key: str, new: Sequence[Lesson]) -> list[Lesson]:
    """Merge new lessons that repeat or contradict each other, as those of two batches may."""
    run = state.run
    added = {e.id: e for e in new if e.active and not e.task_id and e.operation != "support"}
    merged: dict[str, Lesson] = {}
    size = run.learner.limits.lessons_compared

    def compare(keyed_group: tuple[str, list[Lesson]]) -> list[Operation] | None:
        group_key, group = keyed_group
        ask = partial(run.learner.reconcile, group)
        return _once(state, group_key, run.config.distill_cross_task_model, ask)

    for round in range(_COMPARISON_ROUNDS):
        lessons = [each for each in (added | merged).values() if each.active]
        groups = related_groups([e.text for e in lessons], size, run.build_index)
        keyed = [
            (f"{key}/duplicates/{round}/{number}", [lessons[each] for each in group])
            for number, group in enumerate(groups)
            if len(group) > 1
        ]
        revision = Revision({each.id: each for each in lessons}, state.generation)
        for operations in run.phase("distill", compare, keyed, run.knowledge_workers):
            revision.apply(key, None, operations or [])
        merged |= {each.id: each for each in revision.versions}
        if len(groups) <= 1 or not revision.versions:
            break
    return list(merged.values())


def _once(
    state: GenerationState,
    key: str,
    model: str | None,
    ask: Callable[[StructuredCaller], list[Operation]],
) -> list[Operation] | None:
    """The operations that are stored under the key, or None if their call failed."""
    run, steps = state.run, state.run.experiment.steps
    if steps.is_dropped(key):
        return None
    meter = run.meter(state.generation, "distill", DISTILLER)

    def operations() -> list[dict[str, Any]]:
        return [each.model_dump() for each in ask(run.structured_caller(meter, model=model))]

    try:
        stored = steps.once(key, lambda: run.refitting(operations))
    except ModelError as error:
        log.warning("dropped a distillation: %s", error)
        steps.drop(key, state.generation, "distill", str(error))
        return None
    return [Operation(**each) for each in stored]


def stop_if_nothing_can_be_learned(run: Run, generation: int) -> None:
    """Stop the run if its knowledge calls keep failing.

    Call it before the generation is marked as finished, so that resuming makes them again.
    """
    steps, posts = run.experiment.steps, run.experiment.posts
    if run.config.abort_on_distill_stall or not steps.has(stalled_key(generation)):
        return
    last_with_posts = max((post.generation for post in posts.all()), default=0)
    without_posts = range(generation, last_with_posts, -1)
    fruitless = set(takewhile(lambda each: steps.has(stalled_key(each)), without_posts))
    dropped = steps.dropped_counts().items()
    failed = sum(count for (each, phase), count in dropped if each in fruitless and phase != "seed")
    if failed < _FAILED_CALLS:
        return
    reason = steps.commonest_drop_reasons()[generation]
    with run.experiment.database.transaction():
        steps.forget_failed_learning(generation)
        run.replies.clear()
    raise DistillationStalledError(
        f"{failed} knowledge calls in a row failed, so the run cannot learn: {scrub(reason)}\n"
        "Mend that, or choose another --knowledge-model. A resumed run keeps the attempts, and "
        f"makes the knowledge calls of generation {generation} again."
    )


def check_stall(run: Run, generation: int) -> None:
    limit = run.config.abort_on_distill_stall
    recent = range(generation - limit + 1, generation + 1)
    if limit and all(run.experiment.steps.has(stalled_key(each)) for each in recent):
        raise DistillationStalledError(
            f"every distillation failed in the last {limit} generation(s); see the warnings"
        )
