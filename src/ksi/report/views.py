"""Attempts and lessons as people read them. Hidden output is left out unless asked for."""

import logging
import re
from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any

from ksi.errors import InputError
from ksi.files.inputs import suggest
from ksi.knowledge.library import LessonLibrary
from ksi.memory.attempts import GENERATION, Score, early_stop_of, stop_in_words
from ksi.memory.parity import (
    HIDDEN_TEST_RUNNER_TAIL_KEYS,
    Gate,
    Scrubber,
    as_text,
    is_step,
    without_hidden,
)
from ksi.memory.records import Credit, Lesson
from ksi.memory.search import index_builder
from ksi.memory.store import Experiment
from ksi.models import TAMPERED_KEY, Picture, TaskTrace
from ksi.report.lookup import outcome_of, trees_of
from ksi.tasks.registry import source_of
from ksi.text import clip, describe
from ksi.text.redaction import scrubber_for
from ksi.transcripts.transcript import is_hidden_send_back
from ksi.workspace.git import patch_between

log = logging.getLogger(__name__)

_TEXT_CHARS, _PATCH_CHARS = 30_000, 300_000
_WITHHELD = "The grader gave no verdict. Its message may hold hidden output: use --show-hidden."
_NO_FEEDBACK = "The grader gave no feedback. To see what it returned, use --show-hidden."
_VERSION_KEYS = {"generation", "operation", "reason", "text", "applies_when", "confidence"}


class AttemptViewer:
    def __init__(self, experiment: Experiment, *, show_hidden: bool = False) -> None:
        self._experiment, self._show_hidden = experiment, show_hidden
        self._gate = Gate(experiment.solved_threshold, experiment.settings.get("visible_keys", ()))
        self._shown = experiment.lessons.shown()

    def view(self, score: Score) -> dict[str, Any]:
        trace = self._experiment.attempts.trace(score)
        scrub = self._scrubber(trace)
        trees = trees_of(self._experiment, score)
        patch = patch_between(*trees, self._experiment.database, binary=False)
        patch_text = scrubber_for(trace.tool_trace)(patch.decode(errors="replace"))
        hidden = {"eval_result": trace.eval_result, "runtime_meta": trace.runtime_meta}
        return {
            **self.verdict(score, trace),
            "lessons_shown": self._lessons_shown(score),
            "transcript": self._transcript(trace, scrub),
            "patch": clip(patch_text, _PATCH_CHARS),
            "pictures": self.pictures(score.task_id, trace),
            "metrics": self._experiment.attempts.metrics(score.key),
            **({"hidden": hidden} if self._show_hidden else {}),
        }

    def verdict(self, score: Score, trace: TaskTrace) -> dict[str, Any]:
        """People, unlike models, may read hold-out, unscored and flagged attempts."""
        scrub = self._scrubber(trace)
        as_if_scored = TaskTrace(
            trace.generation,
            trace.agent_id,
            trace.task_id,
            eval_result={**trace.eval_result, TAMPERED_KEY: None},
            runtime_meta=trace.runtime_meta,
            native_score=0.0,
        )
        visible = self._gate.admit(as_if_scored, holdout=False)
        readable = self._show_hidden or (trace.error and self._was_never_graded(score))
        tampered = trace.eval_result.get(TAMPERED_KEY)
        stop_reason = early_stop_of(trace.runtime_meta)
        outcome = outcome_of(trace.native_score, self._gate.solved_threshold)
        is_explained = outcome == "solved" or trace.error or (visible and visible.feedback)
        return {
            "generation": trace.generation,
            "score": trace.native_score,
            "outcome": outcome,
            "hint": None if is_explained or self._show_hidden else _NO_FEEDBACK,
            "error": trace.error and (scrub(trace.error, _TEXT_CHARS) if readable else _WITHHELD),
            "stop_reason": stop_reason,
            "ended_early": stop_reason and f"The attempt {stop_in_words(stop_reason)}.",
            "tokens": trace.token_usage.total,
            "facts": visible.facts if visible else {},
            "feedback": visible.feedback if visible else "",
            "tampered_files": list(map(str, tampered)) if isinstance(tampered, list) else [],
            "answer": scrub(trace.model_output or "", _TEXT_CHARS),
        }

    def pictures(self, task_id: str, trace: TaskTrace | None = None) -> list[dict[str, Any]]:
        task = self._experiment.tasks.spec(task_id)
        draw = source_of(task).pictures
        if draw is None:
            return []
        try:
            drawn = draw(task, trace, show_hidden=self._show_hidden)
            return [_picture_json(each) for each in drawn]
        except Exception as error:  # noqa: BLE001
            log.warning("cannot draw %s: %s", task_id, describe(error))
            return []

    def _lessons_shown(self, score: Score) -> list[str]:
        """A trial's lessons are candidates, most of which the experiment never stored."""
        is_own = score.purpose == GENERATION
        return self._shown.get((score.generation, score.task_id), []) if is_own else []

    def _was_never_graded(self, score: Score) -> bool:
        attempt = self._experiment.attempts.get(score.key)
        return bool(attempt and attempt.error)

    def _scrubber(self, trace: TaskTrace) -> Scrubber:
        if self._show_hidden:
            return Scrubber(trace=trace)
        sent_back = [each.get("text") for each in trace.tool_trace if is_hidden_send_back(each)]
        also_hidden = {HIDDEN_TEST_RUNNER_TAIL_KEYS[0]: sent_back}
        sources = (trace.eval_result, trace.runtime_meta, trace.tool_trace, also_hidden)
        return Scrubber(*sources, trace=trace)

    def _transcript(self, trace: TaskTrace, scrub: Scrubber) -> list[dict[str, Any]]:
        numbers, answer = count(1), trace.model_output or ""
        return [
            self._step(each, scrub) | {"number": next(numbers) if is_step(each, answer) else None}
            for each in trace.tool_trace
        ]

    def _step(self, entry: dict[str, Any], scrub: Scrubber) -> dict[str, Any]:
        def text(value: Any) -> str:
            return scrub(as_text(value), _TEXT_CHARS)

        if not self._show_hidden:
            if is_hidden_send_back(entry):
                return {"type": "send_back", "withheld": True}
            entry = without_hidden(entry)
        if entry.get("type") in ("message", "user_message", "send_back"):
            return {"type": entry["type"], "text": text(entry.get("text", ""))}
        if "tool_name" not in entry:
            return {"type": "other", "text": text(entry)}
        given = entry.get("tool_input", "")
        arguments = given if isinstance(given, dict) else {"input": given}
        return {
            "type": "tool_call",
            "tool": text(entry["tool_name"]),
            "input": {name: text(value) for name, value in arguments.items()},
            "output": text(entry.get("tool_output", "")),
            "is_error": bool(entry.get("is_error")),
        }


def _picture_json(picture: Picture) -> dict[str, Any]:
    palette = [each if re.fullmatch(r"#[0-9a-fA-F]{6}", each) else "" for each in picture.palette]
    cells = [[int(cell) for cell in row] for row in picture.cells]
    return {"caption": str(picture.caption), "cells": cells, "palette": palette}


def find_lesson(experiment: Experiment, given: str) -> Lesson:
    """The lesson with this id, or the only one whose id starts so."""
    lessons = experiment.lessons.latest()
    found = [given] if given in lessons else [each for each in lessons if each.startswith(given)]
    if not found or not given:
        raise InputError(f"{experiment.name} has no lesson {given!r}{suggest(given, lessons)}")
    if len(found) > 1:
        raise InputError(f"{len(found)} lessons start with {given!r}, such as {found[0]}")
    return lessons[found[0]]


def search_lessons(
    experiment: Experiment, lessons: Sequence[Lesson], query: str, limit: int
) -> list[Lesson]:
    """Search as the experiment's own agents do."""
    build_index = index_builder(experiment.settings["args"]["require_vector"])
    return LessonLibrary(lessons, experiment.tasks.by_id, build_index).search(query, limit)


def lesson_views(experiment: Experiment, lessons: Iterable[Lesson]) -> list[dict[str, Any]]:
    credit, history = experiment.lessons.credit(), experiment.lessons.histories()
    return [_lesson_view(each, history[each.id], credit.get(each.id, Credit())) for each in lessons]


def _lesson_view(lesson: Lesson, history: list[Lesson], credit: Credit) -> dict[str, Any]:
    # Another experiment's task ids and generations must not pass for this one's.
    imported = history[0].evidence if history[0].operation == "import" else ()
    return {
        **lesson.model_dump(mode="json"),
        "evidence": [{**e.model_dump(), "imported": e in imported} for e in lesson.evidence],
        "credit": credit.model_dump(),
        "history": [each.model_dump(include=_VERSION_KEYS) for each in history],
    }
