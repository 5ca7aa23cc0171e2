"""Shortens a grader's output to each distinct error, its place, and the summary."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from ksi.eval.reports import is_summary, without_colour
from ksi.text import clip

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
