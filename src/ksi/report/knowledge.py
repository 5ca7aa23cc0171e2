"""An experiment's lessons, for use outside a run."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ksi.errors import InputError
from ksi.knowledge.bundles import read_bundle
from ksi.knowledge.lesson_files import read_settings
from ksi.knowledge.lesson_set import LessonSet, memory_tokens_for
from ksi.knowledge.library import LessonLibrary
from ksi.knowledge.selector import LessonText, Selection, Selector, library_of
from ksi.memory.database import is_database
from ksi.memory.records import Lesson
from ksi.report.choosing import open_chosen
from ksi.report.export import ExportOptions
from ksi.report.export.lesson_folder import History, save
from ksi.text import counted


class Knowledge:
    """The active lessons of an experiment, a folder or a bundle. See `load_knowledge`."""

    def __init__(self, history: History, *, evidence: bool = False) -> None:
        self.lesson_set = history.served
        self.lessons = list(history.served.lessons)
        self.version = history.served.version
        self._history = history
        self._selector = Selector(history.served, evidence=evidence)
        self._evidence = evidence

    def __repr__(self) -> str:
        return f"<Knowledge: {counted(len(self.lessons), 'lesson')}, version {self.version}>"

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
        """Write a Markdown file for each lesson.

        `force` replaces the files that were edited, and the lessons of an unrelated run.
        """
        options = ExportOptions(force=force, evidence=self._evidence)
        save(self._history, Path(folder).expanduser(), options)

    def text_of(self, lessons: Sequence[Lesson]) -> str:
        """The lessons as text for a prompt."""
        return self._selector.text_of(list(lessons))

    def search(self, query: str, limit: int = 10) -> list[Lesson]:
        """The lessons that match, best first. Those about a single task are among them."""
        by_id = {each.id: each for each in self.lessons}
        return [by_id[each.id] for each in self._library.search(query, limit)]

    @cached_property
    def _library(self) -> LessonLibrary:
        searchable = self.lesson_set.searchable
        return library_of(searchable, list(searchable.lessons))


def load_knowledge(
    path: str | Path | None = None,
    *,
    experiment: str | None = None,
    context_tokens: int | None = None,
    memory_tokens: int | None = None,
    evidence: bool = False,
) -> Knowledge:
    """Read the lessons of a store, of a folder of lesson files, or of a bundle.

    Without a path it looks in the current folder, and without `experiment` it takes the latest.
    `context_tokens` and `memory_tokens` size the text, as the flags of those names do. They default
    to the run's own, and for a bundle to those of a large model. `evidence` adds the
    lessons' quotations to the text, although they may hold the data of other tasks.
    """
    sizes = {"context_tokens": context_tokens, "memory_tokens": memory_tokens}
    sizes = {name: size for name, size in sizes.items() if size is not None}
    for name, size in sizes.items():
        if not (isinstance(size, int) and size > 0):
            raise InputError(f"{name} must be a whole number above zero: got {size!r}")
    history = _read(Path(path).expanduser() if path else None, experiment)
    if sizes:
        budget = {"memory_tokens": memory_tokens or memory_tokens_for(context_tokens)}
        retrieval = history.served.settings.model_copy(update=budget)
        history = replace(history, served=replace(history.served, retrieval=retrieval))
    return Knowledge(history, evidence=evidence)


def _read(path: Path | None, experiment: str | None) -> History:
    if path and (path.is_dir() or not is_database(path)):
        lessons = read_bundle(path)
        served = replace(read_settings(path) if path.is_dir() else LessonSet(), lessons=lessons)
        return History({each.id: [each] for each in lessons}, served, path.absolute())
    with open_chosen(experiment, path) as stored:
        return History.of_run(stored)
