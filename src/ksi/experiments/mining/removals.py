"""Chooses what to take out of today's code: old fixes to undo, and functions' bodies."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from typing import TypeVar

from ksi.errors import WorkspaceError
from ksi.experiments.mining import statements
from ksi.experiments.mining.functions import (
    Function,
    changed_functions,
    functions_in,
    without_bodies,
)
from ksi.experiments.mining.history import Commit, History, is_test
from ksi.tasks.protection import matches
from ksi.text import digest
from ksi.workspace import git
from ksi.workspace.temporary import temporary_folder

T = TypeVar("T")

_LEAST_LINES, _MOST_LINES = 2, 80
# The setup must run, so build scripts keep their bodies. Tests seldom reach the others.
_NOT_THE_PRODUCT = (
    *("/setup.py", "/*_build.py", "/noxfile.py", "build.rs", "*.config.*", "gulpfile.*", ".*"),
    *("/docs", "/doc", "/examples", "/example", "/scripts", "/bench*", "/dist", "/fuzz"),
    *("vendor", "_vendor", "node_modules", "*.min.js"),
)


@dataclass(frozen=True)
class Removal:
    """A candidate task: today's code with `files` laid over it.

    `telltale` is a line of the removed code that the repository has nowhere else. `commit` is the
    fix that was undone, and None if a function's body was removed.
    """

    key: str
    subject: str
    prompt: str
    files: Mapping[str, str]
    functions: frozenset[str]
    telltale: str
    commit: Commit | None = None


@dataclass(frozen=True)
class Pool:
    """No two `removals` share a function. `setup_files` are the files with all of them removed."""

    removals: list[Removal]
    setup_files: dict[str, str]


class Head:
    """The text files of the checked-out commit. Nothing is removed from those in `exclude`."""

    def __init__(self, history: History, exclude: Sequence[str]) -> None:
        self._history = history
        self._texts = history.texts(history.head)
        self._everything = "\n".join(self._texts.values())
        self._exclude = exclude

    def pool(self, commits: Sequence[Commit], taken: Collection[str], size: int) -> Pool:
        """At most `size` removals that touch none of the functions that are `taken`.

        Fixes, the newest of `commits` first, take turns with bodies, and bodies go round the files.
        """
        claimed, setup_files = set(taken), dict[str, str]()
        fixes = [*islice(self._fixes(commits, claimed, setup_files), size // 4)]
        bodies = [*islice(self._bodies(claimed), size - len(fixes))]
        removed = {key for each in bodies for key in each.functions}
        for path in {path for each in bodies for path in each.files}:
            source = setup_files.get(path, self._texts[path])
            functions = [it for it in functions_in(path, source) if it.id in removed]
            setup_files[path] = without_bodies(source, functions)
        return Pool([*_in_turns([fixes, bodies])], setup_files)

    def _fixes(
        self, commits: Sequence[Commit], claimed: set[str], setup_files: dict[str, str]
    ) -> Iterator[Removal]:
        """Adds each fix that it yields to `claimed`, and undoes it in `setup_files` too."""
        for commit in commits:
            if commit.why_unfit() or any(matches(it, self._exclude) for it in commit.source):
                continue
            alone, together = self._undone(commit, setup_files)
            if not alone.keys() >= set(commit.source):
                continue
            functions = frozenset[str]().union(
                *(changed_functions(it, alone[it], self._texts[it]) for it in commit.source)
            )
            old = {line.strip() for it in commit.source for line in alone[it].splitlines()}
            new = (line for it in commit.source for line in self._texts[it].splitlines())
            added = [line for line in new if line.strip() not in old]
            telltale = self._telltale("\n".join(added))
            if claimed & functions or (added and not telltale):
                continue
            claimed |= functions
            setup_files |= together
            prompt = statements.from_message(self._history, commit)
            subject = f"undo: {commit.subject}"
            yield Removal(f"undo:{commit.id}", subject, prompt, alone, functions, telltale, commit)

    def _undone(
        self, commit: Commit, setup_files: Mapping[str, str]
    ) -> tuple[dict[str, str], dict[str, str]]:
        """The files in which the commit can be undone: today's, and those of the setup."""
        alone, together = dict[str, str](), dict[str, str]()
        if not self._texts.keys() >= set(commit.source):
            return alone, together
        paths = [*dict.fromkeys([*commit.source, *commit.fix, *commit.tests])]
        old, new = (self._history.texts(it, paths) for it in (commit.parent, commit.id))
        for path in (it for it in paths if it in old and it in new and it in self._texts):
            today = self._texts[path]
            own = shared = _merged(today, new[path], old[path])
            if own is not None and path in setup_files:
                shared = _merged(setup_files[path], new[path], old[path])
            if own is not None and shared is not None and own != today:
                alone[path], together[path] = own, shared
            elif path in commit.source:
                break
        return alone, together

    def _bodies(self, claimed: Collection[str]) -> Iterator[Removal]:
        unwanted = (*_NOT_THE_PRODUCT, *self._exclude)
        paths = [it for it in self._texts if not (is_test(it) or matches(it, unwanted))]
        by_file = [self._removable(path, claimed) for path in sorted(paths, key=digest)]
        for function in _in_turns(by_file):
            if telltale := self._telltale(function.body):
                path = function.path
                yield Removal(
                    key=f"body:{function.id}",
                    subject=function.id,
                    prompt=statements.for_body(function),
                    files={path: without_bodies(self._texts[path], [function])},
                    functions=frozenset([function.id]),
                    telltale=telltale,
                )

    def _removable(self, path: str, claimed: Collection[str]) -> Iterator[Function]:
        """In an order that has nothing to do with their places in the file."""
        found, covered_to = [], 0
        for function in functions_in(path, self._texts[path]):
            fits = _LEAST_LINES <= function.body.count("\n") + 1 <= _MOST_LINES
            if fits and not function.is_test and function.start >= covered_to:
                covered_to = function.end
                found.append(function)
        yield from sorted(
            (it for it in found if it.id not in claimed), key=lambda it: digest(it.id)
        )

    def _telltale(self, code: str) -> str:
        """Empty if each line is also somewhere else, as in a committed build."""
        lines = [line.strip() for line in code.splitlines() if line.strip()]
        # Comments come last, since an installed copy may have lost them.
        lines.sort(key=lambda it: (it.startswith(("#", "//", "/*", "*")), -len(it)))
        return next((it for it in lines if self._everything.count(it) == code.count(it)), "")


def _merged(present: str, base: str, other: str) -> str | None:
    """`present` with the changes that lead from `base` to `other`. None if they conflict."""
    if present == base:
        return other
    with temporary_folder() as folder:
        texts = {"present": present, "base": base, "other": other}
        for name, text in texts.items():
            (folder / name).write_bytes(text.encode())
        try:
            return git.in_own(folder, "merge-file", "--stdout", *texts).decode()
        except WorkspaceError:
            return None


def _in_turns(groups: Iterable[Iterable[T]]) -> Iterator[T]:
    return filter(None, chain.from_iterable(zip_longest(*groups)))
