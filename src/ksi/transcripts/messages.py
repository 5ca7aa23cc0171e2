"""Reads OpenAI Chat, OpenAI Responses and Anthropic messages into steps, and usage into charges.

The three formats use different keys, so one reader takes them all, as JSON or as SDK objects.
Other libraries' messages reach it through `dialects`.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ksi.errors import InputError
from ksi.tokens import Charge, TokenUsage
from ksi.transcripts.dialects import Json, as_chat, as_dict, cause_of, is_message
from ksi.transcripts.transcript import Transcript

_THOUGHTS = ("reasoning", "thinking", "redacted_thinking")
_INPUT_KEYS = ("arguments", "args", "input", "action", "operation")


def read_messages(messages: Iterable[object]) -> Transcript:
    """Read chat messages into a transcript.

    A whole response may stand in the list, in place of the messages that it holds.
    """
    if isinstance(messages, str | Mapping) or not isinstance(messages, Iterable):
        raise InputError(f"messages must be a list of chat messages: got {messages!r:.80}")
    reader = _Reader()
    for number, message in enumerate(messages, 1):
        try:
            for item in as_chat(as_dict(message)):
                reader.read(item)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"message {number} is not a chat message that KSI can read: {message!r:.120} "
                f"({cause_of(error)})"
            ) from error
    return reader.transcript


def are_messages(entries: list[Any]) -> bool:
    """Whether a list reads as a conversation, and not as steps or a runtime's own records."""
    try:
        items = [as_dict(each) for each in entries]
        is_chat = any(map(is_message, items)) and not any("tool_name" in each for each in items)
        return is_chat and bool(read_messages(entries).steps)
    except (InputError, TypeError):
        return False


def messages_in(value: Any, role: str) -> list[Any]:
    """A logged request or reply as messages. Text or other data becomes one message of `role`."""
    if isinstance(value, dict) and _is_api_body(value.get("body")):
        value = value["body"]  # As in the files of OpenAI's Batch API.
    if isinstance(value, dict) and isinstance(value.get("messages"), list):
        system = [{"role": "system", "content": value["system"]}] if value.get("system") else []
        return [*system, *value["messages"]]
    listed = value if isinstance(value, list) else [value]
    if any(is_message(each) or _is_response(each) for each in listed):
        return listed
    if isinstance(value, dict) and value.keys() <= {"content", "text", "tool_calls", "reasoning"}:
        return [value | {"role": role}]
    content = json.dumps(value) if isinstance(value, int | float) else value
    return [] if value is None else [{"role": role, "content": content}]


def _is_api_body(value: Any) -> bool:
    return _is_response(value) or (isinstance(value, dict) and "messages" in value)


def _is_response(value: Any) -> bool:
    """A whole response of OpenAI, or a call among the items of one."""
    return isinstance(value, dict) and (
        "call_id" in value
        or any(
            isinstance(items := value.get(key), list) and items and isinstance(items[0], dict)
            for key in ("choices", "output")
        )
    )


def parsed(value: Any) -> Any:
    """The data or text that a text holds as JSON. Any other value comes back as it is."""
    try:
        is_json = isinstance(value, str) and value.lstrip().startswith(("{", "[", '"'))
        return json.loads(value, parse_constant=str) if is_json else value
    except (ValueError, RecursionError):
        return value


def read_usage(reported: object) -> list[Charge]:
    """One charge for each call. Takes a usage, a whole response, or a list of either.

    Only a whole response names its model. The list may be a conversation of LangChain or
    Pydantic AI, whose replies carry their usage.
    """
    calls = reported if isinstance(reported, list | tuple) else [reported]
    try:
        return [charge for call in calls if call is not None for charge in _charges(call)]
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            "usage must be a TokenUsage, a response of OpenAI, Anthropic, LangChain or Pydantic "
            f"AI, its `usage`, or a list of these: got {reported!r:.120}"
        ) from error


class _Reader:
    def __init__(self) -> None:
        self.transcript = Transcript()
        self._calls: dict[object, Json] = {}

    def read(self, item: Json) -> None:
        kind = item.get("type") or ""
        if item.get("role") == "tool" and not _holds_results(item.get("content")):
            self._result(item.get("tool_call_id"), item.get("content"), bool(item.get("is_error")))
        elif "role" in item:
            self._message(item)
        elif "choices" in item:
            self.read(as_dict(as_dict(item["choices"][0])["message"]))
        elif kind.endswith("_call"):
            self._call(item.get("call_id"), item.get("name") or kind.removesuffix("_call"), item)
        elif kind.endswith("_call_output"):
            self._result(item.get("call_id"), item.get("output"))
        elif not kind:
            for each in item["output"]:
                self.read(as_dict(each))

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
        # LangChain lists a call again that is among the blocks.
        in_blocks = {block.get("id") for block in blocks if block["type"].endswith("tool_use")}
        listed = message.get("tool_calls") or filter(None, [message.get("function_call")])
        for call in map(as_dict, listed):
            details = call.get("function") or call.get("custom") or call
            details = call | {"name": details} if isinstance(details, str) else as_dict(details)
            if call.get("id") not in in_blocks:
                self._call(call.get("id"), details["name"], details)

    def _say(self, role: str, text: str) -> None:
        transcript = self.transcript
        if role == "assistant":
            transcript.add_message(text)
        elif role in ("system", "developer"):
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


def _holds_results(content: Any) -> bool:
    return any(block["type"] == "tool_result" for block in _blocks(content))


def _blocks(content: Any) -> Iterator[Json]:
    """Content is text or a list of typed blocks. Other data, as a tool may return, becomes text."""
    for each in content if isinstance(content, list) else [content]:
        part = as_dict(each) if hasattr(each, "model_dump") else each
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
    arguments = parsed(written)
    return dict(arguments) if isinstance(arguments, Mapping) else {"input": written}


def _charges(call: object) -> list[Charge]:
    if isinstance(call, Charge):
        return [call]
    if isinstance(call, TokenUsage):
        return [Charge(call)]
    reported = as_dict(call)
    if usage := reported.get("usage") or reported.get("usage_metadata"):
        return [Charge(_tokens(as_dict(usage)), _model(reported))]
    if "additional_kwargs" in reported or "parts" in reported:
        return []
    if reported and all(isinstance(each, Mapping) for each in reported.values()):
        # LangChain's callback keeps a total for each model.
        return [Charge(_tokens(each)) for each in reported.values()]
    return [Charge(_tokens(reported))]


def _model(response: Json) -> str:
    if response.get("model"):
        provider = "anthropic" if response.get("type") == "message" else "openai"
        return f"{provider}/{response['model']}"
    about = response.get("response_metadata") or response
    provider = about.get("model_provider") or about.get("provider_name") or ""
    is_known = provider in ("openai", "anthropic") and about.get("model_name")
    return f"{provider}/{about['model_name']}" if is_known else ""


def _tokens(usage: Json) -> TokenUsage:
    """Anthropic counts cached tokens beside the input, and the others inside it."""
    chat = "prompt_tokens" in usage
    input_key = "prompt_tokens" if chat else "input_tokens"
    given = int(usage[input_key] or 0)
    output = int(usage.get("completion_tokens" if chat else "output_tokens") or 0)
    details = as_dict(usage.get(f"{input_key}_details") or usage.get("input_token_details") or {})
    counts = usage | details

    def count(*keys: str) -> int:
        return int(next(filter(None, map(counts.get, keys)), 0))

    written = count("cache_write_tokens", "cache_creation_input_tokens")
    written = written or int(details.get("cache_creation") or 0)
    read = count("cached_tokens", "cache_read_tokens", "cache_read", "cache_read_input_tokens")
    if chat or details or "cache_read_tokens" in usage:
        given = max(given - written - read, 0)
    return TokenUsage(given, output, written, read)
