"""Reads chat messages into steps, and usage into charges, from JSON or from SDK objects.

OpenAI Chat, OpenAI Responses and Anthropic use different keys, so one reader takes all three.
Other libraries' messages are first rewritten as these.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import is_dataclass
from typing import Any

from ksi.errors import InputError
from ksi.text.json_values import Json, parsed
from ksi.tokens import Charge, TokenUsage
from ksi.transcripts.transcript import Transcript

_THOUGHTS = ("reasoning", "thinking", "redacted_thinking")
_INPUT_KEYS = ("arguments", "args", "input", "action", "operation")


_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "customer", "environment", "exit"), "user"),
    **dict.fromkeys(("assistant", "ai", "gpt", "chatgpt", "model", "bot", "agent"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "function_response"), "tool"),
}
_PYDANTIC_AI_ROLES = {
    "system-prompt": "system",
    "user-prompt": "user",
    "retry-feedback": "user",
    "text": "assistant",
}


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


def as_dict(value: Any) -> Json:
    """A mapping, a pydantic model or a dataclass as a dict. Anything else is a `TypeError`."""
    if hasattr(value, "model_dump"):
        return dict(value.model_dump(mode="json", exclude_none=True, warnings=False, fallback=str))
    if isinstance(value, Mapping):
        return dict(value)
    if is_dataclass(value):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    raise TypeError(value)


def cause_of(error: Exception) -> str:
    """Say why a record of the wrong shape could not be read."""
    return f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:200]


def is_message(value: Any) -> bool:
    """Whether the value is a chat message in any dialect."""
    return isinstance(value, dict) and (
        "role" in value
        or {"from", "value"} <= value.keys()
        or _langchain_fields(value).get("type") in ("human", "ai")
        or (value.get("kind") in ("request", "response") and "parts" in value)
    )


def as_chat(item: Json) -> list[Json]:
    """The item as chat messages with the four usual roles. Any other item comes back as it is."""
    if "role" not in item:
        if "parts" in item and "kind" in item:
            return list(_pydantic_ai(item))
        if "from" in item:
            return [_sharegpt(item)]
        fields = _langchain_fields(item)
        if fields.get("type") not in _ROLES:
            return [item]
        item = fields | {"role": fields["type"]}
    message = item | {"role": _role(item["role"])}
    if "content" not in item:
        message["content"] = next(filter(None, map(item.get, ("parts", "text", "message"))), None)
    if isinstance(message["content"], list):
        message["content"] = [_block(part) for part in message["content"]]
    if item.get("tool_call_ids"):
        message["tool_call_id"] = item["tool_call_ids"][0]
    message["is_error"] = item.get("status") == "error" or bool(item.get("error"))
    if isinstance(item.get("error"), dict):
        message["content"] = message["content"] or item["error"].get("message")
    return [message]


def _role(name: Any) -> str:
    if role := _ROLES.get(str(name).lower()):
        return role
    raise ValueError(f"its role is {name!r:.40}")


def _langchain_fields(item: Json) -> Json:
    """Unwraps what `dumpd` and `messages_to_dict` write."""
    wrapped = item.get("kwargs") if "lc" in item else item.get("data")
    return wrapped if isinstance(wrapped, dict) and "content" in wrapped else item


def call_block(call_id: object, name: str, arguments: object) -> Json:
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def result_block(call_id: object, content: object, is_error: bool = False) -> Json:
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, "is_error": is_error}


def _block(part: Any) -> Any:
    """A part of a message's content, as Anthropic would write it."""
    if not isinstance(part, dict):
        return part
    kind = part.get("type")
    if kind in ("tool_call", "tool-call", "function_call"):
        call_id = part.get("call_id") or part.get("id") or part.get("toolCallId")
        arguments = next(filter(None, map(part.get, ("arguments", "args", "input"))), None)
        return call_block(call_id, part.get("name") or part["toolName"], arguments)
    if kind in ("tool_call_response", "tool-result"):
        output = next((part[key] for key in ("response", "result", "output") if key in part), None)
        if isinstance(output, dict) and output.keys() == {"type", "value"}:
            output = output["value"]
        return result_block(part.get("id") or part.get("toolCallId"), output)
    if kind == "text" and "text" not in part:
        return {"type": "text", "text": part["content"]}
    return part if kind else _gemini_block(part)


def _gemini_block(part: Json) -> Json:
    if call := part.get("functionCall") or part.get("function_call"):
        return call_block(call.get("id") or call["name"], call["name"], call.get("args"))
    if result := part.get("functionResponse") or part.get("function_response"):
        return result_block(result.get("id") or result["name"], result.get("response"))
    if part.keys() <= {"text", "thought", "thoughtSignature", "thought_signature"}:
        return {"type": "thinking" if part.get("thought") else "text", "text": part.get("text")}
    return part


def _sharegpt(turn: Json) -> Json:
    if turn["from"] != "function_call":
        return {"role": _role(turn["from"]), "content": turn["value"]}
    calls = json.loads(turn["value"]) if isinstance(turn["value"], str) else turn["value"]
    listed = calls if isinstance(calls, list) else [calls]
    blocks = [call_block(None, each["name"], each.get("arguments")) for each in listed]
    return {"role": "assistant", "content": blocks}


def _pydantic_ai(message: Json) -> Iterator[Json]:
    """Parts that hold neither words nor a tool's call or result, such as thoughts, are left out."""
    for part in map(as_dict, message["parts"]):
        kind, call_id = part["part_kind"], part.get("tool_call_id")
        if kind.endswith("tool-call"):
            yield {
                "role": "assistant",
                "content": [call_block(call_id, part["tool_name"], part["args"])],
            }
        elif kind.endswith("tool-return") or kind == "retry-prompt":
            failed = kind == "retry-prompt" or part.get("outcome", "success") != "success"
            yield {"role": "user", "content": [result_block(call_id, part["content"], failed)]}
        elif kind in _PYDANTIC_AI_ROLES:
            yield {"role": _PYDANTIC_AI_ROLES[kind], "content": part["content"]}
