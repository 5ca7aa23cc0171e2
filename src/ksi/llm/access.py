"""How requests get to a host and are let in: keys that expire, proxies and certificates."""

import os
import socket
import subprocess
import threading
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from ksi.errors import AuthenticationFailure, ProviderConfigError
from ksi.text import clip
from ksi.text.redaction import register_secret, register_url, scrub, without_credentials

if TYPE_CHECKING:
    import ssl

    import httpx2

_COMMAND_SEC = 120
_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
_MOST_CONNECTIONS = 1000
_KEEP_ALIVE_SEC = 60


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
