"""Proposes changes to the lessons in several forms, for a race to choose among.

A model writes most of them. The grader's own words are candidates too, for a model that copies
well and explains badly. Nothing here decides what is kept.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from os.path import commonprefix
from typing import Any

from ksi.knowledge import feedback
from ksi.knowledge.cases import Case, split_template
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
from ksi.knowledge.limits import take
from ksi.knowledge.operations import Operation, Revision
from ksi.knowledge.reading import render_cases
from ksi.knowledge.structured import StructuredCaller
from ksi.memory.records import Evidence, FrozenModel, Lesson
from ksi.text import digest

_FORMS_FOR_AGENTS = ("edits", "instruction", "edits", "procedure")
_FORMS_FOR_ANSWERS = ("instruction", "edits", "procedure", "rewrite")
_FORMS_FOR_PAIRS = ("rule", "examples", "steps", "examples", "rule", "instruction", "examples", "edits")
_FROM_PAIRS, _REPLACING = ("rule", "steps", "examples"), ("rewrite",)

_LESSON = re.compile(r"<lesson\b([^>]*)>(.*?)(?:</lesson>|\Z)", re.DOTALL)
_ATTRIBUTE = re.compile(r'(\w+)="([^"]*)"')
_REFUSALS_SHOWN = 3
_LESSONS_IN_A_REPLY = 3
_MOST_EXAMPLES, _LONGEST_LABEL_WORDS = 12, 6


class Candidate(FrozenModel):
    """A change to the lessons. `read` are the tasks that its author saw.

    With `alone`, it takes the place of all lessons that are not pinned. With `nearest_only`, a task
    gets only the one lesson that matches it best.
    """

    form: str
    operations: tuple[Operation, ...]
    read: tuple[str, ...] = ()
    alone: bool = False
    served_as: Form | None = None
    nearest_only: bool = False

    def applied_to(self, present: LessonSet, usual: LessonSet, generation: int) -> LessonSet:
        """Return the lessons with this change. `usual` has the presentation that the user set."""
        replaces_all = self.alone or present.most_lessons != usual.most_lessons
        lessons = {e.id: e for e in present.lessons if e.pinned or e.task_id or not replaces_all}
        revision = Revision(lessons, generation)
        revision.apply(digest(self.model_dump_json()), None, self.operations)
        lessons |= {each.id: each for each in revision.versions}
        form = self.served_as or (usual if replaces_all else present).form
        most = 1 if self.nearest_only else usual.most_lessons
        return replace(usual, lessons=list(lessons.values()), most_lessons=most, form=form)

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


@dataclass(frozen=True)
class Author:
    """Has a model read a few cases, and write candidates from them."""

    cases: Sequence[Case]
    present: PresentLessons
    refusals: Sequence[Refusal]
    learner: Learner
    caller: StructuredCaller
    has_labels: bool = False

    def candidate(self, number: int) -> Candidate:
        """Write a generation's candidate with this number. Its form follows from the number."""
        forms = self._forms()
        form = forms[number % len(forms)]
        if form == "edits":
            operations = self._edits()
        else:
            situations = tuple(case.situation for case in self.cases if case.failed)
            lessons = self._from_pairs(form) if form in _FROM_PAIRS else self._from_attempts(form)
            operations = [Operation(op="add", situations=situations, **each) for each in lessons]
        read = tuple(dict.fromkeys(case.attempt.task_id for case in self.cases if case.attempt))
        return Candidate(
            form=form,
            operations=tuple(operations),
            read=read,
            alone=form in _REPLACING,
            served_as="plain" if self._pairs and form != "edits" else None,
        )

    def _forms(self) -> list[str]:
        """Only edits can name files and commands, so they come first for attempts with tools."""
        forms = _FORMS_FOR_PAIRS if self._pairs else _FORMS_FOR_ANSWERS
        forms = _FORMS_FOR_AGENTS if self._use_tools else forms
        changeable = (each for each in self.present.library.cross_task if not each.pinned)
        words = sum(len(each.text.split()) for each in changeable)
        # A long set would lose lessons in a rewrite.
        can_replace = words <= _LESSONS_IN_A_REPLY * self.learner.limits.lesson_words
        return [form for form in forms if can_replace or form not in _REPLACING]

    def _edits(self) -> list[Operation]:
        refused = [
            lesson.model_copy(update={"reason": each.reason})
            for each in self.refusals[-_REFUSALS_SHOWN:]
            for lesson in each.lessons
        ]
        known = replace(self.present, refused=[*refused, *self.present.refused])
        return self.learner.propose(Batch(self.cases), known, self.caller)

    def _from_attempts(self, form: str) -> list[dict[str, Any]]:
        cases, limits = self.cases, self.learner.limits
        nearest = nearest_lessons(Batch(cases), self.present.library)
        room = limits.lessons // 2 // _REFUSALS_SHOWN
        refused = [
            {"texts": texts, "reason": each.reason, "attempt": _attempt_with(each, room)}
            for each in self.refusals[-_REFUSALS_SHOWN:]
            if (texts := take((lesson.text for lesson in each.lessons), room, len))
        ]
        reply = self._ask(
            "candidate",
            form=form,
            cases=render_cases(cases, limits.cases).text,
            lessons=take(nearest, limits.lessons, lambda each: len(each.text)),
            refused=refused,
            all_solved=not any(case.failed for case in cases),
            steps=step_names(cases),
            uses_tools=self._use_tools,
        )
        return _lessons_in(reply, step_names(cases))

    def _from_pairs(self, form: str) -> list[dict[str, Any]]:
        """A rule is easier to see in bare pairs of input and right output than in attempts."""
        outputs = [output for _, output in self._pairs]
        said = dict.fromkeys(each for case in self.cases for each in feedback.statements(case)[1:])
        notes = [each for each in said if not any(output in each for output in outputs)]
        ask = partial(self._ask, "pairs", pairs=self._pairs, notes=notes, labels=self.has_labels)
        if form != "examples":
            return _lessons_in(ask(wanted=form), ())
        # Asked for whole examples at once, models copy those that they are shown.
        inputs = "\n".join(f"Input: {each}" for each, _ in self._pairs[:_MOST_EXAMPLES])
        if self.learner.verbatim_examples:
            reply = ask(wanted="outputs", inputs=inputs)
        elif self.has_labels:
            reply = ask(wanted="labelled")
        else:
            inputs = ask(wanted="inputs", count=min(len(self._pairs), _MOST_EXAMPLES))
            reply = ask(wanted="outputs", inputs=inputs)
        examples = [f"Task:{each}".split("\n\n")[0] for each in reply.replace("\n\nAnswer:", "\nAnswer:").split("Task:")[1:]]
        return [{"text": each.strip()} for each in examples if "Answer:" in each]

    def _ask(self, prompt: str, **variables: Any) -> str:
        limits = self.learner.limits
        return self.caller.ask_for_text(
            prompt,
            most_tokens=2 * limits.lesson_words * _LESSONS_IN_A_REPLY,
            background=background_of(self.cases, limits),
            verbatim_examples=self.learner.verbatim_examples,
            **variables,
        )

    @cached_property
    def _pairs(self) -> list[tuple[str, str]]:
        """Each input with its right output, if that is all that the cases have to show."""
        if any(case.attempt is None or case.attempt.prompts for case in self.cases):
            return []
        guessed = iter(feedback.right_answers([each for each in self.cases if not each.solved]))
        outputs = [
            e.attempt.answer if e.attempt and e.solved else next(guessed) for e in self.cases
        ]
        inputs = _without_template([each.statement for each in self.cases])
        pairs = [pair for pair in zip(inputs, outputs, strict=True) if all(pair)]
        fitting = take(pairs, self.learner.limits.cases, lambda pair: sum(map(len, pair)))
        has_failure = any(
            each.failed and output for each, output in zip(self.cases, outputs, strict=True)
        )
        return fitting if has_failure and 2 * len(fitting) > len(self.cases) else []

    @cached_property
    def _use_tools(self) -> bool:
        return any(step.tool for case in self.cases if case.attempt for step in case.attempt.steps)


def _lessons_in(reply: str, steps: Sequence[str]) -> list[dict[str, Any]]:
    """Return the fields of each tagged lesson. A reply with no tag is one lesson."""
    lessons = []
    for tag, text in _LESSON.findall(reply) or [("", reply)]:
        named = dict(_ATTRIBUTE.findall(tag))
        step = named["step"] if named.get("step") in steps else ""
        lessons.append({"text": text.strip(), "step": step, "heading": named.get("heading", "")})
    return [each for each in lessons if each["text"]]


def _without_template(statements: Sequence[str]) -> list[str]:
    """Drop the sentences that all statements share, and a shared opening such as "Message: "."""
    own = split_template(statements, shortest=0)[1]
    opening = commonprefix(own)
    start = opening.rfind(": ") + 2 if ": " in opening else 0
    return [each[start:] for each in own]


def _attempt_with(refusal: Refusal, room: int) -> str:
    return render_cases([refusal.case], room, names=["With it"]).text if refusal.case else ""


def quoted(cases: Iterable[Case]) -> list[Candidate]:
    """Offer what the grader told several tasks: all of it, or for each task the nearest part."""
    failures = [case for case in cases if case.failed and case.attempt and case.attempt.feedback]
    statements = _shared(failures, [feedback.statements(case) for case in failures])
    longest = [
        sorted((e for e in feedback.statements(case) if e in statements), key=len)[-1:]
        for case in failures
    ]
    answers = feedback.right_answers(failures)
    labels = [[e] if 0 < len(e.split()) <= _LONGEST_LABEL_WORDS else [] for e in answers]
    options: list[tuple[str, Mapping[str, list[Case]], Form | None]] = [
        ("the grader's words", statements, None),
        ("the grader's nearest words", _shared(failures, longest), "plain"),
        ("the grader's nearest answer", _shared(failures, labels, least=1), "answer"),
    ]
    if not feedback.has_labels(failures):
        del options[2:]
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
