"""Reads the score from any evaluator's result."""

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
    return None if result.get("pass") is None else float(bool(result["pass"]))
