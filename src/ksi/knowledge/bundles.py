"""Bundles: the JSON form in which lessons reach runtimes, leave a run and enter another."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ksi.errors import InputError
from ksi.inputs import normalize_id, normalize_keys, read_json
from ksi.knowledge.operations import lesson_id
from ksi.memory.records import LESSON_KINDS, Lesson

_ITEM_KEYS = {"id", "text", "applies_when", "does_not_apply_when", "confidence", "evidence"}
_BUNDLE_KEYS = ("per_task_bundle", "distilled_knowledge")
_OWN_ID = re.compile("L[0-9a-f]{10}")


def bundle_of(lessons: Sequence[Lesson]) -> dict[str, Any]:
    bundle: dict[str, Any] = {kind: [] for kind in LESSON_KINDS}
    for lesson in lessons:
        bundle[lesson.kind].append(lesson.model_dump(mode="json", include=_ITEM_KEYS))
    post_ids = (each.post_id for lesson in lessons for each in lesson.evidence)
    bundle["evidence_post_ids"] = list(dict.fromkeys(each for each in post_ids if each is not None))
    return bundle


def read_bundle(path: str | Path, per_task_path: str | Path | None = None) -> list[Lesson]:
    """A cross-task bundle, and task bundles: those of `per_task_path`, or else the file's own."""
    lessons = read_cross_task_bundle(path)
    if per_task_path or normalize_keys(read_json(path), str(path)).get("bundles"):
        lessons += read_per_task_bundles(per_task_path or path)
    return lessons


def read_cross_task_bundle(path: str | Path) -> list[Lesson]:
    """The lessons of `{"cross_task": BUNDLE}`, or of a bare bundle."""
    document = _object(read_json(path), str(path), ("cross_task",), 'a "cross_task" bundle')
    if document.keys() & set(LESSON_KINDS):
        return _distinct(_lessons_in(document, None, str(path)))
    if "cross_task" not in document:
        raise InputError(f'{path}: expected an object with a "cross_task" bundle')
    return _distinct(_lessons_in(document["cross_task"], None, f"{path}: cross_task"))


def read_per_task_bundles(path: str | Path) -> list[Lesson]:
    """The lessons of `{"bundles": [ENTRY, ...]}`, or of a bare list of entries."""
    entries = read_json(path)
    if not isinstance(entries, list):
        entries = _object(entries, str(path), ("bundles",), 'a list of "bundles"').get("bundles")
    if not isinstance(entries, list):
        raise InputError(f'{path}: expected an object with a list of "bundles"')
    lessons: list[Lesson] = []
    for number, given in enumerate(entries, 1):
        if given is None:
            continue
        where = f"{path}: bundle {number}"
        entry = _object(given, where, ("task_id", *_BUNDLE_KEYS), 'a "task_id"')
        task_id = normalize_id(entry.get("task_id"), f"{where}: task_id")
        bundle = next((entry[key] for key in _BUNDLE_KEYS if entry.get(key)), entry)
        if bundle is not entry or entry.keys() & set(LESSON_KINDS):
            lessons += _lessons_in(bundle, task_id, where)
    return _distinct(lessons)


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
    if bundle and not bundle.keys() & {*LESSON_KINDS, "evidence_post_ids"}:
        raise InputError(f"{where}: expected an object with {lists}")
    for kind in LESSON_KINDS:
        for number, item in enumerate(_listed(bundle.get(kind)), 1):
            place = f"{where}: item {number} of {kind}"
            try:
                fields = _item_fields(item, place)
                lesson = Lesson(
                    **fields, kind=kind, task_id=task_id, pinned=True, operation="import"
                )
            except ValidationError as error:
                first = error.errors()[0]
                problem = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
                raise InputError(f"{place}: {problem}") from error
            if lesson.text.strip():
                yield lesson


def _item_fields(item: Any, where: str) -> dict[str, Any]:
    if item is None or isinstance(item, str):
        return {"id": "", "text": item or ""}
    given = _object(item, where, _ITEM_KEYS, 'a "text", or just the text')
    fields = {key: given[key] for key in _ITEM_KEYS if key in given}
    if not given or "text" in map(str.lower, item):
        fields.setdefault("text", "")
    evidence = [_evidence_fields(each, where) for each in _listed(given.get("evidence"))]
    return fields | {
        "id": str(given.get("id", "")),
        "confidence": str(given.get("confidence", "")).strip().lower() or "medium",
        "evidence": [each for each in evidence if each.get("quote")],
    }


def _evidence_fields(given: Any, where: str) -> dict[str, Any]:
    if given is None or isinstance(given, str):
        return {"quote": given}
    fields = _object(given, f"{where}: evidence", ("quote", "task_id", "post_id"), 'a "quote"')
    task_id = fields.pop("task_id", "")
    return fields | {"task_id": normalize_id(task_id, where) if task_id != "" else None}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _distinct(lessons: Iterable[Lesson]) -> list[Lesson]:
    """Drop repeats. Only ids that KSI made are kept, since others may recur in a second file."""
    by_content: dict[str, Lesson] = {}
    taken: set[str] = set()
    for lesson in lessons:
        content = lesson_id("imported", lesson.model_dump(exclude={"id"}))
        if content not in by_content:
            keep = _OWN_ID.fullmatch(lesson.id) and lesson.id not in taken
            by_content[content] = lesson if keep else lesson.model_copy(update={"id": content})
            taken.add(lesson.id)
    return list(by_content.values())
