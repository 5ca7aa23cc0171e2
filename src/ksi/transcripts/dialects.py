"""Rewrites other libraries' messages as OpenAI's chat messages.

They are those of LangChain, Pydantic AI, OpenTelemetry, Gemini, ShareGPT, Inspect and the AI SDK.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from typing import Any

Json = dict[str, Any]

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
