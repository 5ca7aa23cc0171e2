"""Streams the transcripts out of the files and folders that the user names."""

import gzip
import io
import json
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ksi.errors import InputError
from ksi.files.inputs import json_values, read_text
from ksi.text import well_formed
from ksi.transcripts.logged import LoggedAttempt, parse_score
from ksi.transcripts.records import is_conversation, transcript_in
from ksi.transcripts.sessions import Session, entry_in

MAX_VALUE_CHARS = 50_000_000
"""Of one line, or of a file that is not JSON lines: either is held in memory whole."""

_SUFFIXES = (".json", ".jsonl", ".ndjson")
_RECORDS_TRIED, _EXAMPLES = 100, 5
_TOO_LARGE = f"a JSON value of over {MAX_VALUE_CHARS:,} characters; write one record on each line"
_FORMATS = "chat messages, a session log of Claude Code or Codex, or an ATIF trajectory"


@dataclass
class Skipped:
    """What could not be read: how many, and the first few with their reasons."""

    count: int = 0
    examples: list[str] = field(default_factory=list)

    def add(self, reason: str) -> None:
        self.count += 1
        self.examples = [*self.examples, reason][:_EXAMPLES]

    def extend(self, other: "Skipped") -> None:
        self.count += other.count
        self.examples = [*self.examples, *other.examples][:_EXAMPLES]


class TranscriptFiles:
    """A named file of another kind is refused. In a folder, it is one of the `other_files`."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._paths = list(paths)
        self.damaged = Skipped()
        self.other_files = Skipped()

    def __iter__(self) -> Iterator[tuple[Path, LoggedAttempt]]:
        for path in self._paths:
            if path.is_dir():
                yield from self._in_folder(path)
            else:
                yield from ((path, each) for each in self._in_file(path))

    def _in_folder(self, folder: Path) -> Iterator[tuple[Path, LoggedAttempt]]:
        found = False
        for path in sorted(folder.rglob("*")):
            is_json = path.name.lower().removesuffix(".gz").endswith(_SUFFIXES)
            if not (is_json and _is_file_in(folder, path)):
                continue
            try:
                for transcript in self._in_file(path):
                    found = True
                    yield path, _with_harbors_reward(transcript, path, folder)
            except InputError as error:
                self.other_files.add(str(error))
        if not found:
            raise InputError(f"{folder}: no .json or .jsonl file in it holds {_FORMATS}")

    def _in_file(self, path: Path) -> Iterator[LoggedAttempt]:
        session, damaged, is_known = Session(), Skipped(), False
        with _opened(path) as file:
            for place, record in _records(file, path):
                try:
                    if isinstance(record, InputError):
                        raise record
                    if (transcript := transcript_in(record)) is None:
                        if (entry := entry_in(record, in_a_log=session.has_begun)) is None:
                            raise InputError("it holds no conversation")
                        transcript = session.add(entry)
                except (InputError, RecursionError) as error:
                    damaged.add(f"{path}, {place}: {error}")
                    if damaged.count >= _RECORDS_TRIED and not is_known:
                        break
                    continue
                is_known = True
                if transcript:
                    yield transcript
        if not is_known:
            cause = damaged.examples[0] if damaged.count else f"{path}: it is empty"
            raise InputError(f"{cause}. Expected {_FORMATS}")
        self.damaged.extend(damaged)
        if last := session.end_part():
            yield last


def _is_file_in(folder: Path, path: Path) -> bool:
    """A link may lead to a file that the user did not name."""
    return path.is_file() and path.resolve().is_relative_to(folder.resolve())


def _with_harbors_reward(transcript: LoggedAttempt, path: Path, folder: Path) -> LoggedAttempt:
    """Harbor keeps a trial's trajectory in `agent/`, and its score in `verifier/`."""
    reward = path.parent.parent / "verifier" / "reward.txt"
    if transcript.score is None and path.parent.name == "agent" and _is_file_in(folder, reward):
        return replace(transcript, score=parse_score(read_text(reward).strip()))
    return transcript


@contextmanager
def _opened(path: Path) -> Iterator[io.TextIOWrapper]:
    try:
        with ExitStack() as stack:
            data: Any = stack.enter_context(path.open("rb"))
            if data.peek(2).startswith(b"\x1f\x8b"):
                data = stack.enter_context(gzip.open(data))
            encoding = json.detect_encoding(data.peek(4)[:4])
            yield stack.enter_context(io.TextIOWrapper(data, encoding, errors="surrogateescape"))
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot read it: {cause}") from error


def _records(file: io.TextIOWrapper, path: Path) -> Iterator[tuple[str, Any]]:
    """Each record with its place. An `InputError` stands in for a line that is no JSON."""
    lines = _lines(file)
    first = list(islice(lines, 2))
    if first and _spans_lines([line for _, line in first]):
        yield from _document(chain(first, lines), path)
        return
    for number, line in chain(first, lines):
        yield from _unpacked(f"line {number}", _parsed(line))


def _lines(file: io.TextIOWrapper) -> Iterator[tuple[int, str]]:
    """The lines that are not blank. One that is past the limit is cut there."""
    for number, line in enumerate(iter(lambda: file.readline(MAX_VALUE_CHARS), ""), 1):
        if _is_cut(line):
            yield number, line
            while _is_cut(file.readline(MAX_VALUE_CHARS)):
                pass
        elif text := line.strip().lstrip("\ufeff"):
            yield number, text


def _spans_lines(first_lines: list[str]) -> bool:
    """Tells indented JSON from JSON lines, whose first line may be a damaged one."""
    first, second = [*first_lines, ""][:2]
    if first[0] not in "[{" or not (first[-1] in "[{," or _is_cut(first)):
        return False
    return first[0] == "[" or not isinstance(_parsed(second), dict)


def _is_cut(line: str) -> bool:
    return len(line) == MAX_VALUE_CHARS and not line.endswith("\n")


def _parsed(line: str) -> Any:
    if _is_cut(line):
        return InputError(_TOO_LARGE)
    if not line.isascii() and well_formed(line) != line:
        return InputError("not UTF-8 text")
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as error:
        return InputError(f"not valid JSON: {getattr(error, 'msg', error)}")


def _document(lines: Iterable[tuple[int, str]], path: Path) -> Iterator[tuple[str, Any]]:
    """JSON whose values span lines. Blank lines are put back, so that a fault names its own."""
    whole, last = io.StringIO(), 1
    for number, line in lines:
        whole.write("\n" * (number - last) + line)
        last = number
        if whole.tell() >= MAX_VALUE_CHARS:
            raise InputError(f"{path}: {_TOO_LARGE}")
    text = whole.getvalue()
    if not text.isascii() and well_formed(text) != text:
        raise InputError(f"{path}: not UTF-8 text; save the file as UTF-8")
    for number, value in json_values(text, path):
        yield from _unpacked(f"line {number}", value)


def _unpacked(place: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The records of an array, also of one that is wrapped, as in `{"conversations": [...]}`."""
    records = value
    if isinstance(value, dict) and not value.keys() & {"type", "role", "schema_version"}:
        arrays = [each for each in value.values() if isinstance(each, list) and each]
        records = arrays[0] if len(arrays) == 1 and isinstance(arrays[0][0], dict | list) else None
    if isinstance(records, list) and not is_conversation(records):
        yield from ((f"{place}, record {n}", each) for n, each in enumerate(records, 1))
    else:
        yield place, value
