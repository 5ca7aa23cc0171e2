"""Reads what a metric returns."""

import math
from decimal import Decimal
from numbers import Real
from typing import Any

from ksi.application.examples import as_text, fields_of
from ksi.errors import InputError, RunStopped
from ksi.models import EvalResult

_FORMS = (
    "Return a number from 0 to 1 or a bool, a pair (score, feedback), "
    'or a dict such as {"score": 0.5, "feedback": "...", "another_number": 3}'
)
# A similarity of 1 can come out of float32 arithmetic as 1.0000001.
_SCORE_DIGITS = 6


class MetricError(InputError, RunStopped):
    """The metric is wrong, so more calls of the application would be wasted."""


def read_verdict(returned: object) -> EvalResult:
    fields = _as_fields(returned)
    score, feedback = _number(fields.pop("score", None)), fields.pop("feedback", None)
    if score is None:
        raise MetricError(f"the metric returned {returned!r:.120}, which has no score. {_FORMS}")
    if not 0 <= round(score, _SCORE_DIGITS) <= 1:
        raise MetricError(
            f"the metric gave the score {score:g}. Scale it to run from 0 (worst) to 1 (best)"
        )
    metrics = {}
    for name, value in fields.items():
        number = _number(value)
        if number is None and value is not None:
            raise MetricError(
                f"the metric's {name!r} is {value!r:.80}. Keys other than score and feedback "
                "must hold numbers; put text in feedback"
            )
        if number is not None and math.isfinite(number):
            metrics[name] = number
    return {
        "native_score": abs(round(score, _SCORE_DIGITS)),
        "feedback": "" if feedback is None else as_text(feedback),
        "metrics": metrics,
    }


def _as_fields(returned: object) -> dict[str, Any]:
    if _number(returned) is not None:
        return {"score": returned}
    fields = fields_of(returned)
    if "score" not in fields and isinstance(returned, tuple | list) and len(returned) == 2:
        return {"score": returned[0], "feedback": returned[1]}
    return fields


def _number(value: Any) -> float | None:
    """NumPy and PyTorch have numbers and bools of their own, which are arrays of no dimension."""
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    return float(value) if isinstance(value, Real | Decimal) else None
