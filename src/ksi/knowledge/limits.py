"""How much each prompt may hold. No limit grows with the number of tasks or generations."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

from ksi.text import CHARS_PER_TOKEN

T = TypeVar("T")

_SMALL_WINDOW_TOKENS = 16_000


@dataclass(frozen=True)
class PromptLimits:
    """Sizes are in characters.

    `compact` is for small models, which copy facts well and follow rules badly. They get short
    prompts, write one lesson for each quotation, and never revise or choose lessons.
    """

    compact: bool = False
    statement: int = 3_000
    brief_statement: int = 700
    excerpts: int = 5_000
    own_excerpts: int = 1_200
    history: int = 1_200
    peers: int = 3
    post: int = 700
    batch_posts: int = 10
    batch_lessons: int = 7_000
    task_lessons: int = 2_000
    candidates: int = 24
    memory: int = 12_000
    most_lessons: int = 100
    reply_tokens: int = 8_000

    @classmethod
    def for_window(cls, context_tokens: int, memory_tokens: int | None = None) -> "PromptLimits":
        if context_tokens < _SMALL_WINDOW_TOKENS:
            limits = cls._compact(context_tokens)
        else:
            memory = min(cls.memory, context_tokens // 10 * CHARS_PER_TOKEN)
            limits = cls(memory=memory, reply_tokens=min(cls.reply_tokens, context_tokens // 4))
        return replace(limits, memory=memory_tokens * CHARS_PER_TOKEN) if memory_tokens else limits

    @classmethod
    def _compact(cls, context_tokens: int) -> "PromptLimits":
        share = context_tokens * CHARS_PER_TOKEN // 10
        return cls(
            compact=True,
            statement=share,
            brief_statement=share // 2,
            excerpts=2 * share,
            own_excerpts=share,
            history=0,
            peers=1,
            post=share // 2,
            batch_posts=1,
            batch_lessons=0,
            task_lessons=0,
            memory=share,
            # Shown two facts where one applies, the smallest models mix them up.
            most_lessons=max(1, context_tokens // 2_048),
            reply_tokens=400,
        )


def take(items: Iterable[T], limit: int, size: Callable[[T], int]) -> list[T]:
    """Keep each item, in order, that still fits under the limit."""
    taken = []
    for item in items:
        if (needed := size(item)) <= limit:
            taken.append(item)
            limit -= needed
    return taken
