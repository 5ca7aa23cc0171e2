"""A contrast in words and table rows, which the terminal, the report and Python all show."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass
from itertools import pairwise
from math import floor, log10

from ksi.memory.store import Experiment
from ksi.report.compare.contrast import Contrast, Cost, Difference, Means
from ksi.report.compare.interval import Interval
from ksi.text import dollars
from ksi.text.redaction import scrub

_TITLE_CHARS = 70
_COST_WORDS = {
    "less": "costs less",
    "more": "costs more",
    "gives_up": "is cheaper only where it goes unsolved",
}


@dataclass(frozen=True)
class Section:
    """Two sides' means. `changed` has the fixed and the broken tasks' titles, by their ids."""

    headline: str
    header: list[str]
    rows: list[list[str]]
    changed: dict[str, dict[str, str]]
    lines: list[str]


def section(
    headline: str, found: Contrast, names: tuple[str, str], statements: Mapping[str, str]
) -> Section:
    """Tabulate a contrast. `names` are its two sides', and `statements` are by task id."""
    rows = list(_rows("all", found.means))
    for unit, cost in found.costs.items():
        sides = [amount(each, unit) for each in (cost.second, cost.first)]
        rows.append(["", f"{unit} a task", str(cost.tasks), *sides, *percentages(cost)])
    for label, means in found.slices.items():
        rows += _rows(label + (" (worse)" if label in found.worse_slices else ""), means)
    header = ["slice", "metric", "tasks", names[1], names[0], "change", "95% interval"]
    changed = {
        name: titles_of({each: statements.get(each, "") for each in task_ids}, _TITLE_CHARS)
        for name, task_ids in {"Fixed": found.fixed, "Broken": found.broken}.items()
    }
    lines = []
    if added := round(found.added_tokens):
        lines.append(f"Tokens added to each request: about {added:,}")
    if found.unscored:
        lines.append(f"Unscored attempts, which count as 0: {found.unscored}")
    start = 0 if found.slices else 1
    return Section(headline, header[start:], [row[start:] for row in rows], changed, lines)


def qualifiers(found: Contrast, favoured_name: str = "") -> str:
    """What must be said beside a verdict. Name the favoured side if the verdict does not."""
    rate = found.means.solve_rate.interval
    fewer = {"first": rate.high < 0, "second": rate.low > 0, None: False}[found.better]
    said = ["with fewer tasks solved"] if fewer else []
    if found.worse_slices:
        subject = f"{favoured_name} is " if favoured_name else ""
        said.append(f"{subject}worse where {' and where '.join(found.worse_slices)}")
    is_bad_already = found.better not in (None, found.favoured)
    return f", {'and' if is_bad_already else 'but'} {', and '.join(said)}" if said else ""


def cost_words(found: Contrast) -> str | None:
    """What is said of a task's cost on the first side, as in "a task costs less"."""
    return found.cost_verdict and _COST_WORDS[found.cost_verdict]


def amount(value: float, unit: str) -> str:
    if unit == "dollars":
        return f"${value:.{1 - floor(log10(value))}f}" if value < 0.001 else dollars(value)
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def percentages(cost: Cost) -> list[str]:
    """The change on a typical task, and its interval."""
    if cost.ratio is None:
        return ["-", "too few tasks"]
    mean, low, high = (f"{each - 1:+z.0%}" for each in astuple(cost.ratio))
    return [mean, f"{low} to {high}"]


def statements_of(experiment: Experiment) -> dict[str, str]:
    return {task.id: task.statement for task in experiment.tasks.by_id.values()}


def points(interval: Interval) -> list[str]:
    return [
        f"{100 * interval.mean:+.0f}",
        f"{100 * interval.low:+.1f} to {100 * interval.high:+.1f}",
    ]


def differences(interval: Interval) -> list[str]:
    mean, low, high = (_number(each, "+") for each in (interval.mean, interval.low, interval.high))
    return [mean, f"{low} to {high}"]


def _rows(label: str, means: Means) -> Iterator[list[str]]:
    rate = means.solve_rate
    change, interval = points(rate.interval)
    shares = [f"{rate.second:.0%}", f"{rate.first:.0%}"]
    yield [label, "mean score", *_cells(means.score)]
    yield ["", "solved", str(rate.tasks), *shares, f"{change} points", interval]
    for name, each in means.metrics.items():
        yield ["", name, *_cells(each)]


def _cells(each: Difference) -> list[str]:
    return [str(each.tasks), _number(each.second), _number(each.first), *differences(each.interval)]


def _number(value: float, sign: str = "") -> str:
    return format(value, f"{sign}.2g" if 1e-9 < abs(value) < 0.005 else f"{sign}z,.2f")


def titles_of(statements: Mapping[str, str], width: int) -> dict[str, str]:
    """One line for each statement. Where several start alike, it skips to where they differ."""
    # Scrubbed before they are cut, since half a secret would not be recognised.
    texts = {key: " ".join(scrub(each).split()) for key, each in statements.items()}
    shared: dict[str, int] = {}
    for one, other in pairwise(sorted(set(texts.values()))):
        length = len(os.path.commonprefix([one, other]))  # noqa: RUF071 (these are no paths)
        shared[one], shared[other] = max(shared.get(one, 0), length), length

    def title(text: str) -> str:
        differs_at = shared.get(text, 0)
        if differs_at < width * 3 // 4 or len(text) <= width:
            return text[:width]
        return f"{text[: width // 4]} ... {text[differs_at - width // 4 :]}"[:width]

    return {key: title(text) for key, text in texts.items()}
