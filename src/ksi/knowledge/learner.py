"""The learner reads a batch of graded attempts, and proposes changes to the lessons.

It knows nothing of runs. `Revision` turns its proposals into new versions of lessons, which the
caller commits.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from ksi.errors import ContentRefused
from ksi.knowledge.cases import Case, group_cases, search_text
from ksi.knowledge.excerpts import ANSWER, FEEDBACK
from ksi.knowledge.library import LessonLibrary
from ksi.knowledge.limits import PromptLimits, take
from ksi.knowledge.operations import Operation
from ksi.knowledge.reading import Reading, render_cases
from ksi.knowledge.reply_shapes import Distillation, Duplicates, ProposedOperation
from ksi.knowledge.structured import StructuredCaller, UnusableReply
from ksi.memory.records import Credit, Evidence, Lesson
from ksi.memory.search import IndexBuilder, TextIndex, words_of
from ksi.text import clip

_NEAREST_LESSONS, _LESSON_LABEL_CHARS = 20, 120
_GROUNDS_SHOWN, _GROUND_CHARS = 3, 300
_TEXT_ALONE = {"applies_when": "", "does_not_apply_when": "", "heading": "", "commands": ()}
_KINDS_THAT_AFFIRM = ("transferable_insights", "confirmed_constraints")


@dataclass(frozen=True)
class Batch:
    """The cases of one proposal. Without a `task_id`, it is for cross-task lessons."""

    cases: Sequence[Case]
    task_id: str | None = None


@dataclass(frozen=True)
class PresentLessons:
    """The lessons in force, and what followed each.

    `refused` are versions that a trial or a person turned away, each with its `reason`.
    """

    library: LessonLibrary
    credit: Mapping[str, Credit] = field(default_factory=dict)
    refused: Sequence[Lesson] = ()


@dataclass(frozen=True)
class Learner:
    """With `verbatim_examples`, a lesson may quote a task's input."""

    limits: PromptLimits
    build_index: IndexBuilder = TextIndex
    verbatim_examples: bool = False

    def batches(self, cases: Sequence[Case]) -> list[list[int]]:
        """Return the positions of the cases to read together."""
        size = self.limits.batch_cases
        return group_cases(cases, self.limits.cases, size=size, build_index=self.build_index)

    def propose(
        self, batch: Batch, present: PresentLessons, caller: StructuredCaller
    ) -> list[Operation]:
        """Ask for the changes that one batch suggests. Batches may be proposed side by side."""
        limits, cases = self.limits, batch.cases
        reading = _reading(batch, limits)
        lessons = take(nearest_lessons(batch, present.library), limits.lessons, _size)
        refused = [each for each in present.refused if each.task_id == batch.task_id]
        steps = step_names(cases)
        in_repository = not batch.task_id and any(_used_tools(case) for case in cases)
        needed = {
            "lessons": bool(lessons),
            "step": bool(steps),
            "always": not batch.task_id,
            "heading": not batch.task_id,
            "files": in_repository,
            "commands": in_repository,
        }
        unasked = {name for name, is_needed in needed.items() if not is_needed}
        reply = caller.ask(
            "distil",
            Distillation,
            unasked,
            one_task=batch.task_id is not None,
            background=background_of(cases, limits),
            verbatim_examples=self.verbatim_examples,
            steps=steps,
            uses_tools=in_repository,
            has_posts=any(case.posts for case in cases),
            lessons=lessons,
            credit=present.credit,
            given_to=[_given_to(lesson, cases) for lesson in lessons],
            refused=take(refused, limits.lessons // 2, _size),
            cases=reading.text,
            excerpts=reading.excerpts,
        )
        return [_operation(e, unasked, cases, lessons, reading.excerpts) for e in reply.operations]

    def reconcile(self, lessons: Sequence[Lesson], caller: StructuredCaller) -> list[Operation]:
        """Ask which of a few lessons say the same, and how to settle those that contradict."""
        room = self.limits.cases + self.limits.lessons
        lessons = take(lessons, room, _size)
        if len(lessons) < 2:
            return []
        each_room = (room - sum(map(_size, lessons))) // len(lessons)
        grounds = [take(_grounds(lesson), each_room, len) for lesson in lessons]
        reply = caller.ask(
            "reconcile",
            Duplicates,
            lessons=lessons,
            grounds=grounds,
            verbatim_examples=self.verbatim_examples,
        )

        def named(numbers: Sequence[int]) -> list[Lesson]:
            return [lessons[number - 1] for number in dict.fromkeys(numbers)]

        merges = [
            (named(e.lessons), e.model_dump(exclude={"lessons"})) for e in reply.contradictions
        ]
        merges += [(_repeats(named(numbers)), {}) for numbers in reply.groups]
        return [Operation.merging(group, **wording) for group, wording in merges if len(group) > 1]


def reworded(
    operation: Operation,
    problem_of: Callable[[Operation], str | None],
    caller: StructuredCaller,
) -> Operation:
    """Have the model reword, once, a proposed lesson that would be refused.

    Where more than its text is at fault, the new text takes the place of all its wording.
    """
    if operation.op == "retire" or not (problem := problem_of(operation)):
        return operation
    is_whole = bool(problem_of(operation.model_copy(update={"text": ""})))
    shown = operation if is_whole else operation.model_copy(update=_TEXT_ALONE)
    most_tokens = caller.limits.text_reply_tokens
    with suppress(UnusableReply, ContentRefused):
        if text := caller.ask_for_text("reword", most_tokens, lesson=shown, problem=problem):
            return operation.model_copy(update={"text": text, **(_TEXT_ALONE if is_whole else {})})
    return operation


def background_of(cases: Sequence[Case], limits: PromptLimits) -> str:
    """Return what the user and the tasks' sources say about the domain, each text once."""
    texts = dict.fromkeys(filter(None, (case.background for case in cases)))
    return clip("\n".join(texts), limits.background)


def step_names(cases: Sequence[Case]) -> list[str]:
    """Return the names of the application's steps that took part in these attempts."""
    attempts = [case.attempt for case in cases if case.attempt]
    named = [each.step for attempt in attempts for each in attempt.prompts]
    named += [each.step for attempt in attempts for each in attempt.steps]
    return list(dict.fromkeys(filter(None, named)))


def nearest_lessons(batch: Batch, library: LessonLibrary) -> list[Lesson]:
    if batch.task_id:
        return library.of_task(batch.task_id)
    query = "\n".join(search_text(case, case.situation) for case in batch.cases)
    always = (each for each in library.of_task(None) if each.always)
    found = [*always, *library.nearest(query, _NEAREST_LESSONS)]
    return list({lesson.id: lesson for lesson in found}.values())


def _reading(batch: Batch, limits: PromptLimits) -> Reading:
    """One task's lessons rest on its own forum, which has read the whole attempt."""
    cases, room = batch.cases, None
    if batch.task_id:
        cases = [replace(c, posts=[e for e in c.posts if e.forum == "task"]) for c in cases]
        room = limits.reread if all(case.posts for case in cases) else None
    return render_cases(
        cases, limits.cases, numbered=True, post_budget=limits.posts, attempt_budget=room
    )


def _given_to(lesson: Lesson, cases: Sequence[Case]) -> list[int]:
    """Return the numbers of the attempts whose agents had read the lesson."""
    attempts = enumerate((case.attempt for case in cases), 1)
    return [number for number, each in attempts if each and lesson.id in each.lessons_shown]


def _used_tools(case: Case) -> bool:
    attempt = case.attempt
    return bool(attempt and (attempt.diff or any(step.tool for step in attempt.steps)))


def _operation(
    proposed: ProposedOperation,
    unasked: set[str],
    cases: Sequence[Case],
    lessons: Sequence[Lesson],
    excerpts: Sequence[Evidence],
) -> Operation:
    targets = [lessons[number - 1] for number in dict.fromkeys(proposed.lessons)]
    evidence = [excerpts[number - 1] for number in dict.fromkeys(proposed.evidence)]
    cited = {each.task_id for each in evidence}
    sources = [case for case in cases if case.attempt and case.attempt.task_id in cited]
    # A revision keeps what its author did not mention, or was not asked about.
    fields = Operation.merging(targets).wording if targets else {}
    fields |= proposed.model_dump(exclude={"lessons", "evidence", *unasked}, exclude_unset=True)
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


def _repeats(group: Sequence[Lesson]) -> list[Lesson]:
    """Return the first lesson, and those that it can replace without loss.

    A model may call two lessons the same though each passes on another value from the grader.
    """
    covered = {word for first in group[:1] for word in (*words_of(first.text), *_told(first))}
    return [each for each in group if _told(each).intersection(words_of(each.text)) <= covered]


def _told(lesson: Lesson) -> set[str]:
    """Return the words of the feedback that a lesson cites."""
    return {word for e in lesson.evidence if e.origin == FEEDBACK for word in words_of(e.quote)}


def _grounds(lesson: Lesson) -> list[str]:
    """Return the tasks that a lesson came from and its quotations, to settle a dispute by."""
    tasks = (f"task: {each}" for each in lesson.situations[-_GROUNDS_SHOWN:])
    quotes = (f"{each.origin}: {each.quote}" for each in lesson.evidence[-_GROUNDS_SHOWN:])
    return [clip(each, _GROUND_CHARS) for each in dict.fromkeys([*tasks, *quotes])]


def _size(lesson: Lesson) -> int:
    conditions = len(lesson.applies_when) + len(lesson.does_not_apply_when)
    return len(lesson.text) + conditions + _LESSON_LABEL_CHARS
