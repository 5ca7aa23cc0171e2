"""The formats in which one JSON record holds a whole conversation: chat messages, and ATIF."""

from collections.abc import Iterator
from typing import Any

from ksi.errors import InputError
from ksi.transcripts.logged import LoggedAttempt, fields_of
from ksi.transcripts.messages import Json, read_messages

_MESSAGES_KEYS = ("messages", "traj", "trajectory", "conversation", "input")
_ATIF_ROLES = {"system": "system", "user": "user", "agent": "assistant"}


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and "role" in value


def is_conversation(value: Any) -> bool:
    return isinstance(value, list) and any(map(is_message, value))


def transcript_in(record: Any) -> LoggedAttempt | None:
    """None if the record is of no such format. Raises `InputError` if it is, but is damaged."""
    if is_conversation(record):
        return LoggedAttempt.described_by({}, read_messages(record))
    if not isinstance(record, dict):
        return None
    fields = fields_of(record)
    if str(fields.get("schema_version")).startswith("ATIF"):
        return _atif(fields)
    messages = next((fields[k] for k in _MESSAGES_KEYS if is_conversation(fields.get(k))), None)
    if messages is None:
        return None
    # Anthropic's requests keep the system prompt apart, and a log of requests keeps the reply so.
    system = [{"role": "system", "content": fields["system"]}] if "system" in fields else []
    reply = fields.get("response", [])
    if isinstance(reply, str):
        reply = {"role": "assistant", "content": reply}
    replies = reply if isinstance(reply, list) else [reply]
    return LoggedAttempt.described_by(fields, read_messages([*system, *messages, *replies]))


def _atif(trajectory: Json) -> LoggedAttempt:
    try:
        steps = [step for step in trajectory["steps"] if not step.get("is_copied_context")]
        messages = [message for step in steps for message in _atif_messages(step)]
        totals = (trajectory.get("final_metrics") or {}).get("extra") or {}
        described = totals | trajectory
    except (AttributeError, LookupError, TypeError) as error:
        raise InputError(f"not a valid ATIF trajectory: {error!r}") from error
    return LoggedAttempt.described_by(described, read_messages(messages))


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
