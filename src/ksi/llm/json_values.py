"""Reads JSON from a server, which may have any shape."""

import json
from typing import Any

Json = dict[str, Any]


def json_object(text: str | bytes) -> Json:
    """The object that the text holds, or an empty one."""
    try:
        value = json.loads(text.decode(errors="replace") if isinstance(text, bytes) else text)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def value_at(source: Any, *path: str) -> Any:
    """The value at this path of keys, or None."""
    for key in path:
        source = source.get(key) if isinstance(source, dict) else None
    return source


def count(source: Any, *path: str) -> int:
    """The whole number at this path of keys, or 0."""
    value = value_at(source, *path)
    return max(value, 0) if isinstance(value, int) else 0


def amount(source: Any, *path: str) -> float | None:
    """The sum of money at this path of keys, which may be written as text."""
    try:
        value = float(value_at(source, *path))
    except (TypeError, ValueError, OverflowError):
        return None
    return value if 0 <= value < float("inf") else None


def objects(listing: Any) -> list[Json]:
    """The objects in a list."""
    return [each for each in listing if isinstance(each, dict)] if isinstance(listing, list) else []
