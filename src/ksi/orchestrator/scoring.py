"""From an evaluator's result to a score. None means that there is no trustworthy verdict."""

import logging
import math
from numbers import Real
from typing import Any

from ksi.errors import PluginError
from ksi.eval.score import score_from_eval_results
from ksi.models import TaskSpec
from ksi.tasks.registry import source_of

__all__ = ["score_from_eval_results"]

log = logging.getLogger(__name__)

_LOOKALIKES = ("resolved", "score", "reward", "success", "correct")


def score_attempt(result: dict[str, Any], task: TaskSpec, evaluator_name: str) -> float | None:
    """Score with the task source's own scorer, whose None is final, or else the generic one."""
    source = source_of(task)
    # Comparing arrays gives NumPy's own bool, which is not a `bool`.
    result = {key: _unboxed(value) for key, value in result.items()}
    if source.score_from_eval:
        score = source.score_from_eval(result, task=task)
        return _checked(score, f"score_from_eval of the task source {source.name!r}")
    _checked(result.get("native_score"), "it")
    score = score_from_eval_results(result)
    if score is None and (unread := [key for key in _LOOKALIKES if result.get(key) is not None]):
        log.warning(
            "the evaluator %s gave %s=%.40r, which leaves the attempt unscored; "
            "expected a number as native_score, or a bool as resolved",
            *(evaluator_name, unread[0], result[unread[0]]),
        )
    return score


def _unboxed(value: Any) -> Any:
    return value.tolist() if type(value).__module__ == "numpy" else value


def _checked(score: object, giver: str) -> float | None:
    if score is None:
        return None
    if not isinstance(score, Real) or not math.isfinite(score):
        raise PluginError(f"{giver} gave the score {score!r}; expected a finite number or None")
    return float(score)
