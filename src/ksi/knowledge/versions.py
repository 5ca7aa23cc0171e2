"""The sets of lessons that a run had: each with the presentation and settings of its time."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ksi.knowledge.lesson_set import LessonSet, Retrieval, memory_tokens_for
from ksi.knowledge.library import with_situations
from ksi.knowledge.search_keys import SharedWording
from ksi.memory.records import Lesson
from ksi.memory.store import Experiment


def current_lessons(experiment: Experiment) -> LessonSet:
    """The active lessons at the end of the last finished generation: the run's result."""
    return lessons_after(experiment, experiment.finished_generations)


def lessons_after(experiment: Experiment, generation: int) -> LessonSet:
    """The active lessons at the end of a generation. After 0, they are the imported ones."""
    return presented(experiment, generation, experiment.lessons.active(generation))


def presented(experiment: Experiment, generation: int, lessons: Iterable[Lesson]) -> LessonSet:
    """Any lessons, presented as the run's own were at the end of a generation."""
    args = experiment.settings["args"]
    flags = {"most_lessons": args.get("most_lessons"), "form": args.get("lesson_form")}
    chosen = experiment.steps.get(_presentation_key(0)) or {}
    chosen |= {name: value for name, value in flags.items() if value}
    for each in range(1, generation + 1):
        chosen |= experiment.steps.get(_presentation_key(each)) or {}
    return in_run(experiment, LessonSet(tuple(lessons), **chosen))


def set_presentation(experiment: Experiment, generation: int, **presentation: Any) -> None:
    """Store `most_lessons` or `form`. They hold from the end of this generation on."""
    LessonSet(**presentation)
    key = _presentation_key(generation)
    with experiment.database.transaction():
        earlier = experiment.steps.get(key) or {}
        experiment.steps.delete(key)
        experiment.steps.put(key, earlier | presentation)


def forget_presentation(experiment: Experiment, generation: int) -> None:
    experiment.steps.delete(_presentation_key(generation))


def in_run(experiment: Experiment, lessons: LessonSet) -> LessonSet:
    """Give a set the run's budget and kind of search, unless it has its own."""
    retrieval = lessons.retrieval or _retrieval_of(experiment)
    shared, tasks = SharedWording(known=retrieval.shared_wording), experiment.tasks.by_id
    found = [with_situations(each, tasks, shared) for each in lessons.lessons]
    return replace(lessons, lessons=found, retrieval=retrieval)


def _retrieval_of(experiment: Experiment) -> Retrieval:
    settings = experiment.settings
    args, window = settings["args"], settings.get("context_tokens")
    training = (each.visible_text for each in experiment.tasks.by_id.values() if not each.holdout)
    return Retrieval(
        memory_tokens=args.get("memory_tokens") or memory_tokens_for(window),
        require_vector=args.get("require_vector", False),
        for_each_task=args.get("cross_task_distill_target_conditioning", True),
        shared_wording=tuple(sorted(SharedWording(training).hashes)),
    )


def _presentation_key(generation: int) -> str:
    return f"presentation/{generation}"
