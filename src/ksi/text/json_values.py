"""Reads JSON that may have any shape: from a server, from a log, or in the reply of a model."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

Json = dict[str, Any]

_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)", re.DOTALL)
# Nobody means a backspace or a form feed: `\b` and `\f` begin `\boxed` and `\frac`.
_MEANT_ESCAPES = '"\\/nrt'
_AMBIGUOUS = (
    "it is unclear whether `{}` holds a backslash. In JSON, write a backslash as \\\\, "
    "and a line end or a tab before a letter as \\u000a or \\u0009"
)


def json_object(text: str | bytes) -> Json:
    """The object that the text holds, or an empty one."""
    try:
        value = json.loads(text.decode(errors="replace") if isinstance(text, bytes) else text)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def parsed(value: Any) -> Any:
    """The data or text that a text holds as JSON. Any other value comes back as it is."""
    try:
        is_json = isinstance(value, str) and value.lstrip().startswith(("{", "[", '"'))
        return json.loads(value, parse_constant=str) if is_json else value
    except (ValueError, RecursionError):
        return value


def strings_in(value: Any) -> Iterator[str]:
    """Each string of the data, at any depth. Keys are left out."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)


def map_strings(
    value: Any, change: Callable[[str], Any], change_key: Callable[[Any], Any] = lambda key: key
) -> Any:
    """A copy of the data, with each string changed."""
    if isinstance(value, dict):
        return {change_key(key): map_strings(it, change, change_key) for key, it in value.items()}
    if isinstance(value, list | tuple):
        return [map_strings(item, change, change_key) for item in value]
    return change(value) if isinstance(value, str) else value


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


def find_json_object(text: str) -> dict[str, Any] | None:
    """The JSON object that starts at the first brace, whatever prose or fence surrounds it."""
    try:
        found: dict[str, Any] = json.JSONDecoder(strict=False).raw_decode(text, text.index("{"))[0]
    except (ValueError, RecursionError):
        return None
    return found


def read_json_object(text: str, *, whole: bool = False) -> dict[str, Any]:
    """Return the object that starts at the first brace, whatever prose or fence surrounds it.

    Raw line ends, lone backslashes, stray commas and the like are forgiven.

    Args:
        text: The reply.
        whole: Whether the object must be all of the reply, but for a fence.

    Raises:
        ValueError: There is no object, or reading it would be a guess. The message is for the
            model.
    """
    before, brace, rest = text.partition("{")
    if not brace or "}" not in rest:
        raise ValueError("it holds no JSON object")
    source, after = brace + rest[: rest.rindex("}") + 1], rest[rest.rindex("}") + 1 :]
    source = _with_backslashes_escaped(source)
    found: dict[str, Any]
    try:
        found, end = json.JSONDecoder(strict=False).raw_decode(source)
    except (ValueError, RecursionError) as error:
        found, end = _repaired(source, error), len(source)
    if whole and (before + source[end:] + after).replace("`", "").strip() not in ("", "json"):
        raise ValueError("it must be one JSON object, and nothing else")
    return found


def _with_backslashes_escaped(source: str) -> str:
    escapes = list(_ESCAPE.finditer(source))
    has_lone_one = any(map(_is_lone, escapes))
    for escape in escapes:
        if _may_begin_a_word(escape, has_lone_one):
            raise ValueError(_AMBIGUOUS.format(source[escape.start() : escape.end() + 5]))
    return _ESCAPE.sub(lambda escape: "\\" * _is_lone(escape) + escape[0], source)


def _is_lone(escape: re.Match[str]) -> bool:
    return len(escape[1]) == 1 and escape[1] not in _MEANT_ESCAPES + "'"


def _may_begin_a_word(escape: re.Match[str], has_lone_one: bool) -> bool:
    """Whether this may be `\\neq`, `\\rho` or `\\times`, and no line end or tab."""
    start, end = escape.span()
    before, after = escape.string[max(start - 2, 0) : start], escape.string[end : end + 1]
    if escape[1] not in ("n", "r", "t") or not after.islower():
        return False
    if escape[1] == "n":
        return has_lone_one or before.endswith((" ", "$", "{", "("))
    return before not in ("\\n", "\\t")


def _repaired(source: str, error: Exception) -> dict[str, Any]:
    """A repair may only mend punctuation: it must not lose a word, or turn text into a key."""
    import json_repair

    with suppress(ValueError, RecursionError):
        found = json_repair.loads(source)
        is_closed = source.count("{") <= source.count("}")
        if isinstance(found, dict) and is_closed and all(map(str.isidentifier, _keys(found))):
            written = json.dumps(found, ensure_ascii=False)
            if _letters(written) == _letters(source):
                return found
    raise ValueError(f"its JSON is malformed: {error}")


def _keys(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _keys(item)


def _letters(source: str) -> list[str]:
    return [each for each in _ESCAPE.sub("", source).lower() if each.isalnum()]
