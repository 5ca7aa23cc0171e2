"""Passes a provider's reply, or an error, on to the agent. Neither may carry a key."""

import json
import re
from typing import Any

from ksi.llm.json_values import json_object
from ksi.llm.proxy.server import Response
from ksi.text.redaction import redact

_EVENT_END = re.compile(rb"\r?\n\r?\n")
_ERROR_EVENTS = ("error", "response.failed")


class Relay:
    """A stream goes on event by event, as it arrives. Any other reply goes on once it is whole."""

    def __init__(self, response: Response, *, streams: bool, wants_usage: bool) -> None:
        self._response = response
        self._streams = streams
        self._wants_usage = wants_usage
        self._pending = b""
        self._events: list[str] = []

    @property
    def has_begun(self) -> bool:
        """From then on the call cannot be tried again without the agent's knowledge."""
        return self._response.started

    def restart(self) -> None:
        self._pending = b""

    def feed(self, chunk: bytes) -> None:
        self._pending += chunk
        if self._streams:
            *events, self._pending = _EVENT_END.split(self._pending)
            if text := "".join(f"{_text(it)}\n\n" for it in events if self._passes(it)):
                self._events.append(text)
                self.send(text)

    def whole(self) -> tuple[str, str]:
        """All of the reply, and the end of it that has not been sent yet."""
        rest = _text(self._pending)
        return "".join([*self._events, rest]), rest

    def send(self, text: str) -> None:
        if not self.has_begun:
            self._response.start(200, "text/event-stream" if self._streams else "application/json")
        self._response.write(text.encode())

    def fail(self, protocol: str, status: int, body: dict[str, Any]) -> None:
        """Inside a stream, an error has to be an event."""
        if not self.has_begun:
            send_error(self._response, status, body)
        elif protocol == "responses":
            failed = {"type": "response.failed", "response": {"error": body.get("error")}}
            self.send(f"event: response.failed\ndata: {json.dumps(body | failed)}\n\n")
        else:
            self.send(f"event: error\ndata: {json.dumps(body)}\n\n")

    def _passes(self, event: bytes) -> bool:
        """Errors go through `fail`. A last chunk that holds only usage can break a client."""
        if b'"error"' not in event and (self._wants_usage or b'"usage"' not in event):
            return True
        data = json_object(event.partition(b"data:")[2])
        is_error = data.get("error") or data.get("type") in _ERROR_EVENTS
        return not is_error and (self._wants_usage or data.get("choices") != [])


def error_body(message: str, kind: str = "invalid_request_error") -> dict[str, Any]:
    """The clients of all three protocols can read it."""
    return {"type": "error", "error": {"type": kind, "code": kind, "message": message}}


def send_error(response: Response, status: int, body: dict[str, Any]) -> None:
    response.start(status, "application/json")
    response.write(redact(json.dumps(body)).encode())


def _text(data: bytes) -> str:
    return redact(data.decode(errors="replace"))
