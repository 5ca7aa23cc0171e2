"""The command line: one module for each subcommand, imported when it is used."""

import logging
import os
import signal
import sys
import threading
from argparse import ArgumentError, Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from types import FrameType

from ksi.cli.parser import Parser, add_common_flags, take_plugins
from ksi.cli.terminal import complain, logging_to_stderr
from ksi.errors import BudgetExhausted, InputError, KsiError, PluginError
from ksi.inputs import suggest
from ksi.orchestrator.components import choose_runtime
from ksi.plugins import load_installed, load_plugins
from ksi.text import describe

__all__ = ["main"]

log = logging.getLogger(__name__)

# The original KSI's guide gives this name for where a task source wraps the runtime.
_choose_runtime = choose_runtime

# Each has a module of its name, with `add_arguments(parser)` and `execute(args) -> int`.
COMMANDS = {
    "run": "run the loop on your tasks (the default command)",
    "demo": "watch a small local model learn, with no key",
    "doctor": "check this machine, and say how to mend what is missing",
    "list": "show the task sources, evaluators, runtimes and strategies",
    "validate": "check that tasks fail untouched and pass with their reference",
    "compare": "find out whether one strategy beats another",
    "status": "show experiments, their progress and their spend",
    "show": "show the attempts at one task",
    "lessons": "list, search, show, add, retire or test lessons",
    "report": "write an experiment as one HTML page",
    "export": "write out lessons, solutions, attempts or a submission",
    "regrade": "grade stored attempts again, with no model call",
    "mcp": "serve an experiment's lessons to an MCP client",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit code."""
    try:
        with _terminate_as_interrupt():
            # Not `list(...)`: here that name is a submodule, once `ksi list` has run.
            return _dispatch([*(sys.argv[1:] if argv is None else argv)])
    except SystemExit as exit:
        return int(exit.code or 0)
    except KeyboardInterrupt as interrupt:
        complain("interrupted", interrupt)
        return 128 + (signal.SIGTERM if isinstance(interrupt, _Terminated) else signal.SIGINT)
    except KsiError as error:
        complain(str(error), error)
        return (
            2 if isinstance(error, InputError) else 3 if isinstance(error, BudgetExhausted) else 1
        )
    except BrokenPipeError:  # As in `ksi lessons | head`. Python would try to flush once more.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except Exception as error:  # noqa: BLE001 (the process's own boundary)
        complain(f"unexpected {describe(error)} (-v shows where it arose)", error)
        return 1


def _dispatch(arguments: list[str]) -> int:
    named = bool(arguments) and not arguments[0].startswith("-")
    name = arguments.pop(0) if named else "run"
    if name not in COMMANDS:
        raise InputError(f"unknown command {name!r}{suggest(name, COMMANDS)} (see ksi --help)")
    command = import_module(f"ksi.cli.{name}")
    with logging_to_stderr("INFO"):
        load_installed()
        plugins, arguments = take_plugins(arguments)
        plugins = load_plugins(plugins)
    parser = Parser(prog=f"ksi {name}", description=COMMANDS[name] if named else _overview())
    try:
        command.add_arguments(parser)
        add_common_flags(parser)
    except ArgumentError as error:
        raise PluginError(f"a plugin's option clashes with one of ksi {name}: {error}") from error
    args = parser.parse_args(arguments, Namespace(plugin=plugins) if plugins else None)
    verbose, level = vars(args).pop("verbose"), vars(args).pop("log_level")
    with logging_to_stderr("DEBUG" if verbose else level):
        try:
            code = int(command.execute(args))
            sys.stdout.flush()
            return code
        except Exception:
            log.debug("the error arose here", exc_info=True)
            raise


def _overview() -> str:
    commands = "\n".join(f"  {name:10}{summary}" for name, summary in COMMANDS.items())
    return f"Make a fixed model better at graded tasks.\n\ncommands:\n{commands}"


class _Terminated(KeyboardInterrupt):
    pass


@contextmanager
def _terminate_as_interrupt() -> Iterator[None]:
    def interrupt(number: int, frame: FrameType | None) -> None:
        raise _Terminated

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
