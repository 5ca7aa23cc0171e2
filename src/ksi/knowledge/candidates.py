"""Proposes changes to the lessons in several forms, for a race to choose among.

A model writes most of them. The grader's own words are candidates too, for a model that copies
well and explains badly. Nothing here decides what is kept.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ksi.knowledge.cases import Case, sentences
from ksi.knowledge.excerpts import FEEDBACK
from ksi.knowledge.learner import (
    Batch,
    Learner,
    PresentLessons,
    background_of,
    nearest_lessons,
    step_names,
)
from ksi.knowledge.lesson_set import Form, LessonSet
from ksi.knowledge.limits import PromptLimits, take
from ksi.knowledge.operations import Operation, Revision
from ksi.knowledge.reading import render_cases
from ksi.knowledge.structured import StructuredCaller
from ksi.memory.records import Evidence, FrozenModel, Lesson
from ksi.text import digest

EDITS, REWRITE = "edits", "rewrite"
"""The distiller's operations, and one text in place of all lessons. Other forms add lessons."""
_FORMS_FOR_ANSWERS = ("examples", "rule", "procedure", REWRITE, EDITS)
_FORMS_FOR_AGENTS = (EDITS, "rule", EDITS, "procedure")

_LESSON = re.compile(r"<lesson\b([^>]*)>(.*?)(?:</lesson>|\Z)", re.DOTALL)
_ATTRIBUTE = re.compile(r'(\w+)="([^"]*)"')
_REFUSALS_SHOWN = 3
_LESSONS_IN_A_REPLY = 3
_SHORTEST_STATEMENT_WORDS, _LONGEST_VALUE_WORDS = 3, 6
_NEARLY_ALL = 0.8
_MARKS = "\"'`*.,:;!?()"


class Candidate(FrozenModel):
    """A change to the lessons. `read` are the tasks that its author saw.

    With `alone`, it takes the place of all lessons that are not pinned. With a `served_as` form,
    a task gets only the one lesson that matches it best.
    """

    form: str
    operations: tuple[Operation, ...]
    read: tuple[str, ...] = ()
    alone: bool = False
    served_as: Form | None = None

    def applied_to(self, present: LessonSet, usual: LessonSet, generation: int) -> LessonSet:
        """Return the lessons with this change. `usual` has the presentation that the user set."""
        is_unusual = (present.most_lessons, present.form) != (usual.most_lessons, usual.form)
        replaces_all = self.alone or is_unusual
        lessons = {e.id: e for e in present.lessons if e.pinned or e.task_id or not replaces_all}
        revision = Revision(lessons, generation)
        revision.apply(digest(self.model_dump_json()), None, self.operations)
        lessons |= {each.id: each for each in revision.versions}
        changed = replace(usual, lessons=list(lessons.values()))
        return replace(changed, most_lessons=1, form=self.served_as) if self.served_as else changed

    def halves(self) -> list["Candidate"]:
        """Split a change of several parts, to find the part at fault."""
        middle = len(self.operations) // 2
        if not middle or self.alone:
            return []
        parts = self.operations[:middle], self.operations[middle:]
        return [self.model_copy(update={"operations": part}) for part in parts]


@dataclass(frozen=True)
class Refusal:
    """Lessons that were not kept, and an attempt that failed with them."""

    lessons: Sequence[Lesson]
    reason: str
    case: Case | None = None


def forms_for(cases: Sequence[Case], present: LessonSet, limits: PromptLimits) -> list[str]:
    """Return the forms in the order in which to ask for them.

    Only the distiller's operations can name files and commands, so they come first for
    attempts that use tools. Only a short set is rewritten, since a long one would lose lessons.
    """
    forms = _FORMS_FOR_AGENTS if _use_tools(cases) else _FORMS_FOR_ANSWERS
    words = sum(len(each.text.split()) for each in present.cross_task if not each.pinned)
    can_rewrite = 0 < words <= _LESSONS_IN_A_REPLY * limits.lesson_words
    return [form if form != REWRITE or can_rewrite else "rule" for form in forms]


def written(
    form: str,
    cases: Sequence[Case],
    present: PresentLessons,
    refusals: Sequence[Refusal],
    learner: Learner,
    caller: StructuredCaller,
) -> Candidate:
    """Have the model read the cases, and write one candidate in this form."""
    read = tuple(dict.fromkeys(case.attempt.task_id for case in cases if case.attempt))
    refusals = refusals[-_REFUSALS_SHOWN:]
    if form == EDITS:
        refused = [e.model_copy(update={"reason": r.reason}) for r in refusals for e in r.lessons]
        known = replace(present, refused=[*refused, *present.refused])
        operations = learner.propose(Batch(cases), known, caller)
    else:
        reply = _ask_in_prose(form, cases, present, refusals, learner, caller)
        situations = tuple(case.situation for case in cases if case.failed)
        operations = [
            Operation(op="add", situations=situations, **fields)
            for fields in _lessons_in(reply, step_names(cases))
        ]
    return Candidate(form=form, operations=tuple(operations), read=read, alone=form == REWRITE)


def _ask_in_prose(
    form: str,
    cases: Sequence[Case],
    present: PresentLessons,
    refusals: Sequence[Refusal],
    learner: Learner,
    caller: StructuredCaller,
) -> str:
    limits = learner.limits
    nearest = nearest_lessons(Batch(cases), present.library)
    room = limits.lessons // 2 // max(len(refusals), 1)
    refused = [
        {
            "texts": take((each.text for each in refusal.lessons), room, len),
            "reason": refusal.reason,
            "attempt": _attempt_with(refusal, room),
        }
        for refusal in refusals
    ]
    return caller.ask_for_text(
        "candidate",
        most_tokens=2 * limits.lesson_words * _LESSONS_IN_A_REPLY,
        form=form,
        cases=render_cases(cases, limits.cases).text,
        lessons=take(nearest, limits.lessons, lambda each: len(each.text)),
        refused=[each for each in refused if each["texts"]],
        all_solved=not any(case.failed for case in cases),
        background=background_of(cases, limits),
        verbatim_examples=learner.verbatim_examples,
        steps=step_names(cases),
        uses_tools=_use_tools(cases),
    )


def _lessons_in(reply: str, steps: Sequence[str]) -> list[dict[str, Any]]:
    """Return the fields of each tagged lesson. A reply with no tag is one lesson."""
    lessons = []
    for tag, text in _LESSON.findall(reply) or [("", reply)]:
        named = dict(_ATTRIBUTE.findall(tag))
        step = named["step"] if named.get("step") in steps else ""
        lessons.append({"text": text.strip(), "step": step, "heading": named.get("heading", "")})
    return [each for each in lessons if each["text"]]


def _use_tools(cases: Sequence[Case]) -> bool:
    return any(step.tool for case in cases if case.attempt for step in case.attempt.steps)


def _attempt_with(refusal: Refusal, room: int) -> str:
    return render_cases([refusal.case], room, names=["With it"]).text if refusal.case else ""


def quoted(cases: Iterable[Case]) -> list[Candidate]:
    """Offer what the grader told several tasks: all of it, or for each task the nearest part."""
    failures = [case for case in cases if case.failed and case.attempt and case.attempt.feedback]
    statements = _shared(failures, [_statements(case) for case in failures])
    longest = [
        sorted((e for e in _statements(case) if e in statements), key=len)[-1:] for case in failures
    ]
    options: list[tuple[str, Mapping[str, list[Case]], Form | None]] = [
        ("the grader's words", statements, None),
        ("the grader's nearest words", _shared(failures, longest), "plain"),
        ("the grader's nearest answer", _shared(failures, _values(failures), least=1), "answer"),
    ]
    return [
        Candidate(
            form=form,
            operations=tuple(_quoting(text, sources) for text, sources in texts.items()),
            alone=served_as is not None,
            served_as=served_as,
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


def _statements(case: Case) -> list[str]:
    said = sentences(case.attempt.feedback if case.attempt else "")
    return [each.strip() for each in said if len(each.split()) >= _SHORTEST_STATEMENT_WORDS]


def _values(cases: Sequence[Case]) -> list[list[str]]:
    """Return the few words, if any, in which each case's feedback differs from the others'."""
    attempts = [case.attempt for case in cases if case.attempt]
    told = [_without(each.feedback.split(), each.answer.split()) for each in attempts]
    counts = Counter(word for words in told for word in set(_bare(words)))
    usual = {word for word, count in counts.items() if count >= _NEARLY_ALL * len(told)} | {""}
    values = []
    for words, attempt in zip(told, attempts, strict=True):
        own = [at for at, word in enumerate(_bare(words)) if word not in usual]
        span = words[own[0] : own[-1] + 1] if own else []
        value = " ".join(span).strip(_MARKS)
        is_value = 0 < len(span) <= _LONGEST_VALUE_WORDS and value in attempt.feedback
        values.append([value] if is_value else [])
    return values


def _without(words: list[str], wrong_answer: list[str]) -> list[str]:
    """Feedback often repeats the answer that it rejects."""
    bare, repeated = _bare(words), _bare(wrong_answer)
    for start in range(len(words) - len(repeated) + 1):
        if bare[start : start + len(repeated)] == repeated:
            return words[:start] + words[start + len(repeated) :]
    return words


def _bare(words: Iterable[str]) -> list[str]:
    return [each.strip(_MARKS) for each in words]
