"""Reads the JSON object in a model's reply as its writer meant it, or says why it cannot."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)", re.DOTALL)
# Nobody means a backspace or a form feed: `\b` and `\f` begin `\boxed` and `\frac`.
_MEANT_ESCAPES = '"\\/nrt'
_AMBIGUOUS = (
    "it is unclear whether `{}` holds a backslash. In JSON, write a backslash as \\\\, "
    "and a line end or a tab before a letter as \\u000a or \\u0009"
)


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
