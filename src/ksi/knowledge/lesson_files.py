"""Lessons as a folder of Markdown files, which people edit and git merges.

Beside the lessons lies `.ksi/`. It has the settings that size the served text, and for each lesson
a record of how KSI last wrote it. A record without its file marks a lesson that somebody deleted.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml

from ksi.errors import InputError
from ksi.files.exported import GENERATOR, LESSON_SETTINGS, is_lesson_file
from ksi.files.inputs import normalize_key, normalize_keys, read_text
from ksi.knowledge.lesson_set import LessonSet, Retrieval, memory_tokens_for
from ksi.knowledge.operations import DELETED, lesson_id, words_of
from ksi.memory.records import Lesson
from ksi.tasks.records import validated

SETTINGS, RECORDS = Path(LESSON_SETTINGS), Path(".ksi/written")

_KEYS: tuple[str, ...] = (
    "id",
    "kind",
    "applies_when",
    "does_not_apply_when",
    "confidence",
    "pinned",
    "always",
)
_KEYS += ("step", "heading", "situations", "search_keys", "evidence")
_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_CONFLICT = re.compile(r"^<{7} .*^>{7} ", re.DOTALL | re.MULTILINE)
_OWN_ID = re.compile("L[0-9a-f]{10}")
_MAX_FILE_BYTES = 50_000


@dataclass(frozen=True)
class LessonFile:
    """`extra` holds the keys that people added to the front matter, such as an owner."""

    path: Path
    lesson: Lesson
    extra: dict[str, Any]


def read_folder(folder: Path) -> list[Lesson]:
    """The lessons, followed by the deleted ones as retired, so that no run learns them again."""
    lessons = [each.lesson for each in lesson_files(folder)]
    retired = {"active": False, "operation": "retire", "reason": DELETED}
    deleted = deleted_among(records(folder).values(), lessons)
    return lessons + [each.model_copy(update=retired) for each in deleted]


def lesson_files(folder: Path) -> list[LessonFile]:
    """A file with no id, or a copy of another, gets one from its path."""
    files = [_read(path) for path in _markdown_files(folder)]
    taken: set[str] = set()
    found = []
    for each in sorted(files, key=lambda it: (not _has_its_own_name(it), it.path)):
        own_id = each.lesson.id
        if not _OWN_ID.fullmatch(own_id) or own_id in taken:
            own_id = lesson_id("file", each.path.relative_to(folder).as_posix())
        taken.add(own_id)
        if each.lesson.text:
            lesson = each.lesson.model_copy(update={"id": own_id})
            found.append(LessonFile(each.path, lesson, each.extra))
    return sorted(found, key=lambda each: each.path)


def records(folder: Path) -> dict[str, Lesson]:
    """By id. The record of a lesson that a run retired has no text."""
    paths = sorted(each for each in (folder / RECORDS).glob("L*") if _OWN_ID.fullmatch(each.name))
    return {path.name: _read(path).lesson.model_copy(update={"id": path.name}) for path in paths}


def deleted_among(recorded: Iterable[Lesson], present: Iterable[Lesson]) -> list[Lesson]:
    """A lesson whose text is still there has only been moved or renamed."""
    kept = {key for each in present for key in (each.id, words_of(each))}
    return [each for each in recorded if each.text and not {each.id, words_of(each)} & kept]


def read_settings(folder: Path) -> LessonSet:
    """A set with no lessons, presented as the folder says."""
    path = folder / SETTINGS
    given = _parse(path)[0] if path.is_file() else {}
    given.setdefault("for_each_task", given.get("cross_task_distill_target_conditioning", True))
    given["memory_tokens"] = given.get("memory_tokens") or memory_tokens_for(
        given.get("context_tokens")
    )
    retrieval = validated(Retrieval, given, str(path))
    return LessonSet((), given.get("most_lessons"), given.get("form", "list"), retrieval)


def front_matter_of(lesson: Lesson) -> dict[str, Any]:
    """Only what differs from the defaults, so that a file stays short."""
    fields = lesson.model_dump(mode="json", include=set(_KEYS), exclude_defaults=True)
    fields |= {"evidence": lesson.quotes} if lesson.evidence else {}
    return {key: fields[key] for key in _KEYS if key in fields}


def document(front_matter: dict[str, Any], text: str = "") -> str:
    """Lines are not folded, so that a changed word changes one line."""
    fields = yaml.safe_dump(front_matter, sort_keys=False, allow_unicode=True, width=2**20)
    return f"---\n{GENERATOR}\n{fields if front_matter else ''}---\n" + (text and f"{text}\n")


def file_name(lesson: Lesson) -> str:
    words = re.findall(r"[a-z0-9]+", lesson.text.lower())[:6]
    return "-".join([*words, lesson.id[1:7]])[-60:].lstrip("-") + ".md"


def _has_its_own_name(file: LessonFile) -> bool:
    return file.path.stem.endswith(file.lesson.id[1:7])


def _markdown_files(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.rglob("*")):
        if is_lesson_file(path.relative_to(folder).as_posix()) and path.is_file():
            yield path


def _read(path: Path) -> LessonFile:
    written, text = _parse(path)
    given = normalize_keys(written, str(path))
    extra = {key: value for key, value in written.items() if normalize_key(key) not in _KEYS}
    extra.pop("generator", None)
    for key in extra:
        if near := get_close_matches(normalize_key(key), _KEYS, n=1, cutoff=0.8):
            raise InputError(f"{path}: unknown key {key!r}; did you mean {near[0]!r}?")
    fields = {key: given[key] for key in _KEYS if key in given}
    for key in fields.keys() & {"id", "applies_when", "does_not_apply_when"}:
        fields[key] = "; ".join(_texts(given, key, path))
    for key in fields.keys() & {"kind", "confidence"}:
        fields[key] = normalize_key(" ".join(_texts(given, key, path)))
    fields["situations"] = _texts(given, "situations", path)
    fields["evidence"] = [{"quote": each} for each in _texts(given, "evidence", path)]
    lesson = validated(Lesson, {"id": "", **fields, "text": text, "operation": "import"}, str(path))
    return LessonFile(path, lesson, extra)


def _texts(given: dict[str, Any], key: str, path: Path) -> list[str]:
    value = given.get(key, [])
    items = value if isinstance(value, list) else [value]
    if any(isinstance(each, list | dict) for each in items):
        raise InputError(f"{path}: {key} must be text, or a list of texts; put quotes around it")
    return [str(each) for each in items]


def _parse(path: Path) -> tuple[dict[str, Any], str]:
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than the limit of {_MAX_FILE_BYTES:,} bytes")
    text = read_text(path).replace("\r\n", "\n")
    if _CONFLICT.search(text):
        raise InputError(f"{path} holds the marks of a merge conflict; resolve it first")
    match = _FRONT_MATTER.match(text)
    if not match:
        if text.lstrip().startswith("---\n"):
            raise InputError(f"{path}: the front matter has no closing line of ---")
        return {}, text.strip()
    try:
        fields = yaml.safe_load(match[1]) or {}
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        problem = " ".join(str(error).split())
        raise InputError(
            f"{path}: the front matter is not YAML ({problem}). Put quotes around text with a colon"
        ) from error
    if not isinstance(fields, dict):
        raise InputError(f"{path}: the front matter must be lines such as `pinned: true`")
    return {str(key): value for key, value in fields.items()}, text[match.end() :].strip()
