"""The formats in which a conversation spans many records: Claude Code, Codex and bare messages."""

import json
import re
from dataclasses import dataclass
from typing import Any

from ksi.text import digest
from ksi.text.json_values import Json
from ksi.transcripts.messages import is_message, read_messages
from ksi.transcripts.records import LoggedAttempt

# A long session is cut at the user's next message, or without one if the agent goes on and on.
_USUAL_MESSAGES, _MOST_MESSAGES = 60, 300
_CLAUDE_CODE_KEYS = ("sessionId", "session_id", "leafUuid", "messageId")
_NOT_THE_CONVERSATION = ("isMeta", "isSidechain", "isCompactSummary", "isApiErrorMessage")
_ADDED_TAGS = (
    "system-reminder|local-command-stdout|local-command-caveat|command-name|command-message"
    "|environment_context|user_instructions|turn_aborted"
)
# A user may mention these, so they count only at the start of a text.
_OPENING_TAGS = (
    "task-notification|local-command-stderr|user-prompt-submit-hook|ide_opened_file|ide_selection"
    "|skill|subagent_notification|recommended_plugins|hook_prompt"
)
_ADDED_BY_THE_CLIENT = re.compile(
    rf"<({_ADDED_TAGS})>.*?(?:</\1>|\Z)|\A# AGENTS\.md instructions.*"
    rf"|\A(?:\s*<({_OPENING_TAGS})\b[^>]*>.*?</\2>)+",
    re.DOTALL,
)
_FAILED_COMMAND = re.compile(
    r'(?:^Process exited with code |^Exit code: |"exit_code": ?)-?[1-9]', re.M
)
_HEADER_CHARS, _DIGEST_CHARS = 200, 16


@dataclass(frozen=True)
class Entry:
    """One record of a log. Most records hold no `message`, and some name no `session`."""

    session: object = None
    message: Json | None = None


def entry_in(record: Any, *, in_a_log: bool) -> Entry | None:
    """Read one record of a session's log.

    None if the record is of no such format. A log may hold types that only its client knows.
    """
    if is_message(record):
        return Entry(message=record)
    if not (isinstance(record, dict) and "type" in record):
        return None
    if isinstance(record.get("payload"), dict):
        return _codex(record["type"], record["payload"])
    if any(key in record for key in _CLAUDE_CODE_KEYS):
        return _claude_code(record)
    return Entry() if in_a_log else None


def _claude_code(record: Json) -> Entry:
    """A subagent's records are left out, since its report is a result in the main conversation."""
    is_aside = any(record.get(key) for key in (*_NOT_THE_CONVERSATION, "parent_tool_use_id"))
    message, attachment = record.get("message"), record.get("attachment")
    if isinstance(attachment, dict) and attachment.get("type") == "queued_command":
        # What the user typed while the agent was at work.
        message = {"role": "user", "content": attachment.get("prompt")}
        is_aside = is_aside or not _is_typed_by_the_user(attachment)
    elif record["type"] not in ("user", "assistant"):
        return Entry()
    if is_aside or not _is_typed_by_the_user(record):
        return Entry()
    return Entry(record.get("sessionId") or record.get("session_id"), _without_additions(message))


def _is_typed_by_the_user(record: Json) -> bool:
    """False if the record says that it comes from a background task or another agent."""
    origin = record.get("origin")
    kind = origin.get("kind", "human") if isinstance(origin, dict) else "human"
    mode = record.get("commandMode", "prompt")
    return kind == "human" and mode == "prompt" and not record.get("isMeta")


def _codex(kind: object, payload: Json) -> Entry:
    if kind == "session_meta":
        return Entry(payload.get("id"))
    if kind != "response_item" or payload.get("role") in ("system", "developer"):
        return Entry()
    return Entry(message=_without_additions(payload))


def _without_additions(message: Any) -> Any:
    """The clients put their own notes into the user's messages."""
    if not is_message(message) or message.get("role") != "user":
        return message

    def cleaned(part: Any) -> Any:
        if isinstance(part, list):
            return [cleaned(each) for each in part]
        if isinstance(part, dict):
            return part | {key: cleaned(part[key]) for key in ("text", "content") if key in part}
        return _ADDED_BY_THE_CLIENT.sub("", part) if isinstance(part, str) else part

    return cleaned(message)


class Session:
    """Gathers a log's messages, and gives them out in parts of a bounded length.

    A part does not change when the log grows, except for the last. A fork's log starts with a copy
    of another, which is left out: `first_read_in` names the log in which each history was first
    read, by the history's digest.
    """

    def __init__(self, name: str, first_read_in: dict[str, str]) -> None:
        self.has_begun = False
        self._name = name
        self._first_read_in = first_read_in
        self._history = ""
        self._has_own_messages = False
        self._session: object = None
        self._messages: list[Json] = []
        self._prompt: list[str] = []
        self._task: list[Json] | None = None

    def add(self, entry: Entry) -> LoggedAttempt | None:
        """The part that ends before this entry, if one does. A damaged one raises `InputError`."""
        ended, self.has_begun = None, True
        alone = None if entry.message is None else read_messages([entry.message])
        # A fork of Codex names its own session first, and then the one that it copies.
        is_renamed = entry.message is None and self._session is not None and not self._history
        if entry.session not in (None, self._session) and not is_renamed:
            ended = self.end_part()
            self._session, self._prompt, self._history = entry.session, [], ""
            self._task = None
        elif alone and self._is_full(entry.message or {}, has_words=bool(alone.prompt)):
            ended = self.end_part()
        if entry.message is None:
            return ended
        if not self._is_copied(entry.message):
            self._has_own_messages = True
        elif self._task is not None:
            # The task and the latest message stay, as the context of what the fork adds.
            self._messages = list(self._task)
        if self._task is None and alone and alone.steps:
            self._task = list(self._messages)
        self._messages.append(entry.message)
        return ended

    def _is_copied(self, message: Json) -> bool:
        if self._session is None:
            return False
        self._history = digest(self._history, json.dumps(message, sort_keys=True))[:_DIGEST_CHARS]
        this_log = digest(str(self._session), self._name)[:_DIGEST_CHARS]
        return self._first_read_in.setdefault(self._history, this_log) != this_log

    def end_part(self) -> LoggedAttempt | None:
        conversation, self._messages = read_messages(self._messages), []
        conversation.prompt = self._prompt = conversation.prompt or self._prompt
        for step in conversation.steps:
            # Codex says only in the text that a command failed.
            if _FAILED_COMMAND.search(step.get("tool_output", "")[:_HEADER_CHARS]):
                step["is_error"] = True
        is_new, self._has_own_messages = self._has_own_messages, False
        return LoggedAttempt(conversation) if conversation.steps and is_new else None

    def _is_full(self, message: Json, *, has_words: bool) -> bool:
        if _is_result(message):
            return False
        return len(self._messages) >= (_USUAL_MESSAGES if has_words else _MOST_MESSAGES)


def _is_result(message: Json) -> bool:
    content = message.get("content")
    blocks = (
        [each for each in content if isinstance(each, dict)] if isinstance(content, list) else []
    )
    kinds = [str(each.get("type")) for each in (message, *blocks)]
    is_typed_so = any(kind.endswith(("tool_result", "_call_output")) for kind in kinds)
    return is_typed_so or message.get("role") in ("tool", "function")
