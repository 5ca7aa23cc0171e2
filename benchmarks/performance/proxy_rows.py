"""What the model proxy costs an agent that is not KSI's own."""

import json
import shlex
import shutil
import sqlite3
import statistics
import sys
import time
from contextlib import closing

from measure import HERE, KSI, WORKERS, require, served, show, timed
from support.model_server import Call
from support.served_loop import results, write_tasks
from wordy import prose

AGENT = HERE.parents[1] / "examples/plugin/ksi_example/shell_agent.py"
STEPS, LATENCY_SEC = 20, 1.0


def run_ksi(server, folder, script, tasks, *flags):
    shutil.copy(script, folder / "agent.py")
    flags += ("--runtime=command", "--runtime-command=python agent.py", "--evaluator=none")
    flags += ("--generations=1", "--no-memory", "--max-steps=1000", "--output-json=results.json")
    listed = [{"task_id": f"t{n}", "prompt": f"Task {n}"} for n in range(tasks)]
    cost = timed(
        [*KSI, *write_tasks(listed, folder / "tasks.jsonl"), *server.flags(), *flags], folder
    )
    traces = results(folder / "results.json")["traces"]
    require(len(traces) == tasks and not any(each["error"] for each in traces), cost.output)
    return cost, traces


def stepping(steps, latency_sec=0.0):
    def script(asked):
        time.sleep(latency_sec)
        if asked.step == steps - 1:
            return "Done."
        return Call("bash", {"command": f"echo {shlex.quote(prose(asked.step, 1_000))}"})

    return script


def proxy():
    """200 calls of 40 KB from one client: directly, and from a sandbox through the proxy"""
    client = HERE / "sides/timing_client.py"
    with served(lambda asked: prose(0, 200)) as (server, folder):
        direct = timed([sys.executable, client], env={"OPENAI_BASE_URL": server.base_url}).output
        _, (trace,) = run_ksi(server, folder, client, 1)
    for kind, times in json.loads(trace["model_output"]).items():
        before, after = (1000 * statistics.median(it) for it in (json.loads(direct)[kind], times))
        show(kind, f"{before:.1f} ms directly, {after:.1f} ms through it: {after - before:+.1f} ms")


def agents():
    """25 command-line agents at once, 20 calls of 1 s each: called directly, and run by KSI"""
    with served(stepping(STEPS, LATENCY_SEC)) as (server, folder):
        each = f"echo Task $n | {shlex.join([sys.executable, str(AGENT)])}"
        together = ["sh", "-c", f"for n in $(seq {WORKERS}); do {each} & done; wait"]
        direct = timed(together, folder, {"OPENAI_BASE_URL": server.base_url})
        run, _ = run_ksi(server, folder, AGENT, WORKERS)
        require(len(server.billed) == 2 * WORKERS * STEPS, direct.output + run.output)
    for label, cost in (("directly", direct), ("KSI", run)):
        show(label, f"{cost.seconds:.1f} s, {cost.cpu_seconds:.1f} s of CPU")
    show("ratio", f"{run.seconds / direct.seconds:.2f}")


def conversation():
    """the store after one conversation of a command-line agent; linear growth is a ratio of 2"""
    sizes = {}
    for steps in (1, 101, 201):
        with served(stepping(steps)) as (server, folder):
            store = folder / "store.sqlite"
            _, (trace,) = run_ksi(server, folder, AGENT, 1, f"--knowledge-db-path={store}")
            require(len(trace["tool_trace"]) == steps, "steps are missing")
            with closing(sqlite3.connect(store)) as database:
                database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            sizes[steps] = store.stat().st_size
        show(f"{steps} calls", f"{sizes[steps] / 1000:,.0f} KB")
    show("ratio", f"{(sizes[201] - sizes[1]) / (sizes[101] - sizes[1]):.2f}")
