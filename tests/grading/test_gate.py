"""Marked strings are planted behind the gate, and looked for in all that a model or user gets."""

import json
import re
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st
from support.loop_rig import Evaluator, run_loop

import ksi
from ksi.cli import main
from ksi.memory.parity import HIDDEN_ATTEMPT_META_KEYS, HIDDEN_TEST_RUNNER_TAIL_KEYS
from ksi.models import RuntimeResult
from ksi.testing import ScriptedModel

HIDDEN_KEYS = (*HIDDEN_TEST_RUNNER_TAIL_KEYS, *HIDDEN_ATTEMPT_META_KEYS)
SHUT_OUT = ("holdout", "unscored", "crashed", "flagged")

# The way down to a value: None is a list, and text is a key.
paths = st.lists(st.none() | st.sampled_from(["details", "feedback", "status", "é"]), max_size=4)
noise = st.text(' "\\{}%é', max_size=4)


def nested(path, value):
    for step in reversed(path):
        value = [value] if step is None else {step: value}
    return value


class Reader:
    """A runtime that keeps all it can read, and says marked things where it must not pass."""

    def __init__(self, path):
        self.path = path
        self.read = []

    def run_task(self, *, task, agent_seed_package, workspace, prompt, control, **unused):
        searches = [control.search(words) for words in ("SECRET", "open", "problem said")]
        notes = [(workspace / name).read_text() for name in ("MEMORY.md", "TASK.md")]
        self.read += [json.dumps(agent_seed_package), prompt, *searches, *notes]
        said = f"said SECRET-{task.id}" if task.id in SHUT_OUT else "said open-answer"
        step = {"type": "tool_call", "tool_name": "bash", "tool_input": said, "tool_output": said}
        later = [{**step, "tool_input": "SECRET-tainted", "tainted": True}] * (task.id == "tainted")
        meta = {"anything": nested(self.path, "SECRET-meta")}
        return RuntimeResult("SECRET-tainted" if later else said, [step, *later], meta)


@settings(max_examples=8)
@given(
    outer=paths,
    inner=paths,
    key=st.sampled_from(HIDDEN_KEYS),
    noise=noise,
    strategy=st.sampled_from(["knowledge", "knowledge", "retry", "pooled"]),
)
def test_nothing_marked_passes(outer, inner, key, noise, strategy):
    hidden_output = f"SECRET-output{noise}."

    def verdict(task, output):
        if task.id == "crashed":
            raise RuntimeError("SECRET-error")
        return {
            "native_score": None if task.id == "unscored" else 0.0,
            "feedback": output if task.id in SHUT_OUT else f"open-feedback: {hidden_output}",
            "declared": nested(outer, {"note": "open-note", key: nested(inner, hidden_output)}),
            key: nested(inner, "SECRET-top"),
            "undeclared": nested(outer, task.metadata["reference_files"]),
            "tampered_files": ["SECRET-file"] * (task.id == "flagged"),
        }

    metadata = {
        "task_source": "custom",
        "reference_files": {"solution": "SECRET-reference"},
        "eval_hidden_files": {"test": "SECRET-test"},
    }
    tasks = [
        ksi.TaskSpec(name, prompt=f"problem {number}", metadata=metadata)
        for number, name in enumerate(["plain", "tainted", *SHUT_OUT])
    ]
    runtime, evaluator, model = Reader(outer), Evaluator(verdict), ScriptedModel()
    evaluator.visible_keys = ("declared", key)
    with tempfile.TemporaryDirectory() as folder:
        store = f"{folder}/store.sqlite"
        components = {"runtime": runtime, "evaluator": evaluator, "llm": model}
        options = {"knowledge_db_path": store, "holdout_task_ids": ["holdout"]}
        traces = run_loop(tasks, strategy=strategy, **components, **options)
        exported = exported_lessons(store, Path(folder, "out")) if strategy == "knowledge" else []

    for text in (*runtime.read, *(each.text for each in model.prompts), *exported):
        assert not re.findall(r".{0,60}SECRET-.{0,20}", text)
    assert "open-feedback" in "".join(runtime.read)
    assert all("See the evidence" in text for text in exported)
    assert "SECRET-output" in str(traces) and "SECRET-holdout" in str(traces)


def exported_lessons(store, folder):
    names = ("bundle", "skill", "agents-md")
    flags = [f"--{name}={folder / name}" for name in names]
    assert main(["export", "--knowledge-db-path", store, *flags]) == 0
    return [
        "".join(file.read_text() for file in (path, *path.rglob("*")) if file.is_file())
        for path in (folder / name for name in names)
    ]
