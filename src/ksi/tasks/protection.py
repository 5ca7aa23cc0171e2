"""Which files decide a grade, by their names."""

import re
from collections.abc import Callable, Sequence
from fnmatch import translate
from functools import cache

from ksi.workspace.ignored import spec_of

MAY_SKIP = re.compile(r"(?i)skip|xfail|\[ignore|\.todo\b|\bpending\b|\bx(?:it|test)\(|\.only\b")
"""Finds, in the source of a test, what may keep tests from running."""
INSTALLED_PACKAGES = frozenset({"node_modules", "site-packages"})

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
_TEST_NAME, _HOOK_NAME = (re.compile("|".join(map(translate, it))) for it in (_TESTS, _HOOKS))
_SCORE_FILES = ("score.json", "reward.txt", "reward.json")
_RUNNER_MODULES = re.compile(r"(_?pytest|pluggy|unittest|doctest)(\.pyc?$|\..*so$|/)")


def protected_by_default(path: str, *, existed: bool) -> bool:
    """Test-runner hooks, score files, and the starting files that are named like tests."""
    *folders, name = path.split("/")
    if _RUNNER_MODULES.match(path) and not existed:
        return True
    if name in _SCORE_FILES and not (existed and folders):
        return True
    is_test = is_named_like_a_test(path) or bool(folder_of_tests(path))
    return is_hook(path) or (existed and is_test)


def is_hook(path: str) -> bool:
    return bool(_HOOK_NAME.match(path.rpartition("/")[2]))


def is_named_like_a_test(path: str) -> bool:
    return bool(_TEST_NAME.match(path.rpartition("/")[2]))


def folder_of_tests(path: str) -> str | None:
    """The outermost folder above this file that is named like one of tests."""
    folders = path.split("/")[:-1]
    depth = next((at for at, name in enumerate(folders, 1) if name in _TEST_FOLDERS), 0)
    return "/".join(folders[:depth]) or None


def matches(path: str, globs: Sequence[str]) -> bool:
    """As in `.gitignore`: a folder covers its content, and a bare name matches at any depth."""
    return _matcher(tuple(globs))(path)


@cache
def _matcher(globs: tuple[str, ...]) -> Callable[[str], bool]:
    """A trailing slash does not matter, and `./` stands for the top folder."""
    return spec_of([re.sub(r"^\.(/|$)", "/", glob).rstrip("/") or "*" for glob in globs]).match_file
