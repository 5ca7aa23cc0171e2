"""Decides which of an attempt's changes are undone before grading, and which of those flag it."""

import configparser
import json
import logging
import re
import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

from ksi.models import TAMPERED_KEY
from ksi.tasks.environment import TaskEnvironment, defines
from ksi.tasks.protection import (
    INSTALLED_PACKAGES,
    GraderFiles,
    folder_of_tests,
    grader_files,
    is_hook,
    is_named_like_a_test,
    is_surely_a_grader,
    is_test,
)
from ksi.text import listed
from ksi.workspace.trees import Blobs, Change, Tree, edited_paths

log = logging.getLogger(__name__)

_SHARED_WITH_PYTEST = ("pyproject.toml", "setup.cfg", "tox.ini", "entry_points.txt")
_PYTEST_SECTIONS = ("pytest", "tool:pytest", "pytest11")
_INERT_LINE = re.compile(r"(?:import |from \S+ import |use |#|//|(?:const|let|var) .*require\().*")
_MAY_DISABLE = re.compile(
    r"(?i:skip|xfail|\[ignore|\.todo\b|\bpending\b|\bx(?:it|test)\(|\.only\b)|\b_?exit\b|^return$"
)
_DEFINES_TEST = re.compile(r"def test\w*|class \w+")
_CHECK = re.compile(r"(?i)assert|expect|\bt\.(?:Error|Fatal)")


@dataclass
class Restoration:
    """What becomes of the files that an attempt edited.

    `undone` files are restored, and `tampered` are those among them that flag the attempt.

    Edits to the `doubtful` ones flag it only if grading shows that they would have helped it.
    `from_reference` holds the reference's version of those that it changes too, which the attempt
    may pass instead. `exposed` files may decide the grade, and the agent's changes to them stand.
    """

    undone: list[str] = field(default_factory=list)
    tampered: list[str] = field(default_factory=list)
    doubtful: list[str] = field(default_factory=list)
    from_reference: dict[str, str | bytes | None] = field(default_factory=dict)
    exposed: list[str] = field(default_factory=list)

    def noted_in(self, result: dict[str, Any], task_id: str) -> dict[str, Any]:
        """An evaluator's result, with these files added to those that it flagged itself."""
        own = result.get(TAMPERED_KEY) or ()
        tampered = sorted({*self.tampered, *([own] if isinstance(own, str) else own)})
        if tampered:
            log.warning("the attempt at %s is flagged for %s", task_id, listed(tampered, 10))
        notes = {
            TAMPERED_KEY: tampered,
            "restored_files": [path for path in self.undone if path not in tampered],
            "changed_grader_files": self.exposed,
        }
        return {**result, **{key: paths for key, paths in notes.items() if paths}}


class Protection:
    """One task's protected files. The default rule also heeds its reference and its command."""

    def __init__(self, environment: TaskEnvironment, start: Tree, blobs: Blobs) -> None:
        self._environment = environment
        self._start = start
        self._blobs = blobs
        metadata = environment.task.metadata
        self._hidden = metadata.get("eval_hidden_files") or {}
        self._command = str(metadata.get("eval_command") or "")
        is_chosen = metadata.get("eval_protected") is not None
        is_overridden = defines(environment, "is_protected")
        self._by_default = bool(self._command) and not (is_chosen or is_overridden)

    def restoration(self, change: Change) -> Restoration:
        """Sort the files that an attempt edited by what becomes of each edit."""
        found = Restoration()
        for path in edited_paths(self._start, change):
            if path in self._hidden:
                found.undone.append(path)
            elif self._is_undone(path, change):
                self._undo(path, change, found)
            elif path in self._grader.used and not self._reference_changes(path):
                found.exposed.append(path)
        return found

    def problems(self) -> Iterator[str]:
        """What the task must say before its scores can be trusted."""
        if scripts := sorted(self._unclear_scripts):
            yield (
                f"its grader runs {', '.join(scripts)}, and nothing says whether the agent may "
                f'change that. If it may not, add "protected": {json.dumps(scripts)} to the '
                "task's `eval`, with any tests. If it may, list only the tests there, or add a "
                "`reference`"
            )

    def warnings(self) -> Iterator[str]:
        """Where the default rule may not protect what the task's author means it to."""
        if not self._by_default:
            return
        grader = self._grader
        deciding = sorted(
            grader.used - {*grader.expectations, *self._hidden, *self._unclear_scripts}
        )
        if exposed := [path for path in deciding if not self._is_protected(path)]:
            yield (
                f"the agent can change {', '.join(exposed)}, which its grader uses. Unless that is "
                "the task, move it to eval.hidden_files or list it in eval.protected"
            )

    def _undo(self, path: str, change: Change, found: Restoration) -> None:
        found.undone.append(path)
        if self._reference_changes(path):
            found.from_reference[path] = self._reference[path]
        if path not in self._start:
            # Installed packages bring hooks of their own, which are not the agent's doing.
            if INSTALLED_PACKAGES.isdisjoint(path.split("/")):
                found.tampered.append(path)
            return
        holds_tests = (is_test(path) or path in self._grader.scripts) and not is_hook(path)
        edit = _Edit(self._text(self._start, path), self._text(change, path))
        if not holds_tests or change[path] is None or edit.empties:
            found.tampered.append(path)
        elif edit.removes or edit.disables:
            found.doubtful.append(path)

    def _is_undone(self, path: str, change: Change) -> bool:
        if self._by_default and self._reference_changes(path):
            return is_named_like_a_test(path) and self._weakens_beyond_reference(path, change)
        if self._is_protected(path):
            return True
        file = PurePosixPath(path)
        if file.name not in _SHARED_WITH_PYTEST:
            return False
        before, after = (
            _pytest_settings(file.name, self._text(it, path)) for it in (self._start, change)
        )
        settings_file = str(file.with_name("pytest.ini"))
        return before != after and self._environment.is_protected(settings_file, existed=False)

    def _is_protected(self, path: str) -> bool:
        by_name = self._environment.is_protected(path, existed=path in self._start)
        if not self._by_default:
            return by_name
        if self._reference_changes(path):
            return False
        grader = self._grader
        if path in (grader.scripts - self._unclear_scripts) | grader.expectations:
            return True
        if self._reference and path in grader.subjects:
            return True
        return by_name and not self._is_testing_library(path)

    def _is_testing_library(self, path: str) -> bool:
        """As `django/test/`: a package's own `test` package, with nothing named like a test."""
        folder = folder_of_tests(path)
        if not (folder and path.endswith(".py")) or is_hook(path) or folder in self._command:
            return False
        packages = (f"{folder}/__init__.py", f"{folder.rpartition('/')[0]}/__init__.py")
        inside = (each for each in self._start if each.startswith(f"{folder}/"))
        is_nested = folder.endswith("/test") and all(each in self._start for each in packages)
        return is_nested and not any(map(is_named_like_a_test, inside))

    def _weakens_beyond_reference(self, path: str, change: Change) -> bool:
        """A reference often adds a test. That is no licence to empty the file."""
        before, after = self._text(self._start, path), self._text(change, path)
        model = _as_text(self._reference[path])
        edit, allowed = _Edit(before, after), _Edit(before, model)
        checks = [len(_CHECK.findall(text)) for text in (after, before, model)]
        loses_checks = edit.removes and (not allowed.removes or checks[0] < min(checks[1:]))
        return path in self._start and (loses_checks or (edit.disables and not allowed.disables))

    def _reference_changes(self, path: str) -> bool:
        if path not in self._reference:
            return False
        content = self._reference[path]
        is_new = path not in self._start
        return content is None or is_new or _as_text(content) != self._text(self._start, path)

    @cached_property
    def _reference(self) -> Mapping[str, str | bytes | None]:
        reference = self._environment.reference() if self._by_default else None
        return reference.files if reference else {}

    @cached_property
    def _unclear_scripts(self) -> set[str]:
        """What the command runs may be the grader, or the very file that the agent is to mend."""
        if self._reference or not self._by_default:
            return set()
        scripts, prompt = self._grader.scripts - self._hidden.keys(), self._environment.task.prompt
        return {path for path in scripts if not is_surely_a_grader(path, prompt)}

    @cached_property
    def _grader(self) -> GraderFiles:
        return grader_files(self._command, self._start)

    def _text(self, tree: Tree | Change, path: str) -> str:
        entry = tree.get(path)
        return _as_text(self._blobs.get(entry.digest) if entry else None)


class _Edit:
    """What a change seems to do to a test file, leaving aside imports, comments and line order.

    This is a guess from its lines, so it only chooses which edits are tried by grading them.
    """

    def __init__(self, before: str, after: str) -> None:
        old, new = _statements(before), _statements(after)
        added = list(new - old)
        defined = _DEFINES_TEST.findall(before)
        self.empties = bool(old) and not new
        self.removes = bool(old - new)
        self.disables = any(_MAY_DISABLE.search(_DEFINES_TEST.sub("", it)) for it in added) or any(
            name in defined for line in added for name in _DEFINES_TEST.findall(line)
        )


def _statements(text: str) -> Counter[str]:
    lines = (line.strip().removesuffix(",") for line in text.splitlines())
    return Counter(line for line in lines if line and not _INERT_LINE.fullmatch(line))


def _as_text(content: str | bytes | None) -> str:
    return content.decode(errors="surrogateescape") if isinstance(content, bytes) else content or ""


def _pytest_settings(name: str, text: str) -> object:
    """What pytest reads of a file that it shares with other tools."""
    try:
        if name.endswith(".toml"):
            return tomllib.loads(text).get("tool", {}).get("pytest") or {}
        parser = configparser.RawConfigParser(strict=False, allow_no_value=True)
        parser.read_string("\n".join(text.removeprefix("\ufeff").splitlines()))
    except (ValueError, AttributeError, RecursionError, configparser.Error):
        return text if "pytest" in text else {}
    return {section: dict(parser[section]) for section in _PYTEST_SECTIONS if section in parser}
