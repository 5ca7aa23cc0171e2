"""Decides whether a set of changes to the lessons stays, from scores with and without them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean


@dataclass(frozen=True)
class Acceptance:
    """`reason` is for the user and the distiller. The rest is what the validation tasks showed."""

    accepted: bool
    reason: str
    score_without: float
    score_with: float
    better: int
    worse: int


def judge(without: Sequence[float], with_changes: Sequence[float]) -> Acceptance:
    """Refuse the changes if the same tasks lost more than one standard error.

    If the changes do nothing, each task's difference is as likely to have the other sign, so the
    standard error of their sum is the root of their summed squares. The usual two standard errors
    would let most harmful changes pass, on as few tasks as a run can spare.
    """
    differences = [new - old for old, new in zip(without, with_changes, strict=True)]
    before, after = fmean(without), fmean(with_changes)
    better, worse = sum(each > 0 for each in differences), sum(each < 0 for each in differences)
    reason = (
        f"the validation tasks' mean score went from {before:.2f} to {after:.2f}, "
        f"with {worse} worse and {better} better"
    )
    accepted = -sum(differences) <= math.hypot(*differences)
    return Acceptance(accepted, reason, before, after, better, worse)
