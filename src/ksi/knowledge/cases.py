"""The cases that a learner reads, and which of them it reads together."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, takewhile

from ksi.knowledge.limits import interleaved
from ksi.knowledge.search_keys import SharedWording
from ksi.memory.records import Post, VisibleAttempt
from ksi.memory.search import IndexBuilder, TextIndex, words_of
from ksi.text import clip

FEWEST_CASES = 4
"""A group has room for this many attempts, however long, unless their tasks are long too."""
TASKS_SHARE = 2 / 3
"""The part of a budget that tasks may take when the attempts would fill all of it."""
PLACEHOLDER = "[...]"

_SEARCHED_CHARS, _LONGEST_LABEL, _SHORTEST_TEMPLATE = 1_000, 200, 40
_CANDIDATES, _LABEL_CHARS = 20, 90


@dataclass(frozen=True)
class Case:
    """One gated attempt, with what a reviewer would want beside it."""

    attempt: VisibleAttempt | None
    """None for a post that is about no attempt."""
    statement: str = ""
    situation: str = ""
    """What the lessons keep of the task, for searches."""
    posts: Sequence[Post] = ()
    """What the forums made of the attempt, oldest first."""
    previous: VisibleAttempt | None = None
    """The task's attempt before this one."""
    reference: str = ""
    """A known solution, if the user lets the learner read it."""
    background: str = ""
    """What the user and the task's source say about the domain."""

    @property
    def solved(self) -> bool:
        return bool(self.attempt and self.attempt.solved)

    @property
    def failed(self) -> bool:
        return bool(self.attempt and self.attempt.graded and not self.attempt.solved)


def group_cases(
    cases: Sequence[Case], budget: int, *, size: int = 10, build_index: IndexBuilder = TextIndex
) -> list[list[int]]:
    """Group the cases so that each failure is read beside what shows where it went wrong.

    A failure brings a case whose right answer is the same as its own, and one for which its wrong
    answer is right. These two may also be in other groups. Related cases fill the group, wins and
    failures in turn.

    Args:
        cases: Every one of them is in at least one group.
        budget: The characters that `render_cases` will have for one group.
        size: The most cases in a group, besides those that its failures bring.
        build_index: The search that says which cases are related.

    Returns:
        Positions in `cases`. The groups that have a failure come first, and start with it.
    """
    template, tasks = split_template([case.statement for case in cases])
    room = budget - min(len(template), budget // 3)
    costs = [_cost(case, task, room) for case, task in zip(cases, tasks, strict=True)]
    shared = SharedWording(case.situation for case in cases)
    texts = [search_text(case, shared.removed_from(case.situation)) for case in cases]
    index, confusions = build_index(texts if len(cases) > 1 else ()), _Confusions(cases)
    waiting = OrderedDict.fromkeys(sorted(range(len(cases)), key=lambda at: not cases[at].failed))
    groups = []
    while waiting:
        first = next(iter(waiting))
        related = index.search(texts[first], 4 * size)
        nearby = [first, *confusions.alike(first, size), *related, *islice(waiting, 2 * size)]
        candidates = [each for each in dict.fromkeys(nearby) if each in waiting]
        group: list[int] = []
        placed = 0
        for member in _wins_and_failures_in_turn(candidates, lambda each: cases[each].solved):
            wanted = confusions.completed(group, member, related)
            if not group:
                wanted = _fitting_start(wanted, costs, room)
            elif placed == size or sum(costs[each] for each in wanted) > room:
                continue
            group, placed = wanted, placed + 1
            del waiting[member]
        for win in (each for each in group if cases[each].solved):
            waiting.pop(win, None)
        groups.append(group)
    return groups


def related_groups(texts: Sequence[str], size: int, build_index: IndexBuilder) -> list[list[int]]:
    """Return the positions of the texts, in groups of at most `size` related ones."""
    index = build_index(texts if len(texts) > size else ())
    waiting = OrderedDict.fromkeys(range(len(texts)))
    groups = []
    while waiting:
        next_in_line = list(islice(waiting, size))
        related = index.search(texts[next_in_line[0]], 4 * size)
        ranked = dict.fromkeys([next_in_line[0], *related, *next_in_line])
        groups.append(sorted([each for each in ranked if each in waiting][:size]))
        for member in groups[-1]:
            del waiting[member]
    return groups


def search_text(case: Case, situation: str) -> str:
    """Return the words by which a case finds related cases and lessons."""
    feedback = case.attempt.feedback if case.attempt else "\n".join(e.text for e in case.posts)
    return f"{situation}\n{clip(feedback, _SEARCHED_CHARS)}"


def split_template(
    texts: Sequence[str], shortest: int = _SHORTEST_TEMPLATE
) -> tuple[str, list[str]]:
    """Return the lines and sentences that all texts start and end with, and the rest of each."""
    if len(texts) < 2:
        return "", list(texts)
    if len(set(texts)) == 1:
        return texts[0], [""] * len(texts)
    template, own = _without_common_ends([list(sentences(each)) for each in texts])
    if any("\n\n" in each for each in own):
        # Tables and grids often start or end with the same rows, and must stay in one piece.
        paragraphs = [[f"{each}\n\n" for each in text.split("\n\n")] for text in texts]
        template, own = _without_common_ends(paragraphs)
    return (template, own) if len(template) >= shortest else ("", list(texts))


class _Confusions:
    """Finds the two sides of a confusion, by what wins answered and what failures were told.

    Cases have the same right answer if they won with the same words, or were told the same.
    """

    def __init__(self, cases: Sequence[Case]) -> None:
        self._wrong = [_label(case) if case.failed else "" for case in cases]
        self._right = [_label(case) if case.solved else _told(case) for case in cases]
        self._cases_with: dict[str, list[int]] = defaultdict(list)
        for position, right in enumerate(self._right):
            self._cases_with[right].append(position)
        self._won = _Phrases(r for r, case in zip(self._right, cases, strict=True) if case.solved)
        self._told = _Phrases(r for r, case in zip(self._right, cases, strict=True) if case.failed)

    def alike(self, position: int, count: int) -> list[int]:
        """Return some cases of both sides."""
        rights = chain(*self._sides(position))
        return [each for right in rights for each in self._cases_with[right][:count]]

    def completed(self, group: list[int], member: int, related: list[int]) -> list[int]:
        """Return the group with the member, and the nearest case of each side that it lacks."""
        group = group if member in group else [*group, member]
        for side in self._sides(member):
            others = chain(group, related, *(self._cases_with[right][:2] for right in side))
            found = next((e for e in others if e != member and self._right[e] in side), member)
            group = group if found in group else [*group, found]
        return group

    def _sides(self, position: int) -> list[list[str]]:
        """Return the wordings of a failure's right answer, and those of its wrong one."""
        told, wrong = self._right[position], self._wrong[position]
        if not wrong:
            return []
        # "The label is card fee" holds a win's "card" too, and "card" is in "card fee".
        inside = [each for each in self._won.like(told) if each in told]
        around = [each for each in self._told.like(wrong) if wrong in each]
        right_side = [max(inside, key=len, default=""), told]
        wrong_side = [wrong, min(around, key=len, default="")]
        return [list(filter(None, side)) for side in (right_side, wrong_side)]


class _Phrases:
    """Distinct texts, which are searched once for each query."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._texts = list(dict.fromkeys(filter(None, texts)))
        self._index = TextIndex(self._texts)
        self._found: dict[str, list[str]] = {}

    def like(self, query: str) -> list[str]:
        if query not in self._found:
            self._found[query] = [self._texts[at] for at in self._index.search(query, _CANDIDATES)]
        return self._found[query]


def _label(case: Case) -> str:
    """Return a short answer's words. A long answer is no label that tasks could share."""
    answer = case.attempt.answer if case.attempt else ""
    return _spaced(answer) if len(answer) <= _LONGEST_LABEL else ""


def _told(case: Case) -> str:
    """Return the words of the feedback on a short answer, less that answer if they repeat it."""
    answer = _label(case)
    if not (case.attempt and answer):
        return ""
    return _spaced(clip(case.attempt.feedback, _SEARCHED_CHARS)).replace(answer, " ", 1)


def _spaced(text: str) -> str:
    """With a space at each end, `in` finds whole words only."""
    return f" {' '.join(words)} " if (words := words_of(text)) else ""


def _cost(case: Case, task: str, room: int) -> int:
    """Return the room that a case asks for: enough for its task whole, and a share of the rest."""
    length = _LABEL_CHARS + len(task) + len(case.reference)
    if attempt := case.attempt:
        length += len(attempt.answer) + len(attempt.feedback) + len(attempt.diff)
        length += sum(len(step.action) + len(step.printed) for step in attempt.steps)
    return min(length, max(room // FEWEST_CASES, int(len(task) / TASKS_SHARE)))


def _fitting_start(group: list[int], costs: Sequence[int], room: int) -> list[int]:
    """Return as many of the first cases as fit, and at least one."""
    while len(group) > 1 and sum(costs[each] for each in group) > room:
        group = group[:-1]
    return group


def _wins_and_failures_in_turn(ranked: list[int], solved: Callable[[int], bool]) -> list[int]:
    like = [each for each in ranked if solved(each) == solved(ranked[0])]
    unlike = [each for each in ranked if solved(each) != solved(ranked[0])]
    return interleaved(like, unlike)


def sentences(text: str) -> Iterator[str]:
    for line in text.splitlines(keepends=True):
        *complete, last = line.split(". ")
        yield from (f"{each}. " for each in complete)
        yield last


def _without_common_ends(parts: Sequence[Sequence[str]]) -> tuple[str, list[str]]:
    start = _common_start(parts)
    end = _common_start([each[start:][::-1] for each in parts])
    closing = parts[0][len(parts[0]) - end :]
    template = "".join([*parts[0][:start], f"{PLACEHOLDER}\n", *closing]).strip()
    return template, ["".join(each[start : len(each) - end]).strip() for each in parts]


def _common_start(lists: Sequence[Sequence[str]]) -> int:
    """Count the items that all of the lists begin with."""
    return len(list(takewhile(lambda items: len(set(items)) == 1, zip(*lists, strict=False))))
