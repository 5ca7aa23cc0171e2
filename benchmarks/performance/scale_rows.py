"""What happens as tasks, generations and lessons grow."""

import itertools
import json
import os
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from loop_rows import with_wordy_forums
from measure import HERE, KSI, require, served, show, timed
from support.served_loop import write_tasks
from wordy import (
    LESSON_CHARS,
    FailingEvaluator,
    WordyRuntime,
    prose,
    rare_words,
    wordy_reply,
    wordy_tasks,
)

import ksi
from ksi.orchestrator.lifecycle import execute
from ksi.orchestrator.options import complete
from ksi.testing import Prompt, ScriptedModel
from ksi.tokens import LLMResponse, TokenUsage


class TextCounter:
    """A model that counts the characters that it is sent, and an observer of the generation."""

    supports_json_schema = True

    def __init__(self):
        self.generation = 0
        self.characters = Counter()
        self.calls = Counter()

    def on_progress(self, progress):
        self.generation = progress.generation

    def call(self, system, user, *, json_schema=None, **kwargs):
        self.characters[self.generation] += len(system) + len(user)
        self.calls[self.generation] += 1
        reply = wordy_reply(Prompt(system, user, json_schema["name"] if json_schema else ""))
        return LLMResponse(json.dumps(reply) if json_schema else reply, TokenUsage())


def text():
    """characters and calls of the knowledge phases, for each failing task

    KSI_SIZES and KSI_GENERATIONS choose the sizes.
    """
    sizes = map(int, os.environ.get("KSI_SIZES", "50,500,5000").split(","))
    last = int(os.environ.get("KSI_GENERATIONS", "3"))
    for count, strategy in itertools.product(sizes, ("direct", "knowledge")):
        counter = TextCounter()
        config = ksi.GenerationConfig(last, max_concurrent_tasks=1, improvement_strategy=strategy)
        parts = {"runtime": WordyRuntime(10_000), "evaluator": FailingEvaluator(), "llm": counter}
        with (
            rare_words(),
            execute(complete(config), wordy_tasks(count), [counter], **parts) as done,
        ):
            require(not done.steps.dropped_counts(), "a reply was dropped")
            require(len(done.lessons.active()) > last * count / 10, "few lessons")
        sent = f"{counter.characters[last] // count:,} characters"
        calls = f"{counter.calls[last] / count:.2f} calls"
        show(f"{count} tasks, {strategy}", f"generation {last}: {sent}, {calls}")


def trials():
    """what `tested` spends with its default budget, while its learner keeps finding gains

    KSI_SIZES chooses the sizes.
    """
    for count in map(int, os.environ.get("KSI_SIZES", "50,500,5000").split(",")):
        calls, model = _improved_in_steps(count)
        require(len(model.prompts) > 2, "the learner was asked too rarely")
        sent = sum(len(each.text) for each in model.prompts)
        show(
            f"{count} tasks", f"{calls / count:.2f} attempts and {sent // count:,} characters each"
        )


def _improved_in_steps(count):
    """Each proposal mends a twentieth of the tasks. Returns the attempts made, and the model."""
    calls, rules = itertools.count(), itertools.count()

    def app(task, lessons):
        next(calls)
        return ksi.RuntimeResult(f"Rule {task % 20}." in lessons, usage=TokenUsage(5_000, 0))

    def propose(prompt):
        text = f"Rule {next(rules)}."
        return {"operations": [{"op": "add", "text": text}]} if prompt.schema else text

    model = ScriptedModel(propose)
    with tempfile.TemporaryDirectory() as folder:
        ksi.improve(
            app,
            lambda task, output: output,
            range(count),
            holdout=[],
            input=lambda task: prose(task, 400),
            model=model,
            generations=1,
            knowledge_db_path=Path(folder, "store.sqlite"),
            progress=False,
        )
    return next(calls), model


def growth():
    """three generations from the command line, transcripts of 100 KB, with --output-json"""
    costs = {}
    sizes = [int(each) for each in os.environ.get("KSI_SIZES", "500,5000").split(",")]
    for count in sizes:
        with served(with_wordy_forums(None)) as (server, folder):
            tasks = [{"task_id": each.id, "prompt": each.prompt} for each in wordy_tasks(count)]
            flags = ["--plugin", HERE / "wordy.py", "--runtime", "wordy", "--evaluator", "failing"]
            flags += [*write_tasks(tasks, folder / "tasks.jsonl"), *server.flags()]
            cost = timed([*KSI, *flags, "--generations", "3", "--output-json", "out.json"], folder)
            require((folder / "out.json").stat().st_size > 3 * count * 100_000, "few transcripts")
            require(
                len(server.billed) > 3 * count * 4 and "Dropped" not in cost.output, "few calls"
            )
        costs[count] = cost
        each = f"{1000 * cost.cpu_seconds / (3 * count):.0f} ms of CPU for each task and generation"
        show(f"{count} tasks", f"{cost.seconds:.0f} s, {cost.megabytes:.0f} MB, {each}")
    show("ratio", f"{costs[max(sizes)].seconds / costs[min(sizes)].seconds:.1f}")


def application():
    """`ksi.improve` with an instant app and a scripted learner, three generations"""
    for strategy in ("tested", "direct"):
        each = {}
        for count in map(int, os.environ.get("KSI_SIZES", "5000,50000").split(",")):
            command = [sys.executable, HERE / "sides" / "instant_app.py", str(count), strategy]
            with tempfile.TemporaryDirectory() as folder:
                cost = timed(command, folder)
            calls = int(cost.output.split()[-1])
            require(calls > count, "the app was called too rarely")
            each[count] = 1000 * cost.cpu_seconds / calls
            show(
                f"{strategy}, {count} examples",
                f"{each[count]:.1f} ms of CPU for each call, {cost.megabytes:.0f} MB",
            )
        show(f"{strategy}, ratio", f"{each[max(each)] / each[min(each)]:.2f}")


def bundle():
    """choosing the memory of 200 tasks among 50,000 lessons"""
    lessons = [
        {"text": prose(f"l{n}", LESSON_CHARS), "evidence": [{"quote": prose(f"q{n}", 300)}]}
        for n in range(50_000)
    ]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "bundle.json")
        path.write_text(json.dumps({"cross_task": {"pitfalls": lessons}}))
        started = time.perf_counter()
        knowledge = ksi.load_knowledge(path)
        knowledge.for_task("the first use builds the index")
        show("reading and indexing, once", f"{time.perf_counter() - started:.1f} s")
    times = []
    for task in wordy_tasks(200):
        started = time.perf_counter()
        require(len(knowledge.for_task(task.prompt)) > 5_000, "little was chosen")
        times.append(1000 * (time.perf_counter() - started))
    median, usual = statistics.median(times), statistics.quantiles(times, n=20)[-1]
    show("one choice", f"median {median:.0f} ms, 95% {usual:.0f} ms, slowest {max(times):.0f} ms")
