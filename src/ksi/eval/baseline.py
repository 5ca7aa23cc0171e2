"""What a task's grading command did with no agent: untouched, and with the reference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ksi.eval.reports import Report

OBSERVED_KEY = "observed"
"""The key under which the result of such a grading holds its `Observation`."""


@dataclass(frozen=True)
class Observation:
    """`seconds` is None if the command ran past its limit."""

    seconds: float | None
    report: Report | None
    writes_score: bool
    failed_tests: Sequence[str] = ()

    @classmethod
    def from_json(cls, seen: Mapping[str, Any] | None) -> "Observation | None":
        if not seen:
            return None
        report = Report(**seen["report"]) if seen["report"] else None
        return cls(seen["seconds"], report, seen["writes_score"], seen.get("failed_tests", ()))


@dataclass(frozen=True)
class Baseline:
    """There is a `reference` only if the task has one that passed."""

    untouched: Observation | None = None
    reference: Observation | None = None

    @classmethod
    def from_json(cls, seen: Mapping[str, Any]) -> "Baseline":
        return cls(*(Observation.from_json(seen[each]) for each in ("untouched", "reference")))

    @classmethod
    def of_results(cls, untouched: Mapping[str, Any], reference: Mapping[str, Any]) -> "Baseline":
        return cls(*(Observation.from_json(it.get(OBSERVED_KEY)) for it in (untouched, reference)))

    @property
    def observations(self) -> list[Observation]:
        return [each for each in (self.untouched, self.reference) if each]

    @property
    def seconds(self) -> float | None:
        """How long the command needs. The untouched code may itself be what hangs."""
        if self.reference:
            return self.reference.seconds
        return self.untouched.seconds if self.untouched else None

    @property
    def reports(self) -> list[Report]:
        return [it.report for it in self.observations if it.report]
