"""Scripts for running the whole loop against the model server."""

import json
import re
from pathlib import Path

from ksi.testing import Prompt, citing_reply

_SCHEMA_MARKS = {
    "stance": "CrossTaskAnswer",
    "helps_when": "CrossTaskPost",
    "assumption": "TaskPost",
    "operations": "Distillation",
    "groups": "Duplicates",
}


def schema_name(asked):
    """Which knowledge call this is; empty for an agent's. Not every API carries the name."""
    found = set(re.findall(r'"(\w+)":', json.dumps(asked.schema)))
    return next((name for key, name in _SCHEMA_MARKS.items() if key in found), "")


def with_citing_forums(agent):
    """A server script in which `agent(asked)` plays the agents."""

    def script(asked):
        if not asked.schema:
            return agent(asked)
        return citing_reply(Prompt(asked.system, asked.messages[0].text, schema_name(asked)))

    return script


def write_tasks(tasks, path="tasks.jsonl"):
    Path(path).write_text("".join(json.dumps(task) + "\n" for task in tasks))
    return ["--tasks-path", str(path)]


def results(path="results.json"):
    return json.loads(Path(path).read_text())
