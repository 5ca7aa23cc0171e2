"""Takes a graded attempt through the gate, with its task source's hooks."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

from ksi.memory.attempts import Score
from ksi.memory.parity import Gate, Scrubber
from ksi.memory.records import VisibleAttempt, VisibleStep
from ksi.memory.store import Experiment
from ksi.memory.tasks import stored_tree
from ksi.models import TaskSpec, TaskTrace
from ksi.tasks.registry import source_of
from ksi.text import clip, describe
from ksi.tokens import TokenUsage
from ksi.transcripts.transcript import Step, Transcript
from ksi.workspace.git import readable_diff

log = logging.getLogger(__name__)

_FIRST_STEPS, _LAST_STEPS = 4, 16
_STEP_CHARS, _SUMMARY_CHARS, _ANSWER_CHARS, _FEEDBACK_CHARS = 500, 2_000, 3_000, 4_000


def admit(gate: Gate, task: TaskSpec, trace: TaskTrace, *, holdout: bool) -> VisibleAttempt | None:
    """The abridged form that is stored with the grade, for searches and strategies."""
    source = source_of(task)
    meta = _try_hook(source.attempt_meta_builder, source.name, dict, trace)
    visible = gate.admit(trace, holdout=holdout, attempt_meta=meta)
    if visible is None:
        return None
    visible = abridged(visible)
    gated = gated_trace(visible, trace.agent_id, trace.token_usage, task.repo)
    summary = _try_hook(source.trace_condensed, source.name, str, gated, insight_text="")
    if not summary:
        return visible
    scrub = Scrubber(trace.eval_result, trace.runtime_meta, meta)
    return visible.model_copy(update={"summary": scrub(summary, _SUMMARY_CHARS)})


def whole_attempt(
    gate: Gate, experiment: Experiment, task: TaskSpec, stored: VisibleAttempt
) -> VisibleAttempt:
    """Take a stored attempt through the gate again, this time with every step and its diff."""
    source = source_of(task)
    score = Score(stored.generation, stored.task_id, stored.score, None, None, stored.key)
    trace = experiment.attempts.trace(score)
    meta = _try_hook(source.attempt_meta_builder, source.name, dict, trace)
    whole = gate.admit(trace, holdout=False, attempt_meta=meta, diff=_diff(experiment, stored))
    if whole is None:
        return stored
    return stored.model_copy(update={name: getattr(whole, name) for name in whole.model_fields_set})


def _diff(experiment: Experiment, attempt: VisibleAttempt) -> str:
    change = experiment.attempts.change(attempt.key)
    if not change:
        return ""
    start = stored_tree(experiment.database, experiment.tasks.by_id[attempt.task_id])
    return readable_diff(start, change, experiment.database)


def abridged(attempt: VisibleAttempt) -> VisibleAttempt:
    steps = attempt.steps[:_FIRST_STEPS] + attempt.steps[_FIRST_STEPS:][-_LAST_STEPS:]
    texts = ("action", "printed", "tool")
    short = {
        "feedback": clip(attempt.feedback, _FEEDBACK_CHARS),
        "answer": clip(attempt.answer, _ANSWER_CHARS),
        "prompts": (),
        "steps": tuple(
            step.model_copy(update={name: clip(getattr(step, name), _STEP_CHARS) for name in texts})
            for step in steps
        ),
    }
    return attempt.model_copy(update=short)


def gated_trace(visible: VisibleAttempt, agent_id: str, usage: TokenUsage, repo: str) -> TaskTrace:
    """A trace that holds only what passed the gate."""
    feedback = {"feedback": visible.feedback} if visible.feedback else {}
    return TaskTrace(
        generation=visible.generation,
        agent_id=agent_id,
        task_id=visible.task_id,
        model_output=visible.answer,
        eval_result={**visible.facts, **feedback, "native_score": visible.score},
        native_score=visible.score,
        tool_trace=_trace_of(visible.steps),
        token_usage=usage,
        repo=repo,
    )


def _trace_of(steps: Sequence[VisibleStep]) -> list[Step]:
    transcript = Transcript()
    for step in steps:
        if step.tool:
            given = step.action.removeprefix(f"{step.tool}: ")
            transcript.add_tool_call(step.tool, given, step.printed, is_error=step.failed)
        else:
            transcript.add_message(step.action)
    return transcript.steps


def _try_hook(
    hook: Callable[..., Any] | None, source: str, expected: type, *args: Any, **kwargs: Any
) -> Any:
    """These hooks only decorate a verdict, so their failure must not cost it."""
    try:
        result = hook(*args, **kwargs) if hook else None
    except Exception as error:  # noqa: BLE001
        log.warning("a hook of the task source %r failed: %s", source, describe(error))
        return None
    if result is not None and not isinstance(result, expected):
        got = type(result).__name__
        log.warning("a hook of the task source %r returned %s, not %s", source, got, expected)
        return None
    return result
