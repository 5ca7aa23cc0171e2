"""One attempt in a user's logs: its transcript, and what its record says about it."""

import json
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ksi.errors import InputError
from ksi.files.inputs import normalize_key
from ksi.text import digest
from ksi.transcripts.dialects import Json
from ksi.transcripts.transcript import Transcript

_SCORE_KEYS = ("score", "reward", "resolved")
_LESSON_KEYS = ("lessons", "lesson_ids")
_NESTED_KEYS = ("metadata", "extra")
_VERDICTS = {
    **dict.fromkeys(("pass", "passed", "correct", "true", "yes"), 1.0),
    **dict.fromkeys(("fail", "failed", "incorrect", "false", "no"), 0.0),
}


@dataclass(frozen=True)
class NamedScore:
    """One of the scores that a log may keep for an attempt. Its `value` may be a word."""

    name: str
    value: Any
    comment: str = ""

    @property
    def number(self) -> float | None:
        try:
            return parse_score(_VERDICTS.get(str(self.value).lower(), self.value))
        except InputError:
            return None


@dataclass(frozen=True)
class LoggedAttempt:
    """A transcript from a user's logs, with its outcome and the lessons that it was served.

    A reader that finds named `scores` leaves the choice among them to `scored_by`.
    """

    transcript: Transcript
    score: float | None = None
    feedback: str = ""
    lesson_ids: tuple[str, ...] = ()
    scores: tuple[NamedScore, ...] = ()

    @classmethod
    def described_by(
        cls, record: Json, transcript: Transcript, score_name: str | None = None
    ) -> "LoggedAttempt":
        """The score, feedback and lessons may stand in the record, its `metadata` or `extra`."""
        if not transcript.steps:
            raise InputError("the conversation has no reply")
        fields = fields_of(record)
        for key in _NESTED_KEYS:
            if isinstance(fields.get(key), dict):
                fields = fields_of(fields[key]) | fields
        feedback = fields.get("feedback", "")
        score = parse_score(_first(fields, (normalize_key(score_name or ""), *_SCORE_KEYS)))
        return cls(
            transcript,
            score=score,
            scores=named_scores(fields.get("scores")) if score is None else (),
            feedback=feedback if isinstance(feedback, str) else json.dumps(feedback),
            lesson_ids=_lesson_ids(_first(fields, _LESSON_KEYS)),
        )

    def scored_by(self, name: str) -> "LoggedAttempt":
        """Return a copy whose score is the mean of those of that name. The others are feedback."""
        numbers = [n for it in self.scores if it.name == name and (n := it.number) is not None]
        told = [it for it in self.scores if it.comment or it.name != name]
        lines = [f"{it.name}: {it.value}. {it.comment}".strip() for it in told]
        feedback = "\n".join(filter(None, [self.feedback, *lines]))
        score = sum(numbers) / len(numbers) if numbers else self.score
        return replace(self, score=score, feedback=feedback, scores=())

    @cached_property
    def fingerprint(self) -> str:
        """The same for the same content, in whatever file it stands."""
        said = json.dumps(vars(self.transcript), sort_keys=True)
        return digest(said, self.score, self.feedback, *self.lesson_ids)


def fields_of(record: Json) -> Json:
    """The record without its nulls, and with keys spelled as `lesson_ids`."""
    return {normalize_key(key): value for key, value in record.items() if value is not None}


def named_scores(scores: Any) -> tuple[NamedScore, ...]:
    """Read a record's scores.

    Takes values by their names, or a list of objects with a `name` and a `value`.
    """
    if isinstance(scores, dict):
        return tuple(NamedScore(name, value) for name, value in scores.items())
    listed = [it for it in scores if isinstance(it, dict)] if isinstance(scores, list) else []
    return tuple(
        NamedScore(str(it.get("name")), it.get("value"), it.get("comment") or "") for it in listed
    )


def parse_score(value: Any) -> float | None:
    """A number, `true` or `false`. An empty text and NaN are how tables say that there is none."""
    if value is None or value == "":
        return None
    try:
        score = float(value)
    except (TypeError, ValueError, OverflowError):
        score = math.inf
    if math.isinf(score):
        raise InputError(f"the score must be a number such as 0.5, true or false: {value!r:.40}")
    return None if math.isnan(score) else score


def _first(fields: Json, keys: tuple[str, ...]) -> Any:
    return next((fields[key] for key in keys if key in fields), None)


def _lesson_ids(value: Any) -> tuple[str, ...]:
    """Takes a list of ids or of lessons with an `id`, or ids in one text."""
    named = value.replace(",", " ").split() if isinstance(value, str) else value
    if not isinstance(named, list):
        return ()
    ids = (each.get("id") if isinstance(each, dict) else each for each in named)
    return tuple(sorted({each for each in ids if isinstance(each, str)}))
