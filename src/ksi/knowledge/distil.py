"""The distiller: reads a bounded batch of new posts, and proposes operations on lessons."""

from collections import OrderedDict
from collections.abc import Collection, Mapping, Sequence
from itertools import islice

from ksi.knowledge.excerpts import distinct, excerpts_of, outcome_in_words
from ksi.knowledge.forums import Author
from ksi.knowledge.limits import PromptLimits, take
from ksi.knowledge.operations import Operation
from ksi.knowledge.reply_shapes import Distillation, ProposedOperation, QuotedLesson
from ksi.knowledge.structured import StructuredCaller
from ksi.memory.records import Credit, Evidence, FrozenModel, Lesson, Post
from ksi.memory.search import IndexBuilder
from ksi.text import clip

_MOST_OPERATIONS = 12


class Report(FrozenModel):
    """What the distiller reads of one post, or of an attempt that has none."""

    outcome: str
    text: str
    evidence: tuple[Evidence, ...]
    statement: str = ""
    domain_hint: str = ""

    @property
    def searchable(self) -> str:
        return "\n".join([self.text, *(each.quote for each in self.evidence)])


class Batch(FrozenModel):
    """The input of one call. Without a `task_id`, its lessons are cross-task lessons."""

    task_id: str | None
    reports: tuple[Report, ...]


def reports_of(author: Author, posts: Sequence[Post], limits: PromptLimits) -> list[Report]:
    attempt = author.attempt
    said = [(post.text, list(post.evidence)) for post in posts[-limits.batch_posts :]]
    if not said:
        said = [("", excerpts_of(attempt, limits.excerpts // 2, compact=limits.compact))]
    return [
        Report(
            outcome=outcome_in_words(attempt),
            text=clip(text, 2 * limits.post),
            evidence=tuple(take(evidence, limits.excerpts // 2, lambda each: len(each.quote))),
            statement=clip(author.task.statement, limits.brief_statement),
            domain_hint=author.domain_hint,
        )
        for text, evidence in said
    ]


def batches_of(
    task_id: str | None, reports: Sequence[Report], size: int, build_index: IndexBuilder
) -> list[Batch]:
    """Put related reports together, so that one call sees a claim with its support and rivals."""
    if len(reports) <= size:
        return [Batch(task_id=task_id, reports=tuple(reports))] if reports else []
    index = build_index(report.searchable for report in reports)
    waiting = OrderedDict(enumerate(reports))
    batches = []
    while waiting:
        next_in_line = list(islice(waiting, size))
        related = index.search(waiting[next_in_line[0]].searchable, 4 * size)
        ranked = dict.fromkeys([next_in_line[0], *related, *next_in_line])
        members = sorted([each for each in ranked if each in waiting][:size])
        batches.append(Batch(task_id=task_id, reports=tuple(map(waiting.pop, members))))
    return batches


def batches_by_quotation(
    task_id: str | None, reports: Sequence[Report], known_quotes: Collection[str]
) -> list[Batch]:
    """For a small model: one batch for each quotation that no lesson holds yet."""
    batches: dict[str, Batch] = {}
    for report in reports:
        for evidence in report.evidence:
            if evidence.quote not in known_quotes:
                single = report.model_copy(update={"evidence": (evidence,)})
                batches.setdefault(evidence.quote, Batch(task_id=task_id, reports=(single,)))
    return list(batches.values())


def distil(
    caller: StructuredCaller, batch: Batch, nearest: Sequence[Lesson], credit: Mapping[str, Credit]
) -> list[Operation]:
    """`nearest` are the existing lessons of the batch's scope, most relevant first."""
    excerpts = distinct(each for report in batch.reports for each in report.evidence)
    if caller.limits.compact:
        lesson = caller.ask("distil", QuotedLesson, report=batch.reports[0], excerpts=excerpts)
        return [Operation(op="add", text=lesson.text, evidence=tuple(excerpts))]
    room = caller.limits.task_lessons if batch.task_id else caller.limits.batch_lessons
    lessons = take(nearest, room, _size)
    reply = caller.ask(
        "distil",
        Distillation,
        one_task=batch.task_id is not None,
        domain_hints=list(dict.fromkeys(r.domain_hint for r in batch.reports if r.domain_hint)),
        lessons=lessons,
        credit=credit,
        reports=batch.reports,
        excerpts=excerpts,
        number_of={each.quote: number for number, each in enumerate(excerpts, 1)},
    )
    return [_resolved(each, lessons, excerpts) for each in reply.operations[:_MOST_OPERATIONS]]


def _size(lesson: Lesson) -> int:
    return len(lesson.text) + len(lesson.applies_when) + len(lesson.does_not_apply_when) + 170


def _resolved(
    proposed: ProposedOperation, lessons: Sequence[Lesson], excerpts: Sequence[Evidence]
) -> Operation:
    return Operation(
        **proposed.model_dump(exclude={"lessons", "evidence"}),
        targets=tuple(dict.fromkeys(lessons[number - 1].id for number in proposed.lessons)),
        evidence=tuple(distinct(excerpts[number - 1] for number in proposed.evidence)),
    )
