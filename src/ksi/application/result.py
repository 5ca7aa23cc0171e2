"""What `ksi.improve` returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ksi.application.runtime import APP_CALLS_KEY
from ksi.memory.store import Experiment
from ksi.report.compare.contrast import Means
from ksi.report.knowledge import Knowledge, version_of
from ksi.report.terminal import printable
from ksi.report.verdict import effect_of, run_verdict, spend_text
from ksi.text import counted


@dataclass(frozen=True)
class Change:
    """A metric's two means on the hold-outs, and the 95% interval of `after - before`."""

    before: float
    after: float
    low: float
    high: float


@dataclass(frozen=True, repr=False)
class Improvement:
    """The lessons, and what they did to the hold-outs. Printing it gives the verdict.

    `before` and `after` are mean scores. `better` is None where the hold-outs cannot tell.
    `metrics` and each of `slices` have `score`, `solved` and the metric's named numbers.
    `fixed` and `broken` hold the examples themselves.
    """

    lessons: Knowledge
    experiment: str
    store: Path
    text: str
    before: float | None = None
    after: float | None = None
    better: bool | None = None
    metrics: dict[str, Change] = field(default_factory=dict)
    slices: dict[str, dict[str, Change]] = field(default_factory=dict)
    worse_slices: list[str] = field(default_factory=list)
    fixed: list[Any] = field(default_factory=list)
    broken: list[Any] = field(default_factory=list)
    added_tokens: float = 0.0

    def __repr__(self) -> str:
        return self.text


def improvement_of(experiment: Experiment, examples: Mapping[str, Any]) -> Improvement:
    lessons = Knowledge(version_of(experiment))
    effect, verdict = effect_of(experiment), run_verdict(experiment)
    text = printable(f"{verdict.text()}\n{_footer(experiment, lessons)}")
    facts = (lessons, experiment.name, experiment.database.path, text)
    if effect is None:
        return Improvement(*facts)
    found = effect.contrast
    return Improvement(
        *facts,
        before=found.means.score.second,
        after=found.means.score.first,
        better=None if found.better is None else found.better == "first",
        metrics=_changes(found.means),
        slices={label: _changes(means) for label, means in found.slices.items()},
        worse_slices=found.worse_slices,
        fixed=[examples[each] for each in found.fixed],
        broken=[examples[each] for each in found.broken],
        added_tokens=found.added_tokens,
    )


def _changes(means: Means) -> dict[str, Change]:
    differences = {**means.metrics, "score": means.score, "solved": means.solve_rate}
    return {
        name: Change(each.second, each.first, each.interval.low, each.interval.high)
        for name, each in differences.items()
    }


def _footer(experiment: Experiment, lessons: Knowledge) -> str:
    general = sum(not each.task_id for each in lessons.lessons)
    calls = counted(experiment.steps.get(APP_CALLS_KEY) or 0, "call")
    return (
        f"In all: {calls} of the application, {spend_text(experiment.ledger.total())}\n"
        f"Experiment: {experiment.name}, with {counted(general, 'lesson')}, "
        f"in {experiment.database.path}"
    )
