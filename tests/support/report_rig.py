"""A small run with everything in it that the reading commands have to handle."""

import json
from pathlib import Path

import ksi
from ksi.cli import main
from ksi.models import RuntimeResult
from ksi.testing import ScriptedModel
from support.loop_rig import Evaluator, failed, run_loop

HOSTILE = '</script><img src=x onerror="window.hacked=1">{{ 7*7 }}'
LESSON = f"Pass --frobnicate to the linker. {HOSTILE}"
FEEDBACK = "the linker wants --frobnicate"
SECRETS = ("SECRET-TAIL", "SECRET-EXPECTED", "SECRET-META", "SECRET-SENT-BACK", "SECRET-ERROR")
TASKS = {
    "link-1": "link the program",
    "half-2": "do half of the work",
    "crash-3": "break the grader",
    "held-4": "link another program",
}


class Runtime:
    """Solves the linking tasks once it has been told how."""

    def __init__(self):
        self.memories = {}

    def run_task(self, *, generation, task, agent_seed_package, workspace, **kwargs):
        memory = self.memories[generation, task.id] = agent_seed_package.get("memory_md", "")
        Path(workspace, "repo", "notes.txt").write_text(f"{HOSTILE}\n")
        answer = "linked" if "--frobnicate" in memory else f"gave up {HOSTILE}"
        trace = [
            {"type": "message", "text": HOSTILE},
            {
                "type": "tool_call",
                "tool_name": "bash",
                "tool_input": {"command": "make"},
                "tool_output": "undefined symbol zebrafish",
            },
        ]
        if task.id == "half-2":
            trace += [
                {"type": "send_back", "text": "SECRET-SENT-BACK", "tainted": True},
                {"type": "message", "text": "I read SECRET-SENT-BACK", "tainted": True},
            ]
        return RuntimeResult(answer, trace, {"verifier": "SECRET-META"})


def verdict(task, output):
    if task.id == "crash-3":
        raise ValueError("SECRET-ERROR")
    hidden = {"test_stdout_tail": "SECRET-TAIL", "expected": ["SECRET-EXPECTED"]}
    if task.id == "half-2":
        return {"native_score": 0.5, "tampered_files": ["conftest.py"], **hidden}
    return {"native_score": 1.0} if output == "linked" else failed(FEEDBACK, **hidden)


def distiller(prompt):
    if prompt.schema != "Distillation":
        return None
    text = "Try the other half." if "one unsolved task" in prompt.system else LESSON
    return {"operations": [{"op": "add", "text": text, "evidence": [1], "applies_when": "linking"}]}


def run_story(runtime=None, **config):
    """Two generations. Returns the runtime, which remembers what each agent was shown."""
    runtime = runtime or Runtime()
    run_loop(
        [ksi.TaskSpec(task_id, prompt=prompt) for task_id, prompt in TASKS.items()],
        runtime=runtime,
        evaluator=Evaluator(verdict),
        llm=ScriptedModel(distiller),
        **{"holdout_task_ids": ["held-4"], "experiment_name": "story", **config},
    )
    return runtime


def ksi_on(store, *arguments):
    return main([*map(str, arguments), "--knowledge-db-path", str(store)])


def json_from(capsys, store, *arguments):
    capsys.readouterr()
    assert ksi_on(store, *arguments, "--json") == 0
    return json.loads(capsys.readouterr().out)
