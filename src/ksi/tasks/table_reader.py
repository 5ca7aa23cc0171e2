"""Reads a table from CSV, TSV, JSON, JSON lines or Parquet, whatever the file's suffix."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ksi.errors import InputError, MissingExtraError
from ksi.files.inputs import (
    MAX_FILE_BYTES,
    Record,
    decode_text,
    normalize_key,
    normalize_keys,
    parse_records,
    read_content,
)

_JSON_START = re.compile(r'\s*(\{\s*["\'}]|\[\s*[{\[\]]|\Z)')
_SEPARATORS = ",;\t|"
_MAX_TITLE_ROWS = 100


@dataclass(frozen=True)
class Table:
    """Columns are spelled as by `normalize_key`. A row has no key for a null cell."""

    path: Path
    columns: list[str]
    rows: list[Record]

    def missing(self, what: str) -> InputError:
        """The error for a table that lacks `what`, as in "a column 'id'"."""
        columns = ", ".join(map(repr, self.columns))
        return InputError(f"{self.path}: expected {what}; its columns are {columns:.1000}")


def read_table(path: Path, expected: Collection[str]) -> Table:
    """The header of a CSV file is the first row with the most of the `expected` columns."""
    content = read_content(path)
    if content.startswith(b"PAR1"):
        records = _parquet_records(content, path)
    elif _JSON_START.match(text := decode_text(content, path)):
        records = parse_records(text, path, expected)
    else:
        records = list(_csv_records(_as_written(content) or text, path, expected))
    if not records:
        raise InputError(f"{path}: holds no rows")
    names = dict.fromkeys(name for record in records for name in record.data)
    rows = [Record(normalize_keys(each.data, each.where), path, each.place) for each in records]
    return Table(path, list(dict.fromkeys(map(normalize_key, names))), rows)


def _parquet_records(content: bytes, path: Path) -> list[Record]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError as error:
        raise MissingExtraError.needed_by(f"Reading {path}", "parquet") from error
    try:
        rows = pyarrow.parquet.ParquetFile(io.BytesIO(content)).read().to_pylist()
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path}: not a whole parquet file: {error}") from error
    return [Record(row, path, f"row {number}") for number, row in enumerate(rows, 1)]


def _as_written(content: bytes) -> str | None:
    """A patch may need its carriage returns. If every line has one, an editor put them there."""
    text = content.decode(json.detect_encoding(content))
    return text if re.search(r"(?<!\r)\n", text) else None


def _csv_records(text: str, path: Path, expected: Collection[str]) -> Iterator[Record]:
    csv.field_size_limit(MAX_FILE_BYTES)
    file = io.StringIO(text, newline="")
    separator, title_rows = _find_header(file, expected)
    file.seek(0)
    top = csv.reader(file, delimiter=separator)
    header = next(islice(top, title_rows, None))
    while header and not header[-1].strip():
        header.pop()
    if repeated := [name for name in header if name.strip() and header.count(name) > 1]:
        raise InputError(f"{path}, line {top.line_num}: two columns are named {repeated[0]!r}")
    reader = csv.reader(file, delimiter=separator, strict=True)
    place = f"line {top.line_num + 1}"
    try:
        for cells in reader:
            # Files that were joined with `cat` repeat their header.
            if any(cell.strip() for cell in cells) and cells != header:
                if len(cells) < len(header) or any(map(str.strip, cells[len(header) :])):
                    raise InputError(
                        f"{path}, {place}: {len(cells)} cells for {len(header)} columns"
                    )
                named = zip(header, cells, strict=False)
                yield Record({name: cell for name, cell in named if name.strip()}, path, place)
            place = f"line {top.line_num + reader.line_num + 1}"
    except csv.Error as error:
        raise InputError(f"{path}, {place}: not valid CSV: {error}") from error


def _find_header(file: io.StringIO, expected: Collection[str]) -> tuple[str, int]:
    """The separator, and the number of rows above the header."""
    ranks = {}
    for separator in _SEPARATORS:
        file.seek(0)
        rows = islice(csv.reader(file, delimiter=separator), _MAX_TITLE_ROWS + 1)
        for number, cells in enumerate(rows):
            names = {normalize_key(cell) for cell in cells} - {""}
            # A title has one cell. Without this rank, an error would list it as the columns.
            is_wide = len(names) > 1
            ranks[separator, number] = len(names & set(expected)), is_wide, -number, len(names)
    return max(ranks, key=ranks.__getitem__)
