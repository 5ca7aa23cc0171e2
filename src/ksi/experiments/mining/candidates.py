"""Tests candidates for tasks, and keeps each one's outcome in the journal."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from ksi.attempts.cancellation import run_all
from ksi.experiments.mining.checking import Dropped, TaskRecord
from ksi.experiments.mining.files import MinedFiles, Outcome
from ksi.orchestrator.run import Run
from ksi.text.redaction import scrub

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Candidate:
    """`check` returns its task or raises `Dropped`. `outcome` has all but the result."""

    key: str
    outcome: Outcome
    check: Callable[[], TaskRecord]


def outcome_of(subject: str, reason: str = "", **details: Any) -> Outcome:
    return Outcome(subject=scrub(subject), reason=reason, **details)


def dropped(outcome: Outcome, why: Dropped) -> Outcome:
    result = {"task": None, "reason": why.reason, "detail": why.detail, "is_final": why.is_final}
    return outcome.model_copy(update=result)


def kept(outcomes: Mapping[str, Outcome]) -> dict[str, Outcome]:
    return {key: it for key, it in outcomes.items() if it.task}


def tasks_in(outcomes: Mapping[str, Outcome]) -> dict[str, TaskRecord]:
    return {key: it.task for key, it in outcomes.items() if it.task}


def is_settled(outcome: Outcome | None, head: str) -> bool:
    """What gave no task at an earlier `head` may have been given tests since."""
    if not outcome:
        return False
    return bool(outcome.task) or (outcome.is_final and outcome.head in ("", head))


def try_in_order(
    candidates: Sequence[Candidate], most: int | None, files: MinedFiles, run: Run
) -> None:
    """Test until the journal has `most` tasks. Which those are does not depend on timing."""
    known = files.journal.verdicts
    room = len(candidates) if most is None else max(most - len(kept(known)), 0)
    passed: list[str] = []
    finished = count(1)

    def test(candidate: Candidate) -> None:
        if len(passed) >= room:
            return
        try:
            outcome = candidate.outcome.model_copy(update={"task": candidate.check()})
            passed.append(candidate.key)
        except Dropped as why:
            outcome = dropped(candidate.outcome, why)
        files.update(verdicts={candidate.key: outcome})
        place = f"{next(finished)}/{len(candidates)}"
        log.info("%s %.70s: %s", place, outcome.subject, outcome.reason or "kept")

    run_all(test, candidates, run.config.max_concurrent_tasks, run.cancellation)
    for surplus in [it.key for it in candidates if it.key in passed][room:]:
        del known[surplus]
    files.update()
