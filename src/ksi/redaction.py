"""Keeps API keys out of everything that KSI stores or prints."""

import re

# Local servers take placeholder keys such as "none", which also occur in ordinary text.
_SHORTEST_SECRET = 12
_secrets: set[str] = set()


def register_secret(value: str | None) -> None:
    if value and len(value) >= _SHORTEST_SECRET:
        _secrets.add(value)


def redact(text: str) -> str:
    for secret in tuple(_secrets):
        text = text.replace(secret, "[secret]")
    return text


def redact_bytes(data: bytes) -> bytes:
    for secret in tuple(_secrets):
        data = data.replace(secret.encode(errors="replace"), b"[secret]")
    return data


def without_credentials(url: str) -> str:
    """The name in a URL may be a token too, and its password too short to count as a secret."""
    return re.sub(r"//[^/]*@", "//", url)
