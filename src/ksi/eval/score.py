"""Reads the score from any evaluator's result."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any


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
    """In floating point, 0.7 + 0.2 + 0.1 is less than 1."""
    marks = (threshold, 0.0, 1.0)
    return next((mark for mark in marks if math.isclose(score, mark, abs_tol=1e-9)), score)
