"""HTTP to one host: its key, the proxy and certificates on the way, and one request."""

import json
import os
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from ksi.errors import AuthenticationFailure, ProviderConfigError
from ksi.llm.faults import Fault
from ksi.llm.hosts import ApiProtocol, Host
from ksi.llm.streams import READERS, StreamReader
from ksi.text import clip, describe
from ksi.text.json_values import Json, amount, json_object
from ksi.text.redaction import register_secret, register_url, scrub, without_credentials

if TYPE_CHECKING:
    import ssl

    import httpx2

_COMMAND_SEC = 120
_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
_MOST_CONNECTIONS = 1000
_KEEP_ALIVE_SEC = 60

PATHS: dict[ApiProtocol, str] = {
    "messages": "/messages",
    "responses": "/responses",
    "chat": "/chat/completions",
}
_CONNECT_TIMEOUT_SEC = 5.0
_LOOKUP_TIMEOUT_SEC = 15.0
# Keep-alive lines end a silence, but must not hold a call for ever.
_LONGEST_KEEP_ALIVE_SEC = 3600.0
_TOKENS_FOR_ONE_REQUEST = 3
_FLEX_PRICE_FACTOR = 0.5
_USUAL_HEADERS = {
    "accept": "application/json",
    "accept-encoding": "gzip, deflate",
    "content-type": "application/json",
    "user-agent": "ksi",
}


class Key:
    """A host's key. With a `command`, it is a token that the command prints."""

    def __init__(self, value: str = "", command: str = "") -> None:
        self.value = value
        self.command = command
        self._lock = threading.Lock()

    def current(self) -> str:
        return self.value or self.renewed("")

    def renewed(self, refused: str) -> str:
        """Return the key that replaces a refused one. Of many threads, one runs the command."""
        with self._lock:
            if self.command and self.value == refused:
                self.value = _token_from(self.command)
            return self.value


def _token_from(command: str) -> str:
    try:
        done = subprocess.run(
            command,
            shell=True,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_COMMAND_SEC,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise AuthenticationFailure(f"the key command took over {_COMMAND_SEC} seconds") from None
    token = done.stdout.strip().removeprefix("Bearer ")
    register_secret(token)
    if done.returncode:
        said = clip(scrub(done.stderr.strip()), 1000)
        raise AuthenticationFailure(f"the key command exited with {done.returncode}: {said}")
    if len(token.split()) != 1 or not (token.isascii() and token.isprintable()):
        raise AuthenticationFailure("the key command must print one token, and nothing else")
    return token


def proxy_for(url: str) -> str | None:
    """The proxy that the environment names for an address. This machine's servers need none."""
    from urllib.request import getproxies, proxy_bypass

    address, proxies = urlsplit(url), getproxies()
    proxy = proxies.get(address.scheme) or proxies.get("all")
    if not proxy or address.hostname in _LOOPBACK:
        return None
    if proxy_bypass(address.netloc.rpartition("@")[2]):
        return None
    register_url(proxy := proxy if "://" in proxy else f"http://{proxy}")
    return proxy


def http_client(proxy: str | None) -> "httpx2.Client":
    import httpx2

    # Otherwise a firewall may drop the connection of a model that thinks in silence.
    options = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]
    for name in ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL"):
        if hasattr(socket, name):
            options.append((socket.IPPROTO_TCP, getattr(socket, name), _KEEP_ALIVE_SEC))
    trusted, limits = _trusted_authorities(), httpx2.Limits(max_connections=_MOST_CONNECTIONS)
    try:
        transport = httpx2.HTTPTransport(
            verify=trusted, proxy=proxy, limits=limits, socket_options=options
        )
    except (ValueError, httpx2.InvalidURL):
        raise ProviderConfigError(
            f"cannot use the proxy {without_credentials(proxy or '')} (HTTPS_PROXY, HTTP_PROXY or "
            "ALL_PROXY): it must be an address that starts with http, https, socks5 or socks5h"
        ) from None
    return httpx2.Client(transport=transport, follow_redirects=True)


def _trusted_authorities() -> "ssl.SSLContext":
    """The system's certificate authorities, and those that the usual variables name."""
    import httpx2

    context = httpx2.create_ssl_context(trust_env=False)
    for name in (*_CERTIFICATE_VARIABLES, "SSL_CERT_DIR"):
        if path := os.environ.get(name):
            is_folder = name == "SSL_CERT_DIR" or os.path.isdir(path)  # noqa: PTH112
            try:
                context.load_verify_locations(*((None, path) if is_folder else (path, None)))
            except OSError as error:
                problem = f"{name} names {path}, which is no readable file of certificates"
                raise ProviderConfigError(f"{problem}: {error}") from error
    return context


@dataclass(frozen=True)
class ApiRequest:
    """A request as JSON. `silence_sec` shortens the time for which the host may send nothing."""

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
    price_factor: float = 1.0


class Endpoint:
    """One connection pool for all threads. Bodies are plain JSON both ways.

    The providers' SDKs would cost as much as all the rest of a call, hide what a malformed reply
    lacks, and choose the version of the API.
    """

    def __init__(
        self, host: Host, url: str, key: Key, headers: Mapping[str, str], *, is_flex: bool = False
    ) -> None:
        address, _, query = url.partition("?")
        self.host = host
        self.base_url = address.rstrip("/")
        self.key = key
        self.is_flex = is_flex
        self._query = dict(parse_qsl(query))
        self._own_headers = _lower_case(headers)
        self.proxy: str | None = None
        self._client: httpx2.Client | None = None
        self._lock = threading.Lock()

    def exchange(
        self, request: ApiRequest, received: Received, on_chunk: Callable[[bytes], None] | None
    ) -> None:
        """Make one request. `received` is filled in even if `on_chunk` raises."""
        silence = min(request.silence_sec or self.host.silence_sec, self.host.silence_sec)
        path, body = self._as_the_host_takes_it(request)
        response = self._open(self._url(path, request.query), body, silence, request.headers)
        if isinstance(response, Fault):
            received.fault, received.cut_short = response, response.kind == "silent"
        else:
            self._receive(response, READERS[request.protocol](), received, on_chunk)
        # A host says so when it has served another tier than the one that was asked for.
        if (received.response.get("service_tier") or body.get("service_tier")) == "flex":
            received.price_factor = _FLEX_PRICE_FACTOR
        elif not self.base_url.endswith("/global"):
            received.price_factor = self.host.regional_price_factor

    def look_up(
        self,
        url: str,
        body: Json | None = None,
        *,
        timeout: float = _LOOKUP_TIMEOUT_SEC,
        key_header: str = "",
    ) -> Json:
        """Ask for facts that a server may not offer. Any failure gives an empty object."""
        carriers = (key_header,) if key_header and not self.key.command else ()
        response = self._open(self._url(url, {}), body, timeout, {}, carriers, stream=False)
        return {} if isinstance(response, Fault) else json_object(response.content)

    def _as_the_host_takes_it(self, request: ApiRequest) -> tuple[str, Json]:
        body = {**request.body, **self.host.fields}
        if self.is_flex and request.protocol != "messages":
            body["service_tier"] = "flex"
        if not self.host.model_path:
            return PATHS[request.protocol], body
        model = quote(body.pop("model"), safe="@")
        method = "streamRawPredict" if body.get("stream") else "rawPredict"
        return self.host.model_path.format(model=model, method=method), body

    def _receive(
        self,
        response: "httpx2.Response",
        reader: StreamReader,
        received: Received,
        on_chunk: Callable[[bytes], None] | None,
    ) -> None:
        received.cut_short = True
        received.cost_in_header = amount(response.headers.get("x-litellm-response-cost"))
        try:
            with closing(response):
                chunks = response.iter_bytes()
                self._read(_shown(chunks, on_chunk) if on_chunk else chunks, reader, received)
        except _connection_errors() as error:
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

        for event in _events_in(while_alive()):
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
        self,
        url: str,
        body: Json | None,
        timeout: float,
        headers: Mapping[str, str],
        key_headers: tuple[str, ...] = (),
        *,
        stream: bool = True,
    ) -> "httpx2.Response | Fault":
        """A response whose status is good, or a fault. A token that has expired is replaced."""
        import httpx2

        limit = httpx2.Timeout(timeout, connect=min(timeout, _CONNECT_TIMEOUT_SEC))
        method, content = "GET", None
        if body is not None:
            method, content = "POST", json.dumps(body, ensure_ascii=False).encode(errors="replace")
        key = self.key.current()
        for _ in range(_TOKENS_FOR_ONE_REQUEST):
            signed = self._headers(key, key_headers) | _lower_case(headers)
            request = httpx2.Request(
                method,
                url,
                headers=signed,
                content=content,
                extensions={"timeout": limit.as_dict()},
            )
            outcome = self._send(request, stream)
            if not (isinstance(outcome, Fault) and outcome.may_blame_the_key):
                break
            refused, key = key, self.key.renewed(key)
            if key == refused:
                break
        return outcome

    def _headers(self, key: str, key_headers: tuple[str, ...]) -> dict[str, str]:
        host, key = self.host, key or "none"
        names = key_headers or (self.key.command and host.token_headers) or host.key_headers
        keys = {name: f"Bearer {key}" if name == "authorization" else key for name in names}
        return {**_USUAL_HEADERS, **host.headers, **keys, **self._own_headers}

    def _send(self, request: "httpx2.Request", stream: bool) -> "httpx2.Response | Fault":
        with self._lock:
            if self._client is None:
                self.proxy = proxy_for(self.base_url)
                self._client = http_client(self.proxy)
        try:
            response = self._client.send(request, stream=stream)
            if response.is_success:
                return response
            with closing(response):
                response.read()
        except _connection_errors() as error:
            return self._lost(error)
        try:
            said: Any = json.loads(response.content)
        except (ValueError, RecursionError):
            said = response.text.strip()
        return Fault.from_response(response.status_code, said, response.headers, self._secrets)

    def _lost(self, error: BaseException) -> Fault:
        import httpx2

        way = f" through the proxy {without_credentials(self.proxy)}" if self.proxy else ""
        message = f"{without_credentials(self.base_url)}{way}: {describe(error)}"
        is_silence = isinstance(error, httpx2.ReadTimeout | TimeoutError)
        return Fault(None, scrub(message, self._secrets), "silent" if is_silence else "outage")

    @property
    def _secrets(self) -> list[str]:
        in_query = (value for name, value in self._query.items() if "key" in name.lower())
        return [self.key.value, *in_query]


def _connection_errors() -> tuple[type[Exception], ...]:
    import httpx2
    import socksio

    return httpx2.RequestError, socksio.SOCKSError, OSError


def _events_in(chunks: Iterator[bytes]) -> "httpx2.EventSource":
    """Servers mislabel their streams, so the decoder gets the bytes under the right label."""
    import httpx2

    label, request = {"content-type": "text/event-stream"}, httpx2.Request("GET", "")
    stream = httpx2.Response(200, headers=label, content=chunks, request=request)
    return httpx2.EventSource(stream, max_event_size=None)


def _lower_case(headers: Mapping[str, str]) -> dict[str, str]:
    return {name.lower(): value for name, value in headers.items()}


def _shown(chunks: Iterator[bytes], on_chunk: Callable[[bytes], None]) -> Iterator[bytes]:
    for chunk in chunks:
        on_chunk(chunk)
        yield chunk
