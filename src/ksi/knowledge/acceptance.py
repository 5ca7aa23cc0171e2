"""Decides whether a set of changes to the lessons stays, from scores with and without them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Verdict:
    """The mean scores of the validation tasks, and how many tasks each side did better on."""

    accepted: bool
    score_without: float
    score_with: float
    better: int
    worse: int

    @property
    def reason(self) -> str:
        return (
            f"the validation tasks' mean score went from {self.score_without:.2f} to "
            f"{self.score_with:.2f}, with {self.worse} worse and {self.better} better"
        )


def judge(without: Sequence[float], with_changes: Sequence[float]) -> Verdict:
    """Refuse the changes if the same tasks lost more than one standard error.

    If the changes do nothing, each task's difference is as likely to have the other sign, so the
    standard error of their sum is the root of their summed squares. The usual two standard errors
    would let most harmful changes pass, on as few tasks as a run can spare.
    """
    differences = [new - old for old, new in zip(without, with_changes, strict=True)]
    return Verdict(
        accepted=-sum(differences) <= math.hypot(*differences),
        score_without=sum(without) / len(without),
        score_with=sum(with_changes) / len(with_changes),
        better=sum(each > 0 for each in differences),
        worse=sum(each < 0 for each in differences),
    )
