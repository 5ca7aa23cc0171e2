"""The command line: parses a command, calls it, and turns its errors into exit codes."""

import gc
import io
import logging
import os
import signal
import sys
import threading
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FrameType

from ksi.cli.commands import function_of, overview, parser_of
from ksi.cli.parser import ConfigFile, take_flag
from ksi.errors import BudgetExhausted, InputError, KsiError
from ksi.plugins.loading import load_installed, load_plugins
from ksi.report.terminal import TYPED, complain, logging_to_stderr
from ksi.text import describe

__all__ = ["main"]

log = logging.getLogger(__name__)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit code."""
    if argv is None:  # The process is ours, and most of what it allocates at first lasts.
        gc.set_threshold(10_000)
    if isinstance(sys.stdout, io.TextIOWrapper):  # The locale may lack a character of a name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _terminate_as_interrupt():
            return _dispatch(list(sys.argv[1:] if argv is None else argv))
    except SystemExit as exit:
        if isinstance(exit.code, int | None):
            return exit.code or 0
        complain(str(exit.code), exit)
        return 1
    except KeyboardInterrupt as interrupt:
        complain("interrupted", interrupt)
        return 128 + (interrupt.number if isinstance(interrupt, _Terminated) else signal.SIGINT)
    except KsiError as error:
        complain(str(error), error)
        return _exit_code(error)
    except BrokenPipeError:  # As in `ksi lessons | head`. Python would try to flush once more.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except Exception as error:  # noqa: BLE001 (the process's own boundary)
        complain(f"unexpected {describe(error)} (-v shows where it arose)", error)
        return 1


def _exit_code(error: KsiError) -> int:
    if isinstance(error, InputError):
        return 2
    return 3 if isinstance(error, BudgetExhausted) else 1


def _dispatch(arguments: list[str]) -> int:
    TYPED.set(tuple(arguments))
    if arguments in (["-h"], ["--help"], ["help"]):
        print(overview())
        return 0
    named = bool(arguments) and not arguments[0].startswith("-")
    name = arguments.pop(0) if named else "run"
    command = function_of(name, "{}_command")
    assert command
    with logging_to_stderr("INFO"):
        args = _parse(name, arguments)
    verbose, level = vars(args).pop("verbose"), vars(args).pop("log_level", "INFO")
    with logging_to_stderr("DEBUG" if verbose else level):
        try:
            code = int(command(args))
            sys.stdout.flush()
            return code
        except Exception:
            log.debug("the error arose here", exc_info=True)
            raise


def _parse(name: str, arguments: list[str]) -> Namespace:
    """Plugins are loaded first, since they bring flags and choices of their own."""
    paths, arguments = take_flag("--config", "a file", arguments)
    plugins, arguments = take_flag("--plugin", "a module or a file", arguments)
    files = [ConfigFile(path) for path in reversed(paths)]
    load_installed()
    plugins = load_plugins([*(each for file in files for each in file.load_plugins()), *plugins])
    parser = parser_of(name)
    args = parser.parse_args(arguments, Namespace(plugin=plugins) if plugins else Namespace())
    ignores = function_of(name, "{}_ignores_in_config")
    skipped = ignores(args) if ignores else ()
    for file in files:
        file.require_known({*parser.flags, *parser_of("run").flags, *parser_of("compare").flags})
        file.fill_in(args, parser, skipped)
    return args


class _Terminated(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number


@contextmanager
def _terminate_as_interrupt() -> Iterator[None]:
    def interrupt(number: int, frame: FrameType | None) -> None:
        # A closing terminal hangs up twice, and the second time must not cut the clean-up short.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        raise _Terminated(number)

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    signal.signal(signal.SIGTERM, interrupt)
    if previous[signal.SIGHUP] != signal.SIG_IGN:  # As it is under `nohup`.
        signal.signal(signal.SIGHUP, interrupt)
    try:
        yield
    except RuntimeError as error:
        # Python 3.11 wraps an interrupt that lands while an import defines a class.
        if isinstance(error.__cause__, KeyboardInterrupt):
            raise error.__cause__ from None
        raise
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
