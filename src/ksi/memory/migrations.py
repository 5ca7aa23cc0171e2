"""Brings a store of an earlier format up to the present one, inside the caller's transaction."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from importlib.resources import files
from typing import Any, Protocol

from ksi.text import digest

FORMAT_VERSION = 2

_REPLACED_TABLES = ("attempts", "grades", "journal", "calls")
_SLOT = "'format-1/' || generation || '/' || task_id"

# Format 1 had one attempt for each generation and task, and no key of its content.
_FROM_FORMAT_1 = f"""
INSERT INTO calls
SELECT old.*, coalesce('format-1/' || generation || '/' || tasks.id, ''), FALSE
FROM format_1_calls AS old
LEFT JOIN tasks ON phase IN ('attempt', 'grade') AND tasks.experiment = old.experiment
    AND position = CAST(substr(agent_id, length('agent-') + 1) AS INTEGER);

INSERT INTO journal SELECT experiment, {_SLOT}, step, entry FROM format_1_journal;

INSERT INTO attempts (
    experiment, key, transcript, change, usage, error, stop_reason,
    score, grade_error, result, visible
)
SELECT experiment, {_SLOT}, transcript, change, usage, format_1_attempts.error, (
    SELECT json_extract(value, '$') FROM steps
    WHERE experiment = format_1_attempts.experiment
    AND key = 'stopped/' || format_1_attempts.generation || '/' || format_1_attempts.task_id
), score, verdicts.error, result, visible
FROM format_1_attempts LEFT JOIN format_1_grades AS verdicts USING (experiment, generation, task_id)
WHERE carried_from IS NULL;

DELETE FROM steps WHERE key GLOB 'stopped/*';

-- A table's choices were not given letters, and a run must go on with the prompts that it had.
UPDATE experiments SET settings = json_set(settings, '$.args.choices_column', '')
WHERE json_extract(settings, '$.args.task_source') = 'table';

-- These were the defaults, which each kind of sandbox now has for itself.
UPDATE experiments SET settings = json_set(settings, '$.args.container_memory_mb', NULL)
WHERE json_extract(settings, '$.args.container_memory_mb') = 4096;
UPDATE experiments SET settings = json_set(settings, '$.args.container_pids', NULL)
WHERE json_extract(settings, '$.args.container_pids') = 1024;
"""

_COSTS = """
UPDATE attempts SET (tokens, turns, cost_usd) = (
    SELECT (SELECT total(value) FROM json_each(attempts.usage)), total(model NOT GLOB '(*)'),
        CASE WHEN count(cost_usd) = count(*) THEN total(cost_usd) END
    FROM calls WHERE experiment = attempts.experiment AND attempt = attempts.key
    AND phase != 'grade'
)
"""


class Migrated(Protocol):
    """What a migration needs of the database."""

    def query(self, sql: str, *values: Any) -> list[Any]: ...

    def insert(self, table: str, **row: Any) -> None: ...

    def get_json(self, digest: str) -> Any: ...

    def put_json(self, value: Any, *, keep_dummy_keys: bool = False) -> str: ...


def migrate(database: Migrated, version: int) -> None:
    """Create the present format's tables, and fill them from those of `version`, unless it is 0."""
    schema = files(__package__).joinpath("schema.sql").read_text()
    if version == 0:
        _run(database, schema)
        return
    for name in _REPLACED_TABLES:
        database.query(f"ALTER TABLE {name} RENAME TO format_1_{name}")
    _run(database, schema)
    _run(database, _FROM_FORMAT_1)
    for (experiment,) in database.query("SELECT id FROM experiments"):
        rows = database.query("SELECT key, value FROM steps WHERE experiment = ?", experiment)
        steps = {key: json.loads(value) for key, value in rows}
        _record_generations(database, experiment, steps)
        _move_validation_attempts(database, experiment, steps)
        _name_planned_cases(database, experiment, steps)
        _declare_presentation(database, experiment)
        _keep_form_of_tasks(database, experiment)
    database.query(_COSTS)
    for name in _REPLACED_TABLES:
        database.query(f"DROP TABLE format_1_{name}")


def _record_generations(database: Migrated, experiment: int, steps: dict[str, Any]) -> None:
    """A task's tries with the same memory are numbered, so that its next one gets a new seed."""
    slots = database.query(
        "SELECT generation, task_id, carried_from FROM format_1_attempts WHERE experiment = ?1"
        " UNION SELECT generation, task_id, NULL FROM format_1_journal WHERE experiment = ?1"
        " ORDER BY generation",
        experiment,
    )
    positions = dict(
        database.query("SELECT id, position FROM tasks WHERE experiment = ?", experiment)
    )
    tries: dict[tuple[str, str], int] = defaultdict(int)
    origins: dict[tuple[int, str], int] = {}
    for generation, task_id, carried_from in slots:
        package = steps.get(f"seed/{generation}/agent-{positions[task_id]}")
        memory = package if package and any(database.get_json(package).values()) else ""
        origin = origins[generation, task_id] = origins.get((carried_from, task_id), generation)
        database.insert(
            "uses",
            experiment=experiment,
            purpose="generation",
            generation=generation,
            task_id=task_id,
            key=f"format-1/{origin}/{task_id}",
            memory=memory,
            repeat=tries[task_id, memory],
            carried_from=carried_from,
        )
        tries[task_id, memory] += 1


def _move_validation_attempts(database: Migrated, experiment: int, steps: dict[str, Any]) -> None:
    """Format 1 kept them among the steps, as `side/PURPOSE/GENERATION/AGENT/PART`."""
    sides: dict[tuple[str, ...], dict[str, Any]] = defaultdict(dict)
    for name, value in steps.items():
        if name.startswith("side/"):
            _, *side, part = name.split("/", 4)
            sides[tuple(side)][part] = value
    task_ids = _validation_tasks(database, experiment, steps, [side[2] for side in sides])
    for (purpose, generation, agent_id), parts in sides.items():
        row = {"experiment": experiment, "key": f"format-1/{purpose}/{generation}/{agent_id}"}
        use = {"purpose": purpose, "generation": int(generation), "task_id": task_ids[agent_id]}
        database.insert("uses", **row, **use, memory=row["key"], repeat=0)
        if "attempt" in parts:
            database.insert("attempts", **row, **_attempt_columns(database, parts))
        for part, entry in parts.items():
            if part.startswith("journal/"):
                step = int(part.removeprefix("journal/"))
                database.insert("journal", **row, step=step, entry=json.dumps(entry))
        database.query(
            "UPDATE calls SET attempt = ?2"
            " WHERE experiment = ?1 AND phase = ?3 AND generation = ?4 AND agent_id = ?5",
            *(experiment, row["key"], purpose, int(generation), agent_id),
        )
    database.query("DELETE FROM steps WHERE experiment = ? AND key GLOB 'side/*'", experiment)


def _validation_tasks(
    database: Migrated, experiment: int, steps: dict[str, Any], agent_ids: list[str]
) -> dict[str, str]:
    """Their ids by agent. They were numbered after the tasks that the experiment began with."""
    ids = [task_id for task_id, _ in steps.get("validation-tasks", ())]
    own = database.query("SELECT id, position FROM tasks WHERE experiment = ?", experiment)
    added = steps.get("added-tasks", ())
    after_own = [position + 1 for task_id, position in own if task_id not in added]
    # A task that was left out, as equal to a hold-out, has left a gap in the numbers.
    implied = [int(each.removeprefix("agent-")) + 1 - len(ids) for each in agent_ids]
    first = max([0, *after_own, *implied])
    return {f"agent-{position}": task_id for position, task_id in enumerate(ids, first)}


def _attempt_columns(database: Migrated, parts: dict[str, Any]) -> dict[str, Any]:
    attempt = database.get_json(parts["attempt"])
    result = attempt["result"]
    transcript = [result["output"], result["tool_trace"], result["runtime_meta"]]
    columns = {
        "transcript": database.put_json(transcript, keep_dummy_keys=True),
        "change": database.put_json(attempt["change"], keep_dummy_keys=True),
        "usage": json.dumps(result["token_usage"]),
        "error": attempt["error"],
    }
    if "grade" not in parts:
        return columns
    grade = database.get_json(parts["grade"])
    result = database.put_json(grade["result"])
    return columns | {"score": grade["score"], "grade_error": grade["error"], "result": result}


def _name_planned_cases(database: Migrated, experiment: int, steps: dict[str, Any]) -> None:
    """The first release planned a batch for the distiller as copies of its reports."""
    for name, blob in steps.items():
        if not (name.startswith("distill/") and name.count("/") == 2):
            continue
        batches = database.get_json(blob)
        for batch in (each for each in batches if "reports" in each):
            cited = (it["task_id"] for report in batch.pop("reports") for it in report["evidence"])
            batch["cases"] = list(dict.fromkeys(filter(None, cited)))
        sql = "UPDATE steps SET value = ?3 WHERE experiment = ?1 AND key = ?2"
        database.query(sql, experiment, name, json.dumps(database.put_json(batches)))


def _declare_presentation(database: Migrated, experiment: int) -> None:
    """Format 1 gave a model with a small window a few lessons, without markup."""
    ((settings,),) = database.query("SELECT settings FROM experiments WHERE id = ?", experiment)
    window = json.loads(settings).get("context_tokens")
    if window and window < 16_000:
        value = json.dumps({"most_lessons": max(1, window // 2_048), "form": "plain"})
        database.insert("steps", experiment=experiment, key="presentation/0", value=value)


def _keep_form_of_tasks(database: Migrated, experiment: int) -> None:
    """Format 1 sent a table's cells as they are, and knew an example only by its input."""
    ((settings,),) = database.query("SELECT settings FROM experiments WHERE id = ?", experiment)
    tasks = database.query("SELECT spec FROM tasks WHERE experiment = ?", experiment)
    if tasks and "answer_match" in database.get_json(tasks[0][0])["metadata"]:
        rows = (database.get_json(spec) for (spec,) in tasks)
        cells = {it["id"]: digest(it["prompt"], it["metadata"].get("answer", "")) for it in rows}
        form = {"without": ["answer_request"], "as_written": cells}
    elif json.loads(settings).get("evaluator") == "MetricVerdict":
        form = {"without": ["example_digest"], "as_written": {}}
    else:
        return
    database.insert("steps", experiment=experiment, key="kept-form", value=json.dumps(form))


def _run(database: Migrated, script: str) -> None:
    for statement in _statements(script):
        database.query(statement)


def _statements(script: str) -> Iterator[str]:
    """One by one, since `executescript` would end the transaction."""
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
