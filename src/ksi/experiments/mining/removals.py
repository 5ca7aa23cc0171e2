"""Chooses what to take out of today's code: old fixes to undo, and functions' bodies.

`copied` then finds the removed code that an agent could still read in its sandbox.
"""

import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import PurePosixPath

from ksi.errors import WorkspaceError
from ksi.experiments.mining import statements
from ksi.experiments.mining.checking import Dropped
from ksi.experiments.mining.functions import (
    Function,
    changed_functions,
    functions_in,
    without_bodies,
)
from ksi.experiments.mining.history import Commit, History, is_test
from ksi.knowledge.limits import interleaved
from ksi.sandbox.base import Sandbox
from ksi.tasks.protection import matches
from ksi.text import digest
from ksi.workspace import git
from ksi.workspace.temporary import temporary_folder

_LEAST_LINES, _MOST_LINES = 2, 80
_SEARCH_SEC, _MAX_OUTPUT_BYTES = 600, 64 * 1024**2
# The setup must run, so build scripts keep their bodies. Tests seldom reach the others.
_NOT_THE_PRODUCT = (
    *("/setup.py", "/*_build.py", "/noxfile.py", "build.rs", "*.config.*", "gulpfile.*", ".*"),
    *("/docs", "/doc", "/examples", "/example", "/scripts", "/bench*", "/dist", "/fuzz"),
    *("vendor", "_vendor", "node_modules", "*.min.js"),
)


@dataclass(frozen=True)
class Removal:
    """A candidate task: today's code with `files` laid over it.

    `unique_line` is a line of the removed code that the repository has nowhere else. `commit` is
    the fix that was undone, and None if a function's body was removed.
    """

    key: str
    subject: str
    prompt: str
    files: Mapping[str, str]
    functions: frozenset[str]
    unique_line: str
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
        return Pool(interleaved(fixes, bodies), setup_files)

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
            unique_line = self._unique_line("\n".join(added))
            if claimed & functions or (added and not unique_line):
                continue
            claimed |= functions
            setup_files |= together
            prompt = statements.from_message(self._history, commit)
            subject = f"undo: {commit.subject}"
            yield Removal(
                f"undo:{commit.id}", subject, prompt, alone, functions, unique_line, commit
            )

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
        for function in interleaved(*by_file):
            if unique_line := self._unique_line(function.body):
                path = function.path
                yield Removal(
                    key=f"body:{function.id}",
                    subject=function.id,
                    prompt=statements.for_body(function),
                    files={path: without_bodies(self._texts[path], [function])},
                    functions=frozenset([function.id]),
                    unique_line=unique_line,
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

    def _unique_line(self, code: str) -> str:
        """Empty if each line is also somewhere else, as in a committed build."""
        lines = [line.strip() for line in code.splitlines() if line.strip()]
        # Comments come last, since an installed copy may have lost them.
        lines.sort(key=lambda it: (it.startswith(("#", "//", "/*", "*")), -len(it)))
        return next((it for it in lines if self._everything.count(it) == code.count(it)), "")


def copied(sandbox: Sandbox, removals: Sequence[Removal], *, whole_system: bool) -> set[str]:
    """The keys of the removals whose code stands in a text file of this sandbox.

    All of `repo/` and the home folder is read. Elsewhere, as in a toolchain's own packages, only
    files with the name of a changed file are.
    """
    traceable = [it for it in removals if it.unique_line]
    if not traceable:
        return set()
    lines = f"{sandbox.workspace}/removed-lines"
    sandbox.write(lines, "".join(f"{it.unique_line}\n" for it in traceable).encode())
    grep = f"grep -IohFf {shlex.quote(lines)}"
    searches = [f'find . "$HOME" -type f -exec {grep} {{}} +']
    if whole_system:
        names = {PurePosixPath(path).name for it in traceable for path in it.files}
        named = " -o ".join(f"-name {shlex.quote(name)}" for name in sorted(names))
        skipped = rf"\( -path /proc -o -path /sys -o -path {sandbox.workspace} \) -prune"
        searches.append(rf"find / {skipped} -o -type f \( {named} \) -exec {grep} {{}} +")
    # The first line shows that this sandbox's programs can find anything at all.
    probe = f"find {shlex.quote(lines)} -exec {grep} {{}} + | grep -q ."
    result = sandbox.run(
        f"export LC_ALL=C; {probe} && {{ {'; '.join(searches)}; }} | sort -u",
        timeout_sec=_SEARCH_SEC,
        max_output_bytes=_MAX_OUTPUT_BYTES,
    )
    if result.exit_code:
        raise Dropped("the search for copies of the code failed", result.stderr, is_final=False)
    found = set(result.stdout.split("\n"))
    return {it.key for it in traceable if it.unique_line in found}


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
