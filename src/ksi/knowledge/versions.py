"""The sets of lessons that a run had, and one of them as it is taken away."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ksi.errors import InputError
from ksi.knowledge.lesson_set import LessonSet, Retrieval, Serving, memory_tokens_for
from ksi.knowledge.library import with_situations
from ksi.knowledge.privacy import task_hash
from ksi.knowledge.search_keys import SharedWording
from ksi.memory.records import Lesson
from ksi.memory.steps import IMPORTED_RETRIEVAL, SERVED_VERSIONS, presentation_key
from ksi.memory.store import Experiment
from ksi.text import digest

WRITTEN = "+written"
"""Follows the version in an attempt whose memory a strategy or a model wrote from those lessons."""


@dataclass(frozen=True)
class ExportOptions:
    force: bool = False
    """Replace what the user wrote or changed, and export lessons that did harm."""
    evidence: bool = False
    """Give lessons with their quotations, which may hold the data of other tasks."""
    everything: bool = False
    """Keep the lessons that a short file leaves out."""
    step: str | None = None
    """The step of an application whose text is wanted."""
    inputs: Mapping[Path, str] = field(default_factory=dict)
    """The files that nothing may replace, and what each is."""
    all_arms: bool = False
    """The user named a comparison, and not one of its runs."""


@dataclass(frozen=True)
class LessonVersion:
    """A set of lessons from a run, a folder or a bundle, with what is known of it.

    Args:
        lessons: What is served.
        histories: Each lesson's versions, oldest first, retired lessons included.
        measurements: A sentence on each version that was measured or saved.
        how_to_try: A sentence with the command that would measure it.
        objection: Why the set may be taken only with `force`.
        origin: The folder that its lessons started from.
    """

    lessons: LessonSet = field(default_factory=LessonSet)
    histories: Mapping[str, Sequence[Lesson]] = field(default_factory=dict)
    measurements: Mapping[str, str] = field(default_factory=dict)
    how_to_try: str = ""
    objection: str = ""
    origin: Path | None = None
    experiment: str | None = None
    model: str | None = None

    @property
    def measurement(self) -> str:
        """What was measured of this very version, if anything."""
        return self.measurements.get(self.lessons.version, "")

    @property
    def summary(self) -> str:
        untried = f"Version {self.lessons.version} is untried. {self.how_to_try}"
        return self.measurement or untried

    def raise_if_objected(self, *, force: bool) -> None:
        if self.objection and not force:
            raise InputError(
                f"{self.objection} To take it all the same, pass --force (in Python, force=True)"
            )

    def cross_task_or_error(self) -> list[Lesson]:
        if not self.lessons.cross_task:
            raise InputError(f"{self.experiment or 'this set'} has no cross-task lesson to export")
        return self.lessons.cross_task

    def shareable(self, *, evidence: bool = False) -> LessonSet:
        """The set with no task's text or id, and unless `evidence`, with no quotation."""
        searchable = self.lessons.searchable
        pairs = zip(searchable.lessons, self.lessons.lessons, strict=True)
        lessons = [_shareable(each, stored.situations, evidence) for each, stored in pairs]
        is_same = all(map(operator.is_, lessons, searchable.lessons))
        return searchable if is_same else replace(searchable, lessons=lessons)


def _shareable(lesson: Lesson, situations: Sequence[str], evidence: bool) -> Lesson:
    if situations and not lesson.sources:  # They are all that an earlier release recorded.
        lesson = lesson.model_copy(update={"sources": tuple(sorted(map(task_hash, situations)))})
    if not (lesson.trials or lesson.evidence):
        return lesson
    trials = tuple(
        trial.model_copy(update={"task_ids": tuple(map(anonymous_id, trial.task_ids))})
        for trial in lesson.trials
    )
    quoted = lesson.evidence if evidence else ()
    return lesson.model_copy(update={"evidence": quoted, "trials": trials})


def anonymous_id(task_id: str) -> str:
    return task_id if task_id.startswith("#") and len(task_id) == 7 else f"#{digest(task_id)[:6]}"


def current_lessons(experiment: Experiment) -> LessonSet:
    """The active lessons at the end of the last finished generation: the run's result."""
    return lessons_after(experiment, experiment.finished_generations)


def lessons_after(experiment: Experiment, generation: int) -> LessonSet:
    """The active lessons at the end of a generation. After 0, they are the imported ones."""
    return presented(experiment, generation, experiment.lessons.active(generation))


def lessons_given_in(experiment: Experiment, generation: int) -> LessonSet:
    """The set of a generation for which an earlier release recorded no version."""
    before = generation - 1
    return presented(experiment, before, experiment.lessons.active_before_edits(before))


def remember_served(experiment: Experiment, lessons: LessonSet) -> None:
    """Store a set that a generation is served, so that its version can be named later."""
    served = experiment.steps.get(SERVED_VERSIONS) or {}
    if lessons.cross_task and lessons.version not in served:
        bare = (each.model_dump(exclude={"evidence"}) for each in lessons.cross_task)
        snapshot = {"serving": Serving.of(lessons).model_dump(), "lessons": list(bare)}
        with experiment.database.transaction():
            served[lessons.version] = experiment.database.put_json(snapshot)
            experiment.steps.replace(SERVED_VERSIONS, served)


def named_lessons(experiment: Experiment, version: str | None) -> LessonSet:
    """The set with this version, or with the only one that starts so. None: the run's result."""
    current = current_lessons(experiment)
    if version in (None, current.version):
        return current
    served = experiment.steps.get(SERVED_VERSIONS) or {}
    # An earlier release stored no sets, but they follow from the lessons' histories.
    earlier = (
        lessons_given_in(experiment, n + 1) for n in range(experiment.finished_generations + 1)
    )
    sets = {each.version: each for each in (*earlier, current) if each.cross_task}
    known = list(served | sets)
    found = [each for each in known if version and each.startswith(version)]
    if len(found) != 1:
        listed = ", ".join(known) or "none"
        raise InputError(f"{experiment.name} has no one version {version!r}; it has {listed}")
    if found[0] in sets:
        return sets[found[0]]
    snapshot = experiment.database.get_json(served[found[0]])
    return Serving(**snapshot["serving"]).applied_to([Lesson(**e) for e in snapshot["lessons"]])


def presented(experiment: Experiment, generation: int, lessons: Iterable[Lesson]) -> LessonSet:
    """Any lessons, presented as the run's own were at the end of a generation."""
    args = experiment.settings["args"]
    flags = {"most_lessons": args.get("most_lessons"), "form": args.get("lesson_form")}
    chosen = experiment.steps.get(presentation_key(0)) or {}
    chosen |= {name: value for name, value in flags.items() if value}
    for each in range(1, generation + 1):
        chosen |= experiment.steps.get(presentation_key(each)) or {}
    retrieval = _retrieval_of(experiment, generation)
    return with_run_retrieval(experiment, LessonSet(tuple(lessons), **chosen, retrieval=retrieval))


def set_presentation(experiment: Experiment, generation: int, **presentation: Any) -> None:
    """Store `most_lessons` or `form`. They hold from the end of this generation on."""
    LessonSet(**presentation)  # This checks the values.
    key = presentation_key(generation)
    experiment.steps.replace(key, (experiment.steps.get(key) or {}) | presentation)


def forget_presentation(experiment: Experiment, generation: int) -> None:
    experiment.steps.delete(presentation_key(generation))


def adopt_serving(experiment: Experiment, imported: LessonSet) -> None:
    """Serve imported lessons as their folder or bundle does, wherever no flag says otherwise."""
    if imported.retrieval:
        set_presentation(experiment, 0, most_lessons=imported.most_lessons, form=imported.form)
        experiment.steps.put(IMPORTED_RETRIEVAL, imported.retrieval.model_dump())


def with_run_retrieval(experiment: Experiment, lessons: LessonSet) -> LessonSet:
    """Give a set the run's budget and kind of search, unless it has its own."""
    retrieval = lessons.retrieval or _retrieval_of(experiment, experiment.finished_generations + 1)
    shared, tasks = SharedWording(known=retrieval.shared_wording), experiment.tasks.by_id
    found = [with_situations(each, tasks, shared) for each in lessons.lessons]
    return replace(lessons, lessons=found, retrieval=retrieval)


def _retrieval_of(experiment: Experiment, generation: int) -> Retrieval:
    settings, stored = experiment.settings, experiment.steps.get(IMPORTED_RETRIEVAL)
    args, window = settings["args"], settings.get("context_tokens")
    base = Retrieval(**stored or {"memory_tokens": memory_tokens_for(window)})
    # Until the run has learned something, imported lessons are found just as they were before.
    tasks = experiment.tasks.by_id.values() if generation or not stored else ()
    training = (each.visible_text for each in tasks if not each.holdout)
    for_each_task = args.get("cross_task_distill_target_conditioning", True)
    return Retrieval(
        memory_tokens=args.get("memory_tokens") or base.memory_tokens,
        require_vector=args.get("require_vector") or base.require_vector,
        for_each_task=for_each_task and base.for_each_task,
        shared_wording=tuple(sorted(SharedWording(training, known=base.shared_wording).hashes)),
    )
