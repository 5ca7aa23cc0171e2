"""What a model may read: gated attempts, and the posts and lessons made from them."""

from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict

Confidence = Literal["high", "medium", "low"]
Forum = Literal["task", "cross_task"]
LessonKind = Literal[
    "transferable_insights",
    "confirmed_constraints",
    "rejected_hypotheses",
    "pitfalls",
    "checks",
    "next_steps",
]
LESSON_KINDS: tuple[LessonKind, ...] = get_args(LessonKind)


class FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True)


class VisibleStep(FrozenModel):
    """Something the agent said or ran, and what it was told in return.

    A step `by_user` is what a person said to the agent while it worked. In an application with
    several prompts, `step` names the one that it belongs to.
    """

    action: str
    printed: str = ""
    tool: str = ""
    failed: bool = False
    by_user: bool = False
    step: str = ""


class VisiblePrompt(FrozenModel):
    """What an application told its model before the first reply, in one `step` if it names any."""

    role: Literal["system", "user"]
    text: str
    step: str = ""


class VisibleAttempt(FrozenModel):
    """The part of a scored training attempt that passed the gate.

    `diff` is what it changed in its files. If `withheld`, the attempt went on after its last step.
    One that got no score is not `graded`, and its `score` means nothing. `key` names it in the
    store, `turns` counts its model calls, and a cost or a time that is not known is None.
    """

    generation: int
    task_id: str
    score: float
    solved: bool
    facts: dict[str, Any] = {}
    feedback: str = ""
    answer: str = ""
    steps: tuple[VisibleStep, ...] = ()
    summary: str = ""
    diff: str = ""
    withheld: bool = False
    graded: bool = True
    key: str = ""
    repeat: int = 0
    lessons_shown: tuple[str, ...] = ()
    tokens: int = 0
    turns: int = 0
    cost_usd: float | None = None
    seconds: float | None = None
    prompts: tuple[VisiblePrompt, ...] = ()


class Evidence(FrozenModel):
    """An exact quotation from the attempt at `task_id` in `generation`."""

    quote: str
    task_id: str | None = None
    generation: int | None = None
    post_id: str | int | None = None
    origin: str = ""


class Post(FrozenModel):
    id: str
    generation: int
    forum: Forum
    round: int
    task_id: str | None
    content: dict[str, str]
    evidence: tuple[Evidence, ...] = ()
    reply_to: str | None = None

    @property
    def text(self) -> str:
        return "\n".join(f"{name}: {text}" for name, text in self.content.items() if text)


class Trial(FrozenModel):
    """What training tasks showed when they were attempted with a change and without it.

    Scores and tokens are means over `task_ids`. They chose the change, so they flatter it.
    `baseline` and `version` name the two sets of lessons.
    """

    generation: int
    kept: bool
    reason: str
    baseline: str = ""
    version: str = ""
    task_ids: tuple[str, ...] = ()
    better: int = 0
    worse: int = 0
    score_without: float = 0.0
    score_with: float = 0.0
    tokens_without: float = 0.0
    tokens_with: float = 0.0


class TriedChange(FrozenModel):
    """A candidate's texts, and its trial. `form` says how it was proposed."""

    form: str
    added: tuple[str, ...]
    removed: tuple[str, ...]
    trial: Trial
    tokens_spent: int = 0
    """On all proposals and trials of its generation, up to its verdict."""


class Lesson(FrozenModel):
    """One version of a lesson. Without a `task_id`, it is a cross-task lesson.

    `generation`, `operation` and `reason` say when and why this version came to be. The distiller
    cannot change a `pinned` lesson, and every task is given one marked `always`. `situations` are
    the texts of the tasks that it came from. They never leave the store: outside it, searches match
    `search_keys`. `sources` has a hash of each task that its author read.

    A lesson with a `step` is for that prompt of an application alone. `heading` is its topic in
    an export. `files` and `commands` are those of a repository that it rests on.
    """

    id: str
    text: str
    kind: LessonKind = "transferable_insights"
    task_id: str | None = None
    applies_when: str = ""
    does_not_apply_when: str = ""
    confidence: Confidence = "medium"
    evidence: tuple[Evidence, ...] = ()
    situations: tuple[str, ...] = ()
    pinned: bool = False
    always: bool = False
    active: bool = True
    generation: int = 0
    operation: str = "add"
    reason: str = ""
    step: str = ""
    heading: str = ""
    files: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()
    search_keys: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()
    trials: tuple[Trial, ...] = ()

    @property
    def quotes(self) -> list[str]:
        return list(dict.fromkeys(each.quote for each in self.evidence))


class Credit(FrozenModel):
    """What followed a lesson in the scored training attempts that were shown it.

    `improved` counts those that did not solve their task, but beat its best earlier score.
    These are associations: they do not show that the lesson was the cause.
    """

    shown: int = 0
    solved: int = 0
    improved: int = 0
