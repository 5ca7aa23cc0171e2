"""Applies the distiller's operations to lessons. No operation discards a quotation.

Batches are distilled side by side and applied in order. The first change to a lesson wins: a later
rewrite of the same lesson becomes a new lesson, and a later retirement is ignored.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from ksi.memory.records import Confidence, Evidence, FrozenModel, Lesson, LessonKind
from ksi.text import digest


class Operation(FrozenModel):
    """`targets` are lesson ids. For `retire`, `text` is the reason."""

    op: Literal["add", "revise", "merge", "retire"]
    text: str
    targets: tuple[str, ...] = ()
    kind: LessonKind = "transferable_insights"
    applies_when: str = ""
    does_not_apply_when: str = ""
    confidence: Confidence = "medium"
    evidence: tuple[Evidence, ...] = ()

    @property
    def wording(self) -> dict[str, Any]:
        return self.model_dump(exclude={"op", "targets", "evidence"})


def lesson_id(*natural_key: object) -> str:
    return "L" + digest(*natural_key)[:10]


class Revision:
    """Collects the new lesson versions of one generation's operations."""

    def __init__(self, lessons: Mapping[str, Lesson], generation: int) -> None:
        self.versions: list[Lesson] = []
        self._lessons = dict(lessons)
        self._generation = generation
        self._closed = {each.id for each in lessons.values() if each.pinned or not each.active}
        self._by_wording = {_wording(each): each.id for each in lessons.values() if each.active}

    def apply(self, key: str, task_id: str | None, operations: Iterable[Operation]) -> None:
        for number, operation in enumerate(operations):
            targets = [self._lessons[each] for each in operation.targets if each in self._lessons]
            open_targets = [each for each in targets if each.id not in self._closed]
            if operation.op == "retire":
                for lesson in open_targets:
                    self._retire(lesson, operation.text, operation.evidence)
            elif operation.op == "add" or not open_targets:
                evidence = _joined(*(each.evidence for each in targets), operation.evidence)
                new_id = lesson_id(key, number, operation.text)
                self._add(
                    Lesson(id=new_id, task_id=task_id, evidence=evidence, **operation.wording)
                )
            else:
                self._rewrite(open_targets, operation)

    def _add(self, lesson: Lesson) -> None:
        twin = self._lessons.get(self._by_wording.get(_wording(lesson), ""))
        if twin is None or _wording(twin) != _wording(lesson) or not twin.active:
            self._record(lesson, operation="add")
        elif (evidence := _joined(twin.evidence, lesson.evidence)) != twin.evidence:
            self._record(twin, operation="support", evidence=evidence)

    def _rewrite(self, lessons: list[Lesson], operation: Operation) -> None:
        kept, *absorbed = lessons
        evidence = _joined(*(each.evidence for each in lessons), operation.evidence)
        self._closed.add(kept.id)
        self._record(kept, operation=operation.op, evidence=evidence, **operation.wording)
        for lesson in absorbed:
            self._retire(lesson, f"merged into {kept.id}")

    def _retire(self, lesson: Lesson, reason: str, evidence: Iterable[Evidence] = ()) -> None:
        self._closed.add(lesson.id)
        evidence = _joined(lesson.evidence, evidence)
        self._record(lesson, operation="retire", active=False, reason=reason, evidence=evidence)

    def _record(self, lesson: Lesson, **changes: Any) -> None:
        version = lesson.model_copy(update={"generation": self._generation, **changes})
        self._lessons[version.id] = version
        self._by_wording[_wording(version)] = version.id
        self.versions.append(version)


def _wording(lesson: Lesson) -> tuple[str | None, str, str]:
    return lesson.task_id, " ".join(lesson.text.split()), lesson.applies_when


def _joined(*groups: Iterable[Evidence]) -> tuple[Evidence, ...]:
    """Each quotation once for each task that it came from."""
    first: dict[tuple[str | None, str], Evidence] = {}
    for group in groups:
        for each in group:
            first.setdefault((each.task_id, each.quote), each)
    return tuple(first.values())
