"""HTTP to one provider, through its official SDK."""

import importlib
import json
import os
import threading
from typing import Any

from ksi.llm.faults import Fault
from ksi.redaction import redact, redact_bytes, without_credentials
from ksi.text import describe

Json = dict[str, Any]

_CONNECT_TIMEOUT_SEC = 5.0
_LOOKUP_TIMEOUT_SEC = 5.0
# Threads that import the two SDKs at once can deadlock on the modules that they share.
_setup = threading.Lock()


class Endpoint:
    """One SDK client for all threads, with the SDK's own retries off.

    Bodies are plain JSON both ways. The SDKs' typed methods walk the whole conversation on each
    request, and their reply classes hide what a malformed reply lacks.
    """

    def __init__(self, sdk: str, base_url: str, key: str, *, third_party: bool = False) -> None:
        self.base_url = base_url.rstrip("/")
        self._sdk_name = sdk
        self._key = key
        self._third_party = third_party
        self._client: Any = None
        self._sdk: Any = None

    def send(self, method: str, path: str, body: Json | None, timeout: float) -> Json | Fault:
        """Make one request. A 200 that is not a JSON object comes back as an empty one."""
        self._connect()
        limit = self._sdk.Timeout(timeout, connect=min(timeout, _CONNECT_TIMEOUT_SEC))
        arguments: Json = {"cast_to": bytes, "options": {"timeout": limit}}
        if body is not None:
            arguments["content"] = json.dumps(body, ensure_ascii=False).encode(errors="replace")
        try:
            return json_object(redact_bytes(getattr(self._client, method)(path, **arguments)))
        except self._sdk.APIStatusError as error:
            return Fault.from_response(error.status_code, error.body, error.response.headers)
        except self._sdk.APIConnectionError as error:
            cause = describe(error.__cause__ or error)
            return Fault(None, redact(f"{without_credentials(self.base_url)}: {cause}"))

    def look_up(self, path: str, body: Json | None = None) -> Json:
        """Ask for facts that a server may not offer. Any failure gives an empty object."""
        found = self.send("post" if body else "get", path, body, _LOOKUP_TIMEOUT_SEC)
        return {} if isinstance(found, Fault) else found

    def _connect(self) -> None:
        if self._client is not None:
            return
        with _setup:
            if self._client is None:
                self._sdk = importlib.import_module(self._sdk_name)
                client = self._sdk.OpenAI if self._sdk_name == "openai" else self._sdk.Anthropic
                self._client = client(
                    api_key=self._key or "none",
                    base_url=self.base_url,
                    max_retries=0,
                    default_headers=self._third_party_headers() if self._third_party else None,
                )

    def _third_party_headers(self) -> Json:
        """Withhold what the SDK reads from the environment for OpenAI itself."""
        custom = os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()
        names = ["OpenAI-Organization", "OpenAI-Project"]
        names += [line.partition(":")[0].strip() for line in custom]
        withheld = {name: self._sdk.omit for name in names if name.lower() != "authorization"}
        return {**withheld, "Authorization": f"Bearer {self._key or 'none'}"}


def json_object(text: str | bytes) -> Json:
    """The object that the text holds, or an empty one."""
    try:
        value = json.loads(text.decode(errors="replace") if isinstance(text, bytes) else text)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def count(source: Any, *path: str) -> int:
    """The whole number at this path in untrusted JSON, or 0."""
    for key in path:
        source = source.get(key) if isinstance(source, dict) else None
    return max(source, 0) if isinstance(source, int) else 0
