"""A text-to-SQL service with its own prompt, tool and OpenAI client, and the tests that it has.

The database has habits that its schema does not show: totals are in cents, and cancelled orders
stay in the table.
The client, from `pip install openai`, reads OPENAI_API_KEY and OPENAI_BASE_URL.
"""

import json
import os
import sqlite3
from contextlib import closing

from openai import OpenAI

import ksi

MODEL = os.environ.get("SHOP_MODEL", "gpt-5.4-mini")
SCHEMA = "CREATE TABLE orders (id INTEGER, month TEXT, total INTEGER, state INTEGER)"
PROMPT = f"Answer the question about our shop with one number. Its database: {SCHEMA}"
RUN_SQL = {
    "name": "run_sql",
    "description": "Run one SQLite query, and return its rows.",
    "parameters": {"type": "object", "properties": {"query": {"type": "string"}}},
}
MONTHS = ["January", "February", "March", "April", "May", "June", "July", "August", "September"]
ORDERS = [(n, MONTHS[n % 9], 100 * (5 + n * 7 % 40), 9 if n % 4 == 0 else 1) for n in range(90)]
MAX_TURNS = 5

client = OpenAI()


def run_sql(query):
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(SCHEMA)
        database.executemany("INSERT INTO orders VALUES (?, ?, ?, ?)", ORDERS)
        database.set_authorizer(lambda action, *_: action == sqlite3.SQLITE_ATTACH)  # True denies.
        return database.execute(query).fetchmany(20)


def answer(example, lessons=""):
    """It could return the text alone. With its messages and usage, KSI sees its steps and spend."""
    messages = [
        {"role": "system", "content": f"{PROMPT}\n\n{lessons}"},
        {"role": "user", "content": example["question"]},
    ]
    responses = []
    for _ in range(MAX_TURNS):
        tools = [{"type": "function", "function": RUN_SQL}]
        responses.append(
            client.chat.completions.create(model=MODEL, messages=messages, tools=tools)
        )
        reply = responses[-1].choices[0].message
        messages.append(reply)
        if not reply.tool_calls:
            break
        for call in reply.tool_calls:
            try:
                rows = run_sql(json.loads(call.function.arguments)["query"])
            except sqlite3.Error as error:
                rows = error
            messages.append({"role": "tool", "tool_call_id": call.id, "content": str(rows)})
    return ksi.RuntimeResult(reply.content or "", messages=messages, usage=responses)


def grade(example, output):
    ((expected,),) = run_sql(example["sql"])
    if output.strip().strip("$.").replace(",", "").removesuffix(".00") == str(expected):
        return True
    return False, f"The right answer is {expected}, from: {example['sql']}"


_KINDS = {
    "count": ("How many orders came in {}?", "count(*)"),
    "revenue": ("What was the revenue of {}, in dollars?", "sum(total) / 100"),
}
_EXAMPLES = [
    {
        "question": question.format(month),
        "kind": kind,
        "sql": f"SELECT {value} FROM orders WHERE state != 9 AND month = '{month}'",
    }
    for month in MONTHS
    for kind, (question, value) in _KINDS.items()
]
TRAIN, TEST = _EXAMPLES[:6], _EXAMPLES[6:]
