"""Results go to standard output; progress, logs and errors go to standard error."""

import json
import logging
import re
import shlex
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from ksi.errors import BudgetExhausted
from ksi.text import well_formed
from ksi.text.redaction import scrub, scrub_data

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
TYPED: ContextVar[tuple[str, ...]] = ContextVar("the arguments of the command that is running")


def printable(text: str) -> str:
    """Text from models and files must not be able to steer the terminal."""
    return _CONTROL_CHARACTERS.sub("\ufffd", scrub(well_formed(text)))


def say(text: str = "") -> None:
    print(printable(text))


def say_json(value: object) -> None:
    print(json.dumps(scrub_data(value), indent=2))


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def complain(message: str, error: BaseException) -> None:
    with suppress(OSError):  # The terminal may be gone.
        note("\n".join([f"ksi: {message}", *getattr(error, "__notes__", ())]))


def command_line(*arguments: str) -> str:
    """A command to paste. After `make demo`, for one, `ksi` is not on the search path."""
    off_the_path = Path(sys.argv[0]).name == "ksi" and not shutil.which("ksi")
    return shlex.join([sys.argv[0] if off_the_path else "ksi", *arguments])


def how_to_go_on(arguments: Sequence[str], stop: BaseException) -> str:
    command = command_line(*arguments)
    if isinstance(stop, BudgetExhausted):
        return f"Finished work is stored. To go on, for example:\n  {command} {stop.remedy}"
    return f"Finished work is stored. To go on:\n  {command}"


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(table_text(header, rows))


def table_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for title in header:
        table.add_column(Text(printable(title)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(" ".join(printable(str(cell)).split())) for cell in row))
    console = Console(
        width=None if sys.stdout.isatty() else 200, force_jupyter=False, color_system=None
    )
    with console.capture() as captured:
        console.print(table)
    return "\n".join(map(str.rstrip, captured.get().splitlines()))


@contextmanager
def logging_to_stderr(level: str) -> Iterator[None]:
    logger, handler = logging.getLogger("ksi"), _Handler()
    previous_level = logger.level
    logger.addHandler(handler)
    logger.setLevel(level)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)


class _Handler(logging.Handler):
    """Looks standard error up for each record, since the live progress line redirects it."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno == logging.WARNING else ""
        note(prefix + self.format(record))
