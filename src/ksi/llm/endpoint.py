"""HTTP to one host, through the official SDKs."""

import json
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from importlib import import_module
from itertools import chain
from typing import Any
from urllib.parse import parse_qsl, urlencode

from ksi.llm.faults import Fault
from ksi.llm.hosts import ApiProtocol, Host
from ksi.llm.json_values import Json, amount, json_object
from ksi.llm.streams import READERS, StreamReader
from ksi.text import describe
from ksi.text.redaction import scrub, without_credentials

PATHS: dict[ApiProtocol, str] = {
    "messages": "/messages",
    "responses": "/responses",
    "chat": "/chat/completions",
}
_CONNECT_TIMEOUT_SEC = 5.0
_LOOKUP_TIMEOUT_SEC = 15.0
# Keep-alive lines end a silence, but must not hold a call for ever.
_LONGEST_KEEP_ALIVE_SEC = 3600.0
# Threads that import the two SDKs at once can deadlock on the modules that they share.
_setup = threading.Lock()


@dataclass(frozen=True)
class ApiRequest:
    """`silence_sec` shortens the time for which the host may send nothing."""

    protocol: ApiProtocol
    body: Json
    headers: Mapping[str, str] = field(default_factory=dict)
    query: Mapping[str, str] = field(default_factory=dict)
    silence_sec: float | None = None


@dataclass
class Received:
    """What came of a request so far. After a fault, `response` holds the part that arrived."""

    response: Json = field(default_factory=dict)
    fault: Fault | None = None
    cut_short: bool = False
    """The host took the request, and its account of the cost may never have arrived."""
    cost_in_header: float | None = None


class Endpoint:
    """One connection pool for all threads. The SDK supplies it, the headers and the event decoder.

    Bodies are plain JSON both ways. The SDKs' own request methods cost as much as all the rest of
    a call, and their reply classes hide what a malformed reply lacks.
    """

    def __init__(self, host: Host, url: str, key: str, headers: Mapping[str, str]) -> None:
        address, _, query = url.partition("?")
        self.host = host
        self.base_url = address.rstrip("/")
        self.key = key
        self._query = dict(parse_qsl(query))
        self._headers = _lower_case(headers)
        self._sdk_name = "anthropic" if host.protocols[0] == "messages" else "openai"
        self._client: Any = None

    def exchange(
        self, request: ApiRequest, received: Received, on_chunk: Callable[[bytes], None] | None
    ) -> None:
        """Make one request. `received` is filled in even if `on_chunk` raises."""
        silence = min(request.silence_sec or self.host.silence_sec, self.host.silence_sec)
        self._connect()
        url = self._url(PATHS[request.protocol], request.query)
        headers = self._headers | _lower_case(request.headers)
        response = self._open(url, request.body, silence, headers)
        if isinstance(response, Fault):
            received.fault, received.cut_short = response, response.kind == "silent"
            return
        received.cut_short = True
        received.cost_in_header = amount(response.headers.get("x-litellm-response-cost"))
        reader = READERS[request.protocol]()
        try:
            with closing(response):
                chunks = response.iter_bytes()
                self._read(_shown(chunks, on_chunk) if on_chunk else chunks, reader, received)
        except self._connection_errors as error:
            received.fault = replace(self._lost(error), status=200)
        except (AttributeError, LookupError, TypeError, RecursionError) as error:
            received.fault = Fault.malformed(f"its stream cannot be read ({describe(error)})")
        finally:
            if received.cut_short:
                received.response = reader.response()
        if failure := reader.error or (received.response.get("error") and received.response):
            received.fault = Fault.from_response(200, failure, {}, self._secrets)
        elif reader.finished:
            received.fault, received.cut_short = None, False
        elif received.cut_short and not received.fault:
            received.fault = Fault(200, "the stream ended before the reply did", "outage")

    def look_up(
        self,
        url: str,
        body: Json | None = None,
        *,
        timeout: float = _LOOKUP_TIMEOUT_SEC,
        key_header: str = "",
    ) -> Json:
        """Ask for facts that a server may not offer. Any failure gives an empty object."""
        self._connect()
        headers = dict(self._headers)
        if key_header:
            headers.pop("authorization", None)
            headers[key_header] = self.key
        response = self._open(self._url(url, {}), body, timeout, headers, stream=False)
        return {} if isinstance(response, Fault) else json_object(response.content)

    def _read(self, chunks: Iterator[bytes], reader: StreamReader, received: Received) -> None:
        start = next((chunk for chunk in chunks if chunk.strip()), b"")
        if start.lstrip().startswith((b"{", b"[", b"<")):  # Some servers never stream.
            received.response = json_object(b"".join([start, *chunks]))
            received.cut_short = False
            return
        heard_at = time.monotonic()

        def while_alive() -> Iterator[bytes]:
            # The last chunk ends an event that the server left open.
            for chunk in chain([start], chunks, [b"\n\n"]):
                if time.monotonic() - heard_at > _LONGEST_KEEP_ALIVE_SEC:
                    raise TimeoutError("nothing but keep-alive lines for an hour")
                yield chunk

        for event in self._decoder().iter_bytes(while_alive()):
            if event.event == "ping" or not event.data:
                continue
            heard_at = time.monotonic()
            if event.data.startswith("[DONE]"):
                reader.end()
                continue
            try:
                value = json.loads(event.data)
            except ValueError:
                return  # The stream was cut inside this event.
            is_bare_error = event.event == "error" and "error" not in value
            reader.feed({"error": value} if is_bare_error else value)

    def _url(self, path: str, query: Mapping[str, str]) -> str:
        url = self.base_url + path if path.startswith("/") else path
        if parameters := urlencode({**self._query, **query}):
            return f"{url}{'&' if '?' in url else '?'}{parameters}"
        return url

    def _open(
        self, url: str, body: Json | None, timeout: float, headers: Json, *, stream: bool = True
    ) -> Any:
        """A response whose status is good, or a fault."""
        limit = self._http.Timeout(timeout, connect=min(timeout, _CONNECT_TIMEOUT_SEC))
        method, content = "GET", None
        if body is not None:
            method, content = "POST", json.dumps(body, ensure_ascii=False).encode(errors="replace")
        request = self._http.Request(
            method, url, headers=headers, content=content, extensions={"timeout": limit.as_dict()}
        )
        try:
            response = self._client.send(request, stream=stream)
            if response.is_success:
                return response
            with closing(response):
                response.read()
        except self._connection_errors as error:
            return self._lost(error)
        try:
            said = json.loads(response.content)
        except (ValueError, RecursionError):
            said = response.text.strip()
        return Fault.from_response(response.status_code, said, response.headers, self._secrets)

    @property
    def _connection_errors(self) -> tuple[type[Exception], ...]:
        """A stream that is cut inside a character fails to decode."""
        return self._http.RequestError, OSError, UnicodeDecodeError

    def _lost(self, error: BaseException) -> Fault:
        message = scrub(f"{without_credentials(self.base_url)}: {describe(error)}", self._secrets)
        is_silence = isinstance(error, self._http.ReadTimeout | TimeoutError)
        return Fault(None, message, "silent" if is_silence else "outage")

    @property
    def _secrets(self) -> list[str]:
        return [self.key, *(value for name, value in self._query.items() if "key" in name.lower())]

    def _connect(self) -> None:
        if self._client is not None:
            return
        with _setup:
            if self._client is None:
                sdk, self._http = import_module(self._sdk_name), import_module("httpx2")
                self._decoder = import_module(f"{self._sdk_name}._streaming").SSEDecoder
                client = sdk.DefaultHttpxClient()
                own = self._headers_of(sdk, client)
                self._headers = _lower_case(client.headers) | own | self._headers
                self._client = client

    def _headers_of(self, sdk: Any, client: Any) -> dict[str, str]:
        key = self.key or "none"
        if self.host.name != self._sdk_name:
            # What the SDK reads from the environment for OpenAI itself must reach no other host.
            headers = {"authorization": f"Bearer {key}", "user-agent": "ksi"}
            headers |= {"accept": "application/json", "content-type": "application/json"}
            return headers | ({self.host.key_header: key} if self.host.key_header else {})
        api = sdk.OpenAI if self._sdk_name == "openai" else sdk.Anthropic
        configured = api(api_key=key, base_url=self.base_url, http_client=client)
        return _lower_case(configured.auth_headers | configured.default_headers)


def _lower_case(headers: Mapping[str, Any]) -> dict[str, str]:
    """The SDKs mark a header that is left out with a value that is no text."""
    return {name.lower(): value for name, value in headers.items() if isinstance(value, str)}


def _shown(chunks: Iterator[bytes], on_chunk: Callable[[bytes], None]) -> Iterator[bytes]:
    for chunk in chunks:
        on_chunk(chunk)
        yield chunk
