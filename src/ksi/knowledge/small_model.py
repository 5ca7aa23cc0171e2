"""The learner for small models, which copy facts well, and invent when they explain.

Code finds the fact in each attempt, and keeps one lesson for each distinct fact, with the
situations that it was met in. The model only shortens a fact that is too long to serve.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ksi.knowledge.cases import Batch, Case, PresentLessons
from ksi.knowledge.excerpts import (
    ANSWER,
    FEEDBACK,
    cited_in_posts,
    excerpts_of,
    fitting,
    paragraphs,
)
from ksi.knowledge.limits import PromptLimits
from ksi.knowledge.names import names_in, with_names
from ksi.knowledge.operations import Operation
from ksi.knowledge.reply_shapes import QuotedLesson
from ksi.knowledge.search_keys import MOST_SITUATIONS
from ksi.knowledge.structured import StructuredCaller
from ksi.memory.records import Evidence, Lesson
from ksi.text import CHARS_PER_TOKEN

_FACT_CHARS = 300
_NEAREST_LESSONS = 5
_EMAIL_OR_PHONE = re.compile(
    r"\b[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+|\+\d[\d ()-]{7,20}\d|\(?\b\d{3}\)?[ -]\d{3}[ -]\d{4}\b"
)


class _Fact(NamedTuple):
    text: str
    evidence: Evidence


class SmallModelLearner:
    def __init__(self, context_tokens: int, share: float) -> None:
        reading = int(context_tokens * share * CHARS_PER_TOKEN)
        tenth = context_tokens * CHARS_PER_TOKEN // 10
        self.limits = PromptLimits(
            excerpts=reading,
            statement=tenth,
            brief_statement=tenth // 2,
            own_excerpts=reading // 2,
            history=0,
            post=tenth // 2,
            peers=1,
            peer_excerpts=0,
            batch_cases=MOST_SITUATIONS,
            fewest_cases=1,
            reply_tokens=400,
            reply_field=100,
            prompt_folder="small/",
        )

    def excerpts(self, case: Case, limit: int) -> list[Evidence]:
        """A small model copies whatever it is shown, so it does not get to quote a wrong answer."""
        attempt = case.attempt
        if attempt and attempt.feedback and not attempt.solved:
            return fitting(paragraphs(attempt, FEEDBACK, attempt.feedback, limit), limit)
        return excerpts_of(case, limit)

    def batches(self, cases: Sequence[Case], task_id: str | None = None) -> list[list[int]]:
        """The cases of each fact. A task needs no lessons of its own: search finds its fact."""
        by_fact: dict[str, list[int]] = defaultdict(list)
        for position, case in enumerate(() if task_id else cases):
            if fact := self._fact_of(case):
                by_fact[fact.text].append(position)
        return [positions[: self.limits.batch_cases] for positions in by_fact.values()]

    def propose(
        self, batch: Batch, present: PresentLessons, caller: StructuredCaller
    ) -> list[Operation]:
        facts = [fact for case in batch.cases if (fact := self._fact_of(case))]
        if not facts or any(_holds(lesson, facts[0]) for lesson in present.refused):
            return []
        fact, case = facts[0], batch.cases[0]
        nearest = present.library.matching(fact.text, _NEAREST_LESSONS)
        known = next((lesson for lesson in nearest if _holds(lesson, fact)), None)
        if len(facts) == 1:  # A contact that only one task gave is that task's data, and no rule.
            fact = fact._replace(text=_EMAIL_OR_PHONE.sub("[contact]", fact.text))
        return [
            Operation(
                op="support" if known else "add",
                text=known.text if known else _lesson_text(fact, case, caller),
                targets=(known.id,) if known else (),
                kind="confirmed_constraints",
                confidence="high" if fact.evidence.origin == FEEDBACK else "medium",
                evidence=tuple(each.evidence for each in facts),
                situations=tuple(each.situation for each in batch.cases if each.situation),
            )
        ]

    def duplicates(self, lessons: Sequence[Lesson], caller: StructuredCaller) -> list[Operation]:
        return []

    def _fact_of(self, case: Case) -> _Fact | None:
        """The first excerpt that names what the task did not, or else the grader's words."""
        attempt = case.attempt
        wrong_answer = attempt.answer if attempt and not attempt.solved else ""
        shown = cited_in_posts(case) or self.excerpts(case, self.limits.excerpts)
        excerpts = [each for each in shown if not (wrong_answer and each.origin == ANSWER)]
        for known in (f"{case.statement}\n{wrong_answer}", case.statement):
            for excerpt in excerpts:
                lines = excerpt.quote.splitlines()
                # What comes before the first new name is about the mistake, and would be copied.
                for start, line in enumerate(lines):
                    if names_in(line, besides=known):
                        return _Fact("\n".join(lines[start:]), excerpt)
        graded = (each for each in excerpts if each.origin == FEEDBACK)
        return next((_Fact(each.quote, each) for each in graded), None)


def _holds(lesson: Lesson, fact: _Fact) -> bool:
    """An agent's work adds nothing to a lesson that has all of its names."""
    if fact.text == lesson.text or fact.evidence.quote in lesson.quotes:
        return True
    return fact.evidence.origin != FEEDBACK and not names_in(fact.text, besides=lesson.text)


def _lesson_text(fact: _Fact, case: Case, caller: StructuredCaller) -> str:
    if len(fact.text) <= _FACT_CHARS:
        return fact.text
    reply = caller.ask("distil", QuotedLesson, fact=fact.text, background=case.background)
    return with_names(reply.text, names_in(fact.text, besides=case.statement))
