"""What the contract checks share."""

from collections.abc import Iterable
from typing import Any

from ksi.errors import KsiError
from ksi.models import TaskSpec

HIDDEN_OUTPUT = "the output of a hidden test"


class ContractError(KsiError, AssertionError):
    """A plugin failed a contract check."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ContractError(problem)


def require_absent(hidden: Iterable[str], shown: Iterable[str], where: str) -> None:
    text = "\n".join(shown)
    for secret in [hidden] if isinstance(hidden, str) else hidden:
        require(secret not in text, f"{secret!r:.80} must stay hidden, but appears in {where}")


class FailingEvaluator:
    """Fails every attempt, so that the loop goes on."""

    def evaluate(self, *, task: TaskSpec, model_output: str, **kwargs: Any) -> dict[str, Any]:
        return {
            "native_score": 0.0,
            "feedback": f"That is no answer to: {task.prompt}",
            "test_stdout_tail": HIDDEN_OUTPUT,
        }
