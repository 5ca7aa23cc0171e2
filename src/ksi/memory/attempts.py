"""Stored attempts, their grades, and the journals of those still under way."""

import json
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

from ksi.memory.database import Database, Table, encode, storable
from ksi.memory.records import VisibleAttempt
from ksi.memory.tasks import Tasks
from ksi.models import METRICS_KEY, RuntimeResult, TaskTrace
from ksi.text.redaction import redact, redact_data
from ksi.tokens import TokenUsage
from ksi.workspace.trees import Change, change_from

_THIS = "experiment = ?1 AND generation = ?2 AND task_id = ?3"
_GRADED = "attempts JOIN grades USING (experiment, generation, task_id)"

_WORDS = {
    "max_steps": "reached --max-steps",
    "timeout": "ran out of time (--runtime-timeout-sec)",
    "max_attempt_cost": "reached --max-attempt-cost-usd",
    "max_output_tokens": "had a reply cut off (--max-output-tokens)",
    "context_overflow": "outgrew the context window",
    "refusal": "met the model's refusal",
    "unusable_replies": "got only unusable replies (try --tool-protocol text)",
}


@dataclass(frozen=True)
class Attempt:
    """What a runtime produced. `captured` names the keys of `runtime_meta` that hold its work."""

    result: RuntimeResult
    change: Change = field(default_factory=dict)
    error: str | None = None
    captured: Sequence[str] = ()

    def redacted(self) -> "Attempt":
        """Without the run's keys, except in the work that is graded, which may need a dummy."""
        result = self.result
        work = {key: it for key, it in result.runtime_meta.items() if key in self.captured}
        steps, meta = redact_data([result.tool_trace, result.runtime_meta])
        result = replace(result, tool_trace=steps, runtime_meta=meta | work)
        return replace(self, result=result, error=self.error and redact(self.error))


@dataclass(frozen=True)
class Grade:
    score: float | None = None
    result: dict[str, Any] = field(default_factory=dict)
    error: str | None = None


class Score(NamedTuple):
    generation: int
    task_id: str
    score: float | None
    error: str | None
    carried_from: int | None


class Attempts(Table):
    def __init__(self, database: Database, experiment_id: int, tasks: Tasks) -> None:
        super().__init__(database, experiment_id)
        self._tasks = tasks

    def add(self, generation: int, task_id: str, attempt: Attempt) -> None:
        result = attempt.redacted().result
        parts = [result.output, result.tool_trace, result.runtime_meta]
        transcript = self.database.put_json(parts, keep_dummy_keys=True)
        with self.database.transaction():
            self.insert(
                "attempts",
                generation=generation,
                task_id=task_id,
                transcript=transcript,
                change=self.database.put_json(attempt.change, keep_dummy_keys=True),
                usage=encode(asdict(result.token_usage)),
                error=attempt.error and storable(attempt.error),
            )
            self.query(f"DELETE FROM journal WHERE {_THIS}", generation, task_id)
            if reason := early_stop_of(result.runtime_meta):
                self.insert("steps", key=f"stopped/{generation}/{task_id}", value=encode(reason))

    def stop_reasons(self) -> dict[tuple[int, str], str]:
        """Of the attempts that ended early. They are kept apart from the large transcripts."""
        sql = "SELECT key, value FROM steps WHERE experiment = ?1 AND key GLOB 'stopped/*'"
        rows = ((*key.split("/", 2), reason) for key, reason in self.query(sql))
        return {(int(number), task_id): json.loads(reason) for _, number, task_id, reason in rows}

    def early_stops(self) -> dict[str, int]:
        """How many attempts ended for each reason, the commonest first."""
        return dict(Counter(sorted(self.stop_reasons().values())).most_common())

    def get(self, generation: int, task_id: str) -> Attempt | None:
        sql = f"SELECT transcript, change, usage, error FROM attempts WHERE {_THIS}"
        rows = self.query(sql, generation, task_id)
        if not rows:
            return None
        transcript, change, usage, error = rows[0]
        output, tool_trace, meta = self.database.get_json(transcript)
        result = RuntimeResult(output, tool_trace, meta, TokenUsage(**json.loads(usage)))
        return Attempt(result, change_from(self.database.get_json(change)), error)

    def change(self, generation: int, task_id: str) -> Change:
        """The attempt's `change` alone, which spares reading its transcript."""
        ((digest,),) = self.query(f"SELECT change FROM attempts WHERE {_THIS}", generation, task_id)
        return change_from(self.database.get_json(digest))

    def usage(self, generation: int, task_id: str) -> TokenUsage:
        ((usage,),) = self.query(f"SELECT usage FROM attempts WHERE {_THIS}", generation, task_id)
        return TokenUsage(**json.loads(usage))

    def metrics(self, generation: int, task_id: str) -> dict[str, float]:
        """The named numbers that the evaluator gave beside the score."""
        ((digest,),) = self.query(f"SELECT result FROM grades WHERE {_THIS}", generation, task_id)
        named = self.database.get_json(digest).get(METRICS_KEY)
        items = named.items() if isinstance(named, dict) else ()
        return {name: float(value) for name, value in items if isinstance(value, int | float)}

    def grade(
        self, generation: int, task_id: str, grade: Grade, visible: VisibleAttempt | None
    ) -> None:
        self.insert(
            "grades",
            generation=generation,
            task_id=task_id,
            score=grade.score,
            error=grade.error and storable(grade.error),
            result=self.database.put_json(grade.result),
            visible=visible and encode(visible.model_dump()),
        )

    def regrade(self, old: Score, grade: Grade, visible: VisibleAttempt | None) -> None:
        """Replace a verdict, also where it was carried forward, and keep the old one."""
        keys = (old.generation, old.task_id)
        with self.database.transaction():
            self.query(
                "INSERT INTO old_grades SELECT experiment, generation, task_id, score, error,"
                f" result, ?4 FROM grades WHERE {_THIS}",
                *keys,
                time.time(),
            )
            copies = self.query(
                "SELECT generation FROM attempts"
                " WHERE experiment = ?1 AND carried_from = ?2 AND task_id = ?3",
                *keys,
            )
            for (generation,) in [(old.generation,), *copies]:
                self.query(f"DELETE FROM grades WHERE {_THIS}", generation, old.task_id)
                fresh = generation == old.generation
                self.grade(generation, old.task_id, grade, visible if fresh else None)

    def withdraw(self, generation: int, task_id: str) -> None:
        """Forget an unscored grade, and its attempt too if that failed, so that both are redone."""
        self.query(f"DELETE FROM grades WHERE {_THIS} AND score IS NULL", generation, task_id)
        self.query(f"DELETE FROM attempts WHERE {_THIS} AND error IS NOT NULL", generation, task_id)

    def exist(self) -> bool:
        """Whether any attempt was begun and has left something."""
        return any(
            self.query(f"SELECT 1 FROM {table} WHERE experiment = ?1 LIMIT 1")
            for table in ("attempts", "journal")
        )

    def begun(self, generation: int) -> set[str]:
        """The tasks whose attempt in this generation has left something."""
        here = "WHERE experiment = ?1 AND generation = ?2"
        sql = f"SELECT task_id FROM attempts {here} UNION SELECT task_id FROM journal {here}"
        return {task_id for (task_id,) in self.query(sql, generation)}

    def faulted(self) -> set[tuple[int, str]]:
        """The generation and task of each attempt that failed before a grader saw it."""
        sql = "SELECT generation, task_id FROM attempts WHERE experiment = ?1 AND error IS NOT NULL"
        return set(self.query(sql))

    def carry_forward(self, best: Score, generation: int) -> None:
        """Repeat a solved attempt in a later generation, at no cost and unseen by forums."""
        keys = (best.generation, best.task_id, generation)
        with self.database.transaction():
            self.query(
                "INSERT OR IGNORE INTO attempts SELECT experiment, ?4, task_id, transcript, change,"
                f" '{{}}', error, generation FROM attempts WHERE {_THIS}",
                *keys,
            )
            self.query(
                "INSERT OR IGNORE INTO grades SELECT experiment, ?4, task_id, score, error, result,"
                f" NULL FROM grades WHERE {_THIS}",
                *keys,
            )

    def scores(self, generation: int | None = None) -> list[Score]:
        """The graded attempts, by generation and then in the order of the tasks."""
        rows = self.query(
            f"SELECT generation, task_id, score, grades.error, carried_from FROM {_GRADED}"
            " WHERE experiment = ?1 AND generation = coalesce(?2, generation)",
            generation,
        )
        tasks = self._tasks.by_id
        return sorted(map(Score._make, rows), key=lambda s: (s[0], tasks[s.task_id].position))

    def best(self, through_generation: int) -> dict[str, Score]:
        """Each training task's earliest best attempt, among those that were scored."""
        best: dict[str, Score] = {}
        for each in self.scores():
            if each.generation > through_generation or self._tasks.by_id[each.task_id].holdout:
                continue
            held = best[each.task_id].score if each.task_id in best else None
            if each.score is not None and (held is None or each.score > held):
                best[each.task_id] = each
        return best

    def visible(
        self, *, through_generation: int, since_generation: int = 1, task_id: str | None = None
    ) -> list[VisibleAttempt]:
        """What passed the gate. Prompts and searches read attempts through this alone."""
        sql = (
            "SELECT visible FROM grades"
            " WHERE experiment = ?1 AND generation BETWEEN ?2 AND ?3 AND visible IS NOT NULL"
        )
        if task_id is None:
            rows = self.query(sql, since_generation, through_generation)
        else:
            rows = self.query(
                f"{sql} AND task_id = ?4", since_generation, through_generation, task_id
            )
        found = (VisibleAttempt.model_validate_json(body) for (body,) in rows)
        return sorted(found, key=lambda a: (a.generation, self._tasks.by_id[a.task_id].position))

    def trace(self, score: Score) -> TaskTrace:
        """The whole attempt, hidden output included: for people and observers, not for models."""
        keys = (score.generation, score.task_id)
        task = self._tasks.by_id[score.task_id]
        sql = f"SELECT transcript, usage, result FROM {_GRADED} WHERE {_THIS}"
        transcript, usage, result = self.query(sql, *keys)[0]
        output, tool_trace, meta = self.database.get_json(transcript)
        if score.carried_from is not None:
            meta |= {"carry_forward": True, "carried_from_generation": score.carried_from}
        if task.holdout:
            meta["holdout"] = True
        return TaskTrace(
            generation=score.generation,
            agent_id=task.agent_id,
            task_id=task.id,
            model_output=output,
            eval_result=self.database.get_json(result),
            native_score=score.score,
            tool_trace=tool_trace,
            runtime_meta=meta,
            token_usage=TokenUsage(**json.loads(usage)),
            error=score.error,
            repo=self.database.get_json(task.spec)["repo"],
        )

    def traces(self) -> Iterator[TaskTrace]:
        return map(self.trace, self.scores())

    def journal(self, generation: int, task_id: str) -> list[Any]:
        sql = f"SELECT entry FROM journal WHERE {_THIS} ORDER BY step"
        return [json.loads(entry) for (entry,) in self.query(sql, generation, task_id)]

    def record(self, generation: int, task_id: str, step: int, entry: Any) -> None:
        with self.database.transaction():
            self.query(
                f"DELETE FROM journal WHERE {_THIS} AND step >= ?4", generation, task_id, step
            )
            self.insert(
                "journal",
                generation=generation,
                task_id=task_id,
                step=step,
                entry=encode(entry, keep_dummy_keys=True),
            )


def early_stop_of(runtime_meta: Mapping[str, Any]) -> str | None:
    """A plugin's runtime may use `stop_reason` for words of its own, which say nothing to us."""
    reason = runtime_meta.get("stop_reason")
    return reason if isinstance(reason, str) and reason in _WORDS else None


def in_words(stop_reason: str) -> str:
    """It continues the sentence "The attempt ..."."""
    return _WORDS[stop_reason]
