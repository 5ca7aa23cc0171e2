"""Bundles: the JSON form in which lessons reach runtimes, leave a run and enter another."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ksi.errors import InputError
from ksi.inputs import read_json
from ksi.knowledge.operations import lesson_id
from ksi.memory.records import LESSON_KINDS, Lesson

_ITEM_KEYS = {"id", "text", "applies_when", "does_not_apply_when", "confidence", "evidence"}


def bundle_of(lessons: Sequence[Lesson]) -> dict[str, Any]:
    bundle: dict[str, Any] = {kind: [] for kind in LESSON_KINDS}
    for lesson in lessons:
        bundle[lesson.kind].append(lesson.model_dump(mode="json", include=_ITEM_KEYS))
    post_ids = (each.post_id for lesson in lessons for each in lesson.evidence)
    bundle["evidence_post_ids"] = list(dict.fromkeys(each for each in post_ids if each is not None))
    return bundle


def read_cross_task_bundle(path: str | Path) -> list[Lesson]:
    document = read_json(Path(path))
    if not isinstance(document, dict) or "cross_task" not in document:
        raise InputError(f'{path}: expected an object with a "cross_task" bundle')
    return list(_lessons_in(document["cross_task"], None, f"{path}: cross_task"))


def read_per_task_bundles(path: str | Path) -> list[Lesson]:
    document = read_json(Path(path))
    if not isinstance(document, dict) or not isinstance(document.get("bundles"), list):
        raise InputError(f'{path}: expected an object with a list of "bundles"')
    lessons: list[Lesson] = []
    for number, entry in enumerate(document["bundles"], 1):
        where = f"{path}: bundle {number}"
        if not isinstance(entry, dict) or entry.get("task_id") in (None, ""):
            raise InputError(f'{where}: expected an object with a "task_id"')
        bundle = entry.get("per_task_bundle") or entry.get("distilled_knowledge") or {}
        lessons += _lessons_in(bundle, str(entry["task_id"]), where)
    return lessons


def _lessons_in(bundle: Any, task_id: str | None, where: str) -> Iterator[Lesson]:
    if not isinstance(bundle, dict) or (bundle and not bundle.keys() & set(LESSON_KINDS)):
        raise InputError(f"{where}: expected an object with lists named {', '.join(LESSON_KINDS)}")
    for kind in LESSON_KINDS:
        items = bundle.get(kind) or []
        if not isinstance(items, list):
            raise InputError(f"{where}: {kind} must be a list")
        for number, item in enumerate(items, 1):
            given = item if isinstance(item, dict) else {"text": item}
            fields = {key: given[key] for key in _ITEM_KEYS if given.get(key) is not None}
            fields.setdefault("id", lesson_id("imported", task_id, kind, number))
            try:
                yield Lesson(**fields, kind=kind, task_id=task_id, pinned=True, operation="import")
            except ValidationError as error:
                first = error.errors()[0]
                problem = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
                raise InputError(f"{where}: item {number} of {kind}: {problem}") from error
