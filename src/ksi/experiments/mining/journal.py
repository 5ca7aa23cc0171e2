"""The journal that `ksi mine` resumes from: each candidate's outcome, and what was written."""

import json
import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from ksi.attempts.cancellation import run_all
from ksi.errors import InputError
from ksi.experiments.mining.checking import Dropped, TaskRecord
from ksi.files.inputs import parse_records, read_json, read_text
from ksi.files.outputs import check_safe_to_overwrite, replacing
from ksi.memory.ledger import Spend
from ksi.orchestrator.run import Run
from ksi.tasks.selection import holdout_file_of
from ksi.text import digest
from ksi.text.redaction import scrub
from ksi.workspace.temporary import writing_to
from ksi.workspace.writing import overlay

log = logging.getLogger(__name__)


class Outcome(BaseModel):
    """A candidate's task, or the reason why it has none.

    One from today's code has the commit that was `head` then, and the ids of its `functions`.
    """

    subject: str
    task: TaskRecord | None = None
    reason: str = ""
    detail: str = ""
    is_final: bool = True
    head: str = ""
    functions: list[str] = []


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


class Statement(BaseModel):
    """A prompt that a model has rewritten."""

    model: str
    text: str


class Journal(BaseModel):
    """`verdicts` hold for one hash of `settings`, and go by candidate. `statements`, by commit."""

    settings: str
    verdicts: dict[str, Outcome] = {}
    statements: dict[str, Statement] = {}
    written: dict[str, TaskRecord] = {}
    holdouts: list[str] = []
    commands: dict[str, str] = {}
    commands_tried: list[str | None] = []
    """The settings and the lint command under which `commands` were found."""
    spend: Spend = Spend()


class MinedFiles:
    """What `ksi mine` writes: the tasks, the proposed hold-outs and the journal."""

    def __init__(self, tasks: Path, settings: str) -> None:
        self.tasks = tasks
        self.holdouts = holdout_file_of(tasks)
        self.journal_path = tasks.with_suffix(".mining.json")
        self.journal = Journal(settings=settings)
        self._lock = threading.Lock()
        for path in (self.tasks, self.holdouts, self.journal_path):
            check_safe_to_overwrite(path, {})
        if self.journal_path.exists():
            self.journal = self._read_journal(settings)
            self._present()
        elif taken := [it for it in (tasks, self.holdouts) if it.exists() and it.stat().st_size]:
            raise InputError(f"{taken[0]} exists, and ksi mine did not write it. Choose another -o")

    def update(self, **entries: Mapping[str, Any]) -> None:
        """Add to the journal's tables of these names, and save it."""
        with self._lock:
            for name, more in entries.items():
                getattr(self.journal, name).update(more)
            with replacing(self.journal_path) as file:
                json.dump(self.journal.model_dump(exclude_defaults=True), file, indent=1)

    def write_tasks(self, mined: Sequence[TaskRecord]) -> list[TaskRecord]:
        """Return what the file then holds. What the user has edited, added or deleted stays so."""
        written, present = self.journal.written, self._present()
        edited = {key: it for key, it in present.items() if it != written.get(key)}
        deleted = written.keys() - present.keys() if present else set()
        new = {it["task_id"]: it for it in mined if it["task_id"] not in deleted}
        records = [*(new | edited).values()]
        with replacing(self.tasks) as file:
            file.writelines(f"{json.dumps(record)}\n" for record in records)
        self.journal.written = {key: written[key] for key in deleted} | new
        self.update()
        return records

    def write_holdouts(self, ids: Sequence[str]) -> None:
        with replacing(self.holdouts) as file:
            file.writelines(f"{each}\n" for each in ids)
        self.journal.holdouts = [*ids]
        self.update()

    def write_setup_files(self, files: Mapping[str, str]) -> str:
        """Return their folder, as a task names it. Earlier tasks keep theirs."""
        name = f"{self.tasks.stem}.setup/{digest(*sorted(files.items()))[:12]}"
        with writing_to(folder := self.tasks.parent / name):
            folder.mkdir(parents=True, exist_ok=True)
            overlay(files, folder)
        return name

    def _present(self) -> dict[str, TaskRecord]:
        text = read_text(self.tasks) if self.tasks.exists() and self.tasks.stat().st_size else ""
        records = parse_records(text, self.tasks, ()) if text.strip() else []
        return {str(each.data.get("task_id", each.place)): each.data for each in records}

    def _read_journal(self, settings: str) -> Journal:
        try:
            journal = Journal.model_validate(read_json(self.journal_path))
        except ValidationError as error:
            raise InputError(
                f"{self.journal_path} is not a journal of ksi mine. Choose another -o"
            ) from error
        if journal.settings != settings:
            journal.settings, journal.verdicts = settings, {}
        return journal


@dataclass(frozen=True)
class Candidate:
    """`check` returns its task or raises `Dropped`. `outcome` has all but the result."""

    key: str
    outcome: Outcome
    check: Callable[[], TaskRecord]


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
