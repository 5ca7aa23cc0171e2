"""Decides, by attempting tasks, which of a few changes to the lessons is kept.

All candidates attempt the same tasks, in blocks that grow, and each is compared with the present
lessons task by task. A loser stops at once. A winner is kept when its gain is beyond doubt, or
when it survives a second try of the tasks on which the two sets differed.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal, NamedTuple

from ksi.knowledge.lesson_set import LessonSet
from ksi.memory.records import Trial, VisibleAttempt

_SMALLEST_BLOCK, _LARGEST_BLOCK, _FIRST_BLOCKS_IN_A_SAMPLE = 4, 16, 6
_CLEAR_GAIN, _LIKELY_GAIN, _CLEAR_LOSS = 2.5, 1.0, -1.0
"""In standard errors. Harm costs more than a missed gain, so it needs less proof."""
_LEAST_SAVING = 0.1
_MOST_REPEATS = 2

Outcome = Literal["gains", "cheaper", "harms", "no gain", "no early gain", "behind", "unfinished"]
_REASONS: dict[Outcome, str] = {
    "gains": "it scored higher",
    "cheaper": "it scored as high, for fewer tokens",
    "harms": "it scored lower",
    "no gain": "it gained nothing that held up",
    "no early gain": "it gained nothing on the first tasks",
    "behind": "another candidate did better",
    "unfinished": "the budget for trials ran out",
}
Attempter = Callable[[Sequence[str], Sequence[LessonSet], int], list[list[VisibleAttempt]] | None]
"""Gives each set's attempts at the tasks, for one repeat. None: the budget does not cover them."""


class Pair(NamedTuple):
    """One task, attempted with the present lessons and with a candidate."""

    present: VisibleAttempt
    candidate: VisibleAttempt

    @property
    def gain(self) -> float:
        return self.candidate.score - self.present.score


@dataclass
class Entry:
    """A candidate in a race. `read` are the tasks that its author saw."""

    lessons: LessonSet
    read: frozenset[str] = frozenset()
    pairs: dict[str, Pair] = field(default_factory=dict)
    outcome: Outcome = "unfinished"

    @property
    def is_kept(self) -> bool:
        return self.outcome in ("gains", "cheaper")

    @property
    def gain(self) -> float:
        return sum(pair.gain for pair in self.pairs.values())

    @property
    def unread_gain(self) -> float:
        return sum(pair.gain for task_id, pair in self.pairs.items() if task_id not in self.read)

    @property
    def tokens(self) -> int:
        return sum(pair.candidate.tokens for pair in self.pairs.values())

    def trial(self, generation: int, baseline: str) -> Trial:
        """Sum up the first tries. `baseline` is the version of the lessons that it ran against."""
        pairs = list(self.pairs.values())

        def mean(values: Iterable[float]) -> float:
            return round(sum(values) / max(len(pairs), 1), 4)

        return Trial(
            generation=generation,
            kept=self.is_kept,
            reason=_REASONS[self.outcome],
            baseline=baseline,
            version=self.lessons.version,
            task_ids=tuple(self.pairs),
            better=sum(each.gain > 0 for each in pairs),
            worse=sum(each.gain < 0 for each in pairs),
            score_without=mean(each.present.score for each in pairs),
            score_with=mean(each.candidate.score for each in pairs),
            tokens_without=mean(each.present.tokens for each in pairs),
            tokens_with=mean(each.candidate.tokens for each in pairs),
        )


@dataclass(frozen=True)
class Race:
    """`baseline` has the present lessons' attempts at the tasks of the race.

    Failures are tried more often than they occur, so `failing_share`, the share of all training
    tasks that fail, weighs them.
    """

    present: LessonSet
    baseline: Mapping[str, VisibleAttempt]
    failing_share: float
    attempt: Attempter

    @property
    def first_block(self) -> int:
        """The number of tasks after which an entry stops if it shows no gain and no saving."""
        return max(len(self.baseline) // _FIRST_BLOCKS_IN_A_SAMPLE, _SMALLEST_BLOCK)

    def run(self, entries: Sequence[Entry], task_ids: Sequence[str]) -> None:
        """Try the tasks in this order, and give each entry its outcome. At most one is kept."""
        running = list(entries)
        for number, block in enumerate(_blocks(task_ids, self.first_block)):
            if not (running and self._try(running, block)):
                self._settle_early(running if number > 1 else ())
                return
            for entry in running:
                entry.outcome = self._loss(entry, is_first=number == 0) or "unfinished"
            running = _leaders(running, 2)
            # Two blocks are too few to call two sets equal, so a tie gets a third.
            if number > 1 or (number and len({each.gain for each in running}) > 1):
                running = _leaders(running, 1)
            if number and len(running) == 1 and self._is_clear_gain(running[0]):
                running[0].outcome = "gains"
                return
        for entry in _leaders(running, 1):
            entry.outcome = self._final_outcome(entry)

    def _settle_early(self, leaders: Sequence[Entry]) -> None:
        """The budget has ended, so a leader past two blocks is judged on what it has shown."""
        for entry in filter(self._is_likely_gain, _leaders(leaders, 1)):
            entry.outcome = "gains"

    def _is_likely_gain(self, entry: Entry) -> bool:
        """A few unread tasks may show no gain by chance. Then the others must show more."""
        needed = _LIKELY_GAIN if entry.unread_gain > 0 else 2 * _LIKELY_GAIN
        return entry.unread_gain >= 0 and self._standard_score(_gains(entry)) >= needed

    def _try(self, entries: Sequence[Entry], task_ids: Sequence[str]) -> bool:
        results = self.attempt(task_ids, [each.lessons for each in entries], 0)
        for entry, attempts in zip(entries, results or (), strict=False):
            entry.pairs |= {
                each.task_id: Pair(self.baseline[each.task_id], each)
                for each in attempts
                if each.graded
            }
        return results is not None

    def _loss(self, entry: Entry, *, is_first: bool) -> Outcome | None:
        gains = _gains(entry)
        if entry.gain < 0 and self._standard_score(gains) <= _CLEAR_LOSS:
            return "harms"
        if is_first and not any(each > 0 for each in gains.values()) and _saving(entry)[0] <= 0:
            return "no early gain"
        return None

    def _is_clear_gain(self, entry: Entry) -> bool:
        return entry.unread_gain > 0 and self._standard_score(_gains(entry)) >= _CLEAR_GAIN

    def _final_outcome(self, entry: Entry) -> Outcome:
        if self._is_clear_gain(entry):
            return "gains"
        gains = _gains(entry)
        if any(each > 0 for each in gains.values()) or _is_cheaper(entry):
            repeated = self._repeated_gains(entry)
            if repeated is None:
                return "gains" if self._is_likely_gain(entry) else "unfinished"
            gains |= repeated
        score = self._standard_score(gains)
        if score < 0 or sum(gains[each] for each in gains if each not in entry.read) < 0:
            return "harms"
        # Any new text flips a few answers, so a gain must stand well above the losses beside it.
        won, lost = (sum(max(sign * each, 0) for each in gains.values()) for sign in (1, -1))
        if score >= _LIKELY_GAIN or (score > 0 and won > 2 * lost):
            return "gains"
        return "cheaper" if _is_cheaper(entry) else "no gain"

    def _repeated_gains(self, entry: Entry) -> dict[str, float] | None:
        """New tries of the tasks on which the sets differed. Luck does not repeat itself."""
        first = {task_id: gain for task_id, gain in _gains(entry).items() if gain}
        tries: dict[str, list[float]] = {task_id: [] for task_id in first}
        for repeat in range(1, _MOST_REPEATS + 1):
            results = self.attempt(list(first), [self.present, entry.lessons], repeat)
            if results is None and repeat == 1:
                return None
            for pair in map(Pair, *(results or ([], []))):
                if pair.present.graded and pair.candidate.graded:
                    tries[pair.present.task_id].append(pair.gain)
            if all(tries[task_id] == [gain] for task_id, gain in first.items()):
                break
        return {task_id: fmean(gains or [0.0]) for task_id, gains in tries.items()}

    def _standard_score(self, gains: Mapping[str, float]) -> float:
        """The gain expected over all training tasks, in standard errors."""
        mean = variance = 0.0
        # A race on a few tasks cannot rule out a change on one more, so each sum starts at one.
        unseen = max(map(abs, gains.values()), default=0.0) ** 2 or 1.0
        for solved, share in ((False, self.failing_share), (True, 1 - self.failing_share)):
            part = [gain for key, gain in gains.items() if self.baseline[key].solved == solved]
            centre = fmean(part or [0.0])
            squares = unseen + sum((each - centre) ** 2 for each in part)
            mean += share * centre
            variance += (share / max(len(part), 1)) ** 2 * squares
        return round(mean, 9) / math.sqrt(variance)


def _blocks(task_ids: Sequence[str], first: int) -> Iterator[Sequence[str]]:
    start = 0
    while start < len(task_ids):
        size = min(max(start, first), _LARGEST_BLOCK)
        yield task_ids[start : start + size]
        start += size


def _leaders(entries: Sequence[Entry], count: int) -> list[Entry]:
    """The best of those that have no outcome yet. Of two that gain alike, the cheaper is better."""
    running = [each for each in entries if each.outcome == "unfinished"]
    running.sort(key=lambda each: (-each.gain, -each.unread_gain, each.tokens))
    for entry in running[count:]:
        entry.outcome = "behind"
    return running[:count]


def _gains(entry: Entry) -> dict[str, float]:
    return {task_id: pair.gain for task_id, pair in entry.pairs.items()}


def _is_cheaper(entry: Entry) -> bool:
    saving, error = _saving(entry)
    return saving >= max(_LEAST_SAVING, 2 * error)


def _saving(entry: Entry) -> tuple[float, float]:
    """The share of tokens saved, and its standard error. Giving up sooner is no saving."""
    pairs = [each for each in entry.pairs.values() if each.present.solved and each.candidate.solved]
    if len(pairs) < 2:
        return 0.0, 0.0
    saved = [each.present.tokens - each.candidate.tokens for each in pairs]
    usual, centre = fmean(each.present.tokens for each in pairs), fmean(saved)
    variance = sum((each - centre) ** 2 for each in saved) / (len(saved) - 1)
    return centre / usual, math.sqrt(variance / len(saved)) / usual
