"""Streams the transcripts out of the files and folders that the user names."""

import gzip
import io
import json
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from ksi.errors import InputError
from ksi.files.inputs import json_values, read_json, read_text
from ksi.text import well_formed
from ksi.transcripts.records import (
    LoggedAttempt,
    attempt_in,
    is_conversation,
    named_scores,
    parse_score,
)
from ksi.transcripts.sessions import Session, entry_in
from ksi.transcripts.traces import Traces

MAX_VALUE_CHARS = 50_000_000
"""Of one line, or of a file that is not JSON lines: either is held in memory whole."""

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".traj", ".eval")
_KEYS_OF_ONE_RECORD = {
    *("type", "role", "schema_version", "input", "output", "history", "observations", "traceID"),
    *("resourceSpans", "resourceLogs", "batches", "attributes"),
}
_RECORDS_TRIED, _EXAMPLES = 100, 5
_TOO_LARGE = f"a JSON value of over {MAX_VALUE_CHARS:,} characters; write one record on each line"
_FORMATS = (
    "chat messages, ShareGPT, ATIF, OpenTelemetry's spans, or a log of Claude Code, Codex, "
    "SWE-agent, Inspect or Langfuse"
)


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
    """The attempts in these files and folders, each with the file that it came from.

    A named file of another kind is refused. In a folder, it is one of the `other_files`.

    Args:
        paths: The files and folders.
        score_name: Which score decides, where logs keep several. '' takes none of them.
        needs_threshold: Whether a score above 1 is an error, as it is under the default threshold.
    """

    def __init__(
        self, paths: Iterable[Path], score_name: str | None = None, needs_threshold: bool = False
    ) -> None:
        self._paths = list(paths)
        self._score_name = score_name
        self._needs_threshold = needs_threshold
        self._traces = Traces()
        self.score_names: set[str] = set()
        self.first_read_in: dict[str, str] = {}
        """See `Session`. A caller that keeps it has forks recognised in later runs too."""
        self.damaged = Skipped()
        self.other_files = Skipped()

    def __iter__(self) -> Iterator[tuple[Path, LoggedAttempt]]:
        named = (self._in_folder(it) if it.is_dir() else self._in_file(it) for it in self._paths)
        is_scored = False
        for path, logged in chain(chain.from_iterable(named), self._in_traces()):
            scored = self._scored(logged, path)
            is_scored = is_scored or scored.score is not None
            yield path, scored
        if self._score_name and self._paths and not is_scored:
            names = ", ".join(map(repr, sorted(self.score_names))) or "none"
            raise InputError(
                f"--score-name: no score is named {self._score_name!r}; found: {names}"
            )

    def _scored(self, logged: LoggedAttempt, path: Path) -> LoggedAttempt:
        self.score_names |= {each.name for each in logged.scores if each.number is not None}
        if self._score_name is None and len(self.score_names) > 1:
            raise InputError(
                f"{path}: there are several scores: {', '.join(sorted(self.score_names))}. Name "
                "the one that says how well a task was done with --score-name, or none with ''"
            )
        name = min(self.score_names, default="") if self._score_name is None else self._score_name
        scored = logged.scored_by(name)
        if self._needs_threshold and (scored.score or 0) > 1:
            raise InputError(
                f"{path}: it has a score of {scored.score:g}, so the scale does not end at 1. "
                "Give the lowest score that counts as a success with --solved-threshold"
            )
        return scored

    def _in_folder(self, folder: Path) -> Iterator[tuple[Path, LoggedAttempt]]:
        found = False
        for path in sorted(folder.rglob("*")):
            is_log = path.name.lower().removesuffix(".gz").endswith(_SUFFIXES)
            if not (is_log and _is_file_in(folder, path)) or path.match("verifier/reward.json"):
                continue
            try:
                for _, logged in self._in_file(path):
                    yield path, _with_score_beside_it(logged, path, folder)
                found = True
            except InputError as error:
                self.other_files.add(str(error))
        if not found:
            example = "".join(f" ({each})" for each in self.other_files.examples[:1])
            raise InputError(f"{folder}: no file in it holds {_FORMATS}{example}")

    def _in_file(self, path: Path) -> Iterator[tuple[Path, LoggedAttempt]]:
        session, damaged, is_known = Session(path.name, self.first_read_in), Skipped(), False
        for place, record in _records(path):
            try:
                logged = self._read(record, path, session)
            except (InputError, RecursionError) as error:
                damaged.add(f"{path}, {place}: {error}")
                if damaged.count >= _RECORDS_TRIED and not is_known:
                    break
                continue
            is_known = True
            if logged:
                yield path, logged
        if not is_known:
            cause = damaged.examples[0] if damaged.count else f"{path}: it is empty"
            raise InputError(f"{cause}. Expected {_FORMATS}")
        self.damaged.extend(damaged)
        if last := session.end_part():
            yield path, last

    def _read(self, record: Any, path: Path, session: Session) -> LoggedAttempt | None:
        """The attempt that this record completes, if it does."""
        if isinstance(record, InputError):
            raise record
        if self._traces.add(record, path):
            return None
        if logged := attempt_in(record, self._score_name):
            return logged
        if (entry := entry_in(record, in_a_log=session.has_begun)) is None:
            raise InputError("it holds no conversation")
        return session.add(entry)

    def _in_traces(self) -> Iterator[tuple[Path, LoggedAttempt]]:
        for trace_id, trace in self._traces.by_id.items():
            try:
                yield from ((trace.path, each) for each in trace.attempts())
            except InputError as error:
                self.damaged.add(f"{trace.path}, trace {trace_id}: {error}")


def _is_file_in(folder: Path, path: Path) -> bool:
    """A link may lead to a file that the user did not name."""
    return path.is_file() and path.resolve().is_relative_to(folder.resolve())


def _with_score_beside_it(logged: LoggedAttempt, path: Path, folder: Path) -> LoggedAttempt:
    """Harbor keeps a trial's score in `verifier/`, and SWE-agent a run's in `results.json`."""
    if logged.score is not None:
        return logged
    if path.parent.name == "agent":
        verifier = path.parent.parent / "verifier"
        if _is_file_in(folder, verifier / "reward.txt"):
            return replace(logged, score=parse_score(read_text(verifier / "reward.txt").strip()))
        if _is_file_in(folder, verifier / "reward.json"):
            rewards = read_json(verifier / "reward.json")
            if isinstance(rewards, dict) and "reward" not in rewards:
                return replace(logged, scores=named_scores(rewards))
            reward = rewards["reward"] if isinstance(rewards, dict) else rewards
            return replace(logged, score=parse_score(reward))
    for results in (parent / "results.json" for parent in path.parents[:2]):
        if path.suffix == ".traj" and _is_file_in(folder, results):
            return replace(logged, score=_resolved(read_json(results), path.stem))
    return logged


def _resolved(results: Any, instance: str) -> float | None:
    """SWE-bench's report lists instances by their outcome. One that met a fault has no score."""
    lists = results.items() if isinstance(results, dict) else ()
    outcomes = {name for name, ids in lists if isinstance(ids, list) and instance in ids}
    if outcomes & {"resolved", "resolved_ids"}:
        return 1.0
    return 0.0 if outcomes and not outcomes & {"error_ids", "incomplete_ids"} else None


def _records(path: Path) -> Iterator[tuple[str, Any]]:
    """Each record with its place. An `InputError` stands in for one that is no JSON."""
    try:
        with ExitStack() as stack:
            data: Any = stack.enter_context(path.open("rb"))
            if data.peek(2).startswith(b"PK"):
                yield from _inspect_samples(data)
                return
            if data.peek(2).startswith(b"\x1f\x8b"):
                data = stack.enter_context(gzip.open(data))
            encoding = json.detect_encoding(data.peek(4)[:4])
            file = stack.enter_context(io.TextIOWrapper(data, encoding, errors="surrogateescape"))
            yield from _json_records(file, path)
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot read it: {cause}") from error


def _inspect_samples(file: IO[bytes]) -> Iterator[tuple[str, Any]]:
    """Inspect's `.eval` is a zip archive with a file for each sample, which may use Zstandard."""
    if sys.version_info >= (3, 14):
        import zipfile

        from compression.zstd import ZstdError
    else:
        from backports.zstd import ZstdError, zipfile

    try:
        with zipfile.ZipFile(file) as archive:
            # A sample that was run again is in the archive twice, and its name opens the later.
            for name in sorted({it for it in archive.namelist() if it.startswith("samples/")}):
                with archive.open(name) as member:
                    yield name, _parsed(member.read(MAX_VALUE_CHARS).decode())
    except (zipfile.BadZipFile, ZstdError, RuntimeError) as error:
        raise OSError(f"not a whole log of Inspect: {error}") from error


def _json_records(file: io.TextIOWrapper, path: Path) -> Iterator[tuple[str, Any]]:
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
    if isinstance(value, dict) and {"eval", "plan"} <= value.keys():
        records = value.get("samples") or [InputError("this log of Inspect has no samples")]
    elif isinstance(value, dict) and not value.keys() & _KEYS_OF_ONE_RECORD:
        arrays = [each for each in value.values() if isinstance(each, list) and each]
        records = arrays[0] if len(arrays) == 1 and isinstance(arrays[0][0], dict | list) else None
    if isinstance(records, list) and not is_conversation(records):
        yield from ((f"{place}, record {n}", each) for n, each in enumerate(records, 1))
    else:
        yield place, value
