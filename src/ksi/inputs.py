"""Reads users' files as people really save them. Every fault names its file, line and cause."""

import json
import math
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from ksi.errors import InputError
from ksi.text import well_formed

MAX_FILE_BYTES = 1024**3
MAX_NESTING = 100

# Files that were joined with `cat` have byte-order marks between their records.
_GAP = re.compile(r"[\s\ufeff]*")


@dataclass(frozen=True)
class Record:
    """One JSON object of a file, and the line on which it starts."""

    data: dict[str, Any]
    path: Path
    line: int

    @property
    def where(self) -> str:
        return f"{self.path}, line {self.line}"


def read_bytes(path: str | Path) -> bytes:
    """A file's content, of at most `MAX_FILE_BYTES`."""
    content = bytearray()
    try:
        with Path(path).open("rb") as file:
            while len(content) <= MAX_FILE_BYTES and (chunk := file.read(1024**2)):
                content += chunk
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot read it: {cause}") from error
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_FILE_BYTES:,} bytes")
    return bytes(content)


def read_text(path: str | Path) -> str:
    """The text of a UTF-8, UTF-16 or UTF-32 file, with plain line feeds and no byte-order mark."""
    return decode_text(read_bytes(path), path)


def decode_text(content: bytes, path: str | Path) -> str:
    """As `read_text`, for content that was already read from `path`."""
    encoding = json.detect_encoding(content)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding, "replace").count("\n") + 1
        raise InputError(
            f"{path}, line {line}: not {error.encoding.upper()} text; save the file as UTF-8"
        ) from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: str | Path) -> Any:
    """The one JSON value that a file holds."""
    return parse_json(read_text(path), path)


def parse_json(text: str, path: str | Path) -> Any:
    """As `read_json`, for text that was already read from `path`."""
    scanner = _Scanner(text, path)
    if scanner.at_end():
        raise InputError(f"{path}: the file is empty")
    value = scanner.value()
    scanner.expect_end()
    return value


def read_toml(path: str | Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}") from error


def read_records(path: str | Path) -> list[Record]:
    """The objects of a JSON array or of JSON lines, whatever the file's suffix."""
    records = []
    for line, value in _Scanner(read_text(path), path).items():
        if not isinstance(value, dict):
            raise InputError(f"{path}, line {line}: expected a JSON object, got {value!r:.60}")
        records.append(Record(value, Path(path), line))
    return records


def normalize_keys(
    data: Mapping[str, Any], where: str, known: Collection[str] | None = None
) -> dict[str, Any]:
    """Spell keys as `task_id`, whatever their case, spaces or hyphens, and drop null values.

    A key that is not among `known`, if that is given, is an error. `where` starts each message.
    """
    spelled: dict[str, str] = {}
    for key in data:
        name = re.sub(r"[\s-]+", "_", key.strip().lower())
        if name in spelled:
            raise InputError(f"{where}: {spelled[name]!r} and {key!r} are the same key")
        if known is not None and name not in known:
            hint = suggest(name, known) or f"; the keys are {', '.join(known)}"
            raise InputError(f"{where}: unknown key {key!r}{hint}")
        spelled[name] = key
    return {name: data[key] for name, key in spelled.items() if data[key] is not None}


def normalize_id(value: object, where: str) -> str:
    """An id as text, without surrounding spaces. A whole number is an id too."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    text = str(value).strip()
    if isinstance(value, bool) or not isinstance(value, str | int) or not text:
        raise InputError(f"{where}: an id must be text or a whole number, got {value!r:.60}")
    if re.search(r"[\x00-\x1f\x7f-\x9f]", text):
        raise InputError(f"{where}: the id {text!r:.60} holds a control character")
    return text


def suggest(word: str, choices: Collection[str]) -> str:
    """The end of a message that names the nearest choice, or nothing if none is near."""
    nearest = get_close_matches(word, choices, n=1)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""


class _Scanner:
    """Steps through JSON text value by value, and knows its line."""

    def __init__(self, text: str, path: str | Path) -> None:
        self.text, self.path = text, path
        self.position, self.line = 0, 1
        self.decoder = json.JSONDecoder(object_pairs_hook=_unique_keys)
        self._move_to(0)

    def items(self) -> Iterator[tuple[int, Any]]:
        if not self._take("["):
            while not self.at_end():
                yield self.line, self.value()
            return
        while not self._take("]"):
            yield self.line, self.value()
            if not self._take(",") and not self.text.startswith("]", self.position):
                raise self._fault("expected ',' or ']' after a record")
        self.expect_end()

    def value(self) -> Any:
        try:
            value, end = self.decoder.raw_decode(self.text, self.position)
            _check(value, depth=0)
        except json.JSONDecodeError as error:
            start = f", in the value from line {self.line}" if error.lineno != self.line else ""
            raise InputError(
                f"{self.path}, line {error.lineno}: not valid JSON: "
                f"{error.msg.removesuffix(' at')} at column {error.colno}{start}"
            ) from error
        except RecursionError as error:
            raise self._fault(f"nested deeper than {MAX_NESTING} levels") from error
        except ValueError as error:
            raise self._fault(str(error)) from error
        self._move_to(end)
        return value

    def at_end(self) -> bool:
        return self.position == len(self.text)

    def expect_end(self) -> None:
        if not self.at_end():
            raise self._fault("more text follows the end of the JSON value")

    def _take(self, mark: str) -> bool:
        found = self.text.startswith(mark, self.position)
        if found:
            self._move_to(self.position + 1)
        return found

    def _move_to(self, position: int) -> None:
        gap = _GAP.match(self.text, position)
        end = gap.end() if gap else position
        self.line += self.text.count("\n", self.position, end)
        self.position = end

    def _fault(self, cause: str) -> InputError:
        return InputError(f"{self.path}, line {self.line}: {cause}")


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    data: dict[str, Any] = {}
    for key, value in pairs:
        if key in data:
            raise InputError(f"the key {key!r} appears twice in one object")
        data[key] = value
    return data


def _check(value: Any, depth: int) -> None:
    """Refuse what Python's parser lets through but cannot be stored as JSON in UTF-8."""
    if isinstance(value, dict | list):
        if depth >= MAX_NESTING:
            raise InputError(f"nested deeper than {MAX_NESTING} levels")
        for child in [*value, *value.values()] if isinstance(value, dict) else value:
            _check(child, depth + 1)
    elif isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"{value} is not a JSON number; write null for a missing value")
    elif isinstance(value, str) and not value.isascii() and well_formed(value) != value:
        raise InputError(f"{value!r:.60} holds half of a surrogate pair, which is not text")
