"""Where an attempt of a run is kept, with its journal, until it is graded."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Protocol

from ksi.memory.attempts import Attempt, Attempts, Grade
from ksi.memory.steps import Steps
from ksi.models import RuntimeResult
from ksi.tokens import TokenUsage


class AttemptRecord(Protocol):
    def load(self) -> Attempt | None: ...

    def save(self, attempt: Attempt) -> None: ...

    def journal(self) -> list[Any]: ...

    def add_to_journal(self, step: int, entry: Any) -> None: ...


@dataclass(frozen=True)
class GenerationRecord:
    """A task's own attempt in a generation, which counts toward its score."""

    attempts: Attempts
    generation: int
    task_id: str

    def load(self) -> Attempt | None:
        return self.attempts.get(self.generation, self.task_id)

    def save(self, attempt: Attempt) -> None:
        self.attempts.add(self.generation, self.task_id, attempt)

    def journal(self) -> list[Any]:
        return self.attempts.journal(self.generation, self.task_id)

    def add_to_journal(self, step: int, entry: Any) -> None:
        self.attempts.record(self.generation, self.task_id, step, entry)


@dataclass(frozen=True)
class SideRecord:
    """Any other attempt and its grade, as steps whose keys start with `key`."""

    steps: Steps
    key: str

    def load(self) -> Attempt | None:
        if (stored := self._get("attempt")) is None:
            return None
        result = stored.pop("result")
        result["token_usage"] = TokenUsage(**result["token_usage"])
        return Attempt(RuntimeResult(**result), **stored)

    def save(self, attempt: Attempt) -> None:
        # Its charges are on the ledger by now.
        kept = replace(attempt, result=replace(attempt.result, usage=None)).redacted()
        self._put("attempt", asdict(kept), keep_dummy_keys=True)
        self._forget_journal(0)

    def load_grade(self) -> Grade | None:
        stored = self._get("grade")
        return stored and Grade(**stored)

    def save_grade(self, grade: Grade) -> None:
        self._put("grade", asdict(grade))

    def journal(self) -> list[Any]:
        entries: list[Any] = []
        while self.steps.has(key := self._journal_key(len(entries))):
            entries.append(self.steps.get(key))
        return entries

    def add_to_journal(self, step: int, entry: Any) -> None:
        with self.steps.database.transaction():
            self._forget_journal(step)
            self.steps.put(self._journal_key(step), entry)

    def _forget_journal(self, step: int) -> None:
        while self.steps.has(key := self._journal_key(step)):
            self.steps.delete(key)
            step += 1

    def _journal_key(self, step: int) -> str:
        return f"{self.key}/journal/{step}"

    def _put(self, part: str, value: Any, *, keep_dummy_keys: bool = False) -> None:
        digest = self.steps.database.put_json(value, keep_dummy_keys=keep_dummy_keys)
        self.steps.put(f"{self.key}/{part}", digest)

    def _get(self, part: str) -> Any:
        digest = self.steps.get(f"{self.key}/{part}")
        return digest and self.steps.database.get_json(digest)
