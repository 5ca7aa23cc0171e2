"""A three-generation run with every phase in it, whose outcome depends on its requests alone."""

import json
import re
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

from ksi.memory.store import Store, default_store_path
from ksi.testing import Prompt, citing_reply
from ksi.text import digest
from support.model_server import Call
from support.served_loop import schema_name, write_tasks

WORKERS = 2
PHASES = {
    "": "attempt",
    "TaskPost": "task_forum",
    "CrossTaskPost": "cross_task_forum",
    "CrossTaskAnswer": "cross_task_forum",
    "Distillation": "distill",
}


def task(name, check):
    return {
        "task_id": name,
        "prompt": f"Fill in answer.txt for {name}.",
        "eval": {"command": check},
    }


TASKS = [
    task("easy", "grep -q . answer.txt"),
    task("needs-memory", "grep -q informed answer.txt"),
    task("hard", "cat answer.txt; false"),
    task("harder", "cat answer.txt; false"),
    task("probe", "grep -q informed answer.txt"),
]


def flags(server, folder=".", provider="openai-compatible", sandbox="local"):
    return [
        *write_tasks(TASKS, Path(folder, "tasks.jsonl")),
        *server.flags(provider),
        *("--sandbox", sandbox, "--holdout-task-ids", "probe", "--generations", "3"),
        *("--max-concurrent-tasks", str(WORKERS), "--memory-tokens", "120"),
        *("--output-json", "results.json"),
    ]


def short_flags(server):
    """Two tasks, of which one is solved and carried forward."""
    return [
        *write_tasks([TASKS[0], TASKS[2]]),
        *server.flags(),
        *("--sandbox", "local", "--no-drop-solved", "--generations", "3"),
        *("--output-json", "results.json"),
    ]


def phase_of(asked):
    return PHASES[schema_name(asked)]


def receipt_of(asked):
    """Names a request. Each reply holds it, so the store shows which replies were kept.

    An attempt's cost is left out, since it counts a reply that a kill kept from being stored.
    """
    text = re.sub(r"Cost: [\d,]+ tokens, \d+ turns", "", asked.text)
    return f"receipt{digest(text, asked.body.get('seed'))[:12]}"


def script(asked):
    """Every third knowledge call needs a repair."""
    receipt = receipt_of(asked)
    if not asked.schema:
        word = "informed" if "receipt" in asked.messages[0].text else "guess"
        write = Call("bash", {"command": f"echo {word} {receipt} | tee answer.txt"})
        return f"Done, {receipt}." if asked.step else write
    if not asked.step and int(receipt[-4:], 16) % 3 == 0:
        return f"{receipt}, and no JSON"
    reply = citing_reply(Prompt(asked.system, asked.messages[0].text, schema_name(asked)))
    return f"{receipt} {json.dumps(reply).replace('See the evidence', receipt)}"


def store_in(folder="."):
    return Path(folder, default_store_path("ksi"))


def rows(sql, folder="."):
    with closing(sqlite3.connect(store_in(folder))) as connection:
        return connection.execute(sql).fetchall()


def stored_text(folder="."):
    tables = ("journal", "replies", "posts", "steps")
    texts = [str(rows(f"SELECT * FROM {table}", folder)) for table in tables]
    texts += [str(zlib.decompress(data)) for (data,) in rows("SELECT data FROM blobs", folder)]
    return " ".join(texts)


def kept_receipts(folder="."):
    return set(re.findall(r"receipt[0-9a-f]{12}", stored_text(folder)))


def _without_times(experiment, score):
    change = experiment.attempts.change(score.key)
    return {path: entry and entry[:2] for path, entry in change.items()}


def outcome(folder="."):
    """All that a run produced, apart from its bill."""
    with Store(store_in(folder), writable=False) as store:
        [experiment] = store.experiments()
        return {
            "state": experiment.state,
            "scores": [each[:5] for each in experiment.attempts.scores()],
            "attempts": [
                (trace.model_output, trace.tool_trace, trace.eval_result)
                for trace in experiment.attempts.traces()
            ],
            "seen by forums": [
                each.model_dump(exclude={"key", "tokens", "turns", "cost_usd", "seconds"})
                for each in experiment.attempts.visible(through_generation=3)
            ],
            "changes": [_without_times(experiment, each) for each in experiment.attempts.scores()],
            "posts": experiment.posts.all(),
            "lessons": experiment.lessons.latest(),
            "shown": rows("SELECT * FROM shown ORDER BY 2, 3, 4", folder),
        }
