"""Runs one untrusted query. This is a program, because SQLite's memory limit is process-wide.

It reads a job as JSON, and prints `{"results": rows for each filling}` or `{"error": text}`.
"""

import json
import signal
import sqlite3
import sys
from contextlib import closing
from typing import Any

MAX_ROWS = 1000
MAX_VALUE_BYTES = 4000
MAX_HEAP_BYTES = 32 << 20
_READING = (
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
)


def _authorize(action: int, *details: str | None) -> int:
    return sqlite3.SQLITE_OK if action in _READING else sqlite3.SQLITE_DENY


def _run(job: dict[str, Any], filling: list[list[Any]]) -> list[Any]:
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
        database.execute(f"PRAGMA hard_heap_limit = {MAX_HEAP_BYTES}")
        database.execute("PRAGMA temp_store = MEMORY")
        database.execute(job["schema"])
        database.executemany(f"INSERT INTO {job['table']} VALUES (?, ?, ?)", filling)
        database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
        database.setlimit(sqlite3.SQLITE_LIMIT_COLUMN, 20)
        database.set_authorizer(_authorize)
        rows = database.execute(job["query"]).fetchmany(MAX_ROWS + 1)
    if len(rows) > MAX_ROWS:
        raise sqlite3.DataError(f"more than {MAX_ROWS} rows")
    return rows


def _answer(job: dict[str, Any]) -> dict[str, Any]:
    try:
        return {"results": [_run(job, filling) for filling in job["contents"]]}
    except MemoryError:
        return {"error": "out of memory"}
    except (sqlite3.Error, ValueError) as error:
        return {"error": str(error)}


if __name__ == "__main__":
    # The timer counts CPU time, so a busy machine fails no query. Its signal ends the process.
    signal.setitimer(signal.ITIMER_PROF, float(sys.argv[1]))
    json.dump(_answer(json.load(sys.stdin)), sys.stdout, default=repr)
