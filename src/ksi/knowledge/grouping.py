"""Puts related texts together, so that one call sees a claim with its support and its rivals."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from itertools import islice

from ksi.memory.search import IndexBuilder


def related_groups(
    texts: Sequence[str],
    size: int,
    build_index: IndexBuilder,
    choose: Callable[[list[int]], list[int]] = lambda ranked: ranked,
) -> list[list[int]]:
    """The positions of the texts, in groups of at most `size`.

    `choose` is given a group's first member and then its candidates, the most related first. It
    returns the first member, and those that it wants beside it.
    """
    index = build_index(texts if len(texts) > size else ())
    waiting = OrderedDict.fromkeys(range(len(texts)))
    groups = []
    while waiting:
        next_in_line = list(islice(waiting, 2 * size))
        related = index.search(texts[next_in_line[0]], 4 * size)
        ranked = dict.fromkeys([next_in_line[0], *related, *next_in_line])
        groups.append(sorted(choose([each for each in ranked if each in waiting])[:size]))
        for member in groups[-1]:
            del waiting[member]
    return groups
