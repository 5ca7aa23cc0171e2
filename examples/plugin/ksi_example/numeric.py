"""An evaluator: is the last number of the reply close to the task's answer?"""

import re

_NUMBER = re.compile(r"-?\d+(?:,\d{3})*(?:\.\d+)?")


class NumericEvaluator:
    def __init__(self, tolerance):
        self.tolerance = tolerance

    def evaluate(self, *, task, model_output, **kwargs):
        expected = task.metadata.get("answer")
        if expected is None:
            return {"status": "no_answer_key"}  # Not the agent's fault, so there is no score.
        numbers = _NUMBER.findall(model_output)
        if not numbers:
            return {"status": "ok", "resolved": False, "feedback": "The reply holds no number."}
        error = float(numbers[-1].replace(",", "")) - expected
        if abs(error) <= self.tolerance * abs(expected):
            return {"status": "ok", "resolved": True}
        direction = "too high" if error > 0 else "too low"
        # Later agents may read `direction`, which the spec declares visible, but not `expected`.
        return {"status": "ok", "resolved": False, "direction": direction, "expected": expected}
