"""The starting files that a grading command names, or that the tools in it read."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass

from ksi.workspace.trees import Tree

_INTERPRETER = re.compile(
    r"python[\d.]*|pytest|unittest|(?:ba|z|da)?sh|source|\.|node|tsx|ruby|perl|php|lua|Rscript|bats"
)
_WRAPPER = re.compile(r"\w+=.*|-.*|[\d.]+[sm]?|env|exec|time|timeout|uv|npx|run|if|then|do|!")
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


@dataclass(frozen=True)
class GraderFiles:
    """The command runs `scripts`, compares with `expectations`, and builds by `recipes`."""

    scripts: set[str]
    expectations: set[str]
    recipes: set[str]

    @property
    def used(self) -> set[str]:
        return self.scripts | self.expectations | self.recipes


def grader_files(command: str, start: Tree) -> GraderFiles:
    found, folder = GraderFiles(set(), set(), set()), ""

    def existing(*names: str) -> Iterator[str]:
        paths = (posixpath.normpath(posixpath.join(folder, name)) for name in names)
        return (path for path in paths if path in start and not start[path].is_folder)

    for step in re.split(r"[;&|()`\n]+", command):
        words = [it for it in re.findall(r"""[^\s'"<>]+""", step) if not _WRAPPER.fullmatch(it)]
        if not words:
            continue
        program, operands = posixpath.basename(words[0]), words[1:]
        if program == "cd" and operands:
            folder = posixpath.join(folder, operands[0])
        elif _INTERPRETER.fullmatch(program):
            for word in [it for it in operands if not _INTERPRETER.fullmatch(it)][:1]:
                found.scripts.update(existing(word.split("::")[0], f"{word.replace('.', '/')}.py"))
        elif "/" in words[0]:
            found.scripts.update(existing(words[0]))
        found.recipes.update(existing(*_RECIPES.get(program, ())))
        found.expectations.update(existing(*filter(_EXPECTATION.search, operands)))
    return found
