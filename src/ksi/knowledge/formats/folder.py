"""Lessons as a folder of Markdown files, which people edit and git merges.

Beside the lessons lies `.ksi/`. It has the settings that decide the served text, and a record of
each save: the lessons that it changed, with their search keys, and what was measured. No save
changes an earlier record, so branches merge. A recorded lesson with no file was deleted by hand.
"""

import json
import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from ksi.errors import InputError
from ksi.files.exported import LESSON_SETTINGS, checksum, is_lesson_file
from ksi.files.inputs import validated
from ksi.files.journal import Files, JournaledFolder
from ksi.knowledge.formats.lesson_file import (
    EDITABLE,
    added_lines,
    document,
    file_name,
    lesson_document,
    parse_document,
    parse_lesson,
    values_of,
)
from ksi.knowledge.formats.markdown import without_formatting
from ksi.knowledge.lesson_set import LessonSet, Serving, memory_tokens_for, tidy
from ksi.knowledge.operations import DELETED, is_own_id, lesson_id, normalised_text
from ksi.knowledge.versions import ExportOptions, LessonVersion
from ksi.memory.records import Evidence, FrozenModel, Lesson
from ksi.text import counted, digest
from ksi.text.redaction import scrub_data

log = logging.getLogger(__name__)

FORMAT = 2
_OWN, _SAVES, _FORMAT_1_RECORDS = ".ksi", ".ksi/saves/", ".ksi/written/"
_SMALL_WINDOW_OF_FORMAT_1 = 16_000
_RECORDED_ONLY = ("search_keys", "sources", "trials")


class Record(FrozenModel):
    """A lesson as it was saved, and the checksum of its file. With no text, a run removed it."""

    checksum: str = ""
    lesson: Lesson


class Save(FrozenModel):
    """`serving` is None in the record that stands for a folder of format 1."""

    version: str = ""
    measurement: str = ""
    serving: Serving | None = None
    records: tuple[Record, ...] = ()


class LessonFile(NamedTuple):
    name: str
    lesson: Lesson


def read_folder(folder: Path) -> LessonVersion:
    """Read the lessons. The deleted ones are in the histories, so that no run learns them again."""
    try:
        found = _Contents(folder, _journaled(folder).read())
    except OSError as error:
        raise InputError(f"cannot read {error.filename or folder}: {error.strerror}") from error
    lessons = [each.lesson for each in found.lesson_files.values()]
    retired = {"active": False, "operation": "retire", "reason": DELETED}
    deleted = [each.model_copy(update=retired) for each in found.deleted]
    return LessonVersion(
        found.serving.applied_to(lessons) if found.serving else LessonSet(lessons),
        {each.id: [each] for each in lessons + deleted},
        {each.version: each.measurement for each in found.saves},
        origin=folder.absolute(),
    )


def write_folder(version: LessonVersion, folder: Path, options: ExportOptions) -> str:
    """Save the cross-task lessons all at once, and change as little as that needs.

    What people edited, added or deleted stays so. With `force`, only the files that they added do.
    """
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, and lessons need a folder")
    journaled = _journaled(folder)
    try:
        with journaled.locked():
            plan = _SavePlan(version, _Contents(folder, journaled.read()), options)
            if changes := plan.changes():
                journaled.change(plan.found.files, changes)
    except OSError as error:
        raise InputError(f"cannot write {error.filename or folder}: {error.strerror}") from error
    if differences := plan.differences():
        log.warning(
            "%s does not serve version %s, and what was measured does not hold for it: %s",
            *(folder, version.lessons.version, "; ".join(differences)),
        )
    return ", ".join(f"{count} {what}" for what, count in plan.counts.items()) or "no lessons"


def _journaled(folder: Path) -> JournaledFolder:
    def is_wanted(name: str) -> bool:
        own, _, last = name.rpartition("/")
        is_save = f"{own}/" == _SAVES and last.endswith(".json")
        is_record = f"{own}/" == _FORMAT_1_RECORDS and is_own_id(last)
        return is_save or is_record or name == LESSON_SETTINGS or is_lesson_file(name)

    return JournaledFolder(folder, _OWN, is_wanted)


@dataclass(frozen=True)
class _Contents:
    """What a folder's files said at one moment."""

    folder: Path
    files: Files

    @cached_property
    def saves(self) -> list[Save]:
        """Oldest first."""
        old = sorted(name for name in self.files if name.startswith(_FORMAT_1_RECORDS))
        lessons = (self._parse(name, name.removeprefix(_FORMAT_1_RECORDS)) for name in old)
        saves = [Save(records=tuple(Record(lesson=each) for each in lessons))] if old else []
        for name in sorted(name for name in self.files if name.startswith(_SAVES)):
            try:
                saves.append(Save.model_validate_json(self.files[name]))
            except ValidationError as error:
                problem = error.errors()[0]["msg"]
                raise InputError(f"{self.folder / name} is damaged: {problem}") from error
        return saves

    @cached_property
    def records(self) -> dict[str, Record]:
        return {each.lesson.id: each for save in self.saves for each in save.records}

    @cached_property
    def serving(self) -> Serving | None:
        if LESSON_SETTINGS not in self.files:
            return None
        where = str(self.folder / LESSON_SETTINGS)
        entries, _ = parse_document(self.files[LESSON_SETTINGS], where)
        values = {e.key: " ".join(values_of(e, where)).partition(" #")[0] for e in entries}
        given: dict[str, Any] = {k: v for k, v in values.items() if v not in ("", "null")}
        number = given.get("format", "1")
        if number not in ("1", str(FORMAT)):
            raise InputError(f"{where} has the format {number}, which needs a newer KSI")
        if number == "1":
            given = _serving_of_format_1(given, where)
        if saved := self.saved_serving:
            given["shared_wording"] = saved.shared_wording
        return validated(Serving, given, where)

    @property
    def saved_serving(self) -> Serving | None:
        return self.saves[-1].serving if self.saves else None

    @cached_property
    def lesson_files(self) -> dict[str, LessonFile]:
        """By id, in the order of their paths. A copy that differs gets an id from its path."""
        unedited = {each.checksum: each.lesson for each in self.records.values()}
        longest_first = sorted(filter(is_lesson_file, self.files), key=lambda n: (-len(n), n))
        distinct = {self.files[name]: name for name in longest_first}
        names = sorted(distinct.values(), key=lambda name: name.split("/"))
        files = [
            LessonFile(name, unedited.get(checksum(self.files[name])) or self._edited(name))
            for name in names
        ]
        originals: dict[str, LessonFile] = {}
        for file in sorted(files, key=lambda it: not it.name.endswith(f"{it.lesson.id[1:7]}.md")):
            originals.setdefault(file.lesson.id, file)
        found = {}
        for name, lesson in (each for each in files if each.lesson.text):
            original = originals[lesson.id]
            if name != original.name:
                if self.is_unedited(lesson) or _content(lesson) == _content(original.lesson):
                    continue  # An editor's backup.
                lesson = lesson.model_copy(update={"id": lesson_id("file", name)})
            found[lesson.id] = LessonFile(name, lesson)
        return found

    @cached_property
    def deleted(self) -> list[Lesson]:
        """The recorded lessons that have no file, and whose wording no other file has either."""
        recorded = (each.lesson for each in self.records.values())
        missing = [each for each in recorded if each.text and each.id not in self.lesson_files]
        present = {_claim(each.lesson) for each in self.lesson_files.values() if missing}
        return [each for each in missing if _claim(each) not in present]

    def is_unedited(self, lesson: Lesson) -> bool:
        record = self.records.get(lesson.id)
        return record is not None and _content(record.lesson) == _content(lesson)

    def _edited(self, name: str) -> Lesson:
        """The lesson of a file that is not as KSI wrote it, with what its record adds."""
        lesson = self._parse(name, "")
        if not is_own_id(lesson.id):
            lesson = lesson.model_copy(update={"id": lesson_id("file", name)})
        wording = {
            key: getattr(lesson, key) for key in ("text", "applies_when", "does_not_apply_when")
        }
        update = scrub_data(wording)
        if record := self.records.get(lesson.id):
            saved = record.lesson
            update |= {key: getattr(saved, key) for key in _RECORDED_ONLY}
            if lesson.situations:
                del update["search_keys"]
            if lesson.text != saved.text and _says_the_same(lesson.text, saved.text):
                update["text"] = saved.text
            elif lesson.text != saved.text:
                del update["trials"]
        return lesson if update == wording else lesson.model_copy(update=update)

    def _parse(self, name: str, default_id: str) -> Lesson:
        lesson = parse_lesson(self.files[name], f"{self.folder}/{name}", default_id)
        return lesson.model_copy(update={"id": default_id}) if default_id else lesson


class _SavePlan:
    """Works out the changes to the files that a save needs."""

    def __init__(self, version: LessonVersion, found: _Contents, options: ExportOptions) -> None:
        self.found = found
        self.counts: Counter[str] = Counter()
        self._version, self._force = version, options.force
        self._served = version.shareable(evidence=options.evidence)
        self._is_origin = bool(
            version.origin and version.origin.resolve() == found.folder.resolve()
        )
        self._changes: dict[str, str | None] = {}
        self._records: dict[str, Record] = {}
        self._kept: Counter[str] = Counter()

    def changes(self) -> dict[str, str | None]:
        wanted = {each.id: _as_read(each) for each in self._served.cross_task}
        self._remove([f for key, f in self.found.lesson_files.items() if key not in wanted], wanted)
        deleted = set(map(_claim, self.found.deleted))
        for lesson in wanted.values():
            if file := self.found.lesson_files.get(lesson.id):
                self._update(file, lesson)
            elif not self._force and (self._was_here(lesson) or _claim(lesson) in deleted):
                self._keep("deleted earlier")
            else:
                self._add(lesson)
        for *_, last in self._version.histories.values():
            if last.reason == DELETED and last.id not in self.found.records:
                self._records[last.id] = Record(
                    lesson=_as_read(Lesson(**_content(last), id=last.id))
                )
        self._write_settings()
        self._write_record()
        return self._changes

    def differences(self) -> list[str]:
        """Why the folder will not serve the version that was saved."""
        advice = {
            "deleted earlier": "it lacks {} that somebody deleted (force writes them again)",
            "edited and kept": "it keeps {} that somebody edited (force replaces them)",
            "not of this run": "it also holds {} that this run did not use",
            "settings": f"its {LESSON_SETTINGS} was edited (force replaces it)",
        }
        return [advice[why].format(counted(count, "lesson")) for why, count in self._kept.items()]

    def _remove(self, files: list[LessonFile], wanted: Mapping[str, Lesson]) -> None:
        """Deal with the files of lessons that are not in the set."""
        histories, folder = self._version.histories, self.found.folder
        is_related = self._is_origin or not self.found.records.keys().isdisjoint(histories)
        claims = set(map(_claim, wanted.values())) if files else set()
        for name, lesson in files:
            is_ours, is_unedited = lesson.id in histories, self.found.is_unedited(lesson)
            if is_ours and (self._force or not self._was_edited(lesson)):
                self._delete(name, lesson, "retired")
            elif is_ours:
                self._keep("edited and kept")
            elif is_unedited and (self._force or _claim(lesson) in claims):
                self._delete(name, lesson, "of another run removed")
            elif is_unedited and not is_related:
                others = sum(self.found.is_unedited(each.lesson) for each in files)
                raise InputError(
                    f"{folder} holds {counted(others, 'lesson')} of another run, such as {name}, "
                    "and this run was not measured with them. Choose another folder, or replace "
                    "them with --force (in Python, force=True). To build on them, start a run with "
                    "the folder as --seed-bundle-path"
                )
            else:
                self._kept["not of this run"] += 1

    def _update(self, file: LessonFile, lesson: Lesson) -> None:
        content = self.found.files[file.name]
        is_same = _content(file.lesson) == _content(lesson)
        # Format 1 wrote the tasks' texts into the files.
        has_task_text = lesson.id in self.found.records and file.lesson.situations
        if is_same and not has_task_text and file.lesson.quotes == lesson.quotes:
            self._record(lesson, content)
            self.counts["unchanged"] += 1
        elif is_same or self._force or not self._was_edited(file.lesson):
            added = added_lines(content, f"{self.found.folder}/{file.name}")
            self._write(file.name, lesson, lesson_document(lesson, added), "revised")
        else:
            self._keep("edited and kept")

    def _was_edited(self, present: Lesson) -> bool:
        """Whether somebody changed the file since the run read it, or since the run saved it."""
        versions = list(map(_content, self._version.histories[present.id]))
        record = self.found.records.get(present.id)
        is_saved = record is not None and _content(record.lesson) == versions[-1]
        return _content(present) not in versions or (
            is_saved and not self.found.is_unedited(present)
        )

    def _was_here(self, lesson: Lesson) -> bool:
        record, versions = self.found.records.get(lesson.id), self._version.histories[lesson.id]
        if record:
            return bool(record.lesson.text)
        return self._is_origin and versions[0].operation == "import"

    def _add(self, lesson: Lesson) -> None:
        name = file_name(lesson)
        if name in self.found.files or name in self._changes:
            name = f"{lesson.id}-{name}"
        self._write(name, lesson, lesson_document(lesson), "added")

    def _write(self, name: str, lesson: Lesson, text: str, outcome: str) -> None:
        self._changes[name] = text
        self._record(lesson, text.encode(errors="replace"))
        self.counts[outcome] += 1

    def _delete(self, name: str, lesson: Lesson, outcome: str) -> None:
        self._changes[name] = None
        self._records[lesson.id] = Record(lesson=Lesson(id=lesson.id, text=""))
        self.counts[outcome] += 1

    def _keep(self, outcome: str) -> None:
        self.counts[outcome] += 1
        self._kept[outcome] += 1

    def _record(self, lesson: Lesson, content: bytes) -> None:
        record = Record(checksum=checksum(content), lesson=lesson)
        if record != self.found.records.get(lesson.id):
            self._records[lesson.id] = record

    def _write_settings(self) -> None:
        present, wanted = self.found.serving, Serving.of(self._served)
        text = document({"format": FORMAT, **wanted.editable})
        was_edited = present is not None and self.found.saved_serving not in (None, present)
        if was_edited and not self._force and present and present.editable != wanted.editable:
            self._kept["settings"] += 1
        elif self.found.files.get(LESSON_SETTINGS, b"").replace(b"\r\n", b"\n") != text.encode():
            self._changes[LESSON_SETTINGS] = text

    def _write_record(self) -> None:
        """With `force`, or in a folder of format 1, one record replaces all the earlier ones."""
        found, lessons = self.found, self._served
        save = Save(
            version=lessons.version,
            measurement=self._version.measurement,
            serving=Serving.of(lessons),
        )
        latest = found.saves[-1].model_copy(update={"records": ()}) if found.saves else None
        if not (self._changes or self._records or save != latest):
            return
        earlier = [name for name in found.files if name.startswith((_SAVES, _FORMAT_1_RECORDS))]
        records = self._records
        if self._force or any(name.startswith(_FORMAT_1_RECORDS) for name in earlier):
            self._changes |= dict.fromkeys(earlier)
            deleted = {each.id for each in found.deleted} if self._force else set()
            of_no_use = deleted - self._version.histories.keys()
            kept = {key: each for key, each in found.records.items() if key not in of_no_use}
            records = {key: each for key, each in (kept | records).items() if each.lesson.text}
        lines = (records[key].model_dump_json(exclude_defaults=True) for key in sorted(records))
        head = json.dumps(save.model_dump(mode="json", exclude={"records"}))[:-1]
        text = f'{head}, "records": [\n' + ",\n".join(lines) + "\n]}\n"
        numbers = (name.removeprefix(_SAVES).partition("-")[0] for name in earlier)
        number = max((int(each) for each in numbers if each.isdecimal()), default=0) + 1
        self._changes[f"{_SAVES}{number:06}-{digest(text)[:8]}.json"] = text


def _as_read(lesson: Lesson) -> Lesson:
    """The lesson as its file gives it back."""
    evidence = tuple(Evidence(quote=each) for each in lesson.quotes) if lesson.evidence else ()
    reset = {"generation": 0, "operation": "import", "reason": "", "evidence": evidence}
    return lesson.model_copy(update=reset | {"text": tidy(lesson.text)})


def _content(lesson: Lesson) -> dict[str, Any]:
    """What a person can edit."""
    fields = {key: getattr(lesson, key) for key in EDITABLE if key != "id"}
    return fields | {"text": tidy(lesson.text)}


def _claim(lesson: Lesson) -> tuple[str, ...]:
    return normalised_text(lesson), lesson.applies_when, lesson.does_not_apply_when, lesson.step


def _says_the_same(one: str, other: str) -> bool:
    return without_formatting(one) == without_formatting(other)


def _serving_of_format_1(flags: Mapping[str, str], where: str) -> dict[str, Any]:
    """Translate the settings of an earlier release's folder, where the window decided the form."""
    if not flags.get("context_tokens", "0").isdecimal():
        raise InputError(f"{where}: context_tokens must be a whole number")
    window = int(flags.get("context_tokens", 0))
    serving: dict[str, Any] = {
        "memory_tokens": memory_tokens_for(window),
        "for_each_task": flags.get("cross_task_distill_target_conditioning", True),
    }
    if 0 < window < _SMALL_WINDOW_OF_FORMAT_1:
        serving |= {"most_lessons": max(1, window // 2_048), "form": "plain"}
    return serving | dict(flags)
