"""Grades an answer by running its SQL."""

import json
import re
import signal
import subprocess
import sys
from argparse import Namespace
from collections import Counter
from pathlib import Path
from typing import Any

from ksi.errors import InputError, KsiError
from ksi.models import TaskSpec

TIME_LIMIT_SEC = 1.0
MAX_ERROR_CHARS = 100
_NEEDED = ("table", "schema", "contents", "reference_query")
_FENCED = re.compile(r"```(.*?)(?:```|\Z)", re.DOTALL)
_KEYWORD = r"\b(?:SELECT\b|WITH\s+(?:RECURSIVE\s+)?\w+\s*(?:AS\s*)?\()"
# Prose says "select" too, so in the middle of a line only capitals count.
_START = re.compile(rf"{_KEYWORD}|(?:^[ \t]*|(?<=`))(?i:{_KEYWORD})", re.MULTILINE)
_STATEMENT = re.compile(r"(?:'[^']*'|[^;`]|`\w+`)*")


class SqlEvaluator:
    """Passes a query that gives the reference query's rows, in any order, on every filling."""

    def evaluate(self, *, task: TaskSpec, model_output: str, **kwargs: Any) -> dict[str, Any]:
        if not all(key in task.metadata for key in _NEEDED):
            raise InputError(f"the sql_demo evaluator grades only sql_demo tasks, not {task.id!r}")
        problem = _problem(task, extract_query(model_output))
        result = {
            "status": "failed" if problem else "passed",
            "instance_id": task.id,
            "resolved": not problem,
            "native_score": 0.0 if problem else 1.0,
        }
        if problem:
            # One paragraph, so that whoever quotes the error quotes the schema with it.
            result["feedback"] = f"{problem}\n{task.metadata['schema']}"
        return result


def build(args: Namespace) -> SqlEvaluator:
    return SqlEvaluator()


def extract_query(answer: str) -> str:
    """The first query in the answer, looking in code blocks first. Empty if there is none."""
    blocks = _FENCED.findall(answer)
    for text in (*blocks, answer):
        if start := _START.search(text):
            statement = _STATEMENT.match(text, start.start())
            assert statement
            return (statement[0] if text in blocks else statement[0].split("\n\n")[0]).strip()
    return ""


def _problem(task: TaskSpec, query: str) -> str:
    if not query:
        return "Error: no SELECT statement"
    given = _run(task, query)
    if "error" in given:
        return "Error: " + " ".join(given["error"].split())[:MAX_ERROR_CHARS]
    expected = _run(task, task.metadata["reference_query"])
    if "error" in expected:
        raise KsiError(f"the reference query of {task.id} failed: {expected['error']}")
    return "" if _bags(given) == _bags(expected) else "The query ran, but its rows are wrong."


def _run(task: TaskSpec, query: str) -> dict[str, Any]:
    job = {key: task.metadata[key] for key in ("table", "schema", "contents")}
    done = subprocess.run(
        [sys.executable, "-I", "-S", Path(__file__).with_name("shell.py"), str(TIME_LIMIT_SEC)],
        input=json.dumps({**job, "query": query}),
        capture_output=True,
        text=True,
    )
    if done.returncode == -signal.SIGPROF:
        return {"error": f"interrupted after {TIME_LIMIT_SEC:g} s of CPU time"}
    if done.returncode:
        raise KsiError(f"SQLite ended with status {done.returncode}: {done.stderr[-500:]}")
    return dict(json.loads(done.stdout))


def _bags(outcome: dict[str, Any]) -> list[Counter[tuple[Any, ...]]]:
    return [Counter(tuple(map(_rounded, row)) for row in rows) for rows in outcome["results"]]


def _rounded(value: Any) -> Any:
    return round(value, 6) if isinstance(value, float) else value
