"""Applies proposed operations to lessons. No operation discards a quotation.

Batches are proposed side by side and applied in order. The first change to a lesson wins: a later
rewrite of the same lesson only adds its evidence, and a later retirement is ignored.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from ksi.knowledge.search_keys import MOST_SITUATIONS
from ksi.memory.records import Confidence, Evidence, FrozenModel, Lesson, LessonKind
from ksi.text import digest

_WORDING = {
    *("text", "kind", "applies_when", "does_not_apply_when", "confidence"),
    *("always", "step", "heading", "files", "commands"),
}
DELETED = "deleted from the lessons folder"
"""The reason of a retired lesson that may not be added again."""


class Operation(FrozenModel):
    """`targets` are lesson ids. `support` only adds evidence. For `retire`, `text` says why."""

    op: Literal["add", "support", "revise", "merge", "retire"]
    text: str
    targets: tuple[str, ...] = ()
    kind: LessonKind = "transferable_insights"
    applies_when: str = ""
    does_not_apply_when: str = ""
    confidence: Confidence = "medium"
    always: bool = False
    step: str = ""
    heading: str = ""
    files: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()
    evidence: tuple[Evidence, ...] = ()
    situations: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()

    @classmethod
    def merging(cls, lessons: Sequence[Lesson], **wording: Any) -> "Operation":
        """Merge into the first lesson's wording, or the given one, to reach all that each did."""
        kept: dict[str, Any] = lessons[0].model_dump(include=_WORDING) | {
            "always": any(each.always for each in lessons),
            "step": lessons[0].step if len({each.step for each in lessons}) == 1 else "",
        }
        return cls(op="merge", targets=tuple(each.id for each in lessons), **kept | wording)

    @property
    def wording(self) -> dict[str, Any]:
        return self.model_dump(include=_WORDING)


def lesson_id(*natural_key: object) -> str:
    return "L" + digest(*natural_key)[:10]


def is_own_id(text: str) -> bool:
    """Whether `lesson_id` could have made it."""
    return bool(re.fullmatch("L[0-9a-f]{10}", text))


def normalised_text(lesson: Lesson) -> str:
    """The lesson's text without regard to case, spacing or a closing full stop."""
    return " ".join(lesson.text.casefold().split()).rstrip(".")


class Revision:
    """Collects the new lesson versions that a set of proposals makes."""

    def __init__(self, lessons: Mapping[str, Lesson], generation: int) -> None:
        self._lessons = dict(lessons)
        self._generation = generation
        self._changed: dict[str, Lesson] = {}
        self._rewritten_as: dict[str, str] = {}
        self._by_claim = {_claim(each): each.id for each in lessons.values() if each.active}
        self._deleted = {
            normalised_text(each) for each in lessons.values() if each.reason == DELETED
        }

    @property
    def versions(self) -> list[Lesson]:
        """One for each lesson that changed."""
        return list(self._changed.values())

    def apply(self, key: str, task_id: str | None, operations: Iterable[Operation]) -> None:
        for number, operation in enumerate(operations):
            targets = [self._lessons[each] for each in operation.targets if each in self._lessons]
            free = [each for each in targets if self._may_change(each)]
            if operation.op == "retire":
                for lesson in free:
                    self._retire(lesson, operation.text, operation)
            elif free and operation.op in ("revise", "merge"):
                self._rewrite(free, operation)
            elif lesson_to_support := self._to_support(targets, operation):
                self._support(lesson_to_support, operation)
            else:
                new_id = lesson_id(key, number, operation.text)
                sources = _sources(*targets, operation)
                self._add(Lesson(id=new_id, task_id=task_id, **sources, **operation.wording))

    def _may_change(self, lesson: Lesson) -> bool:
        return lesson.active and not lesson.pinned and lesson.id not in self._rewritten_as

    def _to_support(self, targets: Sequence[Lesson], operation: Operation) -> Lesson | None:
        for target in targets:
            if target.id in self._rewritten_as:
                return self._lessons[self._rewritten_as[target.id]]
            if target.active and operation.op == "support":
                return target
        return None

    def _add(self, lesson: Lesson) -> None:
        twin = self._lessons.get(self._by_claim.get(_claim(lesson), ""))
        if twin and twin.active and _claim(twin) == _claim(lesson):
            self._support(twin, lesson)
        elif normalised_text(lesson) not in self._deleted:
            self._record(lesson, operation="add")

    def _support(self, lesson: Lesson, more: Lesson | Operation) -> None:
        sources = _sources(lesson, more)
        if sources["evidence"] != lesson.evidence:
            operation = lesson.operation if lesson.id in self._changed else "support"
            self._record(lesson, operation=operation, **sources)

    def _rewrite(self, lessons: list[Lesson], operation: Operation) -> None:
        kept, *absorbed = lessons
        self._rewritten_as |= {each.id: kept.id for each in lessons}
        sources = _sources(*lessons, operation)
        self._record(kept, operation=operation.op, **sources, **operation.wording)
        for lesson in absorbed:
            self._retire(lesson, f"merged into {kept.id}")

    def _retire(self, lesson: Lesson, reason: str, *more: Operation) -> None:
        sources = _sources(lesson, *more)
        self._record(lesson, operation="retire", active=False, reason=reason, **sources)

    def _record(self, lesson: Lesson, **changes: Any) -> None:
        version = lesson.model_copy(
            update={"generation": self._generation, "reason": "", **changes}
        )
        self._lessons[version.id] = self._changed[version.id] = version
        self._by_claim[_claim(version)] = version.id


def _claim(lesson: Lesson) -> tuple[str | None, ...]:
    text = " ".join(lesson.text.split()).rstrip(".")
    return lesson.task_id, text, lesson.applies_when, lesson.does_not_apply_when, lesson.step


def _sources(*parts: Lesson | Operation) -> dict[str, Any]:
    """Each quotation once for each task that it came from, and the latest situations."""
    evidence: dict[tuple[str | None, str], Evidence] = {}
    for each in (each for part in parts for each in part.evidence):
        evidence.setdefault((each.task_id, each.quote), each)
    situations = tuple(dict.fromkeys(each for part in parts for each in part.situations))
    keys = {each for part in parts if isinstance(part, Lesson) for each in part.search_keys}
    # Not a set: a lesson may have thousands of sources, which sort fast when nearly in order.
    sources = dict.fromkeys(each for part in parts for each in part.sources)
    return {
        "evidence": tuple(evidence.values()),
        "situations": situations[-MOST_SITUATIONS:],
        "search_keys": tuple(sorted(keys)),
        "sources": tuple(sorted(sources)),
    }
