"""The commands by purpose, and their parsers.

A command's module has `NAME_command(args) -> int`. It may have `add_NAME_flags(parser)`, and
`NAME_ignores_in_config(args)`: the settings that a `--config` file does not mean for it.
"""

from argparse import ArgumentError
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

from ksi.cli.parser import Parser, add_common_flags
from ksi.errors import InputError, PluginError
from ksi.files.inputs import suggest
from ksi.orchestrator.options import rare_options


class Command(NamedTuple):
    module: str
    summary: str
    examples: tuple[str, ...] = ()


PURPOSES = {
    "get started": {
        "demo": Command(
            "starting", "watch a small local model learn, with no key", ("", "--seed 1")
        ),
        "init": Command(
            "starting", "write a starter task file, profile and config", ("", "my-experiment")
        ),
        "mine": Command(
            "mine",
            "make tasks from a repository's history and code",
            ("../my-repo --test-command pytest -o tasks.jsonl",),
        ),
        "doctor": Command(
            "doctor",
            "check this machine, and say how to mend what is missing",
            ("--config ksi.toml",),
        ),
        "list": Command("starting", "show the task sources, evaluators, runtimes and strategies"),
    },
    "run": {
        "validate": Command(
            "run",
            "check that tasks fail untouched and pass with their reference",
            ("tasks.jsonl",),
        ),
        "run": Command(
            "run",
            "learn lessons on a task file or a table (the default command)",
            (
                "tasks.jsonl --improvement-strategy tested --model anthropic/claude-haiku-4-5 "
                "--max-cost-usd 5",
                "questions.csv --improvement-strategy tested --model PROVIDER/NAME "
                "--holdout-fraction 0.3",
                "--config ksi.toml --dry-run",
                "--resume --experiment-name ksi",
            ),
        ),
        "learn": Command(
            "learn",
            "draw lessons from transcripts that you already have",
            ("logs/ --model anthropic/claude-haiku-4-5 --dry-run", "chats.jsonl --max-cost-usd 2"),
        ),
        "compare": Command(
            "compare",
            "find out whether one strategy beats another",
            ("--config ksi.toml --holdout-fraction 0.3", "first_experiment second_experiment"),
        ),
        "trial": Command(
            "compare",
            "measure whether an instruction file, a skill or lessons help",
            ("AGENTS.md --config ksi.toml --seeds 5", "new.md old.md --config ksi.toml"),
        ),
        "regrade": Command("run", "grade stored attempts again, without the agent", ("--dry-run",)),
    },
    "look at results": {
        "status": Command(
            "reading", "show experiments, their progress and their spend", ("", "--json")
        ),
        "show": Command("reading", "show the attempts at one task", ("TASK_ID",)),
        "lessons": Command(
            "lessons",
            "list, search, show, add, retire, test or check lessons",
            ("search timeout", "test ID", "check AGENTS.md"),
        ),
        "report": Command("reading", "write an experiment as one HTML page", ("-o report.html",)),
    },
    "take the lessons away": {
        "export": Command(
            "export",
            "write out lessons, solutions, attempts or a submission",
            ("--agents-md AGENTS.md", "--bundle lessons.json --csv attempts.csv"),
        ),
        "mcp": Command("reading", "serve an experiment's lessons to an MCP client"),
    },
}
COMMANDS = {name: command for commands in PURPOSES.values() for name, command in commands.items()}


def function_of(name: str, pattern: str) -> Callable[..., Any] | None:
    """The function of a command whose name fits `pattern`, such as `add_{}_flags`."""
    if name not in COMMANDS:
        hint = f"; to run on that file: ksi run {name}" if "." in name else suggest(name, COMMANDS)
        raise InputError(f"unknown command {name!r}{hint} (see ksi --help)")
    return getattr(import_module(f"ksi.cli.{COMMANDS[name].module}"), pattern.format(name), None)


def parser_of(name: str) -> Parser:
    add_flags, command = function_of(name, "add_{}_flags"), COMMANDS[name]
    sections = [f"{command.summary[0].upper()}{command.summary[1:]}."]
    if command.examples:
        examples = (f"  ksi {name} {flags}".rstrip() for flags in command.examples)
        sections.append("\n".join(["examples:", *examples]))
    parser = Parser(prog=f"ksi {name}", description="\n\n".join(sections))
    try:
        if add_flags:
            add_flags(parser)
        add_common_flags(parser)
    except ArgumentError as error:
        raise PluginError(f"a plugin's option clashes with one of ksi {name}: {error}") from error
    parser.shorten_help(rare_options())
    return parser


def overview() -> str:
    """What `ksi --help` prints."""
    lines = ["usage: ksi COMMAND [flags]    Make a fixed model better at graded tasks."]
    for purpose, commands in PURPOSES.items():
        lines.append(f"{purpose}:")
        lines += [f"  {name:10}{command.summary}" for name, command in commands.items()]
    lines.append("A command's usual flags: ksi COMMAND --help. All flags of a run: ksi --help-all")
    return "\n".join(lines)
