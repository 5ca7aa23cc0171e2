"""A candidate change to the lessons, and the candidates that quote the grader.

The grader's own words suit a model that copies well and explains badly.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ksi.knowledge import feedback
from ksi.knowledge.cases import Case
from ksi.knowledge.excerpts import FEEDBACK
from ksi.knowledge.lesson_set import Form, LessonSet
from ksi.knowledge.operations import Operation, Revision
from ksi.memory.records import Evidence, FrozenModel, Lesson
from ksi.text import digest

_LONGEST_LABEL_WORDS = 6
_START = r"Example(?: \d+)?:"
EXAMPLE = re.compile(rf"{_START}(?:(?!{_START}).)*?Answer:.*?(?=\n\n|{_START}|\Z)", re.DOTALL)
_GRADERS_WORDS = "the grader's words"


class Candidate(FrozenModel):
    """A change to the lessons. `read` are the tasks that its author saw.

    It takes the place of the lessons whose ids are in `replaces` or, with `alone`, of all that are
    not pinned. With `nearest_only`, a task gets only the one lesson that matches it best.
    """

    form: str
    operations: tuple[Operation, ...]
    read: tuple[str, ...] = ()
    replaces: tuple[str, ...] = ()
    alone: bool = False
    served_as: Form | None = None
    nearest_only: bool = False

    def applied_to(self, present: LessonSet, usual: LessonSet, generation: int) -> LessonSet:
        """Return the lessons with this change. `usual` has the presentation that the user set."""
        replaces_all = self.alone or present.most_lessons != usual.most_lessons
        others = (each for each in present.lessons if each.id not in self.replaces)
        lessons = {e.id: e for e in others if e.pinned or e.task_id or not replaces_all}
        revision = Revision(lessons, generation)
        revision.apply(digest(self.model_dump_json()), None, self.operations)
        lessons |= {each.id: each for each in revision.versions}
        form = self.served_as or (usual if replaces_all else present).form
        form = form if usual.form == "list" or self.nearest_only else usual.form
        most = 1 if self.nearest_only else usual.most_lessons
        return replace(usual, lessons=list(lessons.values()), most_lessons=most, form=form)

    def halves(self) -> list["Candidate"]:
        """Split a change of several parts, to find the part at fault."""
        middle = len(self.operations) // 2
        if not middle or self.alone or self.replaces:
            return []
        parts = self.operations[:middle], self.operations[middle:]
        return [self.model_copy(update={"operations": part}) for part in parts]


def in_place_of(kept: Sequence[Lesson], examples: Candidate) -> Candidate:
    """Have new examples replace the kept examples or, if there are none, the kept rules."""
    replaced = [each for each in kept if EXAMPLE.match(each.text)] or kept
    change = {"form": "examples instead", "replaces": tuple(each.id for each in replaced)}
    return examples.model_copy(update=change)


def with_rules(earlier: Sequence[Candidate], examples: Candidate) -> list[Candidate]:
    """Join new examples to the grader's words, and to the latest rule: each may need the other."""
    usable = [each for each in earlier if each.operations]
    rules = [each for each in usable if each.form == _GRADERS_WORDS]
    rules += [each for each in usable if each.form in ("rule", "short rule")][-1:]
    return [
        examples.model_copy(
            update={
                "form": f"{rule.form} with examples",
                "operations": rule.operations + examples.operations,
                "read": tuple(dict.fromkeys(rule.read + examples.read)),
            }
        )
        for rule in rules
    ]


def quoted(cases: Iterable[Case]) -> list[Candidate]:
    """Offer what the grader told several tasks: all of it, or for each task the nearest part."""
    failures = [case for case in cases if case.failed and case.attempt and case.attempt.feedback]
    statements = _shared(failures, feedback.general_statements(failures))
    longest = [
        sorted((e for e in feedback.statements(case) if e in statements), key=len)[-1:]
        for case in failures
    ]
    answers = feedback.right_answers(failures)
    labels = [[e] if 0 < len(e.split()) <= _LONGEST_LABEL_WORDS else [] for e in answers]
    options: list[tuple[str, Mapping[str, list[Case]], Form | None]] = [
        (_GRADERS_WORDS, statements, None),
        ("the grader's nearest words", _shared(failures, longest), "plain"),
    ]
    if feedback.has_labels(failures):
        options += [("the grader's nearest answer", _shared(failures, labels, least=1), "answer")]
    return [
        Candidate(
            form=form,
            operations=tuple(_quoting(text, sources) for text, sources in texts.items()),
            alone=served_as is not None,
            served_as=served_as or "plain",
            nearest_only=served_as is not None,
        )
        for form, texts, served_as in options
        if len(texts) >= (2 if served_as else 1) and max(map(len, texts.values())) > 1
    ]


def without_own_words(lessons: LessonSet, task_id: str, situation: str) -> LessonSet:
    """Return the lessons as they would be had the grader said nothing about this task.

    A task that is served its own feedback shows nothing about new tasks.
    """
    kept, is_changed = [], False
    for lesson in lessons.lessons:
        others = tuple(each for each in lesson.evidence if each.task_id != task_id)
        if len(others) == len(lesson.evidence) or not _is_quoted(lesson):
            kept.append(lesson)
            continue
        is_changed = True
        situations = tuple(each for each in lesson.situations if each != situation)
        if others:
            kept.append(lesson.model_copy(update={"evidence": others, "situations": situations}))
    return replace(lessons, lessons=kept) if is_changed else lessons


def _is_quoted(lesson: Lesson) -> bool:
    return all(each.origin == FEEDBACK and each.quote == lesson.text for each in lesson.evidence)


def _quoting(text: str, cases: Sequence[Case]) -> Operation:
    evidence = [
        Evidence(quote=text, task_id=it.task_id, generation=it.generation, origin=FEEDBACK)
        for case in cases
        if (it := case.attempt)
    ]
    return Operation(
        op="add",
        text=text,
        kind="confirmed_constraints",
        evidence=tuple(evidence),
        situations=tuple(case.situation for case in cases),
    )


def _shared(
    cases: Sequence[Case], texts: Sequence[Sequence[str]], least: int = 2
) -> dict[str, list[Case]]:
    """Return each text that at least so many cases have, with those cases."""
    cases_with = defaultdict(list)
    for case, own in zip(cases, texts, strict=True):
        for text in dict.fromkeys(own):
            cases_with[text].append(case)
    return {text: having for text, having in cases_with.items() if len(having) >= least}
