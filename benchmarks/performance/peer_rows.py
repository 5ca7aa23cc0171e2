"""KSI beside a bare script, mini-swe-agent and Inspect AI, on the same work."""

import os
import statistics
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

from measure import HERE, KSI, WORKERS, require, served, show, timed
from support.model_server import Call
from support.served_loop import results, write_tasks

TASKS, COMMANDS, REPEATS = 200, 5, 3
GRADE = f"test $(wc -l < steps.txt) -eq {COMMANDS}"
PEERS = ["inspect-ai==0.3.298", "mini-swe-agent==2.4.6", "openai==3.76.1"]
PEER_FOLDER = Path(os.environ.get("KSI_PEERS", HERE.parents[1] / ".venv-peers"))
OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_TELEMETRY": "False",
    "MSWEA_COST_TRACKING": "ignore_errors",
    "MSWEA_GLOBAL_CONFIG_DIR": str(PEER_FOLDER / "config"),
    "HF_HUB_OFFLINE": "1",
    "DO_NOT_TRACK": "1",
}


@cache
def peers():
    if not (PEER_FOLDER / "bin/mini").exists():
        subprocess.run([sys.executable, "-m", "venv", PEER_FOLDER], check=True)
        subprocess.run([PEER_FOLDER / "bin/pip", "install", "--quiet", *PEERS], check=True)
    return PEER_FOLDER / "bin"


def agent(asked):
    if asked.step:
        require(f"step-{asked.step - 1}" in asked.last, f"no output came back: {asked.last}")
    if asked.step < COMMANDS:
        return Call("bash", {"command": f"echo step-{asked.step} | tee -a steps.txt"})
    if "mini" in asked.system:
        return Call("bash", {"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"})
    return "Done."


def step_tasks(folder, count=TASKS):
    tasks = [
        {"task_id": f"t{number}", "prompt": f"Do task {number}.", "eval": {"command": GRADE}}
        for number in range(count)
    ]
    return write_tasks(tasks, folder / "tasks.jsonl")


def run_ksi(*sandbox, check_tasks=False):
    with served(agent) as (server, folder):
        flags = ["--no-memory", "--generations", "1", "--output-json", "results.json"]
        flags += [] if check_tasks else ["--skip-task-check"]
        cost = timed([*KSI, *step_tasks(folder), *server.flags(), *flags, *sandbox], folder)
        solved = sum(each["native_score"] for each in results(folder / "results.json")["traces"])
        require((solved, len(server.billed)) == (TASKS, TASKS * (COMMANDS + 1)), cost.output)
    return cost


def run_side(python, name):
    with served(agent) as (server, folder):
        arguments = [server.base_url, str(TASKS), str(WORKERS), GRADE]
        # Inspect AI runs commands in a login shell, which would read the user's profile.
        env = OFFLINE | {"HOME": str(folder)}
        cost = timed([python, HERE / "sides" / f"{name}.py", *arguments], folder, env)
        require(f"solved {TASKS}" in cost.output, cost.output[-3000:])
        require(len(server.billed) == TASKS * (COMMANDS + 1), f"{name}: {len(server.billed)} calls")
    return cost


def medians(sides):
    """Takes turns among the sides, so that a slow spell of the machine falls on all of them."""
    rounds = [{name: run() for name, run in sides.items()} for _ in range(REPEATS)]
    return {name: sorted(each[name] for each in rounds)[REPEATS // 2] for name in sides}


def compare_with(others):
    costs = medians({"KSI": lambda: run_ksi("--sandbox", "local"), **others})
    for name, cost in costs.items():
        figures = f"{cost.seconds:5.1f} s {cost.cpu_seconds:5.1f} s of CPU {cost.megabytes:4.0f} MB"
        show(name, f"{figures}   KSI's time: {costs['KSI'].seconds / cost.seconds:.2f} of it")


def overhead():
    """200 tasks of 5 commands and a grade, 25 workers, no latency, no isolation, no memory"""
    compare_with(
        {
            "KSI, with its task check": lambda: run_ksi("--sandbox", "local", check_tasks=True),
            "bare script": lambda: run_side(sys.executable, "bare"),
        }
    )


def against_peers():
    """the work of `overhead` in other harnesses, which are installed on first use"""
    python = peers() / "python"
    compare_with(
        {
            "mini-swe-agent": lambda: run_side(python, "mini_swe_agent"),
            "Inspect AI": lambda: run_side(python, "inspect_side"),
        }
    )


def isolation():
    """the same work in sandboxes; Podman needs an image, named by KSI_TEST_IMAGE"""
    sides = {
        "local": lambda: run_ksi("--sandbox", "local"),
        "bubblewrap": lambda: run_ksi("--sandbox", "bubblewrap"),
    }
    costs = medians(sides)
    if image := os.environ.get("KSI_TEST_IMAGE"):
        costs["podman, once"] = run_ksi("--sandbox", "podman", "--container-image", image)
    for name, cost in costs.items():
        show(name, f"{cost.seconds:5.1f} s   {cost.seconds / costs['local'].seconds:.2f} of local")
    if image:
        show(f"{2 * TASKS} containers that do nothing", f"{empty_containers(image):5.1f} s")


def empty_containers(image):
    """The least for Podman, since each attempt and each grading has a container of its own."""
    run = f"podman run --rm --network=none --log-driver=none {image} true"
    return timed(["sh", "-c", f"seq {2 * TASKS} | xargs -P {WORKERS} -n 1 {run}"]).seconds


def startup():
    """the median of 9 starts"""

    def seconds(command, folder):
        def once():
            started = time.perf_counter()
            env = os.environ | OFFLINE
            subprocess.run(command, cwd=folder, env=env, capture_output=True, check=True)
            return time.perf_counter() - started

        return statistics.median(once() for _ in range(9))

    with served(agent) as (server, folder):
        flags = ["--no-memory", "--generations", "1", "--sandbox", "local"]
        timed([*KSI, *step_tasks(folder, 20), *server.flags(), *flags], folder)
        peer = seconds([peers() / "mini", "--help"], folder)
        show("mini --help", f"{peer:.3f} s")
        for name, command in {
            "import ksi": [sys.executable, "-c", "import ksi"],
            "ksi --help": [*KSI, "--help"],
            "ksi status": [*KSI, "status"],
        }.items():
            ours = seconds(command, folder)
            show(name, f"{ours:.3f} s   {ours / peer:.2f} of it")
