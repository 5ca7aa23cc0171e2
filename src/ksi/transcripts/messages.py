"""Reads OpenAI Chat, OpenAI Responses and Anthropic messages into steps, and usage into charges.

The three formats use different keys, so one reader takes them all, as JSON or as SDK objects.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ksi.errors import InputError
from ksi.tokens import Charge, TokenUsage
from ksi.transcripts.transcript import Transcript

Json = dict[str, Any]

_SYSTEM_ROLES = ("system", "developer")
_THOUGHTS = ("reasoning", "thinking", "redacted_thinking")
_INPUT_KEYS = ("arguments", "input", "action", "operation")


def read_messages(messages: Iterable[object]) -> Transcript:
    """A whole response may stand in the list, in place of the messages that it holds."""
    if isinstance(messages, str | Mapping) or not isinstance(messages, Iterable):
        raise InputError(f"messages must be a list of chat messages: got {messages!r:.80}")
    reader = _Reader()
    for number, message in enumerate(messages, 1):
        try:
            reader.read(_as_dict(message))
        except (AttributeError, LookupError, TypeError) as error:
            raise InputError(
                f"message {number} is not a chat message of OpenAI or Anthropic: {message!r:.120}"
            ) from error
    return reader.transcript


def are_messages(entries: list[Any]) -> bool:
    """Whether a list reads as a conversation, and not as steps or a runtime's own records."""
    try:
        keys = {key for each in entries for key in _as_dict(each)}
        return "role" in keys and "tool_name" not in keys and bool(read_messages(entries).steps)
    except (InputError, TypeError):
        return False


def read_usage(reported: object) -> list[Charge]:
    """One charge for each call. Takes a usage, a whole response, or a list of either.

    Only a whole response names its model.
    """
    calls = reported if isinstance(reported, list | tuple) else [reported]
    try:
        return [_charge(call) for call in calls if call is not None]
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            "usage must be a TokenUsage, a response of OpenAI or Anthropic, its `usage`, "
            f"or a list of these: got {reported!r:.120}"
        ) from error


class _Reader:
    def __init__(self) -> None:
        self.transcript = Transcript()
        self._calls: dict[object, Json] = {}

    def read(self, item: Json) -> None:
        kind = item.get("type") or ""
        if item.get("role") in ("tool", "function"):
            self._result(item.get("tool_call_id"), item.get("content"))
        elif "role" in item:
            self._message(item)
        elif "choices" in item:
            self.read(_as_dict(_as_dict(item["choices"][0])["message"]))
        elif kind.endswith("_call"):
            self._call(item.get("call_id"), item.get("name") or kind.removesuffix("_call"), item)
        elif kind.endswith("_call_output"):
            self._result(item.get("call_id"), item.get("output"))
        elif not kind:
            for each in item["output"]:
                self.read(_as_dict(each))

    def _message(self, message: Json) -> None:
        words = []
        blocks = list(_blocks(message.get("content") or message.get("refusal")))
        for block in blocks:
            if block["type"].endswith("tool_result"):
                failed = bool(block.get("is_error"))
                self._result(block.get("tool_use_id"), block.get("content"), failed)
            elif not block["type"].endswith("tool_use"):
                words.append(block)
        if text := _text(words):
            self._say(message["role"], text)
        for block in blocks:
            if block["type"].endswith("tool_use"):
                self._call(block.get("id"), block["name"], block)
        for call in map(_as_dict, message.get("tool_calls") or ()):
            details = _as_dict(call.get("function") or call["custom"])
            self._call(call.get("id"), details["name"], details)

    def _say(self, role: str, text: str) -> None:
        transcript = self.transcript
        if role == "assistant":
            transcript.add_message(text)
        elif role in _SYSTEM_ROLES:
            transcript.system.append(text)
        elif transcript.steps:
            transcript.add_user_message(text)
        else:
            transcript.prompt.append(text)

    def _call(self, call_id: object, name: str, details: Json) -> None:
        written: Any = next((details[key] for key in _INPUT_KEYS if details.get(key)), {})
        self._calls[call_id] = self.transcript.add_tool_call(name, _arguments(written))

    def _result(self, call_id: object, content: object, is_error: bool = False) -> None:
        """A result whose call is not in the list is kept as something that the model was told."""
        text = _text(_blocks(content))
        if step := self._calls.pop(call_id, None):
            step.update(tool_output=text, is_error=is_error)
        elif text:
            self._say("user", text)


def _as_dict(value: Any) -> Json:
    if hasattr(value, "model_dump"):
        return dict(value.model_dump(mode="json", exclude_none=True, warnings=False))
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(value)


def _blocks(content: Any) -> Iterator[Json]:
    """Content is text or a list of typed blocks. Other data, as a tool may return, becomes text."""
    for each in content if isinstance(content, list) else [content]:
        part = _as_dict(each) if hasattr(each, "model_dump") else each
        if isinstance(part, Mapping) and isinstance(part.get("type"), str):
            yield dict(part)
        elif part is not None:
            text = part if isinstance(part, str) else json.dumps(part, default=str)
            yield {"type": "text", "text": text}


def _text(blocks: Iterable[Json]) -> str:
    """Images and files are named, not kept. The model's private reasoning is left out."""
    parts = (
        block.get("text", block.get("refusal", f"[{block['type']}]"))
        for block in blocks
        if block["type"] not in _THOUGHTS
    )
    return "\n".join(filter(None, parts)).strip()


def _arguments(written: Any) -> Json:
    """A model may write malformed JSON, and a custom tool takes free text."""
    try:
        parsed = json.loads(written, parse_constant=str) if isinstance(written, str) else written
    except (ValueError, RecursionError):
        parsed = written
    return dict(parsed) if isinstance(parsed, Mapping) else {"input": written}


def _charge(call: object) -> Charge:
    if isinstance(call, Charge):
        return call
    if isinstance(call, TokenUsage):
        return Charge(call)
    reported = _as_dict(call)
    if "usage" not in reported:
        return Charge(_tokens(reported))
    provider = "anthropic" if reported.get("type") == "message" else "openai"
    model = f"{provider}/{reported['model']}" if reported.get("model") else ""
    return Charge(_tokens(_as_dict(reported["usage"])), model)


def _tokens(usage: Json) -> TokenUsage:
    """OpenAI counts cached tokens inside the input, and Anthropic beside it."""
    chat = "prompt_tokens" in usage
    input_key = "prompt_tokens" if chat else "input_tokens"
    given = int(usage[input_key] or 0)
    output = int(usage.get("completion_tokens" if chat else "output_tokens") or 0)
    written = int(usage.get("cache_creation_input_tokens") or 0)
    read = int(usage.get("cache_read_input_tokens") or 0)
    details = _as_dict(usage.get(f"{input_key}_details") or {})
    if chat or details:
        written = int(details.get("cache_write_tokens") or written)
        read = int(details.get("cached_tokens") or read)
        given = max(given - written - read, 0)
    return TokenUsage(given, output, written, read)
