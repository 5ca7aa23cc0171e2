"""Tells a grader that cannot start from one that fails because the solution is not there yet.

The grader's output only suggests what is missing. The sandbox is then asked whether it is.
"""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from functools import cache
from importlib.metadata import packages_distributions
from pathlib import Path

from ksi.models import TaskSpec
from ksi.text import clip

# A prompt may well name these, but never as something that the agent is to write.
_COMMON_PROGRAMS = (
    *("cargo", "rustc", "go", "node", "npm", "npx", "yarn", "pnpm", "jest", "vitest", "mocha"),
    *("tsc", "deno", "bun", "pytest", "tox", "nox", "ruff", "mypy", "uv", "poetry", "java"),
    *("javac", "mvn", "gradle", "make", "cmake", "ctest", "gcc", "g++", "cc", "clang", "php"),
    *("phpunit", "composer", "ruby", "bundle", "rake", "rspec", "dotnet", "swift", "mix", "bats"),
    *("shellcheck", "jq", "sqlite3", "Rscript", "julia"),
)
_COMMON_MODULES = (
    *("pytest", "nose2", "hypothesis", "coverage", "mypy", "ruff", "tox"),
    *("numpy", "pandas", "scipy", "requests", "yaml"),
)
_MOST_CHARS, _LONGEST_LINE = 32_000, 300
_NAME = r"([\w./+-]+)"
_MISSING_PROGRAM = re.compile(
    rf"(?:^|: ){_NAME}: (?:command )?not found$"
    rf"|^(?:g?make(?:\[\d+\])?|(?:/usr/bin/)?env|timeout|xargs): (?:failed to run command )?"
    rf"['\u2018]?{_NAME}['\u2019]?: No such file"
    rf"|^(?:ba)?sh: (?:line )?\d+: (/[\w./+-]+): No such file"
    rf"|in _execute_child\n.*\n(?: +\^+\n)?FileNotFoundError: .*: '{_NAME}'",
    re.M,
)
_MISSING_MODULE = re.compile(r"No module named '?(\w+)'?$", re.M)
_NOT_RUNNABLE = re.compile(
    rf"^(?:ba)?sh: (?:line )?\d+: {_NAME}: (?:Permission denied|cannot execute|.*bad interpreter)",
    re.M,
)
_PYTHON = re.compile(r"(?:.*/)?python[\d.]*")
_CAN_RUN = """test -x {0} && command -v "$(sed -n '1s/^#! *\\([^ ]*\\).*/\\1/p' {0})" """
_BROKEN_TOOL = re.compile(
    r"^\S*?([\w+-]+): error while loading shared libraries|(rustup) could not choose", re.M
)
_UNSET_VARIABLE = re.compile(
    r"KeyError: '([A-Z_][A-Z\d_]+)'|\b([A-Z_][A-Z\d_]+)\b.{0,30}(?:unbound|not set|unset|missing)"
    r"|(?i:missing|unset|no|set) \$?([A-Z_][A-Z\d_]+)\b"
)
_ABOUT_THE_USER = ("USER", "LOGNAME", "EDITOR", "DISPLAY")
_OR_A_REFERENCE = "If the agent is to provide it, name it in the prompt or add a `reference`"


def obstacle_to_starting(
    task: TaskSpec, output: str, succeeds: Callable[[str], bool]
) -> str | None:
    """Say what the grader lacks and how to supply it, given its output on the untouched task.

    `succeeds` runs a shell command in the grader's sandbox.
    """
    lines = (line[:_LONGEST_LINE] for line in clip(output, _MOST_CHARS).splitlines())
    return next(_obstacles(task, "\n".join(lines), succeeds), None)


def _obstacles(task: TaskSpec, output: str, succeeds: Callable[[str], bool]) -> Iterator[str]:
    for program in _names(_MISSING_PROGRAM, output):
        if _is_a_tool(program, task) and not succeeds(f"command -v {program}"):
            yield f"there is no {program} in the sandbox. {_how_to_get(program)}"
    python = next((it for it in _command_words(task) if _PYTHON.fullmatch(it)), "python3")
    for module in _names(_MISSING_MODULE, output):
        if _is_a_library(module, task) and not succeeds(f"{python} -c 'import {module}'"):
            yield (
                f'the sandbox\'s Python has no module {module}. Add "setup": "pip install PACKAGE" '
                "to the task, or pass --toolchains with the folder of a virtual environment that "
                f"has it. {_OR_A_REFERENCE}"
            )
    for program in _names(_BROKEN_TOOL, output):
        program = "cargo" if program == "rustup" else program
        if not succeeds(f"{program} --version"):
            yield f"{program} lacks a part of its installation. {_how_to_get(program)}"
    for script in _names(_NOT_RUNNABLE, output):
        is_the_graders = script in _command_words(task) and not _names_it(task, Path(script).name)
        if is_the_graders and not succeeds(_CAN_RUN.format(script)):
            yield f"{script} cannot be run. Start it through its interpreter, as in `sh {script}`"
    for variable in _wanted_variables(task, output, succeeds):
        yield f'it does not get your ${variable}. Add "env": ["{variable}"] to the task\'s `eval`'


def _is_a_tool(program: str, task: TaskSpec) -> bool:
    name = program.rpartition("/")[2]
    if program.startswith("/"):
        return name in _COMMON_PROGRAMS or os.access(program, os.X_OK)
    if "/" in program:
        return name in _COMMON_PROGRAMS
    # An unknown word elsewhere may be the very mistake that the agent is to mend.
    is_known = name in _COMMON_PROGRAMS or bool(shutil.which(name))
    return is_known or (name in _command_words(task) and not _names_it(task, name))


def _is_a_library(module: str, task: TaskSpec) -> bool:
    if module in _COMMON_MODULES:
        return True
    return not _names_it(task, module) and module in _installed_modules()


def _command_words(task: TaskSpec) -> list[str]:
    return re.findall(_NAME, task.metadata["eval_command"])


def _how_to_get(program: str) -> str:
    name = program.rpartition("/")[2]
    if program.startswith("/") and os.access(program, os.X_OK):
        name = program
    elif not shutil.which(name):
        return (
            "Install it and pass --toolchains with its name or folder, or give the task a `setup` "
            f"or an `image` that has it. {_OR_A_REFERENCE}"
        )
    return f'Pass --toolchains {name}, or add "toolchains": ["{name}"] to the task'


def _wanted_variables(
    task: TaskSpec, output: str, succeeds: Callable[[str], bool]
) -> Iterator[str]:
    """The variables that the command reads or its output asks for, and that only the host has."""
    command = task.metadata["eval_command"]
    read = re.findall(r"\$(?:([A-Z_]\w*)|\{([A-Z_]\w*)(?::?\?[^}]*)?\})", command)
    for name in [*map("".join, read), *_names(_UNSET_VARIABLE, output)]:
        is_given = name in _ABOUT_THE_USER or name in (task.metadata.get("eval_env") or ())
        is_wanted = name in os.environ and not is_given and f"{name}=" not in command
        if is_wanted and not succeeds(f'test -n "${{{name}+x}}"'):
            yield name


def _names(pattern: re.Pattern[str], output: str) -> list[str]:
    return ["".join(match.groups("")) for match in pattern.finditer(output)]


def _names_it(task: TaskSpec, name: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", task.prompt))


_installed_modules = cache(packages_distributions)
