"""Runs that are stopped in each phase. A release writes their stores, and later ones resume them.

It uses only what every release has, since `write_fixtures.py` runs it under an earlier one.
"""

import json
from pathlib import Path

import ksi
from ksi.cli import main
from ksi.errors import BudgetExhausted
from ksi.testing import Prompt, ScriptedModel, citing_reply
from ksi.tokens import TokenUsage
from support.model_server import Call, Fail
from support.served_loop import schema_name, write_tasks

STORE = "store.sqlite"
TRAINING, OTHERS = ("easy", "hard", "harder"), ("probe", "v1", "v2")


def script(asked):
    """Each attempt takes two calls, and each knowledge call one."""
    if asked.schema:
        return citing_reply(Prompt(asked.system, asked.messages[0].text, schema_name(asked)))
    return "Done." if asked.step else Call("bash", {"command": "echo guess | tee answer.txt"})


def stopping_at(kind, number):
    """A script whose key is refused from the `number`th call of a kind on; "" is an agent's."""
    seen = []

    def stopping(asked):
        seen.append(schema_name(asked))
        return Fail(401, "Incorrect API key") if seen.count(kind) >= number else script(asked)

    return stopping


def _task(name):
    check = "grep -q guess answer.txt" if name == "easy" else "cat answer.txt; false"
    return {"task_id": name, "prompt": f"Fill in answer.txt: {name}.", "eval": {"command": check}}


def _flags(server, names):
    return [
        *write_tasks(map(_task, names)),
        *server.flags(),
        *("--sandbox", "local", "--max-concurrent-tasks", "1", "--price", "1,2"),
    ]


def loop(server, *more, names=(*TRAINING, *OTHERS)):
    return main(
        [
            *_flags(server, names),
            *("--holdout-task-ids", "probe", "--validation-task-ids", "v1,v2"),
            *("--generations", "2", "--cross-task-forum-rounds", "1", "--no-drop-solved"),
            *("--memory-tokens", "100", "--knowledge-db-path", STORE, *more),
        ]
    )


def added_task(server, *more):
    names = (*TRAINING, "late", *OTHERS)
    return loop(server, "--generations", "3", "--resume", *more, names=names)


def trial(server, *more):
    Path("AGENTS.md").write_text("Be brief.")
    flags = [*_flags(server, TRAINING), "--seeds", "1", "--knowledge-db-path", STORE]
    return main(["trial", "AGENTS.md", *flags, *more])


def table(server, *more, city="Quito"):
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Chile?"}]
    rows = [
        {"input": f"Peru, not {city}?", "choices": ["Quito", "Lima"], "answer": "B"},
        {"input": chat, "answer": "Santiago"},
    ]
    Path("rows.json").write_text(json.dumps(rows))
    source = ["--task-source", "table", "--tasks-path", "rows.json", "--generations", "2"]
    flags = ["--max-concurrent-tasks", "1", "--no-memory", "--knowledge-db-path", STORE]
    return main([*source, *server.flags(), *flags, *more])


def transcripts(server):
    def chat(number):
        question = {"role": "user", "content": f"Where is parcel {number}?"}
        return {"messages": [question, {"role": "assistant", "content": "At the depot."}]}

    Path("chats.jsonl").write_text("".join(json.dumps(chat(n)) + "\n" for n in range(14)))
    flags = ["--max-concurrent-forum-tasks", "1", "--knowledge-db-path", STORE]
    return main(["learn", "chats.jsonl", *server.flags(), *flags])


class Program:
    """A runtime and an evaluator, or an app and a metric. Grading number `stop_at` stops it."""

    def __init__(self, stop_at=None):
        self.attempted, self.graded, self.stop_at = [], 0, stop_at

    def run_task(self, *, task, **kwargs):
        return self.app(task.prompt, "")

    def evaluate(self, *, task, model_output, **kwargs):
        return {"native_score": self.metric(task.prompt, model_output)}

    def app(self, example, lessons):
        self.attempted.append(example)
        return ksi.RuntimeResult("no idea", token_usage=TokenUsage(100, 10))

    def metric(self, example, output):
        self.graded += 1
        if self.graded == self.stop_at:
            raise BudgetExhausted("stopped")
        return 0.0

    def run(self, **more):
        config = ksi.GenerationConfig(1, knowledge_db_path=STORE, max_concurrent_tasks=1, **more)
        tasks = [ksi.TaskSpec(name, prompt=name) for name in TRAINING]
        return ksi.run(config, tasks, runtime=self, evaluator=self, strategy="retry")

    def improve(self, **more):
        settings = {"generations": 1, "max_concurrent_tasks": 1, "knowledge_db_path": STORE, **more}
        settings |= {"holdout": ["probe"], "model": ScriptedModel(), "progress": False}
        return ksi.improve(self.app, self.metric, TRAINING, **settings)


def first_release_flags(server, kind):
    """Runs that the first release accepted, and that a new experiment may no longer start with."""
    task = {**_task("hard"), "answer_only": True, "files": {"check.sh": "false"}}
    flags = [*_flags(server, ["hard"]), "--knowledge-db-path", STORE, "--no-memory"]
    if kind == "answer-only-with-files":
        return [*flags, *write_tasks([task])]
    Path("seed.json").write_text(json.dumps({"cross_task": {"checks": ["Look twice."]}}))
    return [*flags, "--seed-bundle-path", "seed.json"]
