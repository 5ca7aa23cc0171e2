"""Reads the score from any evaluator's result."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

from ksi.errors import PluginError
from ksi.models import TaskSpec
from ksi.tasks.registry import source_of


def score_from_eval_results(result: Mapping[str, Any] | None) -> float | None:
    """The generic score: `native_score`, `resolved`, `instance_report["resolved"]` or `pass`.

    It cannot tell a fault from a failure, so a source's scorer looks for its faults first.
    """
    result = result or {}
    if isinstance(result.get("native_score"), Real):
        return float(result["native_score"])
    report = result.get("instance_report")
    reported = report.get("resolved") if isinstance(report, Mapping) else None
    for verdict in (result.get("resolved"), reported):
        if isinstance(verdict, bool):
            return float(verdict)
    return float(result["pass"]) if result.get("pass") in (True, False) else None


def without_rounding_error(score: float, threshold: float = 1.0) -> float:
    """Round a score that is nearly 0, 1 or the threshold: 0.7 + 0.2 + 0.1 is less than 1."""
    marks = (threshold, 0.0, 1.0)
    return next((mark for mark in marks if math.isclose(score, mark, abs_tol=1e-9)), score)


ABOVE_THE_SCALE = "above the 1 that counts as solved"
_LOOKALIKES = ("resolved", "pass", "score", "reward", "success", "correct")


class UnreadableVerdict(PluginError):
    """An evaluator's result is well-formed, but its verdict has no certain meaning."""


def score_attempt(result: dict[str, Any], task: TaskSpec, threshold: float) -> float | None:
    """Score with the task source's own scorer, whose None is final, or else the generic one."""
    source = source_of(task)
    # Comparing arrays gives NumPy's own bool, which is not a `bool`.
    result = {key: _unboxed(value) for key, value in result.items()}
    if source.score_from_eval:
        score = source.score_from_eval(result, task=task)
        return _checked(score, f"score_from_eval of the task source {source.name!r}", threshold)
    given = result.get("native_score")
    score = _checked(score_from_eval_results(result) if given is None else given, "it", threshold)
    if score is None and (unread := [key for key in _LOOKALIKES if result.get(key) is not None]):
        raise UnreadableVerdict(
            f"it gave {unread[0]}={result[unread[0]]!r:.40}; expected a number as native_score, "
            "or a bool as resolved or pass"
        )
    return score


def _unboxed(value: Any) -> Any:
    return value.tolist() if type(value).__module__ == "numpy" else value


def _checked(given: object, giver: str, threshold: float) -> float | None:
    if given is None:
        return None
    if not isinstance(given, Real) or not math.isfinite(given):
        raise PluginError(f"{giver} gave the score {given!r}; expected a finite number or None")
    score = without_rounding_error(float(given), threshold)
    if threshold == 1 and not 0 <= score <= 1:
        raise UnreadableVerdict(
            f"{giver} gave the score {score:g}, {ABOVE_THE_SCALE if score > 1 else 'below 0'}. "
            "A scale other than 0 to 1 needs its own --solved-threshold"
        )
    return score
