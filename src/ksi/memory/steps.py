"""Results that are computed once and kept under a natural key, and replies kept for a resume."""

import json
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from ksi.memory.database import Database, Table, decode, encode, storable

ADDED_TASKS = "added-tasks"
"""Holds, for each task that `--add-tasks` brought, the first generation that attempts it."""

KEPT_FORM = "kept-form"
"""Holds what a resumed run undoes in its tasks, where a source now words them in another way.

`without` lists keys of the metadata that they began without. A task whose `AS_WRITTEN_KEY` has the
value that `as_written` has for its id is taken from the store.
"""

SERVED_VERSIONS = "served-versions"
"""Holds, by version, the blob of each set of lessons that a generation was served."""

VALIDATION_TASK_ROWS = "validation-task-rows"
"""Holds the validation tasks, which are not among the experiment's own."""

EVALUATION = "evaluation"
"""Holds the two versions that `ksi.evaluate` compared, and the keys of each one's attempts."""

IMPORTED_RETRIEVAL = "imported-retrieval"
"""Holds the budget and the kind of search of the folder or bundle that the run began with."""


def presentation_key(generation: int) -> str:
    """Holds the changes to how lessons are presented, from the end of the generation on."""
    return f"presentation/{generation}"


def generation_key(generation: int) -> str:
    """Marks the generation as finished, and holds the plan for the next."""
    return f"generation/{generation}"


def seeded_key(generation: int) -> str:
    """Marks that the next generation's agents get this one's lessons."""
    return f"seeded/{generation}"


def state_key(generation: int) -> str:
    """Holds the strategy's `ctx.state` as the generation left it."""
    return f"state/{generation}"


def stalled_key(generation: int) -> str:
    """Marks that every distillation of the generation failed."""
    return f"stalled/{generation}"


def validation_key(generation: int) -> str:
    """Holds the verdict on the generation's changes to the lessons."""
    return f"validation/{generation}"


def trials_key(generation: int) -> str:
    """Holds the generation's `TriedChange` records, in the order of their verdicts."""
    return f"trials/{generation}"


def seed_package_key(generation: int, agent_id: str) -> str:
    return f"seed/{generation}/{agent_id}"


class Steps(Table):
    def has(self, key: str) -> bool:
        return bool(self.query("SELECT 1 FROM steps WHERE experiment = ?1 AND key = ?2", key))

    def get(self, key: str) -> Any:
        rows = self.query("SELECT value FROM steps WHERE experiment = ?1 AND key = ?2", key)
        return decode(rows[0][0], self.database) if rows else None

    def put(self, key: str, value: Any) -> None:
        """Store the value, unless the key has one already."""
        self.insert("steps", key=key, value=encode(value))

    def replace(self, key: str, value: Any) -> None:
        """Store the value, in place of any that the key has."""
        upsert = "ON CONFLICT (experiment, key) DO UPDATE SET value = ?3"
        self.query(f"INSERT INTO steps VALUES (?1, ?2, ?3) {upsert}", key, encode(value))

    def delete(self, key: str) -> None:
        self.query("DELETE FROM steps WHERE experiment = ?1 AND key = ?2", key)

    def delete_all(self, prefix: str) -> None:
        self.query("DELETE FROM steps WHERE experiment = ?1 AND instr(key, ?2) = 1", prefix)

    def forget_failed_learning(self, generation: int) -> None:
        """Have a stalled generation's posts and distillations asked for again."""
        self.delete(stalled_key(generation))
        self.delete_all(f"distill/{generation}/")
        sql = "DELETE FROM dropped WHERE experiment = ?1 AND generation = ?2 AND phase != 'seed'"
        self.query(sql, generation)

    def once(self, key: str, compute: Callable[[], Any]) -> Any:
        """Return the key's value, computed if it is missing.

        It is always read back as stored JSON.
        """
        if not self.has(key):
            self.put(key, compute())
        return self.get(key)

    def drop(self, key: str, generation: int, phase: str, reason: str) -> None:
        """Record that a paid call gave nothing usable, so that it is counted and not repeated."""
        self.insert("dropped", key=key, generation=generation, phase=phase, reason=storable(reason))

    def is_dropped(self, key: str) -> bool:
        return bool(self.query("SELECT 1 FROM dropped WHERE experiment = ?1 AND key = ?2", key))

    def refusals(self) -> list[str]:
        """The reason for each case that the learner left out, since the provider refused it."""
        sql = (
            "SELECT reason FROM dropped WHERE experiment = ?1 AND key GLOB 'refused/*' ORDER BY key"
        )
        return [reason for (reason,) in self.query(sql)]

    def dropped_counts(self) -> dict[tuple[int, str], int]:
        """How many calls were dropped, by generation and phase."""
        rows = self.query(
            "SELECT generation, phase, count(*) FROM dropped WHERE experiment = ?1 GROUP BY 1, 2"
        )
        return {(generation, phase): count for generation, phase, count in rows}

    def commonest_drop_reasons(self) -> dict[int, str]:
        """Why most knowledge calls failed, by generation. Failed memos do not count."""
        rows = self.query(
            "SELECT generation, reason FROM dropped WHERE experiment = ?1 AND phase != 'seed'"
            " GROUP BY 1, 2 ORDER BY 1, count(*), 2"
        )
        return dict(rows)


class Replies(Table):
    """Replies to knowledge calls. Only an earlier process's are handed out, each of them once."""

    def __init__(self, database: Database, experiment_id: int) -> None:
        super().__init__(database, experiment_id)
        self._earlier: dict[str, list[str]] = defaultdict(list)
        sql = "SELECT request, body FROM replies WHERE experiment = ?1 ORDER BY rowid"
        for request, body in self.query(sql):
            self._earlier[request].append(body)

    def add(self, request: str, reply: dict[str, Any]) -> None:
        self.insert("replies", request=request, body=encode(reply))

    def take(self, request: str) -> dict[str, Any] | None:
        try:
            return dict(json.loads(self._earlier.get(request, []).pop(0)))
        except IndexError:
            return None

    def clear(self) -> None:
        self._earlier.clear()
        self.query("DELETE FROM replies WHERE experiment = ?1")
