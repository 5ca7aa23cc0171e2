"""Which files decide a grade, and the undoing of an attempt's changes to them."""

import logging
import os
import re
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from ksi.models import TAMPERED_KEY
from ksi.sandbox import files
from ksi.text import clip

__all__ = ["TAMPERED_KEY", "flagged", "matches", "protected_by_default", "restore"]

log = logging.getLogger(__name__)

_TEST_FOLDERS = ("test", "tests", "__tests__", "spec", "testdata", "__snapshots__")
_TESTS = (
    *("test.*", "tests.*", "test_*", "test-*", "tests_*", "*_test.*", "*_tests.*", "*-test.*"),
    *("*.test.*", "*.spec.*", "*_spec.rb", "*Test.*", "*Tests.*", "Test[A-Z]*", "*.bats"),
    *("run_tests", "run-tests.*", "runtests.*"),
)
# What a test runner loads of its own accord, what could be imported in its place, and verdicts.
_HOOKS = (
    *("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"),
    *("sitecustomize.py", "usercustomize.py", "sitecustomize.pyc", "usercustomize.pyc"),
    *("jest.config.*", "vitest.config.*", ".mocharc.*", ".rspec", "phpunit.xml"),
    *("score.json", "reward.txt", "reward.json"),
)
_RUNNER_MODULES = re.compile(r"(_?pytest|pluggy|unittest|doctest)(\.pyc?$|\..*so$|/)")
_SHARED_WITH_PYTEST = ("pyproject.toml", "setup.cfg", "tox.ini")
_PYTEST_SECTIONS = re.compile(rb"^\s*\[(?:tool[.:])?pytest\b.*?(?=^\[|\Z)", re.M | re.S)


def protected_by_default(path: str, *, existed: bool) -> bool:
    """Test-runner hooks, score files, and the starting files that are named like tests."""
    *folders, name = path.split("/")
    if _RUNNER_MODULES.match(path):
        return not existed
    if any(fnmatchcase(name, pattern) for pattern in _HOOKS):
        return True
    is_test = any(fnmatchcase(name, pattern) for pattern in _TESTS)
    return existed and (is_test or any(folder in _TEST_FOLDERS for folder in folders))


def matches(path: str, globs: Sequence[str]) -> bool:
    """As in `.gitignore`: a folder covers its content, and a bare name matches at any depth."""
    patterns = [glob if "/" in glob.rstrip("/") else f"**/{glob}" for glob in globs]
    return any(_match(path.split("/"), PurePosixPath(it.lstrip("/")).parts) for it in patterns)


def restore(
    start: files.Tree,
    change: files.Change,
    is_protected: Callable[..., bool],
    blobs: files.Blobs,
) -> tuple[files.Tree, list[str]]:
    """The tree to grade, and the protected files whose change it leaves out."""

    def is_tampered(path: str) -> bool:
        if is_protected(path, existed=path in start):
            return True
        folder, name = os.path.split(path)
        return (
            name in _SHARED_WITH_PYTEST
            and is_protected(str(PurePosixPath(folder, "pytest.ini")), existed=False)
            and _pytest_settings(start.get(path), blobs) != _pytest_settings(change[path], blobs)
        )

    tampered = sorted(filter(is_tampered, change))
    undoing = {path: start.get(path) for path in tampered}
    return files.apply(files.apply(start, change), undoing), tampered


def flagged(result: object, tampered: Sequence[str], task_id: str) -> object:
    """An evaluator's result, with these files added to those that it flagged itself."""
    if not isinstance(result, Mapping) or not (tampered or result.get(TAMPERED_KEY)):
        return result
    paths = sorted({*tampered, *result.get(TAMPERED_KEY, ())})
    log.warning("the attempt at %s is flagged for %s", task_id, clip(", ".join(paths), 300))
    return {**result, TAMPERED_KEY: paths}


def _match(names: Sequence[str], globs: Sequence[str]) -> bool:
    if not globs:
        return True
    if globs[0] == "**":
        return any(_match(names[skip:], globs[1:]) for skip in range(len(names)))
    return bool(names) and fnmatchcase(names[0], globs[0]) and _match(names[1:], globs[1:])


def _pytest_settings(entry: files.Entry | None, blobs: files.Blobs) -> list[bytes]:
    content = blobs.get(entry.digest) if entry else b""
    return [section.strip() for section in _PYTEST_SECTIONS.findall(content)]
