"""How much each prompt may hold. No limit grows with the number of tasks or generations."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")

_SMALL_WINDOW_TOKENS = 16_000


def is_small_model(context_tokens: int) -> bool:
    """Whether to expect a model that copies facts well and follows rules badly."""
    return context_tokens < _SMALL_WINDOW_TOKENS


@dataclass(frozen=True)
class MemoryLimits:
    """Unused: the budget for lessons is `Retrieval.memory_tokens`."""

    @classmethod
    def for_window(cls, context_tokens: int, memory_tokens: int | None = None) -> "MemoryLimits":
        return cls()


@dataclass(frozen=True)
class PromptLimits:
    """What the model that writes posts and lessons is given. Sizes are in characters."""

    excerpts: int
    """Of the attempt that a post is about, or of all the attempts of one batch."""
    statement: int = 3_000
    brief_statement: int = 700
    own_excerpts: int = 1_200
    history: int = 1_200
    post: int = 700
    peers: int = 3
    peer_excerpts: int = 3
    batch_cases: int = 10
    fewest_cases: int = 4
    """A batch has room for this many attempts, however long they are."""
    batch_lessons: int = 7_000
    task_lessons: int = 2_000
    reply_tokens: int = 8_000
    reply_field: int | None = None
    """If set, the schema itself keeps each text this short, and each citation real."""
    prompt_folder: str = ""


def take(items: Iterable[T], limit: int, size: Callable[[T], int]) -> list[T]:
    """Keep each item, in order, that still fits under the limit."""
    taken = []
    for item in items:
        if (needed := size(item)) <= limit:
            taken.append(item)
            limit -= needed
    return taken
