"""The `exact` evaluator: compares a reply with the task's known answer."""

from argparse import Namespace
from typing import Any

from ksi.models import TaskSpec
from ksi.tasks import answers


class ExactEvaluator:
    """Reads a task's `answer`, and its `answer_match`, `labels` and `explanation` if it has them.

    `match` is `text`, `number` or `label`, or `auto` to leave the choice to the task.
    """

    def __init__(self, match: str = "auto", pattern: str | None = None) -> None:
        self._match = match
        self._pattern = answers.compile_pattern(pattern)

    def evaluate(self, *, task: TaskSpec, model_output: str, **kwargs: Any) -> dict[str, Any]:
        cell = task.metadata.get("answer")
        if cell is None or not (cell := str(cell).strip()):
            return _unscored(task, "the task has no `answer` in its metadata")
        expected = answers.extract(cell, self._pattern) or cell
        match = self._match_for(task, expected)
        if match == "number":
            if not (number := answers.last_number(expected)):
                return _unscored(task, f"the task's answer holds no number: {expected!r:.60}")
            expected = number
        right, problem = self._compare(task, model_output or "", expected, match)
        # The gate withholds all of a hold-out's attempt, so only training tasks give this away.
        explanation = task.metadata.get("explanation") or (cell if cell != expected else "")
        lines = [problem, f"The right answer is: {expected}", explanation]
        return {
            "status": "passed" if right else "failed",
            "instance_id": task.id,
            "resolved": right,
            "native_score": float(right),
            "answer_match": match,
            "feedback": "\n".join(filter(None, lines)),
        }

    def _match_for(self, task: TaskSpec, expected: str) -> str:
        if self._match != "auto":
            return self._match
        guess = "number" if answers.is_number(expected) else "text"
        return str(task.metadata.get("answer_match") or guess)

    def _compare(self, task: TaskSpec, reply: str, expected: str, match: str) -> tuple[bool, str]:
        """Whether the reply is right, and what is wrong with its form."""
        given = answers.extract(reply, self._pattern)
        if given is None:
            if answers.same_text(reply, expected):
                return True, ""
            if self._pattern:
                return False, f"The reply does not match the pattern {self._pattern.pattern}"
            return False, "The reply is empty."
        if match == "text":
            return answers.same_text(given, expected), ""
        if match == "number":
            number = answers.last_number(given)
            if not number:
                return False, "The reply holds no number."
            return answers.same_number(number, expected), ""
        labels = [*task.metadata.get("labels", ()), expected]
        named = answers.labels_named(given, labels)
        if len(named) > 1:
            return False, "The reply names more than one label."
        if named and answers.is_echo(given, task.prompt, named[0], labels):
            return False, "The reply only repeats words of the question."
        return named == [expected], ""


def build(args: Namespace) -> ExactEvaluator:
    return ExactEvaluator(args.answer_match, args.answer_pattern)


def _unscored(task: TaskSpec, error: str) -> dict[str, Any]:
    return {"status": "no_answer", "instance_id": task.id, "error": error}
