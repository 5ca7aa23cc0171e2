"""Reads a repository's commits, and tells their tests from their fixes."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import translate
from pathlib import Path

from ksi.errors import InputError, WorkspaceError
from ksi.tasks.mined import companion_of, is_documentation
from ksi.tasks.protection import folder_of_tests, is_hook, is_named_like_a_test
from ksi.text import digest, well_formed
from ksi.workspace import checkouts, git
from ksi.workspace.trees import REGULAR

_MANIFESTS = (
    *("pyproject.toml", "setup.py", "setup.cfg", "*requirements*.txt", "Pipfile", "*.lock"),
    *("package.json", "package-lock.json", "pnpm-lock.yaml", "Cargo.toml", "go.mod", "go.sum"),
    *("Gemfile", "*.gemspec", "composer.json", "pom.xml", "*.gradle", "*.gradle.kts", "mix.exs"),
)
_MANIFEST = re.compile("|".join(map(translate, _MANIFESTS)))
_USUAL_SETUPS = {
    "pyproject.toml": "pip install -e .",
    "setup.py": "pip install -e .",
    "package.json": "npm install",
    # These also compile the dependencies, which each run of the tests would otherwise do again.
    "Cargo.toml": "cargo fetch && (cargo test --no-run || true)",
    "go.mod": "go mod download && (go test -run '^$' ./... || true)",
    "pom.xml": "mvn --batch-mode --quiet test -Dmaven.test.failure.ignore",
}
_MAX_TEXT_BYTES = 2 * 1024**2
_FEWEST_COMPARED, _MOST_COMPARED = 5, 50


@dataclass(frozen=True)
class Commit:
    """`tests` and `fix` are the paths that it changes. A merge has none."""

    id: str
    parents: tuple[str, ...]
    date: str
    message: str
    tests: tuple[str, ...]
    fix: tuple[str, ...]

    @property
    def parent(self) -> str:
        return self.parents[0]

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]

    @property
    def source(self) -> list[str]:
        """The fix, without documentation such as a changelog."""
        return [it for it in self.fix if not is_documentation(it)]

    def why_unfit(self) -> str | None:
        if len(self.parents) != 1:
            return "a merge" if self.parents else "the first commit of this clone"
        if any(well_formed(path) != path for path in (*self.tests, *self.fix)):
            return "changes a file whose name is not UTF-8"
        if not self.tests:
            return "changes no test file"
        return None if self.source else "changes no source file"


class History:
    """Only reads. `folder` is a checkout, or a folder of one, with its newest `depth` commits."""

    def __init__(self, folder: Path, depth: int = 0) -> None:
        self.folder = folder.expanduser().resolve()
        if not (self.folder.is_dir() and checkouts.root_of(self.folder)):
            raise InputError(f"{folder} is not a git checkout. Clone the repository first")
        try:
            self.head = checkouts.resolve_commit(self.folder, "HEAD")
            checkouts.require_content(self.folder, self.head, depth + 1)
        except WorkspaceError as error:
            raise InputError(f"{folder}: {error}") from error

    def ids(self) -> list[str]:
        """The newest first, and no commit before one that builds on it."""
        return self._git("rev-list", "--date-order", self.head).decode().split()

    def commit(self, commit_id: str) -> Commit:
        layout = ("--max-count=1", "--encoding=UTF-8", "--format=%P%n%cs%n%B")
        shown = self._git("rev-list", *layout, commit_id).decode(errors="replace")
        _, parents, date, message = shown.split("\n", 3)
        listing = self._git(
            "diff-tree", "-r", "-z", "--name-only", "--no-commit-id", "--relative", commit_id
        )
        paths = [os.fsdecode(path) for path in listing.split(b"\0") if path]
        tests, fix = filter(is_test, paths), (it for it in paths if not is_test(it))
        return Commit(commit_id, (*parents.split(),), date, message.strip(), (*tests,), (*fix,))

    def diff(self, commit: Commit, paths: Sequence[str]) -> str:
        words = ("diff-tree", "-p", "--relative", commit.parent, commit.id, "--", *paths)
        return self._git("--literal-pathspecs", *words).decode(errors="replace")

    def texts(self, commit_id: str, paths: Iterable[str] | None = None) -> dict[str, str]:
        """The commit's UTF-8 files that are not executable, or only those of these paths."""
        files = checkouts.files_at(self.folder, commit_id)
        wanted = {
            path: file
            for path in (files if paths is None else paths)
            if (file := files.get(path)) and file.mode == REGULAR and file.size <= _MAX_TEXT_BYTES
        }
        texts = {}
        for path, data in checkouts.contents(wanted):
            with suppress(UnicodeError):
                texts[path.encode().decode()] = data.decode()
        return texts

    def words_found(self, commit_id: str, words: Iterable[str]) -> set[str]:
        """Those of the words that some text file of the commit holds."""
        if not (patterns := [f"-e{word}" for word in words]):
            return set()
        plain = ("--no-color", "--no-line-number", "--no-column")
        search = ("grep", "-ohwIF", *plain, *patterns, commit_id, "--")
        return set(git.in_checkout(self.folder, *search, fine=(0, 1)).decode().split())

    def dependencies(self, commit_id: str) -> str:
        """A hash of the files that say what to install."""
        files = checkouts.files_at(self.folder, commit_id)
        listed = (it for it in sorted(files) if _is_manifest(it) and not is_test(it))
        return digest(*((path, files[path].object_id) for path in listed))

    def companions(self, commits: Iterable[Commit]) -> dict[str, str]:
        """Today's documents that most of the latest fixes changed too, each with how many did."""
        fixes = [it for it in commits if not it.why_unfit()][:_MOST_COMPARED]
        present = {*map(companion_of, checkouts.files_at(self.folder, self.head))}
        changed = ({*map(companion_of, filter(is_documentation, it.fix))} for it in fixes)
        counts = Counter(path for paths in changed for path in paths & present)
        return {
            path: f"{count} of {len(fixes)}"
            for path, count in sorted(counts.items())
            if 2 * count > len(fixes) >= _FEWEST_COMPARED
        }

    def usual_setup(self) -> str:
        files = checkouts.files_at(self.folder, self.head)
        return next((setup for name, setup in _USUAL_SETUPS.items() if name in files), "")

    def _git(self, *words: str) -> bytes:
        return git.in_checkout(self.folder, *words)


def is_test(path: str) -> bool:
    """A file such as `.github/workflows/test.yml` is none, despite its name."""
    is_named_so = is_named_like_a_test(path) and not path.startswith(".")
    return is_named_so or is_hook(path) or bool(folder_of_tests(path))


def _is_manifest(path: str) -> bool:
    return bool(_MANIFEST.match(path.rpartition("/")[2])) or path.startswith("requirements/")
