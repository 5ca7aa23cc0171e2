"""How much each prompt may hold. No limit grows with the number of tasks or generations."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import TypeVar

from ksi.text import CHARS_PER_TOKEN

T = TypeVar("T")

_INSTRUCTION_TOKENS, _OPERATION_TOKENS, _MOST_REPLY_TOKENS = 700, 90, 8_000
_MOST_COMPARED, _LESSON_CHARS = 20, 400
_MOST_WORDS, _MOST_PEERS, _PEER_CHARS = 120, 2, 1_500
_LESSONS_IN_A_TEXT_REPLY, _TOKENS_IN_A_WORD = 3, 2
_FEWEST_REREAD_CHARS = 2_000


@dataclass(frozen=True)
class PromptLimits:
    """What one call of the model that writes posts and lessons may hold. Sizes are in characters.

    The window decides how much is read and written, and nothing else.
    """

    context_tokens: int
    share: float = 0.2
    """The part of the window that tasks and attempts may take."""
    batch_cases: int = 10

    @property
    def cases(self) -> int:
        return int(self.context_tokens * self.share * CHARS_PER_TOKEN)

    @property
    def reread(self) -> int:
        """The room for an attempt that is read beside a post whose author read all of it."""
        return max(self.cases // 16, _FEWEST_REREAD_CHARS)

    @property
    def lessons(self) -> int:
        return self._spare // 2

    @property
    def posts(self) -> int:
        return self._spare // 3

    @property
    def background(self) -> int:
        return self._spare // 6

    @property
    def lessons_compared(self) -> int:
        return min(max((self.cases + self.lessons) // _LESSON_CHARS, 2), _MOST_COMPARED)

    @property
    def peers(self) -> int:
        return min(max(self.cases // _PEER_CHARS, 1), _MOST_PEERS)

    @property
    def reply_tokens(self) -> int:
        return min(self.context_tokens // 4, _MOST_REPLY_TOKENS)

    @property
    def lesson_words(self) -> int:
        return min(self.reply_tokens // 12, _MOST_WORDS)

    @property
    def text_reply_words(self) -> int:
        """The words of lessons that a reply without a schema may hold."""
        return _LESSONS_IN_A_TEXT_REPLY * self.lesson_words

    @property
    def text_reply_tokens(self) -> int:
        return _TOKENS_IN_A_WORD * self.text_reply_words

    @property
    def post_words(self) -> int:
        return min(self.reply_tokens // 12, 2 * _MOST_WORDS)

    @property
    def operations(self) -> int:
        """As many as a reply has room for, with their other fields."""
        each = _TOKENS_IN_A_WORD * self.lesson_words + _OPERATION_TOKENS
        return max(self.reply_tokens // each, 1)

    @property
    def _spare(self) -> int:
        """What the instructions, the cases and the reply leave of the window, up to a fifth."""
        tokens = self.context_tokens * (1 - self.share) - self.reply_tokens - _INSTRUCTION_TOKENS
        return int(max(min(tokens, self.context_tokens / 5), 0) * CHARS_PER_TOKEN)


def take(items: Iterable[T], limit: int, size: Callable[[T], int]) -> list[T]:
    """Keep each item, in order, that still fits under the limit."""
    taken = []
    for item in items:
        if (needed := size(item)) <= limit:
            taken.append(item)
            limit -= needed
    return taken


def interleaved(*groups: Iterable[T]) -> list[T]:
    """Take one item from each group in turn, so that a limit cuts all groups alike."""
    return [each for each in chain(*zip_longest(*groups)) if each is not None]
