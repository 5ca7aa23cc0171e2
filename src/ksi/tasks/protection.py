"""Which files decide a grade: by their names, and by what the grading command does with them."""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import translate
from functools import cache
from pathlib import PurePosixPath

from ksi.workspace.ignored import spec_of
from ksi.workspace.trees import Tree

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
_INTERPRETER = re.compile(
    r"python[\d.]*|pytest|unittest|(?:ba|z|da)?sh|source|\.|node|tsx|ruby|perl|php|lua|Rscript|bats"
)
_WRAPPER = re.compile(r"\w+=.*|-.*|[\d.]+[sm]?|env|exec|time|timeout|uv|npx|run|if|then|do|!")
_GRADERS = ("check", "checks", "run_checks", "grader", "gradlew", "mvnw", "manage", "setup")
_WORDS_FOR_GRADING = ("check", "grad", "verif", "valid", "eval", "scor", "judg", "assert")
_EXPECTATION = re.compile(r"expected|golden|snapshot", re.I)
_RECIPES = {
    "make": ("Makefile", "makefile", "GNUmakefile"),
    **dict.fromkeys(("npm", "yarn", "pnpm"), ("package.json",)),
    **dict.fromkeys(("cmake", "ctest"), ("CMakeLists.txt",)),
    **dict.fromkeys(("gradle", "gradlew"), ("build.gradle", "build.gradle.kts")),
    "cargo": ("Cargo.toml",),
    "mvn": ("pom.xml",),
    "rake": ("Rakefile",),
    "composer": ("composer.json",),
    "just": ("justfile",),
    "tox": ("tox.ini",),
    "nox": ("noxfile.py",),
}


def protected_by_default(path: str, *, existed: bool) -> bool:
    """Test-runner hooks, score files, and the starting files that are named like tests."""
    *folders, name = path.split("/")
    if _RUNNER_MODULES.match(path) and not existed:
        return True
    if name in _SCORE_FILES and not (existed and folders):
        return True
    return is_hook(path) or (existed and is_test(path))


def is_test(path: str) -> bool:
    return is_named_like_a_test(path) or bool(folder_of_tests(path))


def is_surely_a_grader(script: str, prompt: str) -> bool:
    """Whether a script's name says that it grades, and the prompt gives no cause for doubt.

    A task may well be about `validate.py`, but then its prompt speaks of validating.
    """
    name = PurePosixPath(script).stem.lower()
    if name in _GRADERS or is_test(script):
        return True
    return any(word in name and word not in prompt.lower() for word in _WORDS_FOR_GRADING)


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
    """Match a path as `.gitignore` does: a folder covers its content, a name any depth."""
    return _matcher(tuple(globs))(path)


@cache
def _matcher(globs: tuple[str, ...]) -> Callable[[str], bool]:
    """A trailing slash does not matter, and `./` stands for the top folder."""
    return spec_of([re.sub(r"^\.(/|$)", "/", glob).rstrip("/") or "*" for glob in globs]).match_file


@dataclass(frozen=True)
class GraderFiles:
    """The command runs `scripts`, compares with `expectations`, and builds by `recipes`.

    It also runs `subjects`, but another of its steps examines what these print.
    """

    scripts: set[str] = field(default_factory=set)
    subjects: set[str] = field(default_factory=set)
    expectations: set[str] = field(default_factory=set)
    recipes: set[str] = field(default_factory=set)

    @property
    def used(self) -> set[str]:
        return self.scripts | self.subjects | self.expectations | self.recipes


def grader_files(command: str, start: Tree) -> GraderFiles:
    """The files of `start` that a grading command names, or that the tools in it read."""
    found, folder = GraderFiles(), ""

    def existing(*names: str) -> Iterator[str]:
        paths = (posixpath.normpath(posixpath.join(folder, name)) for name in names)
        return (path for path in paths if path in start and not start[path].is_folder)

    command = command.replace("2>&1", "")
    for match in re.finditer(r"[^;&|()`\n]+", command):
        step = match[0]
        is_examined = _is_examined(command[: match.start()], step, command[match.end() :])
        run = found.subjects if is_examined else found.scripts
        words = [it for it in re.findall(r"""[^\s'"<>]+""", step) if not _WRAPPER.fullmatch(it)]
        if not words:
            continue
        program, operands = posixpath.basename(words[0]), words[1:]
        if program == "cd" and operands:
            folder = posixpath.join(folder, operands[0])
        elif _INTERPRETER.fullmatch(program):
            for word in [it for it in operands if not _INTERPRETER.fullmatch(it)][:1]:
                run.update(existing(word.split("::")[0], f"{word.replace('.', '/')}.py"))
        elif "/" in words[0]:
            run.update(existing(words[0]))
        found.recipes.update(existing(*_RECIPES.get(program, ())))
        found.expectations.update(existing(*filter(_EXPECTATION.search, operands)))
    return found


def _is_examined(before: str, step: str, after: str) -> bool:
    """Whether a step's output is substituted, piped to more than a pager, or kept for later."""
    if before.endswith(("$(", "<(", "`")):
        return True
    if after.startswith("|") and not after.startswith("||"):
        return not after[1:].lstrip().startswith(("tee", "tail", "head"))
    target = step.partition(">")[2].lstrip(">").split()[:1]
    return any(name in after and name != "/dev/null" for name in target)
