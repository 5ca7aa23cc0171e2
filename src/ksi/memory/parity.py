"""The gate between stored attempts and anything that a model reads.

It is an allow-list, so a new evaluator leaks nothing by default. Prompts, searches and strategies
read only what it has passed. It filters, and leaves to each reader how much of that to take.
"""

import difflib
import json
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from ksi.memory.records import VisibleAttempt, VisiblePrompt, VisibleStep
from ksi.models import PROMPTS_KEY, TAMPERED_KEY, TaskTrace
from ksi.text import clip, well_formed
from ksi.text.redaction import scrubber_for

HIDDEN_TEST_RUNNER_TAIL_KEYS = (
    "test_stdout_tail",
    "test_stderr_tail",
    "swebench_stdout_tail",
    "swebench_stderr_tail",
)
HIDDEN_ATTEMPT_META_KEYS = (
    "verifier_stdout_tail",
    "verifier_stderr_tail",
    "verifier_clues",
    "failure_signature",
)
# Named one by one: a pattern such as *_count would let an `expected_count` through.
NUMBER_KEYS = (
    *("resolved", "exit_code", "correct_count", "total_count", "passed", "failed", "skipped"),
    *("errors", "total", "tests_run", "tests_passed", "tests_failed", "tests_total"),
)

_FLAGGED = "This attempt interfered with its grading, which earns nothing. Its steps are withheld."
_SHORTEST_SCRUBBED = 8
_FACT_CHARS = 500
_EDIT_ARGUMENTS = (("old_text", "new_text"), ("old_string", "new_string"), ("old_str", "new_str"))


def is_hidden_key(key: str) -> bool:
    named = key in HIDDEN_TEST_RUNNER_TAIL_KEYS or key in HIDDEN_ATTEMPT_META_KEYS
    return named or key.endswith(("_stdout_tail", "_stderr_tail"))


@dataclass(frozen=True)
class Gate:
    """`visible_keys` are the evaluator's own additions to the allow-list."""

    solved_threshold: float = 1.0
    visible_keys: Collection[str] = ()
    share_tainted: bool = False

    def admit(
        self,
        trace: TaskTrace,
        *,
        holdout: bool,
        attempt_meta: dict[str, Any] | None = None,
        diff: str = "",
    ) -> VisibleAttempt | None:
        """What may be read of an attempt. Nothing, if it is a hold-out's or unscored.

        Of a flagged attempt only the score passes, so that its trick becomes no lesson.
        """
        if holdout or trace.native_score is None:
            return None
        outcome = VisibleAttempt(
            generation=trace.generation,
            task_id=trace.task_id,
            score=trace.native_score,
            solved=trace.native_score >= self.solved_threshold,
        )
        if trace.eval_result.get(TAMPERED_KEY):
            return outcome.model_copy(update={"feedback": _FLAGGED})
        scrub = Scrubber(trace.eval_result, trace.runtime_meta, attempt_meta, diff, trace=trace)
        entries = [each for each in trace.tool_trace if self._is_clean(each)]
        tainted = len(entries) < len(trace.tool_trace)
        answer = "" if tainted else trace.model_output or ""
        feedback = trace.eval_result.get("feedback")
        details = {
            "facts": dict(self._facts({**(attempt_meta or {}), **trace.eval_result}, scrub)),
            "feedback": scrub(feedback) if isinstance(feedback, str) else "",
            "answer": scrub(answer),
            "steps": tuple(_steps(entries, answer, scrub)),
            "diff": "" if tainted else scrub(diff),
            "withheld": tainted,
            "prompts": tuple(
                VisiblePrompt(**each | {"text": scrub(each["text"])})
                for each in trace.runtime_meta.get(PROMPTS_KEY, ())
            ),
        }
        return outcome.model_copy(update=details)

    def _is_clean(self, entry: dict[str, Any]) -> bool:
        return self.share_tainted or not entry.get("tainted")

    def _facts(self, result: dict[str, Any], scrub: "Scrubber") -> Iterator[tuple[str, Any]]:
        for key, value in result.items():
            declared = key in self.visible_keys and not is_hidden_key(key)
            if isinstance(value, int | float):
                if declared or key in NUMBER_KEYS:
                    yield key, value
            elif declared or (key == "status" and isinstance(value, str)):
                yield key, scrub(as_text(without_hidden(value)), _FACT_CHARS)


class Scrubber:
    """Removes the values of hidden keys, whole or line by line, and secrets from free text."""

    def __init__(self, *sources: Any, trace: TaskTrace | None = None) -> None:
        said = [trace.tool_trace, trace.model_output] if trace else []
        self._without_secrets = scrubber_for([*sources, *said])
        values = list(_hidden_texts(sources, hidden=False))
        lines = {line.strip() for value in values for line in value.splitlines()}
        lines |= {json.dumps(line, ensure_ascii=False)[1:-1] for line in lines}
        long_enough = (line for line in lines if len(line) >= _SHORTEST_SCRUBBED)
        self._lines = sorted(long_enough, key=lambda line: (-len(line), line))

    def __call__(self, text: str, limit: int = sys.maxsize) -> str:
        for line in self._lines:
            text = text.replace(line, "[hidden]")
        return clip(self._without_secrets(well_formed(text)).strip(), limit)


def _hidden_texts(value: Any, *, hidden: bool) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _hidden_texts(item, hidden=hidden or is_hidden_key(str(key)))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _hidden_texts(item, hidden=hidden)
    elif hidden and isinstance(value, str):
        yield value


def without_hidden(value: Any) -> Any:
    if isinstance(value, dict):
        return {k: without_hidden(v) for k, v in value.items() if not is_hidden_key(str(k))}
    if isinstance(value, list | tuple):
        return [without_hidden(item) for item in value]
    return value


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def is_step(entry: dict[str, Any], answer: str) -> bool:
    """Quotations name the steps by their number, counted among these entries."""
    return _action(entry) not in ("", answer) and not entry.get("recalled")


def _steps(entries: list[dict[str, Any]], answer: str, scrub: Scrubber) -> Iterator[VisibleStep]:
    for entry in (each for each in entries if is_step(each, answer)):
        printed = entry.get("tool_output") if entry.get("type") == "tool_call" else None
        yield VisibleStep(
            action=scrub(_action(entry)),
            printed=scrub(printed) if isinstance(printed, str) else "",
            tool=scrub(as_text(entry.get("tool_name", ""))),
            failed=bool(entry.get("is_error")),
            by_user=entry.get("type") == "user_message",
            step=scrub(as_text(entry.get("step", ""))),
        )


def _action(entry: dict[str, Any]) -> str:
    """The agent's own words or command. Entries of any other shape stay behind the gate."""
    if entry.get("type") == "message":
        return as_text(entry.get("text", ""))
    if entry.get("type") == "user_message":
        return f"The agent was told: {as_text(entry.get('text', ''))}"
    if "tool_name" not in entry:
        return ""
    arguments = without_hidden(entry.get("tool_input", ""))
    if isinstance(arguments, dict):
        arguments = _arguments_text(arguments)
    return f"{entry['tool_name']}: {as_text(arguments)}"


def _arguments_text(arguments: dict[str, Any]) -> str:
    """An edit reads as a diff. Other arguments are named, unless there is only one."""
    texts = {name: as_text(value) for name, value in arguments.items()}
    edit = []
    for old, new in _EDIT_ARGUMENTS:
        if old in texts and new in texts:
            sides = texts.pop(old).splitlines(), texts.pop(new).splitlines()
            edit = list(difflib.unified_diff(*sides, lineterm=""))[3:]
    named = [f"{name}={text}" for name, text in texts.items()]
    return "\n".join([" ".join(named if len(texts) > 1 else texts.values()), *edit])
