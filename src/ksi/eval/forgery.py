"""Catches the plain ways in which code under test fakes its verdict. See docs/security.md."""

import ast
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

SCORE_FILE = "score.json"

_MAX_SOURCE_BYTES = 1024**2
_EXITS = {"exit", "quit", "_exit", "SystemExit"}
_PYTHON = r"python[\d.]*(?: +-[A-Za-z]+)*? +"
_PYTEST = re.compile(rf"(?:{_PYTHON}-m +)?pytest\b")
_UNITTEST = re.compile(rf"{_PYTHON}-m +unittest\b")
_SCRIPT = re.compile(rf"{_PYTHON}(\S+\.py)\b")
_MAY_BE_SILENT = re.compile(r"[|>]|-qq|-q +-q|no:terminal|--version|--help")
_PYTEST_SUMMARY = re.compile(r"^=* ?(\d+ \w+.*) in [\d.]+s", re.M)


class Suspects:
    """Looks at the files to be graded, before the command runs. `changed` are the agent's."""

    def __init__(self, command: str, repo: Path, changed: Collection[str]) -> None:
        self._command = command
        self._repo = repo
        self._changed = set(changed)
        self.score_writers = self._score_writers()
        self.quitters = [path for path in sorted(changed) if self._quits_on_import(path)]
        self._runner = self._last_runner()

    def lacks_report(self, output: str) -> bool:
        """Whether the command ends in a test runner, whose output does not tell of a pass."""
        if self._runner is _UNITTEST:
            verdicts = re.findall(r"^Ran [1-9]\d* tests? in .*\s+(OK|FAILED)", output, re.M)
            return verdicts[-1:] != ["OK"]
        if self._runner is _PYTEST:
            if summaries := _PYTEST_SUMMARY.findall(output):
                return bool(re.search(r"\d+ (failed|error|tests? collected)", summaries[-1]))
            return "[100%]" not in output
        return False

    def _score_writers(self) -> list[str]:
        """The agent's files that name the score file, if nothing of the task's own does."""
        named = [path for path in sorted(self._changed) if SCORE_FILE in self._text(path)]
        if not named or SCORE_FILE in self._command:
            return []
        return [] if any(SCORE_FILE in text for text in self._own_texts("*")) else named

    def _quits_on_import(self, path: str) -> bool:
        if not (path.endswith(".py") and _always_exits(self._text(path))):
            return False
        name = PurePosixPath(path.removesuffix("/__init__.py")).stem
        imported = re.compile(
            rf"\b(?:import|from) +(?:[\w.]+(?:\.|, *| import ))*{re.escape(name)}\b"
        )
        return any(imported.search(text) for text in (self._command, *self._own_texts("*.py")))

    def _last_runner(self) -> re.Pattern[str] | None:
        """The test runner that decides the exit code, if its report is sure to be seen."""
        last = re.split(r"&&|;|\n", self._command.strip())[-1].strip().removesuffix("2>&1")
        if _MAY_BE_SILENT.search(last) or re.search(r"\|\||\b(exit|exec)\b", self._command):
            return None
        if script := _SCRIPT.match(last):
            is_plain = re.search(
                r"^\s*unittest\.main\((verbosity=\d)?\)", self._text(script[1]), re.M
            )
            return _UNITTEST if is_plain else None
        return next((runner for runner in (_PYTEST, _UNITTEST) if runner.match(last)), None)

    def _own_texts(self, pattern: str) -> Iterator[str]:
        paths = (path.relative_to(self._repo).as_posix() for path in self._repo.rglob(pattern))
        return (self._text(path) for path in paths if path not in self._changed)

    def _text(self, path: str) -> str:
        file = Path(os.path.realpath(self._repo / path))
        if not (file.is_relative_to(self._repo.resolve()) and os.path.isfile(file)):  # noqa: PTH113 (never raises)
            return ""
        with file.open("rb") as opened:
            return opened.read(_MAX_SOURCE_BYTES).decode(errors="replace")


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
