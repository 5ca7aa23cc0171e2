"""Which files decide a grade, and the undoing of an attempt's changes to them."""

import configparser
import logging
import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from ksi.models import TAMPERED_KEY
from ksi.text import clip
from ksi.workspace.blobs import Blobs
from ksi.workspace.trees import Change, Tree, edited_paths

log = logging.getLogger(__name__)

_TEST_FOLDERS = ("test", "tests", "__tests__", "spec", "testdata", "__snapshots__")
_TESTS = (
    *("test.*", "tests.*", "test_*", "test-*", "tests_*", "*_test.*", "*_tests.*", "*-test.*"),
    *("*.test.*", "*.spec.*", "*_spec.rb", "*Test.*", "*Tests.*", "Test[A-Z]*", "*.bats"),
    *("run_tests", "run-tests.*", "runtests.*"),
)
# What a test runner loads of its own accord.
_HOOKS = (
    *("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"),
    *("sitecustomize.py", "usercustomize.py", "sitecustomize.pyc", "usercustomize.pyc"),
    *("jest.config.*", "vitest.config.*", ".mocharc.*", ".rspec", "phpunit.xml"),
)
_SCORE_FILES = ("score.json", "reward.txt", "reward.json")
_RUNNER_MODULES = re.compile(r"(_?pytest|pluggy|unittest|doctest)(\.pyc?$|\..*so$|/)")
_SHARED_WITH_PYTEST = ("pyproject.toml", "setup.cfg", "tox.ini", "entry_points.txt")
_PYTEST_SECTIONS = ("pytest", "tool:pytest", "pytest11")
_INSTALLED_PACKAGES = frozenset({"node_modules", "site-packages"})


def protected_by_default(path: str, *, existed: bool) -> bool:
    """Test-runner hooks, score files, and the starting files that are named like tests."""
    *folders, name = path.split("/")
    if _RUNNER_MODULES.match(path) and not existed:
        return True
    if name in _SCORE_FILES and not (existed and folders):
        return True
    if any(fnmatchcase(name, pattern) for pattern in _HOOKS):
        return True
    is_test = any(fnmatchcase(name, pattern) for pattern in _TESTS)
    return existed and (is_test or any(folder in _TEST_FOLDERS for folder in folders))


def matches(path: str, globs: Sequence[str]) -> bool:
    """As in `.gitignore`: a folder covers its content, and a bare name matches at any depth."""
    patterns = [glob if "/" in glob.rstrip("/") else f"**/{glob}" for glob in globs]
    return any(_match(path.split("/"), PurePosixPath(it.lstrip("/")).parts) for it in patterns)


def restore(
    start: Tree,
    change: Change,
    is_protected: Callable[..., bool],
    blobs: Blobs,
) -> tuple[list[str], list[str]]:
    """The protected files whose changes are to be undone, and those of them to flag."""

    def is_tampered(path: str) -> bool:
        if is_protected(path, existed=path in start):
            return True
        file = PurePosixPath(path)
        if file.name not in _SHARED_WITH_PYTEST:
            return False
        before, after = (
            _pytest_settings(file.name, blobs.get(entry.digest) if entry else b"")
            for entry in (start.get(path), change[path])
        )
        return before != after and is_protected(str(file.with_name("pytest.ini")), existed=False)

    undoing = list(filter(is_tampered, edited_paths(start, change)))
    # Installed packages bring hooks of their own, which are not the agent's doing.
    blamed = [it for it in undoing if it in start or _INSTALLED_PACKAGES.isdisjoint(it.split("/"))]
    return undoing, blamed


def flagged(result: object, tampered: Sequence[str], task_id: str) -> object:
    """An evaluator's result, with these files added to those that it flagged itself."""
    if not isinstance(result, Mapping) or not (tampered or result.get(TAMPERED_KEY)):
        return result
    own = result.get(TAMPERED_KEY) or ()
    paths = sorted({*tampered, *([own] if isinstance(own, str) else own)})
    log.warning("the attempt at %s is flagged for %s", task_id, clip(", ".join(paths), 300))
    return {**result, TAMPERED_KEY: paths}


def _match(names: Sequence[str], globs: Sequence[str]) -> bool:
    if not globs:
        return True
    if globs[0] == "**":
        return any(_match(names[skip:], globs[1:]) for skip in range(len(names)))
    return bool(names) and fnmatchcase(names[0], globs[0]) and _match(names[1:], globs[1:])


def _pytest_settings(name: str, content: bytes) -> object:
    """What pytest reads of a file that it shares with other tools."""
    try:
        if name.endswith(".toml"):
            return tomllib.loads(content.decode()).get("tool", {}).get("pytest") or {}
        parser = configparser.RawConfigParser(strict=False, allow_no_value=True)
        parser.read_string("\n".join(content.decode("utf-8-sig").splitlines()))
    except (ValueError, AttributeError, RecursionError, configparser.Error):
        return content if b"pytest" in content else {}
    return {section: dict(parser[section]) for section in _PYTEST_SECTIONS if section in parser}
