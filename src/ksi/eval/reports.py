"""Reads a grader's output: the counts of its test runner, and the lines worth showing."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

from ksi.text import clip

_COLOUR = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_MEANINGS = {
    "passed": ("passed", "passing", "pass", "xpassed"),
    "failed": ("failed", "failing", "fail", "failure", "failures", "error", "errors", "cancelled"),
    "skipped": (
        *("skipped", "skips", "xfailed", "ignored", "pending", "todo", "incomplete"),
        "expected failures",
    ),
    "total": ("tests run", "tests", "test", "examples", "example", "runs"),
}
_MEANING_OF = {word: meaning for meaning, words in _MEANINGS.items() for word in words}
_WORD = "|".join(sorted(_MEANING_OF, key=len, reverse=True))
_NUMBER_FIRST = re.compile(rf"\b(?P<number>\d+) (?P<word>{_WORD})\b")
_WORD_FIRST = re.compile(rf"\b(?P<word>{_WORD})[:=]? ?(?P<number>\d+)\b", re.I)
_SUMMARIES = [
    (re.compile(line, re.M), counts)
    for line, counts in (
        (r"^=* ?(?:\d+ \w+|no tests ran).{0,200} in [\d.]+s", _NUMBER_FIRST),  # pytest
        (r"^test result: .*", _NUMBER_FIRST),  # cargo
        (r"^ *Tests:? +\d+ (?:passed|failed|skipped|todo).*", _NUMBER_FIRST),  # Jest, Vitest
        (r"^ +\d+ (?:passing|failing|pending)\b", _NUMBER_FIRST),  # Mocha
        (r"^\d+ (?:examples?|runs), \d+ .*", _NUMBER_FIRST),  # RSpec, Minitest
        (r"^OK \(\d+ tests?\b", _NUMBER_FIRST),  # PHPUnit, JUnit
        (r"^Tests: \d+, Assertions: .*", _WORD_FIRST),  # PHPUnit
        (r"^(?:\[\w+\] )?Tests run: \d+(?:, +\w+: \d+)+ *$", _WORD_FIRST),  # Maven, JUnit
        (r"^[#\u2139] (?:pass|fail|cancelled|skipped|todo) +\d+$", _WORD_FIRST),  # node --test
    )
]
_UNITTEST = re.compile(r"^Ran (\d+) tests? in .*\n+((?:OK|FAILED|NO TESTS RAN).*)", re.M)
_UNITTEST_PASS = re.compile(r"^[.sxFE]+$|(?<= \.\.)\.(?= ok$)", re.M)
_GO = re.compile(r"^ *--- (PASS|FAIL|SKIP): ", re.M)
_PYTEST_PROGRESS = re.compile(r"^([.sxXFE]+) +\[ *\d+%\]$", re.M)
_ENDED_EARLY = re.compile(
    r"during collection|_FailedTest|stopping after \d+|suite failed to run|Failed Suites"
    r"|\[build failed\]|to rerun pass|error: test failed"
)
_CARGO_WENT_ON = re.compile(r"^error: \d+ targets? failed", re.M)
_PYTEST_ID = r"([^\s(]\S*?(?:\[.*?\])?)(?: - .*)?$"
# The lines of pytest's short summary, and the headings that name the same tests without it.
_PYTEST_FAILURES = [
    (re.compile(summary, re.M), re.compile(heading, re.M))
    for summary, heading in (
        (
            rf"^(?:FAILED |SUBFAILED(\S.*? )(?=\S+::)){_PYTEST_ID}",
            r"^_+ (?!ERROR |_ )(\S.*) _+$",
        ),
        (rf"^ERROR (){_PYTEST_ID}", r"^_+ (ERROR \S.*) _+$"),
    )
]
_PYTEST_FAILURE_SECTION = re.compile(r"^=+ (?:FAILURES|ERRORS) =+$", re.M)
_MOCHA_FAILURE = re.compile(r"^  \d+\) (.+(?:\n {7}.+)*?):$", re.M)
_FAILED_TESTS = [
    re.compile(line, re.M)
    for line in (
        r"^(?:FAIL|ERROR): (\w+ \([\w.]+\).*)$",  # unittest
        r"^test (.+) \.\.\. FAILED$",  # cargo
        r"^(\S.*) --- FAILED$",  # cargo test -q
        r"^\[ERROR\] (\S+?)(?<!:) +(?:-- )?Time elapsed: .* <<< (?:FAILURE|ERROR)!$",  # Maven
        r"^ *--- FAIL: (\S+)",  # go test -v
        r"^ *not ok \d+ - (.+)$",  # node --test
        r"^ *\u2716 (.+) \([\d.]+ms\)$",  # node --test, in its other form
        r"^ +\u25cf (?!Console$)(.+)$",  # Jest
        r"^ FAIL +(.+ > .+)$",  # Vitest
        r"^rspec \S+ # (.+)$",  # RSpec
    )
]

# What went wrong, such as an exception or a compiler's message.
_ERROR = re.compile(
    r"^E {2,}\S|\b[\w.]{0,80}(?:Error|Exception|Failure)(?: \[\w+\])?(?::|$)"
    r"|\b(?:error|fatal|panic)(?:\[\w+\]| \w{1,3}\d+)?:|panicked at|undefined reference"
    r"|[Aa]ssertion .{0,200}failed|Failed asserting|Segmentation fault|not found$"
    r"|^\s*[\w./-]{1,200}\.go:\d+:"
)
# That something went wrong, such as the name of a failed test.
_FAILURE = re.compile(r"(?i)\b(?:fail(?:s|ed|ure)?|error|not ok|expected|mismatch|wrong)\b|[●✖✗]")
_PLACE = re.compile(
    r'File "[^"]{1,300}", line \d+|[\w/-]\.[A-Za-z]\w{0,5}(?::\d+|\(\d+,| line \d+)'
)
_LIBRARY = re.compile(
    r"site-packages|node_modules|node:|/lib/python|/rustc/|at (?:org\.junit|java)"
)
_DETAIL = re.compile(r"^E |^\s*(?:left|right|[Ee]xpected|[Rr]eceived|[Aa]ctual|got|want|[-+] )")
_NUMBER = re.compile(r"0x[\da-f]+|\d+(?:\.\d+)?")
_VALUE = re.compile(r"""'[^']*'|"[^"]*"|\[[^\[\]]*\]""")

_LINE_CHARS = 300
_MOST_LINES = 40_000
_REACH_LINES = 12
_DETAIL_LINES = 4
_EDGE_LINES = 6
_GAP = "[...]"


@dataclass(frozen=True)
class Report:
    """The sum of all runners' counts. Unless it `is_complete`, some tests were never reached."""

    passed: int = 0
    failed: int = 0
    skipped: int = 0
    is_complete: bool = True

    @property
    def is_pass(self) -> bool:
        return self.passed > 0 and not self.failed


def without_colour(output: str) -> str:
    return _COLOUR.sub("", output).replace("\r\n", "\n")


def read_report(output: str) -> Report | None:
    """Read a test runner's counts from its output. None if no known runner has reported."""
    output = without_colour(output)
    counts = [*_summaries(output), *_unittest(output)] or [*_marks(output)]
    if not counts:
        return None
    total = sum(counts, Counter[str]())
    is_complete = not _ENDED_EARLY.search(output) or bool(_CARGO_WENT_ON.search(output))
    return Report(total["passed"], total["failed"], total["skipped"], is_complete)


def failed_tests(output: str) -> list[str]:
    """The names that a known runner gives for its failures."""
    output = without_colour(output)
    names = [name for pattern in _FAILED_TESTS for name in pattern.findall(output)]
    details = output.partition(" failing\n")[2]
    names += [" ".join(name.split()) for name in _MOCHA_FAILURE.findall(details)]
    return sorted([*names, *_pytest_failures(output)])


def fails_only(
    known: Collection[str], min_passed: int, report: Report | None, failed: Collection[str]
) -> bool:
    """Whether the runner came to its end, and each failure has a name that is `known`."""
    if not (report and report.is_complete and 0 < report.failed <= len(failed)):
        return False
    return set(failed) <= set(known) and report.passed >= min_passed


def is_summary(line: str) -> bool:
    is_unittests = re.match(r"Ran \d+ tests? in |(OK|FAILED)( \(|$)", line)
    return bool(is_unittests) or any(pattern.match(line) for pattern, _ in _SUMMARIES)


def _pytest_failures(output: str) -> Iterator[str]:
    section = _PYTEST_FAILURE_SECTION.search(output)
    for summary, heading in _PYTEST_FAILURES:
        listed = [f"{test} {subtest}".strip() for subtest, test in summary.findall(output)]
        yield from listed or (heading.findall(output, section.end()) if section else ())


def _summaries(output: str) -> Iterator[Counter[str]]:
    for pattern, counts in _SUMMARIES:
        for summary in pattern.findall(output):
            found = _counted(summary, counts)
            if found["total"] and not found["passed"]:
                found["passed"] = found["total"] - found["failed"] - found["skipped"]
            yield found


def _unittest(output: str) -> Iterator[Counter[str]]:
    for ran, verdict in _UNITTEST.findall(output):
        found = _counted(verdict, _WORD_FIRST)
        # A class that is skipped in setUpClass counts as a skip, but not as a test.
        seen = "".join(_UNITTEST_PASS.findall(output)).count(".")
        found["passed"] = max(int(ran) - found["failed"] - found["skipped"], min(seen, int(ran)))
        # Each failed subtest counts as a failure.
        found["failed"] = min(found["failed"], max(int(ran) - found["passed"], 1))
        yield found


def _marks(output: str) -> Iterator[Counter[str]]:
    """`go test -v` and a very quiet pytest have no summary, but mark each test."""
    if go := Counter(_GO.findall(output)):
        yield Counter(passed=go["PASS"], failed=go["FAIL"], skipped=go["SKIP"])
    if progress := _PYTEST_PROGRESS.findall(output):
        marks = Counter("".join(progress))
        failed, skipped = marks["F"] + marks["E"], marks["s"] + marks["x"]
        yield Counter(passed=marks["."] + marks["X"], failed=failed, skipped=skipped)


def _counted(summary: str, counts: re.Pattern[str]) -> Counter[str]:
    found = Counter[str]()
    for match in counts.finditer(summary):
        found[_MEANING_OF[match["word"].lower()]] += int(match["number"])
    return found


def feedback_from(output: str, limit: int) -> str:
    """Shorten a grader's output to `limit` characters. One that fits is left as it is."""
    output = without_colour(output)
    if len(output) <= limit:
        return output
    lines = output.splitlines()
    del lines[_MOST_LINES // 2 : -_MOST_LINES // 2]
    lines = [clip(line, _LINE_CHARS).replace("\n", " ") for line in lines]
    if len(lines) < 2 * _EDGE_LINES:
        return clip(output, limit)
    ranked = _RankedLines(lines)
    return _fitted(lines, ranked.by_importance(), ranked.repeats, limit)


class _RankedLines:
    """Ranks lines. `repeats` says how many errors the line at an index stands for."""

    def __init__(self, lines: list[str]) -> None:
        self._lines = lines
        self._errors = [at for at, line in enumerate(lines) if self._starts_error(at, line)]
        self._places = {at: self._place_of(at) for at in self._errors}
        self.repeats = Counter[int]()

    def by_importance(self) -> Iterator[int]:
        lines, last = self._lines, len(self._lines) - 1
        summaries = [at for at, line in enumerate(lines) if is_summary(line)]
        others = [at for at in range(last + 1) if at not in self._places]
        failures = [at for at in others if _FAILURE.search(lines[at])]
        errors = self._folded(self._errors)
        yield from [*summaries[-_EDGE_LINES:], last]
        for at in errors:
            yield from (at, self._places[at])
        for at in errors:
            yield from self._details(at)
        yield from self._folded(at for at in failures if not _ERROR.search(lines[at]))
        # The same error about another name or value.
        yield from {_NUMBER.sub("0", lines[at]): at for at in reversed(self._errors)}.values()
        edges = chain.from_iterable(zip(range(last, -1, -1), range(last + 1), strict=True))
        context = islice(edges, 2 * _EDGE_LINES if errors or failures else None)
        yield from (at for at in context if at not in self._places)

    def _starts_error(self, at: int, line: str) -> bool:
        goes_on = line.startswith("E ") and self._lines[at - 1].startswith("E")
        is_listing = line.startswith(("FAILED ", "ERROR ")) and "::" in line
        is_pytests_place = bool(re.fullmatch(r"\S+:\d+: \w+", line))
        return bool(_ERROR.search(line)) and not (goes_on or is_listing or is_pytests_place)

    def _place_of(self, at: int) -> int:
        """Python's tracebacks and pytest's short ones give the place first, other tools after."""
        lines = self._lines
        after = range(at, min(at + _REACH_LINES, len(lines)))
        before = range(at - 1, max(at - _REACH_LINES, -1), -1)
        frames = [it for it in before[:3] if re.match(r'\s*File "|\S+:\d+: in ', lines[it])]
        places = [it for it in (*frames, *after, *before) if _PLACE.search(lines[it])]
        return next((it for it in places if not _LIBRARY.search(lines[it])), at)

    def _details(self, at: int) -> Iterator[int]:
        lines = self._lines
        after = range(at + 1, min(at + _REACH_LINES, len(lines)))
        if "panicked at" in lines[at]:
            yield from after[:1]
        yield from [it for it in after if _DETAIL.match(lines[it])][:_DETAIL_LINES]
        if at and lines[at - 1].startswith(">"):
            yield at - 1
        elif self._places[at] < at:
            yield self._places[at] + 1

    def _folded(self, indices: Iterable[int]) -> list[int]:
        """The first of each kind. Kinds that were seen at no other place come first."""
        firsts: dict[tuple[str, str], int] = {}
        for at in indices:
            place = _PLACE.findall(self._lines[self._places[at]]) if at in self._places else []
            kind = _NUMBER.sub("0", _VALUE.sub("", self._lines[at]))
            self.repeats[firsts.setdefault((kind, str(place)), at)] += 1
        leading = {kind: at for (kind, _), at in reversed(firsts.items())}
        return [*dict.fromkeys([*sorted(leading.values()), *firsts.values()])]


def _fitted(lines: list[str], ranked: Iterable[int], repeats: Counter[int], limit: int) -> str:
    chosen: dict[int, str] = {}
    room = limit - len(_GAP) - 1
    for at in ranked:
        if at in chosen:
            continue
        text = lines[at] + (f"  [{repeats[at]} like this]" if repeats[at] > 1 else "")
        stands_alone = at - 1 not in chosen and at + 1 not in chosen
        cost = len(text) + 1 + (len(_GAP) + 1) * stands_alone
        if cost <= room:
            chosen[at], room = text, room - cost
    shown = []
    for at in sorted(chosen):
        shown += [chosen[at]] if at == 0 or at - 1 in chosen else [_GAP, chosen[at]]
    return "\n".join(shown)
