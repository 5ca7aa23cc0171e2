"""The work in mini-swe-agent, with its default model class. Each trajectory is saved once."""

import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from minisweagent.agents.default import DefaultAgent
from minisweagent.environments.local import LocalEnvironment
from minisweagent.models.litellm_model import LitellmModel

base_url, tasks, workers, grade = sys.argv[1:]


def solve(number):
    with tempfile.TemporaryDirectory() as folder:
        address = {"api_base": base_url, "api_key": "none"}
        model = LitellmModel(model_name="openai/tiny", model_kwargs=address)
        shell = LocalEnvironment(cwd=folder)
        agent = DefaultAgent(model, shell, system_template="mini", instance_template="{{task}}")
        agent.run(f"Do task {number}.")
        agent.save(Path(f"{number}.json"))
        return shell.execute({"command": grade})["returncode"] == 0


with ThreadPoolExecutor(int(workers)) as pool:
    print("solved", sum(pool.map(solve, range(int(tasks)))))
