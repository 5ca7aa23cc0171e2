"""Puts a streamed response together again, in the shape that it would have had unstreamed."""

from abc import ABC, abstractmethod
from typing import Any

from ksi.llm.hosts import ApiProtocol
from ksi.text.json_values import Json, json_object


class StreamReader(ABC):
    """Gathers a stream's events. An event of the wrong shape may raise what indexing it raises."""

    def __init__(self) -> None:
        self.finished = False
        """Whether the whole reply has arrived. Its usage may come later still."""
        self.error: Json | None = None

    def feed(self, event: Json) -> None:
        if event.get("error") or event.get("type") == "error":
            self.error = {"error": event.get("error") or event}
        self._read(event)

    def end(self) -> None:  # noqa: B027 (only one protocol has such a marker)
        """The server sent `[DONE]`."""

    @abstractmethod
    def _read(self, event: Json) -> None: ...

    @abstractmethod
    def response(self) -> Json:
        """What has arrived so far."""


class _Pieces(list[str]):
    """A text that is still arriving. Joining it once keeps a long reply's cost linear."""


def _extend(target: Json, key: str, text: str) -> None:
    pieces = target.get(key)
    if not isinstance(pieces, _Pieces):
        pieces = target[key] = _Pieces([pieces or ""])
    pieces.append(text if isinstance(text, str) else "")


def _joined(value: Any) -> Any:
    if isinstance(value, _Pieces):
        return "".join(value)
    if isinstance(value, dict):
        return {key: _joined(item) for key, item in value.items()}
    return [_joined(item) for item in value] if isinstance(value, list) else value


def _stated(values: Json) -> Json:
    return {key: value for key, value in values.items() if value is not None}


class MessagesReader(StreamReader):
    def __init__(self) -> None:
        super().__init__()
        self._message: Json = {}
        self._usage: Json = {}
        self._blocks: dict[int, Json] = {}

    def _read(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                block = self._blocks[event["index"]]
                for key in ("text", "thinking", "signature", "partial_json"):
                    if key in event["delta"]:
                        _extend(block, key, event["delta"][key])
            case "content_block_start":
                self._blocks[event["index"]] = dict(event["content_block"])
            case "message_start":
                self._message = dict(event["message"])
                self._usage = dict(self._message.get("usage") or {})
            case "message_delta":
                self._message |= event["delta"]
                self._usage |= _stated(event.get("usage") or {})
                self.finished = bool(self._message.get("stop_reason"))
            case "message_stop":
                self.finished = True

    def response(self) -> Json:
        blocks = _joined(list(self._blocks.values()))
        for block in blocks:
            if written := block.pop("partial_json", ""):
                block["input"] = json_object(written)
        return {**self._message, "content": blocks, "usage": self._usage}


class ResponsesReader(StreamReader):
    def __init__(self) -> None:
        super().__init__()
        self._final: Json = {}
        self._items: list[Json] = []
        self._unfinished: Json = {"type": "unfinished"}

    def _read(self, event: Json) -> None:
        match event.get("type"):
            case "response.output_item.done":
                self._items.append(event["item"])
                self._unfinished.pop("text", None)
            case "response.completed" | "response.incomplete" | "response.failed":
                self._final = dict(event["response"])
                self.finished = True
                if self._final.get("error"):
                    self.error = {"error": self._final["error"]}
            case _ if "delta" in event:
                _extend(self._unfinished, "text", event["delta"])

    def response(self) -> Json:
        # Some gateways leave the last event's output empty.
        items = self._items if self.finished else [*self._items, _joined(self._unfinished)]
        return {**self._final, "output": self._final.get("output") or items}


class ChatReader(StreamReader):
    def __init__(self) -> None:
        super().__init__()
        self._response: Json = {}
        self._message: Json = {"role": "assistant", "content": None}
        self._finish_reason: str | None = None
        self._calls: list[Json] = []
        self._call_at: dict[Any, Json] = {}

    def end(self) -> None:
        self.finished = True

    def _read(self, event: Json) -> None:
        # Groq and Moonshot have places of their own for the usage.
        for holder in (event.get("x_groq") or {}, *(event.get("choices") or ()), event):
            if holder.get("usage"):
                self._response["usage"] = holder["usage"]
        self._response |= {key: event[key] for key in ("model", "service_tier") if event.get(key)}
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue
            self._read_delta(choice.get("delta") or {})
            if choice.get("error"):
                self.error = {"error": choice["error"]}
            if choice.get("finish_reason"):
                self._finish_reason, self.finished = choice["finish_reason"], True

    def _read_delta(self, delta: Json) -> None:
        for key, value in delta.items():
            if not value or key == "role":
                continue
            if key == "tool_calls":
                for part in value:
                    self._read_call(part)
            elif key == "reasoning_details":
                for part in value:
                    self._read_reasoning(part)
            elif key == "content":
                _extend(self._message, key, text_of(value))
            elif isinstance(value, str):
                _extend(self._message, key, value)
            else:
                self._message[key] = value

    def _read_call(self, part: Json) -> None:
        call, function = self._call_at.get(part.get("index")), part.get("function") or {}
        if call is None or _starts_another(call, part):
            call = self._call_at[part.get("index")] = {"type": "function", "function": {}}
            self._calls.append(call)
        for key in ("id", "extra_content"):
            if part.get(key):
                call.setdefault(key, part[key])
        if function.get("name"):
            call["function"]["name"] = function["name"]
        if isinstance(arguments := function.get("arguments"), str):
            _extend(call["function"], "arguments", arguments)
        elif arguments:
            call["function"]["arguments"] = arguments

    def _read_reasoning(self, part: Json) -> None:
        """OpenRouter streams a block in fragments, and wants it back whole, with its signature."""
        blocks = self._message.setdefault("reasoning_details", [])
        last = blocks[-1] if blocks else {}
        same = all(last.get(key) == part.get(key) for key in ("type", "index"))
        if not blocks or not same or "data" in part or last.get("signature"):
            blocks.append(dict(part))
            return
        for key, value in _stated(part).items():
            if key in ("text", "summary"):
                _extend(last, key, value)
            elif value:
                last[key] = value

    def response(self) -> Json:
        message = _joined(self._message | ({"tool_calls": self._calls} if self._calls else {}))
        choice = {"index": 0, "message": message, "finish_reason": self._finish_reason}
        return {**self._response, "choices": [choice]}


def _starts_another(call: Json, part: Json) -> bool:
    """Gemini gives its calls no index, and some servers give all of them the same one."""
    if not (part.get("function") or {}).get("name") or "name" not in call["function"]:
        return False
    if part.get("id"):
        return bool(part["id"] != call.get("id"))
    arguments = _joined(call["function"].get("arguments", ""))
    return not isinstance(arguments, str) or bool(json_object(arguments))


def text_of(content: Any) -> str:
    """The text of a chat message, which Mistral sends as a list with its thinking."""
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part.get("type", "text") == "text")
    return content or ""


READERS: dict[ApiProtocol, type[StreamReader]] = {
    "messages": MessagesReader,
    "responses": ResponsesReader,
    "chat": ChatReader,
}
