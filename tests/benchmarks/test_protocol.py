"""The published protocol's config files, each on tiny tasks that lie where it looks for them."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest
from support import swebench_instance
from support.model_server import KEY, Call, ModelServer
from support.plugin_rig import ROOT
from support.polyglot_exercises import STUB, TESTS, WRONG, checkout, write_files
from support.sandboxes import TEST_IMAGE, needs_bubblewrap, needs_containers
from support.served_loop import results, schema_name, with_citing_forums

from ksi.cli import main
from ksi.llm.anthropic_messages import thinking_budget

PROTOCOL = ROOT / "examples/protocol"
MEMO = "A memo for this very task."


def write_arc(config):
    pairs = [{"input": [[1]], "output": [[2]]}]
    task = json.dumps({"train": pairs, "test": pairs})
    write_files(config["tasks_path"], {"a.json": task, "b.json": task.replace("2", "3")})
    return ["a", "b"]


def write_polyglot(config):
    files = {"double.py": STUB, "double_test.py": TESTS}
    folder = checkout("python", "double", files, solution=["double.py"], test=["double_test.py"])
    shutil.copytree(folder, config["tasks_path"], dirs_exist_ok=True)
    return ["python__double"]


def write_swebench_pro(config):
    base_commit = swebench_instance.build_image(write_files("image", {"Dockerfile": ""}))
    row = swebench_instance.ROW | {"base_commit": base_commit}
    swebench_instance.write_rows(row, path=config["tasks_path"])
    harness = swebench_instance.write_harness()
    shutil.copytree(harness, config["swebench_pro_repo_root"], dirs_exist_ok=True)
    return [swebench_instance.ID]


def write_terminal_bench_2(config):
    files = {
        "task.toml": 'environment.network_mode = "no-network"',
        "instruction.md": "Do it.",
        "environment/Dockerfile": f"FROM {TEST_IMAGE}\n",
        "tests/test.sh": "#!/bin/sh\necho 0 >/logs/verifier/reward.txt\n",
    }
    write_files(f"{config['tasks_path']}/one", files)
    return ["one"]


WRITERS = {
    "arc": write_arc,
    "polyglot": write_polyglot,
    "swebench_pro": write_swebench_pro,
    "terminal_bench_2": write_terminal_bench_2,
}
LOCAL_FLAGS = {
    "swebench_pro": [
        "--sandbox=podman",
        "--swebench-pro-block-network",
        f"--swebench-pro-dockerhub-username={swebench_instance.OWNER}",
    ],
    "terminal_bench_2": ["--sandbox=podman"],
}


def reply(asked):
    if not asked.tools:
        return MEMO
    wrong_answer = Call("bash", {"command": f"echo '{WRONG}' >double.py"})
    return [wrong_answer, "My first word.", "My last word."][min(asked.step, 2)]


def run(name, *flags):
    """Run a config file, and return the requests that it sent."""
    config = tomllib.loads(Path(shutil.copy(PROTOCOL / f"{name}.toml", ".")).read_text())
    task_ids = WRITERS[config["task_source"]](config)
    write_files(".", {config["task_map_path"]: json.dumps(task_ids)})
    with ModelServer(with_citing_forums(reply)) as server:
        local = ["--base-url", server.base_url, *LOCAL_FLAGS.get(config["task_source"], [])]
        assert main([f"--config={name}.toml", "--output-json=results.json", *local, *flags]) == 0
    assert server.rejected == []
    assert results()["args"]["max_steps"] == 150
    thinking = {(it.model, it.body["thinking"]["budget_tokens"]) for it in server.requests}
    assert thinking == {("claude-haiku-4-5", thinking_budget("medium"))}
    return server.requests


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)


@needs_bubblewrap
def test_arc_learns_for_ten_generations_with_both_forums():
    requests = run("arc1")
    assert [trace["generation"] for trace in results()["traces"]] == sorted([*range(1, 11)] * 2)
    calls = {schema_name(each) for each in requests}
    assert {"TaskPost", "CrossTaskPost", "CrossTaskAnswer", "Distillation"} <= calls


@needs_containers
def test_terminal_bench_gives_each_task_its_own_time_limit():
    requests = run("terminal_bench_2", "--generations=1")
    assert results()["args"]["runtime_timeout_sec"] == -1
    assert "Distillation" in map(schema_name, requests)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("arc1", marks=needs_bubblewrap),
        pytest.param("arc2", marks=needs_bubblewrap),
        pytest.param("polyglot", marks=needs_bubblewrap),
        pytest.param("swebench_pro", marks=needs_containers),
    ],
)
def test_frozen_lessons_reach_unseen_tasks_as_a_memo(name):
    learning = run(name, "--generations=1", "--experiment-name=train")
    posts = [each.text for each in learning if schema_name(each) == "TaskPost"]
    assert ("My last word." if name == "polyglot" else "My first word.") in posts[0]
    assert main(["export", "train", f"--config={name}.toml", "--bundle=lessons.json"]) == 0

    without = run(f"{name}_transfer", "--experiment-name=without")
    assert all(each.tools and MEMO not in each.text for each in without)

    requests = run(f"{name}_transfer", "--experiment-name=with", "--seed-bundle-path=lessons.json")
    memos = [each for each in requests if not each.tools]
    assert len(memos) == results()["num_tasks"]
    assert all("<lessons>" in each.last for each in memos)
    assert all(MEMO in each.text for each in requests if each.tools)
    assert main(["compare", f"--config={name}.toml", "lessons=with", "none=without"]) == 0
