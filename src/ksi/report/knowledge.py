"""An experiment's lessons, for use outside a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ksi.errors import InputError
from ksi.knowledge.bundles import read_bundle
from ksi.knowledge.lesson_files import read_settings
from ksi.knowledge.lesson_set import LessonSet, ServingSettings, as_saved
from ksi.knowledge.library import LessonLibrary
from ksi.knowledge.limits import MemoryLimits
from ksi.knowledge.render import memory_markdown
from ksi.knowledge.select import choose
from ksi.memory.database import is_database
from ksi.memory.records import Lesson
from ksi.memory.search import index_builder
from ksi.memory.tasks import StoredTask
from ksi.report.choosing import open_chosen
from ksi.text import USUAL_CONTEXT_TOKENS, counted, digest
from ksi.text.redaction import scrub

_VERSIONED = {"id", "text", "kind", "applies_when", "does_not_apply_when", "confidence", "always"}


@dataclass(frozen=True)
class Selection:
    """The lessons chosen for one text. `version` names the whole set, and changes with any edit."""

    text: str
    ids: tuple[str, ...]
    version: str


class Knowledge:
    """The active lessons of an experiment, a folder or a bundle. See `load_knowledge`."""

    def __init__(
        self,
        lessons: LessonSet,
        tasks: Mapping[str, StoredTask] | None = None,
        *,
        evidence: bool = False,
    ) -> None:
        settings = lessons.settings
        self.lessons = lessons.active
        self._set = lessons
        build_index = index_builder(settings.require_vector)
        if settings.memory_as_served and not evidence:
            self._library = LessonLibrary(as_saved(self.lessons), {}, build_index)
        else:
            self._library = LessonLibrary(self.lessons, tasks, build_index)
        self._limits = MemoryLimits.for_window(
            settings.context_tokens or USUAL_CONTEXT_TOKENS, settings.memory_tokens
        )
        self._evidence = evidence
        served = (each.model_dump_json(include=_VERSIONED) for each in self._library.cross_task)
        self.version = digest(*sorted(served))[:12]

    def __repr__(self) -> str:
        return f"<Knowledge: {counted(len(self.lessons), 'lesson')}, version {self.version}>"

    def select(self, prompt: str) -> Selection:
        """The lessons for a new task, with what a log needs to tell them. No model is called."""
        if not isinstance(prompt, str):
            raise InputError(f"the prompt must be text, not {type(prompt).__name__}")
        query = prompt if self._set.settings.cross_task_distill_target_conditioning else ""
        lessons = choose(self._library, query, self._limits)
        text = self.text_of(lessons, plain=self._limits.plain)
        while self._evidence and len(lessons) > 1 and len(text) > self._limits.chars:
            lessons = lessons[:-1]
            text = self.text_of(lessons, plain=self._limits.plain)
        return Selection(text, tuple(each.id for each in lessons), self.version)

    def for_task(self, prompt: str) -> str:
        """The text that `select` chooses, to put into a prompt."""
        return self.select(prompt).text

    def save(self, folder: str | Path, *, force: bool = False) -> None:
        """Write a Markdown file for each lesson.

        `force` replaces the files that were edited, and the lessons of an unrelated run.
        """
        from ksi.report.export import ExportOptions
        from ksi.report.export.lesson_folder import save

        options = ExportOptions(force=force, evidence=self._evidence)
        save(self._set, Path(folder).expanduser(), options)

    def text_of(self, lessons: Sequence[Lesson], *, plain: bool = False) -> str:
        """The lessons as Markdown for a prompt, without secrets."""
        return scrub(memory_markdown(lessons, plain=plain, evidence=self._evidence))

    def search(self, query: str, limit: int = 10) -> list[Lesson]:
        """The lessons that match, best first. Those about a single task are among them."""
        return self._library.search(query, limit)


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
    lessons, tasks = _read(Path(path).expanduser() if path else None, experiment)
    lessons = replace(lessons, settings=lessons.settings.model_copy(update=sizes))
    return Knowledge(lessons, tasks, evidence=evidence)


def _read(path: Path | None, experiment: str | None) -> tuple[LessonSet, dict[str, StoredTask]]:
    if path and (path.is_dir() or not is_database(path)):
        settings = read_settings(path) if path.is_dir() else ServingSettings()
        return LessonSet.of_lessons(read_bundle(path), settings, path.absolute()), {}
    with open_chosen(experiment, path) as stored:
        return LessonSet.of_run(stored), stored.tasks.by_id
