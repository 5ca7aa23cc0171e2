"""Draws the demo's names and rows from the seed."""

from pathlib import Path
from random import Random

from ksi.demo.questions import BY_ID, QUESTIONS, SOURCE, Table
from ksi.models import TaskSpec

PROMPT = "Write one SQLite query for this question: {question}"


def load_tasks(tasks_path: str | Path | None = None, *, seed: int = 0) -> list[TaskSpec]:
    """The training and hold-out questions. Each runs on a database that holds its one table."""
    random = Random(f"{SOURCE} {seed}")
    names = {table: _draw_names(table, random) for table in QUESTIONS}
    contents = {table: _draw_contents(table, random) for table in QUESTIONS}
    return [
        TaskSpec(
            id=task_id,
            prompt=PROMPT.format(question=question.text),
            metadata={
                "task_source": SOURCE,
                "answer_only": True,
                "table": names[table][table.name],
                "schema": _schema(table, names[table]),
                "contents": contents[table],
                "reference_query": question.query.format_map(names[table]),
            },
        )
        for task_id, (table, question) in BY_ID.items()
    ]


def _draw_names(table: Table, random: Random) -> dict[str, str]:
    suffix = random.randint(100, 999)
    return {plain: f"{plain}_{suffix}" for plain in (table.name, *table.columns)}


def _schema(table: Table, names: dict[str, str]) -> str:
    label, group, number = (names[column] for column in table.columns)
    return f"CREATE TABLE {names[table.name]} ({label} TEXT, {group} TEXT, {number} INTEGER);"


def _draw_contents(table: Table, random: Random) -> list[list[list[str | int]]]:
    """Several fillings of the table, so that a wrong query does not match by luck.

    The largest number falls in another group in each, and the last holds every number once, so
    that a bound which is off by one shows.
    """
    fillings: list[list[list[str | int]]] = []
    for turn, size in enumerate((23, 41, 600)):
        numbers = sorted(random.sample(range(1, 601), size), reverse=True)
        groups = [table.groups[turn], *random.choices(table.groups, k=size - 1)]
        rows: list[list[str | int]] = [
            [f"{table.topic[0].upper()}{label}", group, number]
            for label, group, number in zip(
                random.sample(range(1000, 10000), size), groups, numbers, strict=True
            )
        ]
        random.shuffle(rows)
        fillings.append(rows)
    return fillings
