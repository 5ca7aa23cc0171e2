"""Evaluators: how attempts are scored."""

from typing import Any

from ksi.eval.registry import EvaluatorSpec, NoopEvaluator, register_evaluator, supported_evaluators

__all__ = ["EvaluatorSpec", "NoopEvaluator", "register_evaluator"]


def __getattr__(name: str) -> Any:
    if name == "SUPPORTED_EVALUATORS":
        return supported_evaluators()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
