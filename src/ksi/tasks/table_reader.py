"""Reads a table from CSV, TSV, JSON, JSON lines, Parquet or a workbook, whatever its suffix."""

import csv
import io
import json
import re
import zipfile
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from ksi.errors import InputError, MissingExtraError
from ksi.files.inputs import (
    MAX_FILE_BYTES,
    Record,
    check_size,
    decode_text,
    normalize_key,
    normalize_keys,
    parse_records,
    read_content,
)

# JSON under a code fence or a comment is refused as JSON, with its line, and not misread as CSV.
_JSON_START = re.compile(r'\s*(?:(?:```|//|#).*\n\s*)?(\{\s*["\'}]|\[\s*[{\[\]]|\Z)')
_SEPARATORS = ",;\t|"
_MAX_TITLE_ROWS = 100
_ZIP, _OLD_WORKBOOK = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


@dataclass(frozen=True)
class Table:
    """A file's rows.

    Columns are spelled as by `normalize_key`. A row has no key for a null cell.
    """

    path: Path
    columns: list[str]
    rows: list[Record]

    def missing(self, what: str) -> InputError:
        """The error for a table that lacks `what`, as in "a column 'id'"."""
        columns = ", ".join(map(repr, self.columns))
        return InputError(f"{self.path}: expected {what}; its columns are {columns:.1000}")


def read_table(path: Path, expected: Collection[str], sheet: str | None = None) -> Table:
    """Read a table. Its header is the first row with the most of the `expected` columns.

    Of a workbook, it reads the `sheet` of that name, or else the one with the most of them.
    """
    content = read_content(path)
    if content.startswith(b"PAR1"):
        records = _parquet_records(content, path)
    elif content.startswith((_ZIP, _OLD_WORKBOOK)):
        records = _workbook_records(content, path, expected, sheet)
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


def _workbook_records(
    content: bytes, path: Path, expected: Collection[str], sheet: str | None
) -> list[Record]:
    sheets = _sheets(content, path)
    if sheet is None:
        fits = {name: max(_header_ranks(rows, expected))[0] for name, rows in sheets.items()}
        best = [name for name, fit in fits.items() if fit == max(fits.values())]
        sheet = best[0] if len(best) == 1 else None
    if sheet not in sheets:
        names = ", ".join(map(repr, sheets)) or "none"
        raise InputError(f"{path}: name a sheet with --sheet. Those that hold cells: {names}")
    rows = sheets[sheet]
    title_rows = -max(_header_ranks(rows, expected))[2]
    placed = ((f"sheet {sheet!r}, row {n}", cells) for n, cells in enumerate(rows, 1))
    return list(_under_header(islice(placed, title_rows, None), path))


def _sheets(content: bytes, path: Path) -> dict[str, list[list[str]]]:
    """The rows of each sheet that holds any cell."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        if content.startswith(_ZIP):
            members = zipfile.ZipFile(io.BytesIO(content)).infolist()
            check_size(sum(member.file_size for member in members), path)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = (book.get_sheet_by_name(n, load_merged_cells=False) for n in book.sheet_names)
        cells = {sheet.name: sheet.to_python(skip_empty_area=False) for sheet in sheets}
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: not a whole workbook: {error}") from error
    return {name: [[*map(_shown, row)] for row in rows] for name, rows in cells.items() if rows}


def _shown(cell: Any) -> str:
    """A spreadsheet shows 15 digits of a number, so that its 0.1 + 0.2 is 0.3."""
    return f"{cell:.15g}" if isinstance(cell, float) else str(cell)


def _csv_records(text: str, path: Path, expected: Collection[str]) -> Iterator[Record]:
    csv.field_size_limit(MAX_FILE_BYTES)
    file = io.StringIO(text, newline="")
    ranks = {}
    for separator in _SEPARATORS:
        file.seek(0)
        ranks[separator] = max(_header_ranks(csv.reader(file, delimiter=separator), expected))
    separator = max(ranks, key=ranks.__getitem__)
    known, _, minus_title_rows, _ = ranks[separator]
    if known < 2 and (rows := _mmlu_rows(file)):
        return _under_header(iter(rows), path)
    return _under_header(_csv_rows(file, separator, -minus_title_rows, path), path)


def _csv_rows(
    file: io.StringIO, separator: str, title_rows: int, path: Path
) -> Iterator[tuple[str, list[str]]]:
    """Each row below the title rows, with its place."""
    file.seek(0)
    top = csv.reader(file, delimiter=separator)
    first = next(islice(top, title_rows, None))
    yield f"line {top.line_num}", first
    reader = csv.reader(file, delimiter=separator, strict=True)
    place = f"line {top.line_num + 1}"
    try:
        for cells in reader:
            yield place, cells
            place = f"line {top.line_num + reader.line_num + 1}"
    except csv.Error as error:
        raise InputError(f"{path}, {place}: not valid CSV: {error}") from error


def _mmlu_rows(file: io.StringIO) -> list[tuple[str, list[str]]]:
    """The rows under a header, if they are as in MMLU's files: question, four choices, letter."""
    file.seek(0)
    rows = [(f"row {n}", cells) for n, cells in enumerate(csv.reader(file), 1) if cells]
    if all(len(cells) == 6 and cells[5] in ("A", "B", "C", "D") for _, cells in rows):
        return [("", ["question", "A", "B", "C", "D", "answer"]), *rows]
    return []


def _header_ranks(
    rows: Iterable[list[str]], expected: Collection[str]
) -> Iterator[tuple[int, bool, int, int]]:
    """How well each of the first rows would do as the header."""
    for number, cells in enumerate(islice(rows, _MAX_TITLE_ROWS + 1)):
        names = {normalize_key(cell) for cell in cells} - {""}
        # A title has one cell. Without the second rank, an error would list it as the columns.
        yield len(names & set(expected)), len(names) > 1, -number, len(names)


def _under_header(rows: Iterator[tuple[str, list[str]]], path: Path) -> Iterator[Record]:
    place, first = next(rows)
    header = list(first)
    while header and not header[-1].strip():
        header.pop()
    if repeated := [name for name in header if name.strip() and header.count(name) > 1]:
        raise InputError(f"{path}, {place}: two columns are named {repeated[0]!r}")
    for place, cells in rows:
        # Files that were joined with `cat` repeat their header.
        if any(cell.strip() for cell in cells) and cells not in (first, header):
            if len(cells) < len(header) or any(map(str.strip, cells[len(header) :])):
                problem = f"{len(cells)} cells for {len(header)} columns, from {cells[0]!r:.40}"
                raise InputError(f"{path}, {place}: {problem}")
            named = zip(header, cells, strict=False)
            yield Record({name: cell for name, cell in named if name.strip()}, path, place)
