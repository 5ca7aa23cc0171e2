"""Reads a table from JSON lines, a JSON array, CSV or parquet, whatever the file's suffix."""

import csv
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ksi.errors import InputError, MissingExtraError
from ksi.inputs import MAX_FILE_BYTES, decode_text, normalize_keys, read_bytes, read_records

Rows = Iterator[tuple[str, dict[str, Any]]]
"""Each row, after the words that locate it in its file."""


def read_table(path: Path, key: str) -> Rows:
    """The rows, with normalised column names. A CSV's header is the line that names `key`."""
    content = read_bytes(path)
    if content.startswith(b"PAR1"):
        rows = _parquet_rows(content, path)
    elif (text := decode_text(content, path)).lstrip()[:1] in ("{", "[", ""):
        rows = ((record.where, record.data) for record in read_records(path))
    else:
        rows = _csv_rows(_as_written(content) or text, path, key)
    return ((where, normalize_keys(row, where)) for where, row in rows)


def _parquet_rows(content: bytes, path: Path) -> Rows:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError as error:
        raise MissingExtraError.needed_by(f"Reading {path}", "parquet") from error
    try:
        rows = pyarrow.parquet.ParquetFile(io.BytesIO(content)).read().to_pylist()
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path}: not a whole parquet file: {error}") from error
    return ((f"{path}, row {number}", row) for number, row in enumerate(rows, 1))


def _as_written(content: bytes) -> str | None:
    """A patch may need its carriage returns. If every line has one, an editor put them there."""
    text = content.decode(json.detect_encoding(content))
    return text if re.search(r"(?<!\r)\n", text) else None


def _csv_rows(text: str, path: Path, key: str) -> Rows:
    csv.field_size_limit(MAX_FILE_BYTES)
    file = io.StringIO(text, newline="")
    line, delimiter, header = _read_header(file, path, key)
    reader = csv.reader(file, delimiter=delimiter, strict=True)
    where = f"{path}, line {line + 1}"
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                if len(cells) < len(header) or any(cells[len(header) :]):
                    raise InputError(f"{where}: {len(cells)} cells for {len(header)} columns")
                yield where, {k: v for k, v in zip(header, cells, strict=False) if k.strip()}
            where = f"{path}, line {line + reader.line_num + 1}"
    except csv.Error as error:
        raise InputError(f"{where}: not valid CSV: {error}") from error


def _read_header(file: io.StringIO, path: Path, key: str) -> tuple[int, str, list[str]]:
    for line, text in enumerate(file, 1):
        for delimiter in ",;\t|":
            header = next(csv.reader([text.rstrip(delimiter + "\r\n")], delimiter=delimiter))
            if any(key in normalize_keys({name: name}, str(path)) for name in header):
                if repeated := [name for name in header if name and header.count(name) > 1]:
                    raise InputError(f"{path}, line {line}: two columns are named {repeated[0]!r}")
                return line, delimiter, header
    raise InputError(f"{path}: expected JSON lines, parquet, or CSV with a column {key!r}")
