"""What a learner is given. Nothing here knows of runs or stores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ksi.knowledge.library import LessonLibrary
from ksi.memory.records import Credit, Lesson, Post, VisibleAttempt


@dataclass(frozen=True)
class Case:
    """One gated attempt, with what a reviewer would want beside it."""

    attempt: VisibleAttempt | None
    """None for a post that is about no attempt."""
    statement: str = ""
    situation: str = ""
    """What the lessons keep of the task: see `SharedWording.situation`."""
    posts: Sequence[Post] = ()
    """What a forum made of the attempt. Without any, the learner reads the attempt itself."""
    previous: VisibleAttempt | None = None
    """The task's attempt before this one."""
    reference: str = ""
    """A known solution, if the user lets the learner read it."""
    background: str = ""
    """What the user and the task's source say about the domain."""


@dataclass(frozen=True)
class Batch:
    """The cases of one proposal. Without a `task_id`, it is for cross-task lessons."""

    cases: Sequence[Case]
    task_id: str | None = None


@dataclass(frozen=True)
class PresentLessons:
    """The lessons in force, and what followed each.

    `refused` are versions that validation or a person turned away, each with its `reason`.
    """

    library: LessonLibrary
    credit: Mapping[str, Credit] = field(default_factory=dict)
    refused: Sequence[Lesson] = ()
