"""Shows a run's progress: one live line in a terminal, plain lines in a pipe."""

import logging
import sys
import time

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from ksi.orchestrator.services.progress import Progress
from ksi.report.terminal import note
from ksi.text import counted, dollars, share

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30


class ProgressDisplay:
    """An observer of a run. Unless `always`, it shows nothing below the log level INFO."""

    def __init__(self, *, always: bool = False) -> None:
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
    parts = [
        generation if progress.generation <= progress.generations else "final lessons",
        phase if with_phase else "",
        holdout if progress.holdouts and progress.phase != "seed" else "",
        f"solved {progress.solved}/{progress.tasks}{so_far}" if progress.tasks else "",
        counted(progress.lessons, "lesson"),
        f"{progress.spend.usage.total:,} tokens",
        f"cost {dollars(progress.spend.cost_usd)}",
        f"projected total {dollars(projected_usd)}" if projected_usd else "",
    ]
    return " | ".join(part for part in parts if part)
