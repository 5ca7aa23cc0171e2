"""A run's lessons for use outside it: which version that is, what is known of it, and its text."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ksi.errors import InputError
from ksi.knowledge.formats import read_lessons
from ksi.knowledge.formats.folder import write_folder
from ksi.knowledge.lesson_set import memory_tokens_for
from ksi.knowledge.library import LessonLibrary
from ksi.knowledge.privacy import task_data_of
from ksi.knowledge.selector import LessonText, Selection, Selector, library_of
from ksi.knowledge.versions import ExportOptions, LessonVersion, named_lessons
from ksi.memory.database import is_database
from ksi.memory.records import Lesson
from ksi.memory.store import Experiment
from ksi.report.lookup import open_chosen
from ksi.report.terminal import command_line
from ksi.report.verdict import Effect, effect_of, how_to_try
from ksi.text import counted

log = logging.getLogger(__name__)


class Knowledge:
    """One version of the lessons of an experiment, a folder or a bundle. See `load_knowledge`."""

    def __init__(self, chosen: LessonVersion, *, evidence: bool = False) -> None:
        self.lesson_set = chosen.shareable(evidence=evidence)
        self.lessons = list(self.lesson_set.lessons)
        self._chosen = chosen
        self._selector = Selector(self.lesson_set, evidence=evidence)
        self._evidence = evidence

    def __repr__(self) -> str:
        tried = "measured" if self._chosen.measurement else "untried"
        count = counted(len(self.lessons), "lesson")
        return f"<Knowledge: {count}, version {self.version}, {tried}>"

    @property
    def version(self) -> str:
        """A hash of all that decides the served text."""
        return self.lesson_set.version

    @property
    def measurement(self) -> str:
        """What hold-outs showed of this version, or else that it is untried and how to try it."""
        return self._chosen.summary

    def measured(self, effect: Effect) -> "Knowledge":
        """The same lessons with a later measurement, which `save` records and heeds."""
        measurements = {**self._chosen.measurements, self.version: effect.summary}
        objection = effect.objection or self._chosen.objection
        chosen = replace(self._chosen, measurements=measurements, objection=objection)
        return Knowledge(chosen, evidence=self._evidence)

    def select(self, prompt: str, step: str | None = None) -> Selection:
        """The lessons for a new task, with what a log needs to tell them. No model is called."""
        return self._selector.select(prompt, step)

    def for_task(self, prompt: str) -> LessonText:
        """The text that `select` chooses, to put into a prompt. It has `for_step(name)`."""
        return self._selector.text_for(prompt)

    def for_step(self, step: str, prompt: str = "") -> str:
        """The text for one step of an application."""
        return self.select(prompt, step).text

    def save(self, folder: str | Path, *, force: bool = False) -> None:
        """Write a Markdown file for each lesson, all at once.

        Args:
            folder: It is created if need be. Files that people edited or deleted stay so.
            force: Replace those too, and the lessons of other runs, and save a version that was
                measured as worse than none.
        """
        self._chosen.raise_if_objected(force=force)
        options = ExportOptions(force=force, evidence=self._evidence)
        write_folder(self._chosen, Path(folder).expanduser(), options)
        _warn_if_untried(self._chosen)

    def text_of(self, lessons: Sequence[Lesson]) -> str:
        """The lessons as text for a prompt."""
        return self._selector.text_of(list(lessons))

    def search(self, query: str, limit: int = 10) -> list[Lesson]:
        """The lessons that match, best first. Those about a single task are among them."""
        by_id = {each.id: each for each in self.lessons}
        return [by_id[each.id] for each in self._library.search(query, limit)]

    @cached_property
    def _library(self) -> LessonLibrary:
        return library_of(self.lesson_set, self.lessons)


def load_knowledge(
    path: str | Path | None = None,
    *,
    experiment: str | None = None,
    version: str | None = None,
    context_tokens: int | None = None,
    memory_tokens: int | None = None,
    evidence: bool = False,
    force: bool = False,
) -> Knowledge:
    """Read the lessons of a store, of a folder of lesson files, or of a bundle.

    Args:
        path: By default, the store in the current folder.
        experiment: Which experiment of a store. By default, the latest.
        version: An earlier version of the experiment's lessons. By default, its result.
        context_tokens: Your model's window, of which lessons may take a tenth.
        memory_tokens: The most that they may take. By default, what they were measured with.
        evidence: Add the lessons' quotations, although they may hold the data of other tasks.
        force: Load a store's lessons even if they were measured as worse than none.
    """
    for name, size in {"context_tokens": context_tokens, "memory_tokens": memory_tokens}.items():
        if not (size is None or (isinstance(size, int) and size > 0)):
            raise InputError(f"{name} must be a whole number above zero: got {size!r}")
    with open_lessons(path, experiment, version) as (chosen, stored):
        chosen.raise_if_objected(force=force)
    if context_tokens or memory_tokens:
        budget = {"memory_tokens": memory_tokens or memory_tokens_for(context_tokens)}
        retrieval = chosen.lessons.settings.model_copy(update=budget)
        chosen = replace(chosen, lessons=replace(chosen.lessons, retrieval=retrieval))
    if stored:
        _warn_if_untried(chosen)
    return Knowledge(chosen, evidence=evidence)


@contextmanager
def open_lessons(
    path: str | Path | None, experiment: str | None, version: str | None
) -> Iterator[tuple[LessonVersion, Experiment | None]]:
    """Yield the lessons that these name, and their experiment if they are in a store."""
    path = Path(path).expanduser() if path else None
    if not (path and (path.is_dir() or not is_database(path))):
        with open_chosen(experiment, path) as stored:
            yield version_of(stored, version), stored
        return
    chosen = read_lessons(path)
    if version and not chosen.lessons.version.startswith(version):
        raise InputError(f"{path} holds version {chosen.lessons.version}, and not {version}")
    command = command_line("trial", str(path), "--tasks-path", "NEW_TASKS")
    yield replace(chosen, how_to_try=f"To try it, run: {command}"), None


def version_of(experiment: Experiment, version: str | None = None) -> LessonVersion:
    """The run's result, or an earlier version of its lessons. Hold-outs have no say in which."""
    lessons = named_lessons(experiment, version)
    checked = list(_checked(experiment, lessons.lessons))
    kept = [lesson for lesson, problem in checked if not (problem and lesson.task_id)]
    private = [lesson for lesson, problem in checked if problem and not lesson.task_id]
    effect = effect_of(experiment, version=lessons.version) if lessons.cross_task else None
    objections = [effect.objection] if effect and effect.does_harm else []
    if private:
        objections.append(
            f"The lesson {private[0].id} holds the data of a task; ksi lessons retire removes it."
        )
    seeds = experiment.settings["args"].get("seed_bundle_path")
    return LessonVersion(
        replace(lessons, lessons=kept),
        experiment.lessons.histories(),
        measurements={lessons.version: effect.summary} if effect else {},
        how_to_try=how_to_try(experiment, lessons.version),
        objection=" ".join(objections),
        origin=Path(seeds) if seeds else None,
        experiment=experiment.name,
        model=experiment.settings["model"],
    )


def _checked(
    experiment: Experiment, lessons: Sequence[Lesson]
) -> Iterator[tuple[Lesson, str | None]]:
    """Each lesson with its sources, and with any private data that it was not yet checked for.

    That goes for a lesson about one task, and for one that an earlier release learned.
    """
    data, imported = task_data_of(experiment), experiment.lessons.latest(0)
    for lesson in lessons:
        if lesson.pinned or lesson.id in imported or (lesson.sources and not lesson.task_id):
            yield lesson, None
            continue
        task_ids = [lesson.task_id] if lesson.task_id else data.source_ids(lesson)
        read = [
            attempt
            for each in task_ids
            for attempt in experiment.attempts.visible(
                through_generation=lesson.generation, task_id=each
            )
        ]
        sourced = data.with_sources(lesson, task_ids if lesson.task_id else experiment.tasks.by_id)
        yield sourced, data.problem(lesson, read)


def _warn_if_untried(chosen: LessonVersion) -> None:
    if chosen.lessons.cross_task and not chosen.measurement:
        log.warning("%s", chosen.summary)
