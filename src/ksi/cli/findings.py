"""One line of `ksi doctor`."""

from dataclasses import dataclass
from textwrap import indent

from ksi.report.terminal import say


@dataclass(frozen=True)
class Finding:
    """If something is not `ok`, `detail` holds the remedy. Only what is `needed` bars a run."""

    subject: str
    ok: bool
    detail: str = ""
    needed: bool = True

    def show(self) -> None:
        mark = "ok" if self.ok else "PROBLEM" if self.needed else "optional"
        first, _, rest = self.detail.partition("\n")
        say(f"{mark:9}{self.subject}" + (f": {first}" if first else ""))
        if rest:
            say(indent(rest, " " * 11))
