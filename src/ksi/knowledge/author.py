"""Has a model write candidates in several forms. A race decides which of them is kept."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from ksi.knowledge import feedback
from ksi.knowledge.candidates import EXAMPLE, Candidate
from ksi.knowledge.cases import Case, split_template
from ksi.knowledge.learner import (
    Batch,
    Learner,
    PresentLessons,
    background_of,
    nearest_lessons,
    reworded,
    step_names,
)
from ksi.knowledge.limits import take
from ksi.knowledge.operations import Operation
from ksi.knowledge.privacy import TaskData
from ksi.knowledge.reading import render_cases
from ksi.knowledge.structured import StructuredCaller, UnusableReply
from ksi.memory.records import Lesson
from ksi.text import CHARS_PER_TOKEN, clip

_FORMS_FOR_AGENTS = ("edits", "instruction", "edits", "procedure")
_FORMS_FOR_ANSWERS = ("instruction", "edits", "procedure", "rewrite")
_FORMS_FOR_LABELS = (
    *("rule", "examples", "steps", "examples"),
    *("rule", "instruction", "examples", "edits"),
)
# Rules go first: they cost fewer tokens to try, and may leave no need for examples.
_FORMS_FOR_OTHER_PAIRS = (
    *("rule", "short rule", "examples", "steps"),
    *("examples", "short rule", "instruction", "edits"),
)
_FROM_PAIRS = ("rule", "short rule", "steps")

_LESSON = re.compile(r"<lesson\b([^>]*)>(.*?)(?:</lesson>|\Z)", re.DOTALL)
_ATTRIBUTE = re.compile(r'(\w+)="([^"]*)"')
_INPUT = "<input>"
_REFUSALS_SHOWN = 3
# Asked for many examples at once, a model ends up repeating its own last one.
_EXAMPLES, _EXAMPLES_IN_A_REPLY = 12, 6


@dataclass(frozen=True)
class Refusal:
    """Lessons that were not kept, and an attempt that failed with them."""

    lessons: Sequence[Lesson]
    reason: str
    case: Case | None = None


@dataclass(frozen=True)
class Author:
    """Has a model read a few cases, and write candidates from them.

    `right_answers` has, by task id, what the grader's feedback has given as the answer. With
    `has_labels`, those come from a fixed set.
    """

    cases: Sequence[Case]
    present: PresentLessons
    refusals: Sequence[Refusal]
    learner: Learner
    caller: StructuredCaller
    task_data: TaskData
    right_answers: Mapping[str, str]
    has_labels: bool

    def candidate(self, number: int) -> Candidate:
        """Write a generation's candidate with this number. Its form follows from the number."""
        forms = self._forms()
        form = forms[number % len(forms)]
        if form == "edits":
            operations = self._edits()
        else:
            situations = tuple(case.situation for case in self.cases if case.failed)
            operations = [
                Operation(op="add", situations=situations, **each) for each in self._lessons(form)
            ]
        attempts = [case.attempt for case in self.cases if case.attempt]
        if form != "examples":  # One example more or less is not worth a call.
            problem_of = partial(self.task_data.problem, read=attempts)
            operations = [reworded(each, problem_of, self.caller) for each in operations]
        return Candidate(
            form=form,
            operations=tuple(operations),
            read=tuple(dict.fromkeys(each.task_id for each in attempts)),
            # Steps ask for working, which the bare answers of earlier examples would contradict.
            alone=form in ("rewrite", "steps") and self._can_replace_all,
            served_as="plain" if self._pairs and form != "edits" else None,
        )

    def _forms(self) -> list[str]:
        """Only edits can name files and commands, so they come first for attempts with tools."""
        forms: Sequence[str] = _FORMS_FOR_ANSWERS
        if self._use_tools:
            forms = _FORMS_FOR_AGENTS
        elif self._pairs:
            forms = _FORMS_FOR_LABELS if self.has_labels else _FORMS_FOR_OTHER_PAIRS
        return [form for form in forms if self._can_replace_all or form != "rewrite"]

    def _lessons(self, form: str) -> list[dict[str, Any]]:
        """Return the fields of each lesson that the model writes in this form."""
        if form == "examples":
            replies = self._examples()
            return [{"text": each.strip()} for reply in replies for each in EXAMPLE.findall(reply)]
        reply = self._from_pairs(form) if form in _FROM_PAIRS else self._from_attempts(form)
        return _lessons_in(reply, step_names(self.cases))

    def _edits(self) -> list[Operation]:
        refused = [
            lesson.model_copy(update={"reason": each.reason})
            for each in self.refusals[-_REFUSALS_SHOWN:]
            for lesson in each.lessons
        ]
        known = replace(self.present, refused=[*refused, *self.present.refused])
        return self.learner.propose(Batch(self.cases), known, self.caller)

    def _from_attempts(self, form: str) -> str:
        cases, limits = self.cases, self.learner.limits
        nearest = nearest_lessons(Batch(cases), self.present.library)
        room = limits.lessons // 2 // _REFUSALS_SHOWN
        refused = [
            {"texts": texts, "reason": each.reason, "attempt": _attempt_with(each, room)}
            for each in self.refusals[-_REFUSALS_SHOWN:]
            if (texts := take((lesson.text for lesson in each.lessons), room, len))
        ]
        return self._ask(
            "candidate",
            form=form,
            cases=render_cases(cases, limits.cases).text,
            lessons=take(nearest, limits.lessons, lambda each: len(each.text)),
            refused=refused,
            all_solved=not any(case.failed for case in cases),
            steps=step_names(cases),
            uses_tools=self._use_tools,
        )

    def _from_pairs(self, form: str) -> str:
        """A rule is easier to see in bare pairs of input and right output than in attempts."""
        return self._ask(
            "pairs",
            form=form,
            wording=clip(_shared_wording(self.cases), self.learner.limits.lessons),
            pairs=self._pairs,
            notes=self._notes,
            labels=self.has_labels,
        )

    def _examples(self) -> list[str]:
        """Return replies that hold made-up examples, or copies of the pairs if that is allowed."""
        pairs, inputs_of = self._pairs, defaultdict(list)
        size = sum(len(text) for pair in pairs for text in pair) // CHARS_PER_TOKEN
        ask = partial(self._ask, "examples", more_tokens=size, notes=self._notes)
        if self.learner.verbatim_examples:
            return [ask(pairs=pairs, inputs_of={})]
        if self.has_labels:
            for given, label in pairs:
                inputs_of[label].append(given)
            return [ask(inputs_of=inputs_of, count=max(_EXAMPLES // len(inputs_of), 1))]
        calls = math.ceil(min(len(pairs), _EXAMPLES) / _EXAMPLES_IN_A_REPLY)
        replies = []
        for first in range(calls):
            try:
                replies.append(ask(pairs=pairs[first:_EXAMPLES:calls], inputs_of={}))
            except UnusableReply:
                if first == calls - 1 and not replies:
                    raise
        return replies

    @cached_property
    def _notes(self) -> list[str]:
        """What the grader said besides the right outputs."""
        said = dict.fromkeys(each for case in self.cases for each in feedback.statements(case)[1:])
        return [each for each in said if not any(output in each for _, output in self._pairs)]

    def _ask(self, prompt: str, more_tokens: int = 0, **variables: Any) -> str:
        limits = self.learner.limits
        return self.caller.ask_for_text(
            prompt,
            most_tokens=limits.text_reply_tokens + more_tokens,
            background=background_of(self.cases, limits),
            verbatim_examples=self.learner.verbatim_examples,
            **variables,
        )

    @cached_property
    def _pairs(self) -> list[tuple[str, str]]:
        """Each input with its right output, if that is all that the cases have to show."""
        attempts = [case.attempt for case in self.cases if case.attempt]
        if len(attempts) < len(self.cases) or not _differ_only_in_input(self.cases):
            return []
        outputs = [
            e.answer if e.solved else self.right_answers.get(e.task_id, "") for e in attempts
        ]
        inputs = _inputs(self.cases)
        pairs = [pair for pair in zip(inputs, outputs, strict=True) if all(pair)]
        fitting = take(pairs, self.learner.limits.cases, lambda pair: sum(map(len, pair)))
        is_told = any(output for e, output in zip(attempts, outputs, strict=True) if not e.solved)
        return fitting if is_told and 2 * len(fitting) > len(self.cases) else []

    @cached_property
    def _can_replace_all(self) -> bool:
        """One reply cannot hold what a long set of lessons says."""
        changeable = (each for each in self.present.library.cross_task if not each.pinned)
        words = sum(len(each.text.split()) for each in changeable)
        return words <= self.learner.limits.text_reply_words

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


def _differ_only_in_input(cases: Sequence[Case]) -> bool:
    """Whether each is one step, with the same prompts and no later word from a user."""
    steps = (step for case in cases if case.attempt for step in case.attempt.steps)
    is_one_step = not (step_names(cases) or any(step.by_user for step in steps))
    return is_one_step and len(set(map(_prompts, cases))) == 1


def _shared_wording(cases: Sequence[Case]) -> str:
    """What the assistant reads with every input: an application's prompts, and the template."""
    given = zip((case.statement for case in cases), _inputs(cases), strict=True)
    templates = (text.replace(own, _INPUT) for text, own in given if own and text.count(own) == 1)
    template = next(templates, _INPUT).strip()
    parts = [each.replace(_INPUT, template) for each in _prompts(cases[0])]
    parts += [] if any(template in each for each in parts) else [template]
    return "\n\n".join(each for each in parts if each != _INPUT)


def _prompts(case: Case) -> tuple[str, ...]:
    prompts = case.attempt.prompts if case.attempt else ()
    return tuple(each.text.replace(case.statement.strip() or _INPUT, _INPUT) for each in prompts)


def _inputs(cases: Sequence[Case]) -> list[str]:
    """Drop the sentences that all statements share, and a shared opening such as "Message: "."""
    own = split_template([each.statement for each in cases], shortest=0)[1]
    while len({each.partition(": ")[:2] for each in own}) == 1 and ": " in own[0] and own[1:]:
        own = [each.partition(": ")[2] for each in own]
    return own


def _attempt_with(refusal: Refusal, room: int) -> str:
    return render_cases([refusal.case], room, names=["With it"]).text if refusal.case else ""
