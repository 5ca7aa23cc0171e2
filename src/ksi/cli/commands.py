"""The commands by purpose, and their parsers.

Each has a module of its name, with `add_arguments(parser)` and `execute(args) -> int`.
It may have `not_from_config(args)`, the settings that a `--config` file does not mean for it.
"""

from argparse import ArgumentError
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

from ksi.cli.parser import Parser, add_common_flags
from ksi.errors import InputError, PluginError
from ksi.files.inputs import suggest
from ksi.orchestrator.setup.options import rare_options


class Command(NamedTuple):
    summary: str
    examples: tuple[str, ...] = ()
    short_help: bool = False


PURPOSES = {
    "get started": {
        "demo": Command("watch a small local model learn, with no key", ("", "--seed 1")),
        "init": Command("write a starter task file, profile and config", ("", "my-experiment")),
        "mine": Command(
            "make tasks from a repository's history",
            ("../my-repo --test-command pytest -o tasks.jsonl",),
        ),
        "doctor": Command(
            "check this machine, and say how to mend what is missing", ("--config ksi.toml",)
        ),
        "list": Command("show the task sources, evaluators, runtimes and strategies"),
    },
    "run": {
        "validate": Command(
            "check that tasks fail untouched and pass with their reference",
            ("--tasks-path tasks.jsonl",),
        ),
        "run": Command(
            "run the loop on your tasks (the default command)",
            (
                "--tasks-path tasks.jsonl --model anthropic/claude-haiku-4-5 --max-cost-usd 5",
                "--config ksi.toml --dry-run",
                "--resume --experiment-name ksi",
            ),
            short_help=True,
        ),
        "learn": Command(
            "draw lessons from transcripts that you already have",
            ("logs/ --model anthropic/claude-haiku-4-5 --dry-run", "chats.jsonl --max-cost-usd 2"),
        ),
        "compare": Command(
            "find out whether one strategy beats another",
            ("--config ksi.toml --holdout-fraction 0.3", "first_experiment second_experiment"),
        ),
        "trial": Command(
            "measure whether an instruction file, a skill or lessons help",
            ("AGENTS.md --config ksi.toml --seeds 5", "new.md old.md --config ksi.toml"),
        ),
        "regrade": Command("grade stored attempts again, without the agent", ("--dry-run",)),
    },
    "look at results": {
        "status": Command("show experiments, their progress and their spend", ("", "--json")),
        "show": Command("show the attempts at one task", ("TASK_ID",)),
        "lessons": Command(
            "list, search, show, add, retire or test lessons", ("search timeout", "test ID")
        ),
        "report": Command("write an experiment as one HTML page", ("-o report.html",)),
    },
    "take the lessons away": {
        "export": Command(
            "write out lessons, solutions, attempts or a submission",
            ("--agents-md AGENTS.md", "--bundle lessons.json --csv attempts.csv"),
        ),
        "mcp": Command("serve an experiment's lessons to an MCP client"),
    },
}
COMMANDS = {name: command for commands in PURPOSES.values() for name, command in commands.items()}


def module_of(name: str) -> ModuleType:
    if name not in COMMANDS:
        raise InputError(f"unknown command {name!r}{suggest(name, COMMANDS)} (see ksi --help)")
    return import_module(f"ksi.cli.{name}")


def parser_of(name: str, *, with_overview: bool = False) -> Parser:
    module, command = module_of(name), COMMANDS[name]
    description = f"{command.summary[0].upper()}{command.summary[1:]}."
    sections = [_overview() if with_overview else description]
    if command.examples:
        examples = (f"  ksi {name} {flags}".rstrip() for flags in command.examples)
        sections.append("\n".join(["examples:", *examples]))
    parser = Parser(prog=f"ksi {name}", description="\n\n".join(sections))
    try:
        module.add_arguments(parser)
        add_common_flags(parser)
    except ArgumentError as error:
        raise PluginError(f"a plugin's option clashes with one of ksi {name}: {error}") from error
    if command.short_help and not with_overview:
        parser.shorten_help(rare_options())
    return parser


def _overview() -> str:
    lines = ["Make a fixed model better at graded tasks. For a command's flags: ksi COMMAND --help"]
    for purpose, commands in PURPOSES.items():
        lines += ["", f"{purpose}:"]
        lines += [f"  {name:10}{command.summary}" for name, command in commands.items()]
    return "\n".join(lines)
