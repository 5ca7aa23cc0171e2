"""Bundles: the JSON form in which lessons reach runtimes, leave a run and enter another."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ksi.errors import InputError
from ksi.files.inputs import normalize_id, normalize_keys, read_json, validated
from ksi.files.outputs import check_own, replacing
from ksi.knowledge.lesson_set import LessonSet, Serving
from ksi.knowledge.operations import is_own_id, lesson_id
from ksi.knowledge.versions import ExportOptions, LessonVersion
from ksi.memory.records import LESSON_KINDS, Lesson
from ksi.text import counted

_ITEM_KEYS = {"id", "text", "applies_when", "does_not_apply_when", "confidence", "evidence"}
# Written only where they are set.
_OPTIONAL_KEYS = {"situations", "pinned", "always", "step", "heading", "files", "commands"}
_OPTIONAL_KEYS |= {"search_keys", "sources", "trials"}
_FIRST_FIELDS = _ITEM_KEYS | {"kind", "task_id", "pinned", "active", "generation"}
_FIRST_FIELDS |= {"operation", "reason"}
_BUNDLE_KEYS = ("per_task_bundle", "distilled_knowledge")


def bundle_of(lessons: Sequence[Lesson]) -> dict[str, Any]:
    bundle: dict[str, Any] = {kind: [] for kind in LESSON_KINDS}
    for lesson in lessons:
        keys = _ITEM_KEYS | {key for key in _OPTIONAL_KEYS if getattr(lesson, key)}
        bundle[lesson.kind].append(lesson.model_dump(mode="json", include=keys))
    post_ids = (each.post_id for lesson in lessons for each in lesson.evidence)
    bundle["evidence_post_ids"] = list(dict.fromkeys(each for each in post_ids if each is not None))
    return bundle


def bundle_document(lessons: Sequence[Lesson]) -> dict[str, Any]:
    """What `--seed-bundle-path` reads."""
    by_scope: dict[str | None, list[Lesson]] = defaultdict(list)
    for lesson in lessons:
        by_scope[lesson.task_id].append(lesson)
    return {
        "cross_task": bundle_of(by_scope.pop(None, [])),
        "bundles": [
            {"task_id": task_id, "per_task_bundle": bundle_of(own)}
            for task_id, own in by_scope.items()
        ],
    }


def write_bundle(version: LessonVersion, path: Path, options: ExportOptions) -> str:
    check_own(path, "bundle", force=options.force)
    shared = version.shareable(evidence=options.evidence)
    meta = {"experiment": version.experiment, "model": version.model}
    document = {
        "meta": meta | {"version": shared.version, "measurement": version.measurement},
        **bundle_document(shared.lessons),
        "serving": Serving.of(shared).model_dump(),
    }
    with replacing(path) as file:
        file.write(json.dumps(document, indent=2, ensure_ascii=False) + "\n")
    return counted(len(shared.lessons), "lesson")


def read_bundle(path: str | Path) -> LessonVersion:
    """Read `{"cross_task": BUNDLE}`, with any task bundles and settings that the file has."""
    document = _object(read_json(path), str(path), ("cross_task",), 'a "cross_task" bundle')
    if "cross_task" not in document:
        raise InputError(f'{path}: expected an object with a "cross_task" bundle')
    lessons = _distinct(_lessons_in(document["cross_task"], None, f"{path}: cross_task"), path)
    lessons += read_per_task_bundles(path) if document.get("bundles") else []
    served, meta = LessonSet(lessons), document.get("meta")
    if "serving" in document:
        served = validated(Serving, document["serving"], f"{path}: serving").applied_to(lessons)
    meta = meta if isinstance(meta, dict) else {}
    measured = {str(meta.get("version")): str(meta.get("measurement", ""))}
    return LessonVersion(served, {each.id: [each] for each in lessons}, measured)


def read_per_task_bundles(path: str | Path) -> list[Lesson]:
    """The lessons of `{"bundles": [{"task_id": ID, "per_task_bundle": BUNDLE}, ...]}`."""
    document = _object(read_json(path), str(path), ("bundles",), 'a list of "bundles"')
    entries = document.get("bundles")
    if not isinstance(entries, list):
        raise InputError(f'{path}: expected an object with a list of "bundles"')
    lessons: list[Lesson] = []
    for number, given in enumerate(entries, 1):
        where = f"{path}: bundle {number}"
        entry = _object(given, where, ("task_id", *_BUNDLE_KEYS), 'a "task_id"')
        task_id = normalize_id(entry.get("task_id"), f"{where}: task_id")
        if stray := [kind for kind in LESSON_KINDS if kind in entry]:
            raise InputError(f'{where}: {stray[0]!r} belongs inside "per_task_bundle"')
        bundle: Any = next((entry[key] for key in _BUNDLE_KEYS if entry.get(key)), {})
        lessons += _lessons_in(bundle, task_id, where)
    return _distinct(lessons, path)


def source_tasks(path: str | Path | None) -> dict[str, list[str]]:
    """By task id, the hashes of its statement and its whole text, if the bundle lists them."""
    document = read_json(path) if path and Path(path).is_file() else None
    found = document.get("source_tasks") if isinstance(document, dict) else None
    entries = found.items() if isinstance(found, dict) else ()
    return {key: each for key, each in entries if isinstance(each, list) and len(each) == 2}


def fingerprint(lesson: Lesson) -> str:
    """An imported lesson as text. A resumed run compares it with what any release has stored."""
    return _as_first_imported(lesson).model_dump_json(exclude=_unset_later_fields(lesson))


def _as_first_imported(lesson: Lesson) -> Lesson:
    """Stored hashes and ids date from when every imported lesson was pinned."""
    return lesson.model_copy(update={"pinned": True})


def _unset_later_fields(lesson: Lesson) -> set[str]:
    return {name for name, value in lesson if name not in _FIRST_FIELDS and not value}


def _object(value: Any, where: str, keys: Collection[str], content: str) -> dict[str, Any]:
    """Other tools add keys of their own, so only a near miss of one of `keys` is an error."""
    if not isinstance(value, dict):
        raise InputError(f"{where}: expected an object with {content}")
    data = normalize_keys(value, where)
    absent = [key for key in keys if key not in data]
    for key in data:
        if key not in keys and (near := get_close_matches(key, absent, n=1, cutoff=0.85)):
            raise InputError(f"{where}: unknown key {key!r}; did you mean {near[0]!r}?")
    return data


def _lessons_in(given: Any, task_id: str | None, where: str) -> Iterator[Lesson]:
    lists = f"lists named {', '.join(LESSON_KINDS)}"
    bundle = _object(given, where, LESSON_KINDS, lists)
    known = {*LESSON_KINDS, "evidence_post_ids"}
    for key, value in bundle.items():
        if key not in known and value and isinstance(value, list):
            raise InputError(f"{where}: unknown list {key!r}; a bundle has {lists}")
    if bundle and not bundle.keys() & known:
        raise InputError(f"{where}: expected an object with {lists}")
    for kind in LESSON_KINDS:
        for number, item in enumerate(_list_at(bundle, kind, where), 1):
            place = f"{where}: item {number} of {kind}"
            try:
                fields = _item_fields(item, place)
                lesson = Lesson(**fields, kind=kind, task_id=task_id, operation="import")
            except ValidationError as error:
                first = error.errors()[0]
                problem = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
                raise InputError(f"{place}: {problem}") from error
            if lesson.text.strip():
                yield lesson


def _item_fields(item: Any, where: str) -> dict[str, Any]:
    if isinstance(item, str):
        return {"id": "", "text": item}
    given = _object(item, where, _ITEM_KEYS | _OPTIONAL_KEYS, 'a "text", or just the text')
    status = str(given.get("status", "active")).strip().lower()
    if status != "active" or given.get("active") is False:
        marked = f'"status": "{status}"' if status != "active" else '"active": false'
        raise InputError(f"{where} is marked {marked}, and would be served; remove it")
    evidence = [_evidence_fields(each, where) for each in _list_at(given, "evidence", where)]
    return {key: given[key] for key in _ITEM_KEYS | _OPTIONAL_KEYS if key in given} | {
        "id": str(given.get("id", "")),
        "confidence": str(given.get("confidence", "")).strip().lower() or "medium",
        "evidence": [each for each in evidence if each.get("quote")],
    }


def _evidence_fields(given: Any, where: str) -> dict[str, Any]:
    fields = _object(given, f"{where}: evidence", ("quote", "task_id", "post_id"), 'a "quote"')
    task_id = fields.pop("task_id", "")
    return fields | {"task_id": normalize_id(task_id, where) if task_id != "" else None}


def _list_at(data: dict[str, Any], key: str, where: str) -> list[Any]:
    items = data.get(key, [])
    if not isinstance(items, list):
        raise InputError(f"{where}: {key!r} must be a list")
    return items


def _distinct(lessons: Iterable[Lesson], path: str | Path) -> list[Lesson]:
    """Drop repeats. Only ids that KSI made are kept, since others may recur in another bundle."""
    by_content: dict[str, Lesson] = {}
    taken: set[tuple[str | None, str]] = set()
    for lesson in lessons:
        left_out = {"id", *_unset_later_fields(lesson)}
        content = lesson_id("imported", _as_first_imported(lesson).model_dump(exclude=left_out))
        if content in by_content:
            continue
        own = is_own_id(lesson.id)
        claimed = (None if own else lesson.task_id, lesson.id)
        if lesson.id and claimed in taken:
            raise InputError(f"{path}: two different lessons have the id {lesson.id!r}")
        taken.add(claimed)
        by_content[content] = lesson if own else lesson.model_copy(update={"id": content})
    return list(by_content.values())
