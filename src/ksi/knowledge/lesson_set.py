"""A set of lessons with all that decides the text that a task is given, and its version."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args

from pydantic import PositiveInt

from ksi.errors import InputError
from ksi.knowledge.limits import take
from ksi.knowledge.search_keys import SharedWording, with_search_keys, word_keys
from ksi.memory.records import FrozenModel, Lesson
from ksi.text import CHARS_PER_TOKEN, digest

Form = Literal["list", "plain", "answer"]
FORMS: tuple[Form, ...] = get_args(Form)

HEADING = "## Lessons from earlier tasks"
_COPY = "Copy this answer exactly, and write nothing else:"
_USUAL_MEMORY_TOKENS = 4_000
_TAIL_LESSONS = 24
_CONFIDENCE = {"high": 0, "medium": 1, "low": 2}


class Retrieval(FrozenModel):
    """How much text a task may get, and how lessons are found for it when they do not all fit.

    Without `for_each_task`, every task gets the same lessons. `shared_wording` has the hashes of
    `SharedWording`, which a search ignores.
    """

    memory_tokens: PositiveInt = _USUAL_MEMORY_TOKENS
    require_vector: bool = False
    for_each_task: bool = True
    shared_wording: tuple[str, ...] = ()


def memory_tokens_for(context_tokens: int | None) -> int:
    """The default budget for a model with this window."""
    if not context_tokens:
        return _USUAL_MEMORY_TOKENS
    return max(1, min(_USUAL_MEMORY_TOKENS, context_tokens // 10))


class Layout(NamedTuple):
    """Every task gets `fixed`, then its `most` best matches of `pool`, in `room` characters."""

    fixed: list[Lesson]
    pool: Sequence[Lesson] = ()
    most: int = 0
    room: int = 0


@dataclass(frozen=True)
class LessonSet:
    """Lessons, and how they are presented.

    Args:
        lessons: Retired ones are left out. One with a `task_id` reaches that training task alone.
        most_lessons: How many a task gets besides those marked `always`. None: all that fit.
        form: `list` is a heading and a bullet for each lesson, `plain` is the lessons with no
            markup, and `answer` gives each text as the answer to copy, for a very small model.
        retrieval: The budget and the kind of search. None: in a run, those of the run.
    """

    lessons: Sequence[Lesson] = ()
    most_lessons: int | None = None
    form: Form = "list"
    retrieval: Retrieval | None = None

    def __post_init__(self) -> None:
        most = self.most_lessons
        if not (most is None or (type(most) is int and most > 0)):
            raise InputError(f"most_lessons must be a whole number above 0, or None: got {most!r}")
        if self.form not in FORMS:
            raise InputError(f"the form must be one of {', '.join(FORMS)}: got {self.form!r}")
        object.__setattr__(self, "lessons", tuple(each for each in self.lessons if each.active))

    @cached_property
    def version(self) -> str:
        """A hash of all that decides a new task's text. Sets that serve the same text share it."""
        parts: list[object] = []
        for step in [None, *self.steps]:
            fixed, pool, most, room = self.layout(step)
            parts += [step, self.text_of(fixed, step)]
            if pool:
                keyed = (
                    self._keyed(vectors=False) if self.settings.require_vector else self.searchable
                )
                parts += [self.form, most, room, keyed.settings.model_dump_json()]
                keys = {each.id: word_keys(each) for each in keyed.cross_task}
                parts += [part for e in pool for part in (self.entry(e, step), keys[e.id])]
        return digest(*parts)[:12]

    @property
    def settings(self) -> Retrieval:
        return self.retrieval or Retrieval()

    @cached_property
    def cross_task(self) -> list[Lesson]:
        """The lessons for new tasks, in an order that depends on their content alone."""
        return sorted((each for each in self.lessons if not each.task_id), key=_order)

    @cached_property
    def steps(self) -> list[str]:
        """The steps that have lessons, after "", which stands for any other step."""
        named = sorted({each.step for each in self.cross_task if each.step})
        return ["", *named] if named else []

    @cached_property
    def searchable(self) -> "LessonSet":
        """The same set, with search keys in place of its situations."""
        return self._keyed(vectors=self.settings.require_vector)

    def layout(self, step: str | None = None) -> Layout:
        """Divide a step's lessons, or all, into those that every task gets and those retrieved."""
        if step not in self._layouts:
            self._layouts[step] = self._divide(step)
        return self._layouts[step]

    @cached_property
    def _layouts(self) -> dict[str | None, Layout]:
        return {}

    def _divide(self, step: str | None) -> Layout:
        lessons = [each for each in self.cross_task if step is None or each.step in ("", step)]
        always = [each for each in lessons if each.always]
        others = [each for each in lessons if not each.always]
        sizes = {id(each): self.size(each, step) for each in lessons}

        def size(lesson: Lesson) -> int:
            return sizes[id(lesson)]

        room = self.settings.memory_tokens * CHARS_PER_TOKEN - sum(map(size, always))
        room -= len(HEADING) if self.form == "list" else 0
        needed, most = sum(map(size, others)), self.most_lessons or len(others)
        if not others or (needed <= room and len(others) <= most):
            return Layout(lessons)
        if not self.settings.for_each_task:
            return Layout(always + take(others, room, size)[:most])
        if self.most_lessons:
            return Layout(always, others, most, room)
        # What a short tail leaves of the budget is the same for all tasks, so a cache can hold it.
        spare = room - _TAIL_LESSONS * needed // len(others)
        fixed = take(others, spare, size)
        taken = set(map(id, fixed))
        pool = [each for each in others if id(each) not in taken]
        return Layout(always + fixed, pool, _TAIL_LESSONS, room - sum(map(size, fixed)))

    def text_of(self, lessons: Iterable[Lesson], step: str | None = None) -> str:
        """Write these lessons in the set's form."""
        return self.joined(self.entry(each, step) for each in lessons)

    def joined(self, entries: Iterable[str], heading: str = HEADING) -> str:
        distinct = list(dict.fromkeys(entries))
        if self.form == "list" and distinct:
            return "\n".join([heading, *distinct])
        return "\n\n".join(distinct)

    def entry(self, lesson: Lesson, step: str | None = None, quotes: Sequence[str] = ()) -> str:
        """Write one lesson. The text for one step does not name that step."""
        text = tidy(lesson.text)
        if lesson.kind == "rejected_hypotheses":  # Without a word, it would read as advice.
            text = f"Did not work: {text}"
        lines = [f'{_COPY}\n"{text}"' if self.form == "answer" else text]
        if lesson.step and step is None:
            lines.append(f"Step: {tidy(lesson.step)}")
        if condition := tidy(lesson.applies_when):
            lines.append(f"When: {condition}")
        if exception := tidy(lesson.does_not_apply_when):
            lines.append(f"Not when: {exception}")
        lines += [f"Evidence: {tidy(quote)}" for quote in quotes]
        if self.form != "list":
            return "\n".join(lines)
        return "- " + "\n".join(lines).replace("\n", "\n  ")

    def size(self, lesson: Lesson, step: str | None = None) -> int:
        """The characters that a lesson adds to a text, at most."""
        return len(self.entry(lesson, step)) + 2

    def _keyed(self, *, vectors: bool) -> "LessonSet":
        situations = [each for lesson in self.cross_task for each in lesson.situations]
        if not any(each.situations for each in self.lessons):
            return self
        shared = SharedWording(situations, known=self.settings.shared_wording)
        settings = self.settings.model_copy(update={"shared_wording": tuple(sorted(shared.hashes))})
        lessons = [with_search_keys(each, shared, vectors=vectors) for each in self.lessons]
        return replace(self, lessons=lessons, retrieval=settings)


class Serving(Retrieval):
    """All of a `LessonSet` but its lessons, as files hold it."""

    most_lessons: PositiveInt | None = None
    form: Form = "list"

    @classmethod
    def of(cls, lessons: LessonSet) -> "Serving":
        return cls(**dict(lessons.settings), most_lessons=lessons.most_lessons, form=lessons.form)

    @property
    def editable(self) -> dict[str, Any]:
        return self.model_dump(exclude={"shared_wording"})

    def applied_to(self, lessons: Sequence[Lesson]) -> LessonSet:
        return LessonSet(lessons, self.most_lessons, self.form, Retrieval(**dict(self)))


def tidy(text: str) -> str:
    """Editors and git change line ends and the space around a text, which is no change to it."""
    return (text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text).strip()


def _order(lesson: Lesson) -> tuple[object, ...]:
    rank = not lesson.always, not lesson.pinned, _CONFIDENCE[lesson.confidence]
    wording = lesson.text, lesson.applies_when, lesson.does_not_apply_when, lesson.step
    return *rank, *map(tidy, wording), lesson.id
