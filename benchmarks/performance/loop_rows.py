"""How well the loop uses its workers, and a provider's cache."""

import time

from measure import KSI, WORKERS, require, served, show, timed
from peer_rows import TASKS, agent
from support.model_server import Call
from support.served_loop import results, schema_name, write_tasks
from wordy import prose, wordy_reply

from ksi.testing import Prompt

LATENCY_SEC = 1.0
RESULTS = ["--sandbox", "local", "--output-json", "results.json"]


def with_wordy_forums(agent):
    def script(asked):
        if agent and not asked.schema:
            return agent(asked)
        return wordy_reply(Prompt(asked.system, asked.messages[0].text, schema_name(asked)))

    return script


def failing_tasks(folder, count):
    tasks = [
        {"task_id": f"t{n}", "prompt": prose(n, 2_000), "eval": {"command": f"echo no {n}; false"}}
        for n in range(count)
    ]
    return write_tasks(tasks, folder / "tasks.jsonl")


def busy():
    """two generations of the whole loop, 200 failing tasks, 25 workers, 1 s for each call"""
    script = with_wordy_forums(agent)

    def slow(asked):
        time.sleep(LATENCY_SEC)
        return script(asked)

    with served(slow) as (server, folder):
        flags = [*failing_tasks(folder, TASKS), *server.flags(), "--generations", "2", *RESULTS]
        cost = timed([*KSI, *flags], folder)
        require(results(folder / "results.json")["num_traces"] == 2 * TASKS, cost.output)
        require("Dropped" not in cost.output, cost.output)
        least = len(server.billed) * LATENCY_SEC / WORKERS
    show(f"{len(server.billed)} calls", f"{cost.seconds:.0f} s, at least {least:.0f} s")
    show("ratio", f"{cost.seconds / least:.2f}")


def cache():
    """25 attempts of 20 steps and their forums, one at a time, through Anthropic's cache markers"""
    conversations = {}

    def long_agent(asked):
        before = conversations.get(asked.messages[0].text, [])
        require(asked.messages[: len(before)] == before, "a request did not extend the last one")
        conversations[asked.messages[0].text] = asked.messages
        if asked.step == 19:
            return "Done."
        return Call("bash", {"command": f"echo {prose(asked.text, 1_500)}"})

    with served(with_wordy_forums(long_agent)) as (server, folder):
        flags = ["--generations", "1", "--max-concurrent-tasks", "1", *RESULTS]
        timed([*KSI, *failing_tasks(folder, 25), *flags], folder, server.environment("anthropic"))
        by_phase = results(folder / "results.json")["token_usage_breakdown"]["by_phase"]
    require([len(each) for each in conversations.values()] == [39] * 25, "an attempt ended early")
    for phase, usage in by_phase.items():
        share = usage["cache_read_input_tokens"] / (usage["total_tokens"] - usage["output_tokens"])
        show(phase, f"{share:.0%} of input from the cache")
