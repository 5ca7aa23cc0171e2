"""Keeps the tasks' own data out of lessons, and records which tasks a lesson's author read.

Code never writes into a lesson, so one that holds such data is refused, with the reason.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Protocol, TypeVar

from pydantic import BaseModel

from ksi.knowledge.library import attempt_text
from ksi.knowledge.personal_data import (
    NAME,
    Detail,
    around_names_of,
    contacts_and_numbers,
    is_first_name,
    names_in,
    proper_words,
)
from ksi.knowledge.search_keys import MOST_SITUATIONS, SharedWording, tokens_of
from ksi.memory.records import Lesson, VisibleAttempt
from ksi.memory.store import Experiment
from ksi.memory.tasks import StoredTask
from ksi.text import digest

log = logging.getLogger(__name__)

Model = TypeVar("Model", bound=BaseModel)

# "The right queue is Amber Alert" states a label, whatever that looks like.
_LABELS = ("answer", "label", "class", "category", "code", "queue", "team", "tier", "tag", "intent")
_COPIED_WORDS, _SHORTEST_INPUT = 6, 4
# One customer often has two tickets, so two tasks do not show that something is general.
_SEVERAL_TASKS, _NEARLY_ALL = 3, 0.8


class Wording(Protocol):
    """A lesson, or a proposal of one."""

    @property
    def text(self) -> str: ...
    @property
    def applies_when(self) -> str: ...
    @property
    def does_not_apply_when(self) -> str: ...


def task_hash(text: str) -> str:
    """Names a task by its text, under any id."""
    return digest(*text.casefold().split())[:16]


@dataclass(frozen=True)
class _TaskTexts:
    """What an author read of one task: its input, and the `work` on it with its `feedback`."""

    task_id: str
    given: str
    feedback: str
    work: str


@dataclass(frozen=True)
class TaskData:
    """What is particular to each of a run's tasks.

    Args:
        tasks: The run's tasks. Hold-outs are ignored.
        public: Text that the user wrote for all tasks. Whatever it holds may stand in a lesson.
        verbatim: Whether the user has said that the tasks hold nothing private.
    """

    tasks: Mapping[str, StoredTask]
    public: str = ""
    verbatim: bool = False

    def problem(self, lesson: Wording | str, read: Iterable[VisibleAttempt]) -> str | None:
        """Say why a lesson may not be shown to other tasks, given the attempts its author read.

        What a grader states, such as a label, a code or a rule, may be kept unless it has the form
        of a person's details.
        """
        if self.verbatim:
            return None
        text, readings = _text_of(lesson), self._readings(read)
        copies = _copies(text, [each.given for each in readings], self._shared)
        suspects = (*contacts_and_numbers(text), *_names(text, readings), *copies)
        for detail in dict.fromkeys(suspects):
            if self._is_private(detail, readings):
                return (
                    f'It holds {detail.kind} ("{detail.text}") that belongs to one task. '
                    "Lessons are shown to other people: state the rule in general words, with a "
                    "placeholder such as NAME or NUMBER if it needs an example."
                )
        return None

    def with_sources(self, lesson: Model, read: Iterable[str], cited: Iterable[str] = ()) -> Model:
        """Copy a lesson or an operation, with the ids of the tasks that its author `read`.

        A search will find it for tasks like those that it `cited`.
        """
        cited = [each for each in dict.fromkeys(cited) if each in self._hashes]
        sources = {self._hashes[each] for each in (*read, *cited) if each in self._hashes}
        situations = [self.situation_of(self.tasks[each]) for each in cited]
        situations = list(dict.fromkeys([*getattr(lesson, "situations", ()), *situations]))
        return lesson.model_copy(
            update={
                "sources": tuple(sorted(sources.union(getattr(lesson, "sources", ())))),
                "situations": tuple(situations[-MOST_SITUATIONS:]),
            }
        )

    def situation_of(self, task: StoredTask) -> str:
        """Return the text by which a search finds the lessons that came from this task."""
        return self._shared.situation(task.visible_text)

    @cached_property
    def all_sources(self) -> tuple[str, ...]:
        """The sources of a lesson whose author may have read any training task."""
        return tuple(sorted(self._ids))

    def source_ids(self, lesson: Lesson) -> list[str]:
        """The training tasks that a lesson's author is known to have read."""
        cited = (each.task_id for each in lesson.evidence if each.task_id in self._hashes)
        read = (task_id for each in lesson.sources for task_id in self._ids.get(each, ()))
        return list(dict.fromkeys(filter(None, [*cited, *read])))

    def _is_private(self, detail: Detail, readings: Sequence[_TaskTexts]) -> bool:
        wanted = _bare(detail.text)
        if wanted in _bare(self.public):
            return False
        inputs = self._inputs | {each.task_id: _bare(each.given) for each in readings}
        distinct = set(inputs.values())
        in_inputs = sum(wanted in each for each in distinct)
        if in_inputs and detail.certain:
            return in_inputs < max(_SEVERAL_TASKS, _NEARLY_ALL * len(distinct))
        if in_inputs:
            return in_inputs < max(2, min(_SEVERAL_TASKS, len(distinct)))
        feedback = _bare("".join(each.feedback for each in readings))
        if detail.kind == NAME and any(f"{each}is{wanted}" in feedback for each in _LABELS):
            return False
        stated = sum(wanted in _bare(each.work) for each in readings)
        # An address at a domain for examples is somebody's only if a task gave it.
        is_personal = detail.certain or (stated > 0 and "@example." in detail.text)
        return is_personal and stated < _SEVERAL_TASKS

    def _readings(self, read: Iterable[VisibleAttempt]) -> list[_TaskTexts]:
        by_task = defaultdict(list)
        for attempt in read:
            by_task[attempt.task_id].append(attempt)
        readings = []
        for task_id, attempts in by_task.items():
            said = (step.action for each in attempts for step in each.steps if step.by_user)
            statement = [self.tasks[task_id].statement] if task_id in self.tasks else []
            prompts = (prompt.text for each in attempts for prompt in each.prompts)
            work = (f"{attempt_text(each)}\n{each.diff}" for each in attempts)
            readings.append(
                _TaskTexts(
                    task_id,
                    given="\n".join(dict.fromkeys([*statement, *said])),
                    feedback="\n".join(each.feedback for each in attempts),
                    work="\n".join(dict.fromkeys([*prompts, *work])),
                )
            )
        return readings

    @cached_property
    def _inputs(self) -> dict[str, str]:
        return {each: _bare(self.tasks[each].statement) for each in self._hashes}

    @cached_property
    def _hashes(self) -> dict[str, str]:
        training = (each for each in self.tasks.values() if not each.holdout)
        return {each.id: task_hash(each.visible_text) for each in training}

    @cached_property
    def _ids(self) -> dict[str, list[str]]:
        ids = defaultdict(list)
        for task_id, each in self._hashes.items():
            ids[each].append(task_id)
        return ids

    @cached_property
    def _shared(self) -> SharedWording:
        return SharedWording(self.tasks[each].visible_text for each in self._hashes)


def task_data_of(experiment: Experiment) -> TaskData:
    args, lessons = experiment.settings["args"], experiment.lessons
    given = [*lessons.active(0), *(each for each in lessons.active() if each.pinned)]
    public = [args.get("background") or "", args.get("instructions") or "", *map(_text_of, given)]
    return TaskData(experiment.tasks.by_id, "\n".join(public), args.get("verbatim_examples", False))


def without_private_data(
    versions: Iterable[Lesson],
    present: Mapping[str, Lesson],
    problem_of: Callable[[Lesson], str | None],
) -> list[Lesson]:
    """Replace each version that has a problem with a refusal, which leaves its lesson as it was."""
    kept, void_merges = [], set()
    for lesson in versions:
        before = present.get(lesson.id)
        is_new = not (before and before.active and not before.task_id) or (
            _text_of(before) != _text_of(lesson)
        )
        problem = lesson.active and not lesson.task_id and is_new and problem_of(lesson)
        if problem:
            log.warning(
                "a change to the lesson %s was refused, since it holds a task's own data. If your "
                "tasks hold nothing private, pass --verbatim-examples",
                lesson.id,
            )
            void_merges.add(f"merged into {lesson.id}")
            refusal = {"generation": lesson.generation, "operation": "refuse", "reason": problem}
            lesson = (before or lesson.model_copy(update={"active": False})).model_copy(
                update=refusal
            )
        kept.append(lesson)
    return [each for each in kept if each.reason not in void_merges]


def _text_of(lesson: Wording | str) -> str:
    if isinstance(lesson, str):
        return lesson
    parts = [lesson.text, lesson.applies_when, lesson.does_not_apply_when]
    return "\n".join([*parts, getattr(lesson, "heading", ""), *getattr(lesson, "commands", ())])


def _names(text: str, readings: Sequence[_TaskTexts]) -> Iterator[Detail]:
    """The names that the text shares with what its author read."""
    words, proper = f" {' '.join(_words(text))} ", set(proper_words(text))
    for reading in readings:
        given, work = (around_names_of(text, each) for each in (reading.given, reading.work))
        for name in (*names_in(given), *names_in(work)):
            has_part = name.certain and not proper.isdisjoint(name.text.split())
            if has_part or f" {' '.join(_words(name.text))} " in words:
                yield name
        for word in proper.intersection(proper_words(given)):
            if is_first_name(word) and word.casefold() not in reading.feedback.casefold():
                yield Detail(NAME, word, certain=False)


def _copies(text: str, inputs: Iterable[str], shared: SharedWording) -> Iterator[Detail]:
    """The passages that the text shares with an input, unless they are mostly the template's."""
    words = _words(text)
    for given in dict.fromkeys(inputs):
        own = _words(shared.removed_from(given))
        for passage in _common_passages(words, _words(given)) + _common_passages(words, own):
            if sum(each in own for each in passage) >= min(len(own), _SHORTEST_INPUT):
                yield Detail("a passage of an input", " ".join(passage), certain=False)


def _common_passages(words: Sequence[str], given: Sequence[str]) -> list[Sequence[str]]:
    length, joined = min(len(given), _COPIED_WORDS), f" {' '.join(given)} "
    if length < _SHORTEST_INPUT:
        return []
    passages = (words[start : start + length] for start in range(len(words) - length + 1))
    possible = filter(set(given).issuperset, passages)
    return [each for each in possible if f" {' '.join(each)} " in joined]


@lru_cache(256)
def _words(text: str) -> tuple[str, ...]:
    """The words without case or punctuation. A path or an identifier is one word."""
    return tuple(filter(None, map(_bare, tokens_of(text))))


def _bare(text: str) -> str:
    """Only the letters and digits, so that spacing and punctuation hide nothing."""
    folded = text.casefold().strip()
    return folded if folded.isalnum() else "".join(filter(str.isalnum, folded))
