"""The learner for models that can reason: it reads a batch of cases, and edits the lessons."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, takewhile, zip_longest

from ksi.knowledge.cases import Batch, Case, PresentLessons
from ksi.knowledge.excerpts import (
    ANSWER,
    FEEDBACK,
    cited_in_posts,
    distinct,
    excerpts_of,
    fitting,
    outcome_in_words,
    paragraphs,
)
from ksi.knowledge.grader_statements import Statement, repeated_statements
from ksi.knowledge.grouping import related_groups
from ksi.knowledge.library import attempt_text
from ksi.knowledge.limits import PromptLimits, take
from ksi.knowledge.names import names_in, tasks_with_name, with_names
from ksi.knowledge.operations import Operation
from ksi.knowledge.reply_shapes import Distillation, Duplicates, ProposedOperation
from ksi.knowledge.search_keys import SharedWording
from ksi.knowledge.structured import StructuredCaller
from ksi.memory.records import Evidence, Lesson
from ksi.memory.search import IndexBuilder
from ksi.text import CHARS_PER_TOKEN, clip

_MOST_OPERATIONS, _NEAREST_LESSONS = 12, 30
_LATEST_POSTS, _EXAMPLE_CHARS = 3, 40
_SEARCHED_CHARS, _SHORTEST_TEMPLATE = 1_000, 40
_KINDS_THAT_AFFIRM = ("transferable_insights", "confirmed_constraints")
_POINTS_AT_EVIDENCE = re.compile(r"(?i)\bexcerpts?\b|\bthe (evidence|quot(e|ation))\b|\s\[\d+\]")


@dataclass(frozen=True)
class _Report:
    """What the prompt shows of one case."""

    task: str
    outcome: str
    posts: Sequence[str]
    excerpts: Sequence[Evidence]


class LargeModelLearner:
    def __init__(self, context_tokens: int, share: float, build_index: IndexBuilder) -> None:
        reading = int(context_tokens * share * CHARS_PER_TOKEN)
        self.limits = PromptLimits(
            excerpts=reading,
            statement=max(PromptLimits.statement, reading // 8),
            brief_statement=max(PromptLimits.brief_statement, reading // 40),
            reply_tokens=min(PromptLimits.reply_tokens, context_tokens // 4),
        )
        self._build_index = build_index

    def excerpts(self, case: Case, limit: int) -> list[Evidence]:
        return excerpts_of(case, limit)

    def batches(self, cases: Sequence[Case], task_id: str | None = None) -> list[list[int]]:
        """Related cases, wins beside failures. Long attempts come in smaller batches."""
        shared = SharedWording(case.situation for case in cases)
        texts = [_searchable(case, shared.removed_from(case.situation)) for case in cases]
        room = self.limits.excerpts
        longest = room // self.limits.fewest_cases

        def choose(ranked: list[int]) -> list[int]:
            like = [each for each in ranked if _solved(cases[each]) == _solved(cases[ranked[0]])]
            unlike = [each for each in ranked if each not in like]
            mixed = [each for each in chain(*zip_longest(like, unlike)) if each is not None]
            return take(mixed, room, lambda each: min(_length(cases[each]), longest))

        return related_groups(texts, self.limits.batch_cases, self._build_index, choose)

    def propose(
        self, batch: Batch, present: PresentLessons, caller: StructuredCaller
    ) -> list[Operation]:
        template, reports = self._reports(batch)
        excerpts = [each for report in reports for each in report.excerpts]
        lessons = self._nearest(batch, present)
        refused = [each for each in present.refused if each.task_id == batch.task_id]
        statements = repeated_statements(batch, excerpts, lessons)

        def missing(replies: list[Distillation]) -> list[Statement]:
            written = "\n".join(each.text for reply in replies for each in reply.operations)
            return [each for each in statements if not each.is_in(written)]

        replies = caller.ask_until_complete(
            "distil",
            Distillation,
            missing,
            one_task=batch.task_id is not None,
            backgrounds=list(dict.fromkeys(filter(None, (c.background for c in batch.cases)))),
            lessons=lessons,
            credit=present.credit,
            refused=take(refused, self.limits.task_lessons, _size),
            template=template,
            reports=reports,
            excerpts=excerpts,
            statements=statements,
        )
        proposed = [each for reply in replies for each in reply.operations[:_MOST_OPERATIONS]]
        written = "\n".join(each.text for each in proposed if each.op != "retire")
        return [_operation(each, batch, lessons, excerpts, written) for each in proposed]

    def duplicates(self, lessons: Sequence[Lesson], caller: StructuredCaller) -> list[Operation]:
        reply = caller.ask("duplicates", Duplicates, lessons=lessons)
        groups = ([lessons[number - 1] for number in dict.fromkeys(each)] for each in reply.groups)
        return [Operation.merging(group) for group in groups if len(group) > 1]

    def _nearest(self, batch: Batch, present: PresentLessons) -> list[Lesson]:
        if batch.task_id:
            return take(present.library.of_task(batch.task_id), self.limits.task_lessons, _size)
        query = "\n".join(_searchable(case, "") for case in batch.cases)
        nearest = present.library.nearest(query, _NEAREST_LESSONS)
        return take(nearest, self.limits.batch_lessons, _size)

    def _reports(self, batch: Batch) -> tuple[str, list[_Report]]:
        """The tasks' template, and a report on each case. Short cases leave room to long ones."""
        limits, cases = self.limits, batch.cases
        template, tasks = _split_template([case.statement for case in cases])
        room = limits.excerpts
        reports: dict[int, _Report] = {}
        for position in sorted(range(len(cases)), key=lambda each: _length(cases[each])):
            case = cases[position]
            excerpts = _evidence_of(case, room // (len(cases) - len(reports)))
            room -= sum(len(each.quote) for each in excerpts)
            task_chars = limits.statement if batch.task_id else limits.brief_statement
            reports[position] = _Report(
                task=clip(tasks[position], task_chars),
                outcome=outcome_in_words(case.attempt),
                posts=[clip(post.text, 2 * limits.post) for post in case.posts[-_LATEST_POSTS:]],
                excerpts=excerpts,
            )
        return clip(template, limits.statement), [reports[each] for each in sorted(reports)]


def _evidence_of(case: Case, limit: int) -> list[Evidence]:
    """What the posts cite and the grader said, or without posts the attempt itself."""
    if not case.posts:
        return excerpts_of(case, limit)
    attempt = case.attempt
    feedback = paragraphs(attempt, FEEDBACK, attempt.feedback, limit) if attempt else []
    return fitting(distinct([*cited_in_posts(case), *feedback[:2]]), limit)


def _operation(
    proposed: ProposedOperation,
    batch: Batch,
    lessons: Sequence[Lesson],
    excerpts: Sequence[Evidence],
    written: str,
) -> Operation:
    targets = [lessons[number - 1] for number in dict.fromkeys(proposed.lessons)]
    evidence = [excerpts[number - 1] for number in dict.fromkeys(proposed.evidence)]
    cited = {each.task_id for each in evidence}
    sources = [case for case in batch.cases if case.attempt and case.attempt.task_id in cited]
    fields = proposed.model_dump(exclude={"lessons", "evidence", "example"})
    if proposed.op != "retire":
        text = proposed.text
        if proposed.example not in text and _was_approved(proposed.example, sources):
            text += f" Example: {proposed.example}"
        needed = _needed_names(text, evidence, sources, written)
        if proposed.op == "merge":
            needed += [name for lesson in targets for name in names_in(lesson.text)]
        fields["text"] = with_names(text, needed)
    if proposed.op == "add" and not evidence:
        fields |= {"kind": "next_steps", "confidence": "low"}
    elif proposed.kind in _KINDS_THAT_AFFIRM and _is_only_a_failed_claim(evidence, sources):
        fields["confidence"] = "low"
    return Operation(
        **fields,
        targets=tuple(lesson.id for lesson in targets),
        evidence=tuple(evidence),
        situations=tuple(case.situation for case in sources),
    )


def _is_only_a_failed_claim(evidence: Sequence[Evidence], sources: Sequence[Case]) -> bool:
    """Whether it is all from the final words of agents that scored 0, which often claim success."""
    attempts = (case.attempt for case in sources if case.attempt)
    failed = {each.task_id for each in attempts if each.graded and not each.score}
    return bool(evidence) and all(it.origin == ANSWER and it.task_id in failed for it in evidence)


def _was_approved(example: str, sources: Sequence[Case]) -> bool:
    """Whether the grader gave or passed it. An agent follows an invented example over the rule."""
    attempts = [case.attempt for case in sources if case.attempt]
    approved = [each.feedback + (f"\n{each.answer}" if each.solved else "") for each in attempts]
    return len(example) <= _EXAMPLE_CHARS and any(example in text for text in approved)


def _needed_names(
    text: str, evidence: Sequence[Evidence], sources: Sequence[Case], written: str
) -> list[str]:
    """The names of its evidence without which the text says nothing.

    A text that sends its reader to the evidence needs them all. Another that has none needs those
    of several tasks, unless a lesson `written` with it gives them. A name that only one task showed
    may be that task's own data.
    """
    tasks_with = tasks_with_name(evidence, [case.statement for case in sources])
    if _POINTS_AT_EVIDENCE.search(text):
        return [name for name, _ in tasks_with.most_common()]
    if any(name in text for name in tasks_with):
        return []
    return [name for name, tasks in tasks_with.most_common() if tasks > 1 and name not in written]


def _split_template(statements: Sequence[str]) -> tuple[str, list[str]]:
    """The lines and sentences that all statements start and end with, and the rest of each."""
    parts = [re.split(r"(?<=\n)|(?<=\. )", each) for each in statements]
    start = _common_start(parts)
    end = _common_start([each[start:][::-1] for each in parts])
    own = ["".join(each[start : len(each) - end]).strip() for each in parts]
    template = "".join([*parts[0][:start], "[TASK]\n", *parts[0][len(parts[0]) - end :]]).strip()
    if all(own) and len(template) >= _SHORTEST_TEMPLATE:
        return template, own
    return "", list(statements)


def _common_start(lists: Sequence[Sequence[str]]) -> int:
    """How many items all of the lists begin with."""
    return len(list(takewhile(lambda items: len(set(items)) == 1, zip(*lists, strict=False))))


def _searchable(case: Case, situation: str) -> str:
    said = [post.text for post in case.posts] + [case.attempt.feedback if case.attempt else ""]
    return "\n".join([situation, *(clip(text, _SEARCHED_CHARS) for text in said)])


def _length(case: Case) -> int:
    if case.posts or case.attempt is None:
        said = sum(len(post.text) for post in case.posts[-_LATEST_POSTS:])
        return said + sum(len(each.quote) for each in cited_in_posts(case))
    return len(attempt_text(case.attempt)) + len(case.attempt.diff) + len(case.reference)


def _solved(case: Case) -> bool:
    return bool(case.attempt and case.attempt.solved)


def _size(lesson: Lesson) -> int:
    return len(lesson.text) + len(lesson.applies_when) + len(lesson.does_not_apply_when) + 170
