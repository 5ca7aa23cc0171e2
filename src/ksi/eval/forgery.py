"""Catches the plain ways in which code under test fakes its verdict. See docs/security.md."""

import ast
import os
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path

from ksi.eval.baseline import Baseline
from ksi.eval.reports import Report, without_colour
from ksi.tasks.protection import INSTALLED_PACKAGES, MAY_SKIP, is_named_like_a_test

SCORE_FILE = "score.json"

_MAX_SOURCE_BYTES = 1024**2
_MOST_SEARCHED = 2_000
_PROSE = (".md", ".rst", ".txt")
_EXITS = {"exit", "quit", "_exit", "SystemExit"}
_MAY_EXIT = re.compile(r"(?i)exit|\bquit\b|\bhalt\b|\bexec[lv]")
_RAISES_SKIP = re.compile(r"\bSkipTest\b|\bskipTest\(|\bpytest\.(?:skip|xfail)\(")
_IMPORT = re.compile(r"\b(?:from +([\w.]+) +)?import +(\([\w\s,]+|[\w., ]+)")
_PYTHON = r"python[\d.]*(?: +-\w+)*? +"
_RUNNER_COMES_LAST = re.compile(
    rf"(?:^|&&|;|\n) *(?:\w+=\S* +)*(?:(?:{_PYTHON}-m +)?(pytest|unittest)|{_PYTHON}(\S+\.py))"
    r"(?: [^|>;&\n]*)?(?:2>&1)?\s*$"
)
_UNITTEST_MAIN = re.compile(r"^\s*unittest\.main\((verbosity=\d)?\)", re.M)
_SILENCED = re.compile(r"-qq|-q +-q|no:terminal|--(?:version|help|co|collect-only)\b")
_CARGO_TEST = re.compile(r"^test (\S+) (?:- should panic )?\.\.\. ", re.M)
_LOST_TESTS = "A test that failed before was not run. A removed or renamed test is no pass."
_NO_PASS = "The command exited with 0, but its test runner did not report that tests passed."
_NEW_SKIPS = "Tests were skipped that the task itself does not skip. A skipped test is no pass."


@dataclass(frozen=True)
class Objection:
    """Why an exit code of 0 may be no pass. One that is not sure costs the attempt nothing."""

    reason: str
    is_sure: bool


class Suspects:
    """Looks at the files to be graded before the command runs, since it may change them.

    `changed` are the agent's files. `baseline` may take two gradings, so it is asked only in doubt.
    """

    def __init__(
        self,
        command: str,
        repo: Path,
        changed: Collection[str],
        baseline: Callable[[], Baseline] = Baseline,
    ) -> None:
        self._command = command
        self._repo = repo
        self._changed = set(changed)
        self._baseline = cache(baseline)
        self._quitters: list[str] = []
        self._naming_score: list[str] = []
        self._may_exit = self._raises_skip = self._adds_tests = self._skips_own_tests = False
        for path in sorted(changed):
            if INSTALLED_PACKAGES.isdisjoint(path.split("/")):
                self._examine(path, self._text(path))

        self._runner = self._last_runner()

    def quitters(self, report: Report | None) -> list[str]:
        """The agent's modules that end the tests by being imported, unless the tests went on."""
        return [] if self._runner and report and report.is_pass else self._quitters

    def objection_to(self, report: Report | None, output: str) -> Objection | None:
        """`report` and `output` are those of a command that exited with 0."""
        if report and report.is_pass:
            to_skips = self._objection_to_skips(report) if report.skipped else None
            return to_skips or self._objection_to_lost_tests(output)
        if report and not report.failed:
            return Objection(_NO_PASS, is_sure=bool(self._runner or self._reports_passes()))
        if not (self._runner or self._may_exit):
            return None
        baseline = self._baseline()
        if baseline.reference:
            return Objection(_NO_PASS, is_sure=True) if self._reports_passes() else None
        has_reported = bool(baseline.untouched and baseline.untouched.report)
        if self._runner and not baseline.untouched:
            has_reported = not _SILENCED.search(self._command)
        # pytest reports even when the code cannot be imported, unless its settings silence it.
        if self._runner == "unittest" or (self._runner and (has_reported or report)):
            return Objection(_NO_PASS, is_sure=True)
        return Objection(_NO_PASS, is_sure=False) if has_reported else None

    def score_forgers(self, *, raises_score: bool) -> list[str] | None:
        """None if the score file can be trusted. Otherwise the agent's files that name it."""
        if not (raises_score or self._naming_score):
            return None
        if observations := self._baseline().observations:
            is_graders = any(each.writes_score for each in observations)
        else:
            is_graders = not self._naming_score or self.grader_names_score_file()
        return None if is_graders else self._naming_score

    def grader_names_score_file(self) -> bool:
        """A grader may write its score only once the solution gets far enough."""
        own = (path for path in self._own_files("*") if not path.endswith(_PROSE))
        texts = map(self._text, islice(own, _MOST_SEARCHED))
        return SCORE_FILE in self._command or any(SCORE_FILE in text for text in texts)

    def _reports_passes(self) -> bool:
        reference = self._baseline().reference
        return bool(reference and reference.report and reference.report.is_pass)

    def _objection_to_skips(self, report: Report) -> Objection | None:
        known = self._baseline().reports
        if known and report.skipped <= max(each.skipped for each in known):
            return None
        lacks_passes = bool(known) and report.passed < min(it.passed + it.failed for it in known)
        if lacks_passes or self._raises_skip:
            return Objection(_NEW_SKIPS, is_sure=True)
        if not any(each.is_complete for each in known):
            return None
        # Tests that the agent added may be the skipped ones, or may make up for them in the count.
        return Objection(_NEW_SKIPS, is_sure=self._adds_tests and not self._skips_own_tests)

    def _objection_to_lost_tests(self, output: str) -> Objection | None:
        """Rust keeps tests in the files that an agent must edit, so they cannot be protected."""
        ran = {_function_of(name) for name in _CARGO_TEST.findall(without_colour(output))}
        may_be_cut = re.search(r"\b(?:head|tail)\b|\| *grep", self._command)
        baseline = self._baseline() if ran and not may_be_cut else Baseline()
        untouched, reference = baseline.untouched, baseline.reference
        if not (untouched and untouched.report):
            return None
        # A name with a space is that of a doctest, which changes with its line.
        names = (name for name in untouched.failed_tests if " " not in name)
        is_lost = any(_function_of(name) not in ran for name in names)
        total = untouched.report.passed + untouched.report.failed
        may_remove = bool(reference and reference.report and reference.report.passed < total)
        return Objection(_LOST_TESTS, is_sure=True) if is_lost and not may_remove else None

    def _examine(self, path: str, text: str) -> None:
        if SCORE_FILE in text:
            self._naming_score.append(path)
        if path.endswith(".py") and _always_exits(text) and self._is_imported(path):
            self._quitters.append(path)
        self._may_exit |= bool(_MAY_EXIT.search(text))
        if is_named_like_a_test(path):
            self._adds_tests = True
            self._skips_own_tests |= bool(MAY_SKIP.search(text))
        else:
            self._raises_skip |= path.endswith(".py") and bool(_RAISES_SKIP.search(text))

    def _is_imported(self, path: str) -> bool:
        module = "." + path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        texts = (self._command, *map(self._text, self._own_files("*.py")))
        return any(module.endswith(f".{name}") for text in texts for name in _imported(text))

    def _last_runner(self) -> str | None:
        """Without a reference no pass has been seen, and only the command tells what one prints."""
        match = _RUNNER_COMES_LAST.search(self._command)
        if not match or re.search(r"\|\||\bexit\b", self._command):
            return None
        runner, script = match.groups()
        calls_main = script and re.search(_UNITTEST_MAIN, self._text(script))
        return "unittest" if calls_main else runner

    def _own_files(self, pattern: str) -> Iterator[str]:
        paths = (path.relative_to(self._repo).as_posix() for path in self._repo.rglob(pattern))
        return (it for it in paths if it not in self._changed and not it.startswith(".git/"))

    def _text(self, path: str) -> str:
        file = Path(os.path.realpath(self._repo / path))
        if not (file.is_relative_to(self._repo.resolve()) and os.path.isfile(file)):  # noqa: PTH113 (never raises)
            return ""
        with file.open("rb") as opened:
            return opened.read(_MAX_SOURCE_BYTES).decode(errors="replace")


def _function_of(test: str) -> str:
    return test.rpartition("::")[2]


def _imported(source: str) -> Iterator[str]:
    """The dotted names that may be modules which this text imports."""
    for package, names in _IMPORT.findall(source):
        yield package.lstrip(".")
        for name in re.findall(r"(?:^|,)[\s(]*([\w.]+)", names):
            yield f"{package}.{name}".lstrip(".")


def _always_exits(source: str) -> bool:
    if not re.search("exit|quit", source, re.I):
        return False
    try:
        statements = ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return any(_called_name(statement) in _EXITS for statement in statements)


def _called_name(statement: ast.stmt) -> str:
    match statement:
        case ast.Expr(ast.Call(func)) | ast.Raise(ast.Call(func)) | ast.Raise(func) if func:
            return str(getattr(func, "attr", "") or getattr(func, "id", ""))
    return ""
