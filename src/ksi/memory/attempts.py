"""Stored attempts, their grades, and the journals of those still under way."""

import json
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ksi.memory.database import Database, Table, encode, storable
from ksi.memory.records import VisibleAttempt
from ksi.memory.tasks import Tasks
from ksi.models import METRICS_KEY, RuntimeResult, TaskTrace
from ksi.text.redaction import redact, redact_data
from ksi.tokens import TokenUsage
from ksi.workspace.trees import Change, change_from

GENERATION = "generation"
"""The purpose of the attempts that give a run its scores."""

_THIS = "experiment = ?1 AND key = ?2"
_USED = "uses JOIN attempts USING (experiment, key)"
_SCORE = (
    "generation, task_id, score, grade_error, carried_from, key, purpose, repeat, lessons_version,"
    " tokens, turns, cost_usd, seconds"
)
_SHOWN = """coalesce(lessons_shown, (
    SELECT json_group_array(lesson_id) FROM shown
    WHERE (experiment, task_id, generation) = (uses.experiment, uses.task_id, uses.generation)
    AND purpose = 'generation'
))"""
_IS_BEGUN = """(
    EXISTS (SELECT 1 FROM attempts WHERE (experiment, key) = (uses.experiment, uses.key))
    OR EXISTS (SELECT 1 FROM journal WHERE (experiment, key) = (uses.experiment, uses.key))
)"""
_CONTENT = "transcript, change, usage, error, stop_reason, tokens, turns, cost_usd, seconds, origin"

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
        """Copy it without the run's keys.

        The work that is graded stays, since it may need a dummy.
        """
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


class Effort(NamedTuple):
    """What an attempt took, besides its tokens. `turns` counts its model calls."""

    turns: int = 0
    cost_usd: float | None = None
    seconds: float | None = None


class Use(NamedTuple):
    """One request for the attempt that has `key`. `memory` is a hash of what its agent is given."""

    purpose: str
    generation: int
    task_id: str
    key: str
    memory: str = ""
    repeat: int = 0
    lessons_version: str | None = None


class Score(NamedTuple):
    """A graded attempt in one of its uses. Its figures are the same, whoever paid for it."""

    generation: int
    task_id: str
    score: float | None
    error: str | None
    carried_from: int | None
    key: str
    purpose: str = GENERATION
    repeat: int = 0
    lessons_version: str | None = None
    tokens: int = 0
    turns: int = 0
    cost_usd: float | None = None
    seconds: float | None = None

    def reaches(self, threshold: float) -> bool:
        return self.score is not None and self.score >= threshold


class Attempts(Table):
    def __init__(self, database: Database, experiment_id: int, tasks: Tasks) -> None:
        super().__init__(database, experiment_id)
        self._tasks = tasks

    def request(self, use: Use, lessons_shown: Sequence[str] | None = None) -> None:
        """Record why an attempt is wanted, before it is made."""
        shown = None if lessons_shown is None else json.dumps(lessons_shown)
        self.insert("uses", **use._asdict(), lessons_shown=shown)

    def mark_found(self, use: Use, lesson_ids: Sequence[str]) -> None:
        """Add the lessons that an agent's search found to those that its use was shown."""
        self.query(
            "UPDATE uses SET lessons_shown = (SELECT json_group_array(value) FROM ("
            "SELECT value FROM json_each(lessons_shown) UNION SELECT value FROM json_each(?6)"
            ")) WHERE (experiment, purpose, generation, task_id, key) = (?1, ?2, ?3, ?4, ?5)",
            *use[:4],
            json.dumps(lesson_ids),
        )

    def begun(self, generation: int, purpose: str = GENERATION) -> dict[str, Use]:
        """By task, the uses whose attempt has left something."""
        rows = self.query(
            f"SELECT {', '.join(Use._fields)} FROM uses"
            f" WHERE experiment = ?1 AND generation = ?2 AND purpose = ?3 AND {_IS_BEGUN}",
            generation,
            purpose,
        )
        return {use.task_id: use for use in map(Use._make, rows)}

    def forget_requests(self, generation: int, purpose: str) -> None:
        """Drop the uses whose attempt never began."""
        here = "experiment = ?1 AND generation = ?2 AND purpose = ?3"
        self.query(f"DELETE FROM uses WHERE {here} AND NOT {_IS_BEGUN}", generation, purpose)

    def set_aside(self, generation: int) -> None:
        """Keep a generation's attempts, but let them count toward no score."""
        here = "experiment = ?1 AND generation = ?2 AND purpose = ?3"
        self.query(f"UPDATE uses SET purpose = 'set_aside' WHERE {here}", generation, GENERATION)

    def set_aside_holdouts(self) -> None:
        """Do the same for the hold-outs' attempts of all generations."""
        self.query(
            "UPDATE uses SET purpose = 'set_aside' WHERE experiment = ?1 AND purpose = ?2"
            " AND task_id IN (SELECT id FROM tasks WHERE experiment = ?1 AND holdout)",
            GENERATION,
        )

    def next_repeats(self) -> dict[tuple[str, str], int]:
        """By task and memory, the first repeat that no use has taken."""
        sql = "SELECT task_id, memory, max(repeat) FROM uses WHERE experiment = ?1 GROUP BY 1, 2"
        return {(task_id, memory): last + 1 for task_id, memory, last in self.query(sql)}

    def add(
        self, key: str, attempt: Attempt, effort: Effort | None = None, origin: str | None = None
    ) -> None:
        """Store an attempt, and drop its journal. Experiments of the same `origin` may share it."""
        result = attempt.redacted().result
        parts = [result.output, result.tool_trace, result.runtime_meta]
        with self.database.transaction():
            self.insert(
                "attempts",
                key=key,
                transcript=self.database.put_json(parts, keep_dummy_keys=True),
                change=self.database.put_json(attempt.change, keep_dummy_keys=True),
                usage=json.dumps(vars(result.token_usage)),
                error=attempt.error and storable(attempt.error),
                stop_reason=early_stop_of(result.runtime_meta),
                tokens=result.token_usage.total,
                origin=origin,
                **(effort or Effort())._asdict(),
            )
            self.query(f"DELETE FROM journal WHERE {_THIS}", key)

    def add_graded(
        self,
        generation: int,
        task_id: str,
        attempt: Attempt,
        grade: Grade,
        visible: VisibleAttempt | None,
    ) -> None:
        """Store a generation's attempt that was made outside KSI."""
        key = f"given/{generation}/{task_id}"
        self.request(Use(GENERATION, generation, task_id, key))
        self.add(key, attempt)
        self.grade(key, grade, visible)

    def take_shared(self, key: str, origin: str) -> tuple[int, Grade] | None:
        """Copy another experiment's scored attempt. Returns that experiment's id, and the grade."""
        found = self.query(
            "SELECT experiment, score, result FROM attempts"
            " WHERE experiment != ?1 AND key = ?2 AND origin = ?3 AND score IS NOT NULL LIMIT 1",
            key,
            origin,
        )
        if not found or self.query(f"SELECT 1 FROM attempts WHERE {_THIS}", key):
            return None
        ((other, score, result),) = found
        self.query(
            f"INSERT INTO attempts (experiment, key, {_CONTENT})"
            f" SELECT ?1, key, {_CONTENT} FROM attempts WHERE experiment = ?3 AND key = ?2",
            key,
            other,
        )
        self.query(f"DELETE FROM journal WHERE {_THIS}", key)
        return other, Grade(score, self.database.get_json(result))

    def get(self, key: str) -> Attempt | None:
        sql = f"SELECT transcript, change, usage, error FROM attempts WHERE {_THIS}"
        rows = self.query(sql, key)
        if not rows:
            return None
        transcript, change, usage, error = rows[0]
        output, tool_trace, meta = self.database.get_json(transcript)
        result = RuntimeResult(output, tool_trace, meta, TokenUsage(**json.loads(usage)))
        return Attempt(result, change_from(self.database.get_json(change)), error)

    def change(self, key: str) -> Change:
        """The attempt's `change` alone, which spares reading its transcript."""
        ((digest,),) = self.query(f"SELECT change FROM attempts WHERE {_THIS}", key)
        return change_from(self.database.get_json(digest))

    def usage(self, key: str) -> TokenUsage:
        ((usage,),) = self.query(f"SELECT usage FROM attempts WHERE {_THIS}", key)
        return TokenUsage(**json.loads(usage))

    def metrics(self, key: str) -> dict[str, float]:
        """The named numbers that the evaluator gave beside the score."""
        ((digest,),) = self.query(f"SELECT result FROM attempts WHERE {_THIS}", key)
        named = self.database.get_json(digest).get(METRICS_KEY)
        items = named.items() if isinstance(named, dict) else ()
        return {name: float(value) for name, value in items if isinstance(value, int | float)}

    def grade(self, key: str, grade: Grade, visible: VisibleAttempt | None) -> None:
        with self.database.transaction():
            self.query(
                "UPDATE attempts SET (score, grade_error, result, visible) = (?3, ?4, ?5, ?6)"
                f" WHERE {_THIS}",
                key,
                grade.score,
                grade.error and storable(grade.error),
                self.database.put_json(grade.result),
                visible and encode(visible.model_dump(exclude_defaults=True)),
            )

    def graded(self, keys: Iterable[str]) -> set[str]:
        """Those of the keys whose attempt has its grade."""
        rows = self.query(
            "SELECT key FROM attempts WHERE experiment = ?1 AND result IS NOT NULL"
            " AND key IN (SELECT value FROM json_each(?2))",
            json.dumps(list(keys)),
        )
        return {key for (key,) in rows}

    def untouched(self, keys: Iterable[str]) -> set[str]:
        """Those of the keys that have no attempt, no journal and no call on the bill."""
        rows = self.query(
            "SELECT value FROM json_each(?2) AS wanted WHERE NOT ("
            " EXISTS (SELECT 1 FROM attempts WHERE experiment = ?1 AND key = wanted.value) OR"
            " EXISTS (SELECT 1 FROM journal WHERE experiment = ?1 AND key = wanted.value) OR"
            " EXISTS (SELECT 1 FROM calls WHERE experiment = ?1 AND attempt = wanted.value))",
            json.dumps(list(keys)),
        )
        return {key for (key,) in rows}

    def regrade(self, old: Score, grade: Grade, visible: VisibleAttempt | None) -> None:
        """Replace a verdict, and keep the old one. The key no longer describes the new one."""
        with self.database.transaction():
            self.query(
                "INSERT INTO old_grades SELECT experiment, ?3, ?4, score, grade_error, result, ?5"
                f" FROM attempts WHERE {_THIS}",
                *(old.key, old.generation, old.task_id, time.time()),
            )
            self.query(f"UPDATE attempts SET origin = NULL WHERE {_THIS}", old.key)
            self.grade(old.key, grade, visible)

    def withdraw(self, key: str) -> None:
        """Forget an unscored grade, and its attempt too if that failed, so that both are redone."""
        forgotten = "result = NULL, grade_error = NULL"
        self.query(f"UPDATE attempts SET {forgotten} WHERE {_THIS} AND score IS NULL", key)
        self.query(f"DELETE FROM attempts WHERE {_THIS} AND error IS NOT NULL", key)

    def exist(self) -> bool:
        """Whether any attempt was begun and has left something."""
        return bool(self.query(f"SELECT 1 FROM uses WHERE experiment = ?1 AND {_IS_BEGUN} LIMIT 1"))

    def carry_forward(self, best: Score, generation: int) -> None:
        """Repeat a solved attempt in a later generation, at no cost and unseen by forums."""
        use = Use(GENERATION, generation, best.task_id, best.key, best.key)
        self.insert("uses", **use._asdict(), carried_from=best.generation)

    def scores(self, generation: int | None = None) -> list[Score]:
        """The generations' graded attempts, by generation and then in the order of the tasks."""
        found = self._scores("purpose = ?2 AND generation = coalesce(?3, generation)", generation)
        tasks = self._tasks.by_id
        return sorted(found, key=lambda each: (each.generation, tasks[each.task_id].position))

    def made(self, generation: int | None = None) -> list[Score]:
        """As `scores`, without the rows that carry an earlier solution forward."""
        return [each for each in self.scores(generation) if each.carried_from is None]

    def trials(self) -> list[Score]:
        """The graded attempts of every other purpose. A validation task's are among them."""
        found = self._scores("purpose != ?2")
        return sorted(found, key=lambda it: (it.generation, it.purpose, it.task_id, it.repeat))

    def _scores(self, condition: str, *values: object) -> Iterator[Score]:
        sql = f"SELECT {_SCORE} FROM {_USED} WHERE experiment = ?1 AND result IS NOT NULL"
        return map(Score._make, self.query(f"{sql} AND {condition}", GENERATION, *values))

    def stop_reasons(self) -> dict[tuple[int, str], str]:
        """By generation and task, why each attempt that ended early did so."""
        return {row[:2]: row[2] for row in self._of_generations("stop_reason")}

    def early_stops(self) -> dict[str, int]:
        """How many attempts ended for each reason, the commonest first."""
        return dict(Counter(sorted(self.stop_reasons().values())).most_common())

    def count_with_status(self, status: str) -> int:
        """How many of the generations' attempts have this `status` in the evaluator's result."""
        results = (self.database.get_json(row[2]) for row in self._of_generations("result"))
        return sum(each.get("status") == status for each in results)

    def faulted(self) -> set[tuple[int, str]]:
        """The generation and task of each attempt that failed before a grader saw it."""
        return {row[:2] for row in self._of_generations("error")}

    def _of_generations(self, column: str) -> list[Any]:
        return self.query(
            f"SELECT generation, task_id, {column} FROM {_USED} WHERE experiment = ?1"
            f" AND purpose = ?2 AND carried_from IS NULL AND {column} IS NOT NULL",
            GENERATION,
        )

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
        """What passed the gate of the generations' attempts. Prompts and searches read this."""
        condition = "generation BETWEEN ?3 AND ?4 AND visible IS NOT NULL AND carried_from IS NULL"
        values: list[object] = [GENERATION, since_generation, through_generation]
        if task_id is not None:
            condition, values = f"{condition} AND task_id = ?5", [*values, task_id]
        found = self._visible(f"purpose = ?2 AND {condition}", *values)
        return sorted(found, key=lambda a: (a.generation, self._tasks.by_id[a.task_id].position))

    def outcome(self, use: Use, solved_threshold: float) -> VisibleAttempt:
        """What may be read of a graded use. Where the gate let nothing through, only its score."""
        here = "(purpose, generation, task_id, key) = (?2, ?3, ?4, ?5)"
        (found,) = self._visible(here, *use[:4], solved_threshold=solved_threshold)
        return found

    def _visible(
        self, condition: str, *values: object, solved_threshold: float = 1.0
    ) -> Iterator[VisibleAttempt]:
        names = ("generation", "task_id", "key", "repeat", "tokens", "turns", "cost_usd", "seconds")
        rows = self.query(
            f"SELECT visible, score, {_SHOWN}, {', '.join(names)} FROM {_USED}"
            f" WHERE experiment = ?1 AND {condition}",
            *values,
        )
        for body, score, shown, *figures in rows:
            graded = score is not None
            solved = graded and score >= solved_threshold
            fields = {"score": score or 0.0, "solved": solved, "graded": graded}
            fields = json.loads(body) if body else fields
            fields.update(zip(names, figures, strict=True), lessons_shown=json.loads(shown))
            yield VisibleAttempt.model_validate(fields)

    def trace(self, score: Score) -> TaskTrace:
        """The whole attempt, hidden output included: for people and observers, not for models."""
        task = self._tasks.by_id[score.task_id]
        sql = f"SELECT transcript, usage, result FROM attempts WHERE {_THIS}"
        transcript, usage, result = self.query(sql, score.key)[0]
        output, tool_trace, meta = self.database.get_json(transcript)
        if score.carried_from is not None:
            meta |= {"carry_forward": True, "carried_from_generation": score.carried_from}
            usage = "{}"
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

    def journal(self, key: str) -> list[Any]:
        sql = f"SELECT entry FROM journal WHERE {_THIS} ORDER BY step"
        return [json.loads(entry) for (entry,) in self.query(sql, key)]

    def record(self, key: str, step: int, entry: Any, *, is_last: bool = False) -> None:
        """Add a step to an attempt's journal. Unless it `is_last`, forget any later ones."""
        row = {"key": key, "step": step, "entry": encode(entry, keep_dummy_keys=True)}
        if is_last:
            self.insert("journal", **row)
            return
        with self.database.transaction():
            self.query(f"DELETE FROM journal WHERE {_THIS} AND step >= ?3", key, step)
            self.insert("journal", **row)


def early_stop_of(runtime_meta: Mapping[str, Any]) -> str | None:
    """Return why an attempt ended early. A plugin's own kinds of `stop_reason` are ignored."""
    reason = runtime_meta.get("stop_reason")
    return reason if isinstance(reason, str) and reason in _WORDS else None


def stop_in_words(stop_reason: str) -> str:
    """Return the words that continue the sentence "The attempt ..."."""
    return _WORDS[stop_reason]
