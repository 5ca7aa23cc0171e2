"""The `exact` evaluator: compares a reply with the task's known answer."""

from argparse import Namespace
from collections.abc import Callable
from typing import Any

from ksi.errors import MissingExtraError
from ksi.models import NO_SINGLE_ANSWER, TaskSpec
from ksi.tasks import answers, mathematics
from ksi.tasks.labels import choices_named, is_echo, label_key, labels_named

_SPARE_WORDS = 3
_NO_NUMBER = "The reply gives no single number in digits as its answer."


class _NoSingleAnswer(Exception):
    """Its message tells the learner what is wrong with the reply's form."""


class ExactEvaluator:
    """Reads a task's `answer`: one, or a list of which any is right.

    It also reads `answer_match`, `labels`, `choices` and `explanation`, if the task has them.
    `match` is `text`, `number`, `math` or `label`, or `auto` to leave the choice to the task.
    """

    def __init__(self, match: str = "auto", pattern: str | None = None) -> None:
        if match == "math" and not mathematics.is_installed():
            raise MissingExtraError.needed_by("--answer-match math", "math")
        self._match = match
        self._pattern = answers.compile_pattern(pattern)

    def evaluate(self, *, task: TaskSpec, model_output: str, **kwargs: Any) -> dict[str, Any]:
        known = task.metadata.get("answer")
        listed = known if isinstance(known, list | tuple) else [known]
        cells = [text for each in listed if each is not None and (text := str(each).strip())]
        if not cells:
            return _unscored(task, "no_answer", "the task has no `answer` in its metadata")
        expected = [answers.answer_in_cell(cell, self._pattern) for cell in cells]
        match = self._match_for(task, expected)
        if match == "number":
            expected = [number for each in expected if (number := answers.last_number(each))]
            if not expected:
                problem = f"the task's answer holds no number: {cells[0]!r:.60}"
                return _unscored(task, "no_answer", problem)
        try:
            right, problem = self._is_right(task, model_output or "", expected, match), ""
        except _NoSingleAnswer as error:
            right, problem = False, str(error)
        except mathematics.Undecided as error:
            return _unscored(task, "undecided", str(error))
        # The gate withholds all of a hold-out's attempt, so only training tasks give this away.
        explanation = task.metadata.get("explanation") or (cells[0] if cells != expected else "")
        choices = task.metadata.get("choices", {})
        shown = (f"{each}. {choices[each]}" if each in choices else each for each in expected)
        lines = [problem, f"The right answer is: {' or '.join(shown)}", explanation]
        return {
            "status": "passed" if right else NO_SINGLE_ANSWER if problem else "failed",
            "instance_id": task.id,
            "resolved": right,
            "native_score": float(right),
            "answer_match": match,
            "feedback": "\n".join(filter(None, lines)),
        }

    def _match_for(self, task: TaskSpec, expected: list[str]) -> str:
        if self._match != "auto":
            return self._match
        return str(task.metadata.get("answer_match") or answers.usual_match(expected))

    def _is_right(self, task: TaskSpec, reply: str, expected: list[str], match: str) -> bool:
        reply = reply.rpartition("</think>")[2].partition("<think>")[0].strip()
        if answers.plain(reply) in map(answers.plain, expected):
            return True
        if not reply:
            raise _NoSingleAnswer("The reply is empty.")
        if self._pattern:
            if not (found := answers.extract(reply, self._pattern)):
                pattern = self._pattern.pattern
                raise _NoSingleAnswer(f"The reply does not match the pattern {pattern}")
            return _COMPARISONS[match](task, found, expected)
        reply = answers.without_further_questions(reply, task.prompt)
        if _COMPARISONS[match](task, reply, expected):
            return True
        # The work may be sound, and the learner must not look for a fault in it.
        if any(_states(task, each, expected, match) for each in answers.overruled(reply)):
            raise _NoSingleAnswer("The reply states the right answer and also a wrong one.")
        return False


def _states(task: TaskSpec, statement: str, expected: list[str], match: str) -> bool:
    try:
        return _COMPARISONS[match](task, f"Answer: {statement}", expected)
    except (_NoSingleAnswer, mathematics.Undecided):
        return False


def _as_text(task: TaskSpec, reply: str, expected: list[str]) -> bool:
    if any(answers.same_text(reply, each) for each in expected):
        return True
    longest = max(len(each.split()) for each in expected)
    if len(reply.split()) > longest + _SPARE_WORDS and not answers.statements(reply):
        raise _NoSingleAnswer("The reply marks no final answer.")
    return False


def _as_number(task: TaskSpec, reply: str, expected: list[str]) -> bool:
    if number := answers.number_in(reply, task.prompt):
        return answers.value_of(number) in map(answers.value_of, expected)
    expression = answers.expression_in(reply)
    if expression and answers.is_mathematics(expression) and mathematics.is_installed():
        return _equals_any(expression, expected)
    raise _NoSingleAnswer(_NO_NUMBER)


def _as_mathematics(task: TaskSpec, reply: str, expected: list[str]) -> bool:
    if any(answers.same_text(reply, each) for each in expected):
        return True
    values = [answers.bare_value(each) for each in expected]
    expression = answers.expression_in(reply)
    are_numbers = all(map(answers.is_number, values))
    if are_numbers and (number := answers.number_in(reply, task.prompt)):
        numbers = [each for each in map(answers.last_number, values) if each]
        is_equal = answers.value_of(number) in map(answers.value_of, numbers)
        # The library lets a fraction be rounded, or be written as a percentage.
        if is_equal or not (answers.is_number(expression) and "/" in "".join(numbers)):
            return is_equal
    if not expression:
        raise _NoSingleAnswer("The reply marks no final answer.")
    if are_numbers and _is_words(expression):
        raise _NoSingleAnswer(_NO_NUMBER)
    values = [each for each in values if not _is_words(each)]
    return expression in values or _equals_any(expression, values)


def _is_words(text: str) -> bool:
    """The library reads a word as a product of letters, so that `east` would equal `seat`."""
    words = answers.plain(text).split()
    return all(map(str.isalpha, words)) and any(len(word) > 3 for word in words)


def _equals_any(expression: str, values: list[str]) -> bool:
    verdicts = [mathematics.are_equal(each, expression) for each in values]
    if None in verdicts:
        raise _NoSingleAnswer("The reply's answer cannot be read as mathematics.")
    return any(verdicts)


def _as_label(task: TaskSpec, reply: str, expected: list[str]) -> bool:
    choices: dict[str, str] = task.metadata.get("choices", {})
    labels = list(choices) or [*task.metadata.get("labels", ()), *expected]
    named = choices_named(reply, choices) if choices else labels_named(reply, labels)
    if task.metadata.get("choose_all") and named:
        return ", ".join(sorted(named)) in expected
    if not named:
        if len(reply.split()) <= _SPARE_WORDS or answers.statements(reply):
            return False
        raise _NoSingleAnswer("The reply names no label as its answer.")
    if len(named) > 1:
        raise _NoSingleAnswer("The reply names more than one label.")
    if not choices and is_echo(reply, task.prompt, named[0], labels):
        raise _NoSingleAnswer("The reply only repeats words of the question.")
    return label_key(named[0]) in map(label_key, expected)


_COMPARISONS: dict[str, Callable[[TaskSpec, str, list[str]], bool]] = {
    "text": _as_text,
    "number": _as_number,
    "math": _as_mathematics,
    "label": _as_label,
}


def build(args: Namespace) -> ExactEvaluator:
    return ExactEvaluator(args.answer_match, args.answer_pattern)


def _unscored(task: TaskSpec, status: str, error: str) -> dict[str, Any]:
    return {"status": status, "instance_id": task.id, "error": error}
