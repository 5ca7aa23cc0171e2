"""One attempt in a user's logs: its transcript, and what its record says about it."""

import json
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ksi.errors import InputError
from ksi.files.inputs import normalize_key
from ksi.text import digest
from ksi.transcripts.messages import Json
from ksi.transcripts.transcript import Transcript

_SCORE_KEYS = ("score", "reward")
_LESSON_KEYS = ("lessons", "lesson_ids")
_NESTED_KEYS = ("metadata", "extra")


@dataclass(frozen=True)
class LoggedAttempt:
    """A transcript from a user's logs, with its outcome and the lessons that it was served."""

    transcript: Transcript
    score: float | None = None
    feedback: str = ""
    lesson_ids: tuple[str, ...] = ()

    @classmethod
    def described_by(cls, record: Json, transcript: Transcript) -> "LoggedAttempt":
        """The score, feedback and lessons may stand in the record, its `metadata` or `extra`."""
        if not transcript.steps:
            raise InputError("the conversation has no reply")
        fields = fields_of(record)
        for key in _NESTED_KEYS:
            if isinstance(fields.get(key), dict):
                fields = fields_of(fields[key]) | fields
        feedback = fields.get("feedback", "")
        return cls(
            transcript,
            score=parse_score(_first(fields, _SCORE_KEYS)),
            feedback=feedback if isinstance(feedback, str) else json.dumps(feedback),
            lesson_ids=_lesson_ids(_first(fields, _LESSON_KEYS)),
        )

    @cached_property
    def fingerprint(self) -> str:
        """The same for the same content, in whatever file it stands."""
        said = json.dumps(vars(self.transcript), sort_keys=True)
        return digest(said, self.score, self.feedback, *self.lesson_ids)


def fields_of(record: Json) -> Json:
    """The record without its nulls, and with keys spelled as `lesson_ids`."""
    return {normalize_key(key): value for key, value in record.items() if value is not None}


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
