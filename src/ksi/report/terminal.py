"""Results go to standard output; progress, logs and errors go to standard error."""

import json
import logging
import re
import shlex
import shutil
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from ksi.errors import BudgetExhausted
from ksi.memory.store import default_store_path
from ksi.orchestrator.persistence import Progress
from ksi.text import counted, dollars, share, well_formed
from ksi.text.redaction import scrub, scrub_data

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30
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


def experiment_flags(name: str, store: str | Path | None) -> list[str]:
    """The flags that name an experiment."""
    flags = [f"--experiment-name={name}"] if name.startswith("-") else ["--experiment-name", name]
    if Path(store or "").absolute() != default_store_path(name).absolute():
        flags += ["--knowledge-db-path", str(store)]
    return flags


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


class ProgressDisplay:
    """An observer of a run. Unless `always`, it shows nothing below the log level INFO."""

    def __init__(self, *, always: bool = False) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.spinner import Spinner

        self._always = always
        self.latest: Progress | None = None
        self._projected_usd: float | None = None
        self._last_line_at = time.monotonic()
        self._spinner = Spinner("dots")
        self._live = Live(
            self._spinner, console=Console(stderr=True), transient=True, redirect_stdout=False
        )

    def on_progress(self, progress: Progress) -> None:
        self.latest = progress
        if not (self._always or log.isEnabledFor(logging.INFO)):
            return
        overdue = time.monotonic() - self._last_line_at > _SECONDS_BETWEEN_LINES
        if sys.stderr.isatty():
            from rich.text import Text

            self._spinner.update(text=Text(_line(progress, self._projected_usd)))
            self._live.start()
        elif progress.done == progress.total or overdue:
            self._last_line_at = time.monotonic()
            note(_line(progress, self._projected_usd))

    def on_generation_end(self, **event: object) -> None:
        if self.latest is None:
            return
        self._projected_usd = _projected_usd(self.latest)
        if self._live.is_started:
            note(_line(self.latest, self._projected_usd, with_phase=False))

    def on_run_end(self, **event: object) -> None:
        self._live.stop()


def _projected_usd(ended: Progress) -> float | None:
    """The total, if each generation to come costs what those so far did on average."""
    if ended.spend.cost_usd is None or not 0 < ended.generation < ended.generations:
        return None
    return ended.spend.cost_usd * ended.generations / ended.generation


def _line(progress: Progress, projected_usd: float | None, *, with_phase: bool = True) -> str:
    phase = f"{progress.phase.replace('_', ' ')} {progress.done}/{progress.total}"
    holdout = f"hold-out {share(progress.holdouts_solved, progress.holdouts)}"
    so_far = " so far" if min(progress.generation, progress.generations) > 1 else ""
    generation = f"generation {progress.generation}/{progress.generations}"
    stage = generation if progress.generation <= progress.generations else "final lessons"
    parts = [
        stage if progress.generations else "",
        phase if with_phase else "",
        holdout if progress.holdouts and progress.phase != "seed" else "",
        f"solved {progress.solved}/{progress.tasks}{so_far}" if progress.tasks else "",
        counted(progress.lessons, "lesson"),
        f"{progress.spend.usage.total:,} tokens",
        f"cost {dollars(progress.spend.cost_usd)}",
        f"projected total {dollars(projected_usd)}" if projected_usd else "",
    ]
    return " | ".join(part for part in parts if part)
