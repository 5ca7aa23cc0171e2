"""Writes a run's lessons into a folder that people also edit, and changes as little as it can."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ksi.errors import InputError
from ksi.files.outputs import replacing
from ksi.knowledge import lesson_files
from ksi.knowledge.lesson_files import (
    RECORDS,
    SETTINGS,
    LessonFile,
    document,
    front_matter_of,
)
from ksi.knowledge.lesson_set import LessonSet
from ksi.knowledge.operations import DELETED, words_of
from ksi.knowledge.versions import current_lessons
from ksi.memory.records import Lesson
from ksi.memory.store import Experiment
from ksi.report.export import ExportOptions
from ksi.report.export.lessons import shareable
from ksi.text import counted
from ksi.text.redaction import scrub_data

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class History:
    """Every version of each lesson of a set, and the path that they started from."""

    histories: Mapping[str, Sequence[Lesson]]
    served: LessonSet
    origin: Path | None = None

    @classmethod
    def of_run(cls, experiment: Experiment) -> "History":
        seeds = experiment.settings["args"].get("seed_bundle_path")
        origin = Path(seeds) if seeds else None
        return cls(experiment.lessons.histories(), current_lessons(experiment), origin)


def write_lessons(experiment: Experiment, folder: Path, options: ExportOptions) -> str:
    return save(History.of_run(experiment), folder, options)


def save(lessons: History, folder: Path, options: ExportOptions) -> str:
    """Lessons about a single task are left out: no new task would be given them."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, and lessons need a folder")
    is_origin = bool(lessons.origin and lessons.origin.resolve() == folder.resolve())
    writer = _Writer(folder, options, is_origin)
    try:
        if not is_origin:
            writer.clear_of_other_runs(lessons)
        for versions in lessons.histories.values():
            if not versions[-1].task_id:
                writer.write(versions)
        served = replace(lessons.served, lessons=())
        settings = served.settings.model_dump(mode="json")
        settings |= {"most_lessons": served.most_lessons, "form": served.form}
        if options.force or not (folder / SETTINGS).exists():
            _write(folder / SETTINGS, document(settings))
        elif lesson_files.read_settings(folder) != served:
            log.warning("%s has other settings than this run, and is kept", folder / SETTINGS)
    except OSError as error:
        raise InputError(f"cannot write {error.filename or folder}: {error.strerror}") from error
    if others := len(writer.files.keys() - lessons.histories.keys()):
        log.warning(
            "%s also holds %s that this run did not use, so its scores do not cover them. To build "
            "on a folder, give it as --seed-bundle-path",
            *(folder, counted(others, "lesson")),
        )
    return ", ".join(f"{count} {what}" for what, count in writer.counts.items()) or "no lessons"


class _Writer:
    def __init__(self, folder: Path, options: ExportOptions, is_origin: bool) -> None:
        self.counts: Counter[str] = Counter()
        self._folder, self._options, self._is_origin = folder, options, is_origin
        self.files = {each.lesson.id: each for each in lesson_files.lesson_files(folder)}
        self._records = lesson_files.records(folder)
        present = [each.lesson for each in self.files.values()]
        deleted = lesson_files.deleted_among(self._records.values(), present)
        self._present_words = set(map(words_of, present))
        self._deleted_words = set(map(words_of, deleted))

    def clear_of_other_runs(self, lessons: History) -> None:
        """Beside the lessons of an unrelated run, the folder would not serve what was measured."""
        if not self._records.keys().isdisjoint(lessons.histories):
            return
        own_words = set(map(words_of, lessons.served.lessons))
        others = [
            file
            for lesson_id, file in self.files.items()
            if lesson_id in self._records
            and _content(file.lesson) == _content(self._records[lesson_id])
            and words_of(file.lesson) not in own_words
        ]
        if others and not self._options.force:
            raise InputError(
                f"{self._folder} holds {counted(len(others), 'lesson')} of another run, such as "
                f"{others[0].path.name}, and this run was not measured with them. Choose another "
                "folder, or replace them with --force (in Python, force=True). To build on them, "
                "start a run with the folder as --seed-bundle-path"
            )
        for file in others:
            file.path.unlink()
            (self._folder / RECORDS / file.lesson.id).unlink()
            del self.files[file.lesson.id], self._records[file.lesson.id]
            self._present_words.discard(words_of(file.lesson))
            self.counts["of another run removed"] += 1

    def write(self, versions: Sequence[Lesson]) -> None:
        latest = versions[-1]
        file = self.files.get(latest.id)
        if outcome := self._update(file, versions) if file else self._add(versions):
            self.counts[outcome] += 1

    def _add(self, versions: Sequence[Lesson]) -> str | None:
        latest = versions[-1]
        if not latest.active:
            if latest.reason == DELETED and latest.id not in self._records:
                self._record(latest)
            return None
        was_here = latest.id in self._records or (self._is_origin and not versions[0].generation)
        if words_of(latest) in self._present_words:
            return "there already"
        if was_here or words_of(latest) in self._deleted_words:
            return "deleted earlier"
        lesson = self._shareable(latest)
        path = self._folder / lesson_files.file_name(lesson)
        path = path.with_stem(f"{path.stem}-{lesson.id}") if path.exists() else path
        _write(path, document(front_matter_of(lesson), lesson.text))
        self._present_words.add(words_of(latest))
        self._record(latest)
        return "added"

    def _update(self, file: LessonFile, versions: Sequence[Lesson]) -> str:
        """A file that holds none of the run's versions was edited by somebody else."""
        latest, present = versions[-1], _content(file.lesson)
        record = self._records.get(latest.id)
        if latest.active and present == _content(latest):
            self._record(latest)
            if not set(_situations(latest)) - set(_situations(file.lesson)):
                return "unchanged"
        else:
            is_written_already = latest.active and record and _content(record) == _content(latest)
            is_edited = is_written_already or present not in map(_content, versions)
            if is_edited and not self._options.force:
                if not is_written_already and versions[-1].generation:
                    log.warning("%s was edited, so this run's version is left out", file.path)
                return "edited and kept"
        if not latest.active:
            self._record(latest.model_copy(update={"text": ""}))
            file.path.unlink()
            return "retired"
        lesson = self._shareable(latest)
        _write(file.path, document(front_matter_of(lesson) | file.extra, lesson.text))
        self._record(latest)
        return "revised"

    def _shareable(self, lesson: Lesson) -> Lesson:
        """The situations stay, since the search needs them. They are never served."""
        (shared,) = shareable([lesson], evidence=self._options.evidence)
        return shared.model_copy(update={"situations": _situations(lesson)})

    def _record(self, lesson: Lesson) -> None:
        fields, text = _content(lesson)
        record = self._records.get(lesson.id)
        if record is None or _content(record) != (fields, text):
            _write(self._folder / RECORDS / lesson.id, document(fields, text))


def _content(lesson: Lesson) -> tuple[dict[str, Any], str]:
    """What a person would edit, as it is written."""
    (shared,) = shareable([lesson], evidence=False)
    return front_matter_of(shared), shared.text.replace("\r\n", "\n").strip()


def _situations(lesson: Lesson) -> tuple[str, ...]:
    return tuple(scrub_data(list(lesson.situations)))


def _write(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text)
