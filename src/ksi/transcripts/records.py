"""An attempt in a user's logs, and the formats that hold one in a single record."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ksi.errors import InputError
from ksi.files.inputs import normalize_key
from ksi.text import digest
from ksi.text.json_values import Json, map_strings
from ksi.transcripts.messages import cause_of, is_message, messages_in, read_messages
from ksi.transcripts.transcript import Transcript

_SCORE_KEYS = ("score", "reward", "resolved")
_LESSON_KEYS = ("lessons", "lesson_ids")
_NESTED_KEYS = ("metadata", "extra")
_VERDICTS = {
    **dict.fromkeys(("pass", "passed", "correct", "true", "yes"), 1.0),
    **dict.fromkeys(("fail", "failed", "incorrect", "false", "no"), 0.0),
}

_MESSAGES_KEYS = ("messages", "traj", "trajectory", "conversation", "conversations")
_REQUEST_KEYS = ("input", "inputs", "prompt", "request")
_REPLY_KEYS = ("response", "output", "outputs", "completion", "reply")
_OTHER_REPLY_KEYS = ("answer", "prediction", "generation", "result", "chosen", "rejected")
_ATIF_ROLES = {"system": "system", "user": "user", "agent": "assistant"}
_INSPECT_VALUES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}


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
        """Add the score, feedback and lessons of a record, or of its `metadata` or `extra`."""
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


def is_conversation(value: Any) -> bool:
    return isinstance(value, list) and any(map(is_message, value))


def attempt_in(record: Any, score_name: str | None = None) -> LoggedAttempt | None:
    """Read a record, or return None if it is of no such format.

    Raises `InputError` if it is of one, but is damaged or only half understood. `score_name` is a
    key that holds the score, in place of the usual ones.
    """
    if is_conversation(record):
        return LoggedAttempt.described_by({}, read_messages(record))
    if not isinstance(record, dict):
        return None
    fields = fields_of(record)
    if str(fields.get("schema_version")).startswith("ATIF"):
        name, reader = "ATIF trajectory", _atif
    elif {"trajectory", "history"} <= fields.keys() and not is_conversation(fields["trajectory"]):
        name, reader = "trajectory of SWE-agent", _swe_agent
    elif {"epoch", "target", "messages"} <= fields.keys():
        name, reader = "sample of Inspect", _inspect_sample
    else:
        return _chat(fields, score_name)
    try:
        return reader(fields)
    except (AttributeError, LookupError, TypeError) as error:
        raise InputError(f"not a valid {name}: {cause_of(error)}") from error


def _chat(fields: Json, score_name: str | None) -> LoggedAttempt | None:
    """Anthropic's requests keep the system prompt apart, and a log of requests keeps the reply."""
    reply_keys = [key for key in _REPLY_KEYS if fields.get(key, "") not in ("", [], {})]
    asked = [key for key in (*_MESSAGES_KEYS, *_REQUEST_KEYS) if is_conversation(fields.get(key))]
    asked += [key for key in (*_REQUEST_KEYS, "instruction") if reply_keys and fields.get(key)]
    asked += ["history"] if is_conversation(fields.get("history")) else []
    if not asked:
        return None
    system = [{"role": "system", "content": fields["system"]}] if "system" in fields else []
    # A request may have its conversation so far, or an instruction, beside it.
    beside = [key for key in ("history", "instruction") if key in asked[1:]]
    keys = [*beside, asked[0]] if asked[0] not in _MESSAGES_KEYS else asked[:1]
    messages = [*system, *(each for key in keys for each in messages_in(fields[key], "user"))]
    transcript = read_messages(messages)
    replies = [messages_in(fields[key], "assistant") for key in reply_keys]
    answers = {read_messages(each).answer for each in replies}
    if len(answers) > 1:
        raise InputError(f"the reply could be in {' or '.join(map(repr, reply_keys))}")
    is_answered = bool(transcript.steps) and transcript.steps[-1]["type"] != "user_message"
    if replies and not (is_answered and transcript.answer and answers == {transcript.answer}):
        repeats_the_request = replies[0][: len(messages)] == messages
        transcript = read_messages(replies[0] if repeats_the_request else messages + replies[0])
    elif not is_answered:
        _check_no_reply_is_lost(fields, asked[0])
    return LoggedAttempt.described_by(fields, transcript, score_name)


def _check_no_reply_is_lost(fields: Json, messages_key: str) -> None:
    """A score must not be blamed on an earlier turn. A whole chat may end with the user's words."""
    unread = [key for key in _OTHER_REPLY_KEYS if key in fields]
    if unread or messages_key in _REQUEST_KEYS or fields.keys() & _REPLY_KEYS:
        found = f"; if {unread[0]!r} is the model's reply, name it 'output'" if unread else ""
        raise InputError(f"{messages_key!r} ends with the user's message, and has no reply{found}")


def _atif(record: Json) -> LoggedAttempt:
    steps = [step for step in record["steps"] if not step.get("is_copied_context")]
    messages = [message for step in steps for message in _atif_messages(step)]
    totals = (record.get("final_metrics") or {}).get("extra") or {}
    return LoggedAttempt.described_by(totals | record, read_messages(messages))


def _atif_messages(step: Json) -> Iterator[Json]:
    """A result that names no call, as a terminal's screen does, belongs to the step's last call."""
    calls = [
        {
            "id": call["tool_call_id"],
            "function": {"name": call["function_name"], "arguments": call.get("arguments")},
        }
        for call in step.get("tool_calls") or ()
    ]
    yield {"role": _ATIF_ROLES[step["source"]], "content": step.get("message"), "tool_calls": calls}
    last_call = calls[-1]["id"] if calls else None
    for result in (step.get("observation") or {}).get("results") or ():
        call_id = result.get("source_call_id") or last_call
        yield {"role": "tool", "tool_call_id": call_id, "content": result.get("content")}


def _swe_agent(record: Json) -> LoggedAttempt:
    """The task comes from `history`, without its demonstration, and the steps from `trajectory`."""
    opening = []
    for message in (each for each in record["history"] if not each.get("is_demo")):
        if message["role"] == "assistant":
            break
        opening.append(message)
    transcript = read_messages(opening)
    for step in record["trajectory"]:
        if thought := (step.get("thought") or "").strip():
            transcript.add_message(thought)
        if action := (step["action"] or "").strip():
            transcript.add_tool_call("bash", {"command": action}, step["observation"] or "")
    return LoggedAttempt.described_by((record.get("info") or {}) | record, transcript)


def _inspect_sample(record: Json) -> LoggedAttempt:
    messages = _with_attachments(record["messages"], record.get("attachments", {}))
    scores: list[NamedScore] = []
    for scorer, score in record.get("scores", {}).items():
        value = score["value"]
        values = value if isinstance(value, dict) else {"": value}
        # Most of Inspect's scorers only repeat the reply as their explanation.
        reasons = score.get("explanation") or ""
        comment = "" if reasons.strip() == read_messages(messages).answer else reasons
        named = {f"{scorer}.{key}".rstrip("."): it for key, it in values.items()}
        numbers = {name: _INSPECT_VALUES.get(str(it), it) for name, it in named.items()}
        scores += [replace(each, comment=comment) for each in named_scores(numbers)]
    targets = record["target"] if isinstance(record["target"], list) else [record["target"]]
    feedback = f"The target is: {', '.join(map(str, targets))}" if any(targets) else ""
    logged = LoggedAttempt.described_by({"feedback": feedback}, read_messages(messages))
    return replace(logged, scores=tuple(scores))


def _with_attachments(value: Any, attachments: Json) -> Any:
    """Inspect keeps long texts apart, and refers to them by their hashes."""
    by_reference = {f"attachment://{name}": text for name, text in attachments.items()}
    return map_strings(value, lambda text: by_reference.get(text, text))
