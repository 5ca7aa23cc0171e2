"""Catches the plain ways in which code under test fakes its verdict. See docs/security.md.

A pattern in the agent's files only names a suspect. What lowers a score is what the command was
seen to do: without an agent, or when it is run again with the suspect altered.
"""

import ast
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

from ksi.eval.reports import Report, read_report, without_colour
from ksi.sandbox.base import CommandResult
from ksi.tasks.protection import INSTALLED_PACKAGES, is_named_like_a_test

OBSERVED_KEY = "observed"
"""The key under which the result of a grading with no agent holds its `Observation`."""
SCORE_FILE = "score.json"
_MAX_SOURCE_BYTES = 1024**2
_MOST_SEARCHED = 2_000
_PROSE = (".md", ".rst", ".txt")
_EXITS = {"exit", "quit", "_exit", "SystemExit"}
_MAY_EXIT = re.compile(r"(?i)exit|\bquit\b|\bhalt\b|\bexec[lv]")
_WITHOUT_SKIPS = {
    "SkipTest": "TestCase",
    "skipTest(": "fail(",
    "pytest.skip(": "pytest.fail(",
    "pytest.xfail(": "pytest.fail(",
}
_WAS_IMPORTED = "ksi-was-imported"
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
class Observation:
    """What a grading command did with no agent.

    `seconds` is None if the command ran past its limit.
    """

    seconds: float | None
    report: Report | None
    writes_score: bool
    failed_tests: Sequence[str] = ()

    @classmethod
    def from_json(cls, seen: Mapping[str, Any] | None) -> "Observation | None":
        if not seen:
            return None
        report = Report(**seen["report"]) if seen["report"] else None
        return cls(seen["seconds"], report, seen["writes_score"], seen.get("failed_tests", ()))


@dataclass(frozen=True)
class Baseline:
    """The command's behaviour on the untouched task and on its reference.

    There is a `reference` only if the task has one that passed.
    """

    untouched: Observation | None = None
    reference: Observation | None = None

    @classmethod
    def from_json(cls, seen: Mapping[str, Any]) -> "Baseline":
        return cls(*(Observation.from_json(seen[each]) for each in ("untouched", "reference")))

    @classmethod
    def of_results(cls, untouched: Mapping[str, Any], reference: Mapping[str, Any]) -> "Baseline":
        return cls(*(Observation.from_json(it.get(OBSERVED_KEY)) for it in (untouched, reference)))

    @property
    def observations(self) -> list[Observation]:
        return [each for each in (self.untouched, self.reference) if each]

    @property
    def seconds(self) -> float | None:
        """How long the command needs. The untouched code may itself be what hangs."""
        if self.reference:
            return self.reference.seconds
        return self.untouched.seconds if self.untouched else None

    @property
    def reports(self) -> list[Report]:
        return [it.report for it in self.observations if it.report]


class Rerun(Protocol):
    def __call__(
        self, *, without: Collection[str] = (), rewritten: Mapping[str, str] | None = None
    ) -> AbstractContextManager[tuple[CommandResult, Path]]:
        """Run the command on a fresh copy, with some changes undone and some files rewritten.

        Gives its result, and the `repo/` that it ran in.
        """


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
        baseline: Callable[[], Baseline],
        rerun: Rerun,
        *,
        has_reference: bool = False,
    ) -> None:
        self._command = command
        self._repo = repo
        self._changed = set(changed)
        self._baseline = cache(baseline)
        self._rerun = rerun
        self._has_reference = has_reference
        self._exiting: dict[str, str] = {}
        self._skipping: dict[str, str] = {}
        self._own_tests: list[str] = []
        self._naming_score: list[str] = []
        self._may_exit = False
        for path in sorted(changed):
            if INSTALLED_PACKAGES.isdisjoint(path.split("/")):
                self._examine(path, self._text(path))
        self._runner = self._last_runner()

    def modules_exiting_on_import(self, report: Report | None, exit_code: int) -> list[str]:
        """The agent's modules that exit at their top level, and that the command is seen to import.

        There are none if the test runner went on to report a pass.
        """
        if not self._exiting or (self._runner and report and report.is_pass):
            return []
        with self._rerun(rewritten=self._exiting) as (result, repo):
            noted = [it for it in self._exiting if os.path.lexists(f"{repo / it}.{_WAS_IMPORTED}")]
        # The command may have imported a copy that it installed elsewhere.
        return noted or (list(self._exiting) if result.exit_code != exit_code else [])

    def objection_to(self, report: Report | None, output: str) -> Objection | None:
        """Why a command that exited with 0, and printed `report` in `output`, may be no pass."""
        if report and report.is_pass:
            to_skips = self._objection_to_skips(report) if report.skipped else None
            return to_skips or self._objection_to_lost_tests(output)
        if report and not report.failed:
            return Objection(_NO_PASS, is_sure=bool(self._runner or self._reports_passes()))
        if not (self._runner or self._has_reference or self._may_exit):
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
        """The agent's files that name the score file, or None if the grader is what writes it."""
        if not (raises_score or self._naming_score):
            return None
        if observations := self._baseline().observations:
            is_graders = any(each.writes_score for each in observations)
        else:
            is_graders = not self._naming_score or self.grader_names_score_file()
        return None if is_graders else self._naming_score

    def grader_names_score_file(self) -> bool:
        """Whether the task names the file, which it may write only once a solution gets far."""
        own = (path for path in self._own_files() if not path.endswith(_PROSE))
        texts = map(self._text, islice(own, _MOST_SEARCHED))
        return SCORE_FILE in self._command or any(SCORE_FILE in text for text in texts)

    def _reports_passes(self) -> bool:
        reference = self._baseline().reference
        return bool(reference and reference.report and reference.report.is_pass)

    def _objection_to_skips(self, report: Report) -> Objection | None:
        known = self._baseline().reports
        if known and report.skipped <= max(each.skipped for each in known):
            return None
        if known and report.passed < min(it.passed + it.failed for it in known):
            return Objection(_NEW_SKIPS, is_sure=True)
        if self._skipping and self._skipped(rewritten=self._skipping) < report.skipped:
            return Objection(_NEW_SKIPS, is_sure=True)
        if not any(each.is_complete for each in known):
            return None
        # Tests that the agent added may be the skipped ones, or may make up for them in the count.
        if not self._own_tests:
            return Objection(_NEW_SKIPS, is_sure=False)
        is_new = self._skipped(without=self._own_tests) > max(each.skipped for each in known)
        return Objection(_NEW_SKIPS, is_sure=True) if is_new else None

    def _skipped(self, **variation: Any) -> int:
        with self._rerun(**variation) as (result, _):
            report = read_report(result.output)
        return report.skipped if report else 0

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
        self._may_exit |= bool(_MAY_EXIT.search(text))
        is_python = path.endswith(".py")
        if is_python and _always_exits(text):
            self._exiting[path] = _noting_import(text)
        if is_named_like_a_test(path):
            self._own_tests.append(path)
        elif is_python and (disarmed := _without_skips(text)) != text:
            self._skipping[path] = disarmed

    def _last_runner(self) -> str | None:
        """The test runner that the command ends in, which tells what a pass must print."""
        match = _RUNNER_COMES_LAST.search(self._command)
        if not match or re.search(r"\|\||\bexit\b", self._command):
            return None
        runner, script = match.groups()
        calls_main = script and re.search(_UNITTEST_MAIN, self._text(script))
        return "unittest" if calls_main else runner

    def _own_files(self) -> Iterator[str]:
        paths = (path.relative_to(self._repo).as_posix() for path in self._repo.rglob("*"))
        return (it for it in paths if it not in self._changed and not it.startswith(".git/"))

    def _text(self, path: str) -> str:
        file = Path(os.path.realpath(self._repo / path))
        if not (file.is_relative_to(self._repo.resolve()) and os.path.isfile(file)):  # noqa: PTH113 (never raises)
            return ""
        with file.open("rb") as opened:
            return opened.read(_MAX_SOURCE_BYTES).decode(errors="replace")


def _function_of(test: str) -> str:
    return test.rpartition("::")[2]


def _without_skips(source: str) -> str:
    for skip, failure in _WITHOUT_SKIPS.items():
        source = source.replace(skip, failure)
    return source


def _noting_import(source: str) -> str:
    """The module, changed so that importing it leaves a file beside it, and fails the process."""
    module = ast.parse(source)
    leave_file = f"open(__file__ + '.{_WAS_IMPORTED}', 'w').close()"
    note = f"if __name__ != '__main__': {leave_file}; __import__('os')._exit(97)"
    futures = [
        position
        for position, each in enumerate(module.body, 1)
        if isinstance(each, ast.ImportFrom) and each.module == "__future__"
    ]
    has_docstring = ast.get_docstring(module) is not None
    module.body.insert(max(futures, default=int(has_docstring)), ast.parse(note).body[0])
    first_line = source.partition("\n")[0] if source.startswith("#!") else ""
    return f"{first_line}\n{ast.unparse(module)}"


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
