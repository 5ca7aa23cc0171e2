"""Reads users' files as people really save them. Every fault names its file, line and cause."""

import gzip
import io
import json
import math
import os
import re
import tomllib
import zlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from ksi.errors import InputError
from ksi.text import well_formed
from ksi.text.templates import Replacements, built_in_prompts, syntax_error

if TYPE_CHECKING:
    from pydantic import BaseModel

ModelT = TypeVar("ModelT", bound="BaseModel")

MAX_FILE_BYTES = 1024**3
MAX_NESTING = 100

# Files that were joined with `cat` have byte-order marks between their records.
_NEXT_VALUE = re.compile(r"[^\s\ufeff]")
# The memory that `tomllib` needs for a dotted key grows with the square of its parts.
_DEEP_TOML_KEY = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_NESTING}}}"""
)
_NOT_TEXT = {
    b"PAR1": "a Parquet file, not text. For tasks in one, pass --task-source table",
    b"PK\x03\x04": "a workbook or a zip archive, not text. A workbook needs --task-source table",
    b"\xd0\xcf\x11\xe0": "an Excel workbook, not text. For tasks in one, pass --task-source table",
    b"SQLite format 3\0": "an SQLite database, not text",
}
_TOO_DEEP = f"nested deeper than {MAX_NESTING} levels"


@dataclass(frozen=True)
class Record:
    """One object or row of a file. `place` is as in `line 3`, or `record 3` of an array."""

    data: dict[str, Any]
    path: Path
    place: str

    @property
    def where(self) -> str:
        return f"{self.path}, {self.place}"


def read_bytes(path: str | Path) -> bytes:
    """A file's bytes, of which there may be at most `MAX_FILE_BYTES`."""
    try:
        with Path(path).open("rb") as file:
            check_size(os.fstat(file.fileno()).st_size, path)
            return _read_within_limit(file, path)
    except InputError:
        raise
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot read it: {cause}") from error


def read_content(path: str | Path) -> bytes:
    """As `read_bytes`, but a gzip file is unpacked."""
    content = read_bytes(path)
    if not content.startswith(b"\x1f\x8b"):
        return content
    try:
        return _read_within_limit(gzip.GzipFile(fileobj=io.BytesIO(content)), path)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: not a whole gzip file: {error}") from error


def _read_within_limit(file: io.BufferedIOBase, path: str | Path) -> bytes:
    """The size of a pipe, or of what is being unpacked, is known only by reading."""
    content = bytearray()
    while chunk := file.read(1024**2):
        content += chunk
        check_size(len(content), path)
    return bytes(content)


def check_size(size: int, path: str | Path) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_FILE_BYTES:,} bytes")


def read_text(path: str | Path) -> str:
    """The text of a UTF-8, UTF-16 or UTF-32 file, with plain line feeds and no byte-order mark."""
    return decode_text(read_content(path), path)


def decode_text(content: bytes, path: str | Path) -> str:
    """As `read_text`, for content that was already read from `path`."""
    for signature, what in _NOT_TEXT.items():
        if content.startswith(signature) and b"\0" in content:
            raise InputError(f"{path}: it is {what}")
    encoding = json.detect_encoding(content)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding, "replace").count("\n") + 1
        raise InputError(
            f"{path}, line {line}: not {error.encoding.upper()} text; save the file as UTF-8"
        ) from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_prompts(folder: str | Path | None) -> Replacements:
    """Read the templates that replace KSI's own, and refuse a misnamed or malformed one."""
    if not folder:
        return ()
    files = (each for each in sorted(Path(folder).rglob("*.j2")) if not each.name.startswith("."))
    texts = {file.relative_to(folder).as_posix(): read_text(file) for file in files}
    known = built_in_prompts()
    names = f"KSI's are {', '.join(known)}"
    if not texts:
        raise InputError(f"--prompts-dir: {folder} is no folder with templates. {names}")
    for name, text in texts.items():
        if name not in known:
            raise InputError(f"{folder}: {name} replaces nothing{suggest(name, known)}. {names}")
        if problem := syntax_error(text):
            raise InputError(f"{Path(folder, name)}, {problem}")
    return tuple(texts.items())


def read_json(path: str | Path) -> Any:
    """The one JSON value that a file holds."""
    return parse_json(read_text(path), path)


def parse_json(text: str, path: str | Path) -> Any:
    """As `read_json`, for text that was already read from `path`."""
    values = list(islice(json_values(text, path), 2))
    if not values:
        raise InputError(f"{path}: the file is empty")
    if len(values) > 1:
        raise InputError(f"{path}, line {values[1][0]}: more text follows the JSON value")
    return values[0][1]


def read_toml(path: str | Path) -> dict[str, Any]:
    text = read_text(path)
    if deep := _DEEP_TOML_KEY.search(text):
        line = text.count("\n", 0, deep.start()) + 1
        raise InputError(f"{path}, line {line}: a key is {_TOO_DEEP}")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}") from error


def read_records(path: str | Path, keys: Collection[str] = ()) -> list[Record]:
    """The objects of a JSON array or of JSON lines, whatever the file's suffix.

    The array may be inside an object, as in `{"tasks": [...]}`. Such an object is told from a
    single record by having none of a record's `keys`.
    """
    return parse_records(read_text(path), path, keys)


def parse_records(text: str, path: str | Path, keys: Collection[str] = ()) -> list[Record]:
    """As `read_records`, for text that was already read from `path`."""
    if text.lstrip().startswith("["):
        # Who adds records by hand often leaves a comma after the last.
        array = parse_json(re.sub(r",(?=\s*\]\s*\Z)", "", text), path)
    else:
        values = [(f"line {line}", value) for line, value in json_values(text, path)]
        array = _wrapped_array(values[0][1], keys) if len(values) == 1 else None
    if array is not None:
        values = [(f"record {number}", value) for number, value in enumerate(array, 1)]
    for place, value in values:
        if not isinstance(value, dict):
            raise InputError(f"{path}, {place}: expected a JSON object, got {value!r:.60}")
    return [Record(value, Path(path), place) for place, value in values]


def _wrapped_array(value: Any, keys: Collection[str]) -> list[Any] | None:
    if not isinstance(value, dict):
        return None
    lists = {key: each for key, each in value.items() if isinstance(each, list)}
    arrays = [key for key, each in lists.items() if each and isinstance(each[0], dict)]
    if len(arrays) != 1 or any(normalize_key(key) in keys for key in value):
        return None
    return lists[arrays[0]]


def normalize_key(key: str) -> str:
    return re.sub(r"[\s-]+", "_", key.strip().lower())


def normalize_keys(
    data: Mapping[str, Any], where: str, known: Collection[str] | None = None
) -> dict[str, Any]:
    """Spell keys as `task_id`, whatever their case, spaces or hyphens, and drop null values.

    A key that is not among `known`, if that is given, is an error. `where` starts each message.
    """
    spelled: dict[str, str] = {}
    for key in data:
        name = normalize_key(key)
        if name in spelled:
            raise InputError(f"{where}: {spelled[name]!r} and {key!r} are the same key")
        if known is not None and name not in known:
            hint = suggest(name, known) or f"; the keys are {', '.join(known)}"
            raise InputError(f"{where}: unknown key {key!r}{hint}")
        spelled[name] = key
    return {name: data[key] for name, key in spelled.items() if data[key] is not None}


def validated(model: type[ModelT], data: Mapping[str, Any], where: str) -> ModelT:
    """The record as a `model`. An `InputError` starts with `where`, and names each faulty key."""
    from pydantic import ValidationError

    try:
        return model.model_validate(data)
    except ValidationError as error:
        causes = []
        for each in error.errors():
            key, cause = ".".join(map(str, each["loc"])), each["msg"].removeprefix("Value error, ")
            causes.append(f"{key}: {cause}" if key else cause)
        raise InputError(f"{where}: {'; '.join(causes)}") from error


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
    nearest = get_close_matches(word, choices, n=1) or [
        each for each in choices if each.endswith(f"_{word}")
    ]
    return f"; did you mean {nearest[0]!r}?" if nearest else ""


def json_values(text: str, path: str | Path) -> Iterator[tuple[int, Any]]:
    """Each JSON value of the text, with the line on which it starts. A value may span lines."""
    decoder = json.JSONDecoder(object_pairs_hook=_unique_keys)
    line, start, end = 1, 0, 0
    while found := _NEXT_VALUE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
            _check(value, depth=0)
        except json.JSONDecodeError as error:
            origin = f", in the value from line {line}" if error.lineno != line else ""
            raise InputError(
                f"{path}, line {error.lineno}: not valid JSON: "
                f"{error.msg.removesuffix(' at')} at column {error.colno}{origin}"
            ) from error
        except RecursionError as error:
            raise InputError(f"{path}, line {line}: {_TOO_DEEP}") from error
        except ValueError as error:
            raise InputError(f"{path}, line {line}: {error}") from error
        yield line, value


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
            raise InputError(_TOO_DEEP)
        for child in [*value, *value.values()] if isinstance(value, dict) else value:
            _check(child, depth + 1)
    elif isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"{value} is not a JSON number; write null for a missing value")
    elif isinstance(value, str) and not value.isascii() and well_formed(value) != value:
        raise InputError(f"{value!r:.60} holds half of a surrogate pair, which is not text")
