"""The evaluator for tasks that have no grader."""

from typing import Any

from ksi.models import TaskSpec


class NoopEvaluator:
    """Leaves every attempt unscored."""

    def evaluate(self, *, task: TaskSpec, model_output: str, **kwargs: Any) -> dict[str, Any]:
        return {"status": "not_evaluated", "instance_id": task.id}
