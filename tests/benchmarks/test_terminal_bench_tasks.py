import json
import re
from pathlib import Path

import pytest

import ksi
from ksi.benchmarks import TerminalBench2Evaluator
from ksi.benchmarks.terminal_bench_2.loader import entrypoint_command
from ksi.cli import main
from ksi.errors import InputError
from ksi.orchestrator.options import config_with
from ksi.tasks.loaders import load_tasks_for_source
from ksi.tasks.registry import get_spec
from ksi.testing import check_task_source

SOURCE = get_spec("terminal_bench_2")
EXAMPLES = Path(__file__).parents[2] / "examples/terminal_bench_2"
FILES = {
    "instruction.md": "Do it.\n",
    "environment/Dockerfile": "FROM scratch\n",
    "tests/test.sh": "#!/bin/sh\n",
}
VERSION_2_0 = """
version = "1.0"
[metadata]
tags = ["any"]
[agent]
timeout_sec = 750.0
[environment]
docker_image = "localhost/absent:1"
cpus = 2
memory = "2G"
storage = "10G"
"""
VERSION_2_1 = """
schema_version = "1.1"
artifacts = []
[task]
name = "someone/another-name"
[agent]
timeout_sec = 750.0
[environment]
docker_image = "localhost/absent:1"
cpus = 2
memory_mb = 2048
storage_mb = 10240
gpus = 0
allow_internet = true
mcp_servers = []
[verifier.env]
"""


def write_task(settings="", files=None, folder="tasks/one"):
    for name, text in {**FILES, "task.toml": settings, **(files or {})}.items():
        if text is not None:
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_text(text)
    return folder


def load(path):
    return load_tasks_for_source(task_source="terminal_bench_2", tasks_path=path)


def environment_of(path, **options):
    (task,) = load(path)
    return SOURCE.environment(task, config_with(options).to_args())


def test_the_examples_keep_the_contract_and_show_neither_tests_nor_solutions():
    def hidden(task):
        names = ("tests/check.py", "solution/solve.sh")
        return [(EXAMPLES / task.id / name).read_text().splitlines()[-1] for name in names]

    assert len(check_task_source("terminal_bench_2", EXAMPLES, hidden=hidden)) == 5


@pytest.mark.parametrize(
    "settings",
    [VERSION_2_0, VERSION_2_1, re.sub(r"= ([0-9.]+)", r'= "\1"', VERSION_2_1)],
    ids=["2.0", "2.1", "numbers as text"],
)
def test_both_releases_spell_the_same_limits(settings, caplog):
    environment = environment_of(write_task(settings))
    spec = environment.sandbox_spec()

    assert (spec.image, spec.dockerfile) == ("localhost/absent:1", None)
    assert (spec.cpus, spec.memory_mb, spec.network) == (2, 2048, True)
    assert (environment.task.id, environment.time_limit_sec()) == ("one", 750)
    assert not caplog.text


def test_only_leading_canary_lines_are_removed():
    instruction = "<!-- a Canary -->\n# canary GUID\n\nFeed it.\n# The canary\n"
    (task,) = load(write_task(files={"instruction.md": instruction}))
    assert task.prompt == "Feed it.\n# The canary\n"


def test_a_map_finds_its_tasks_from_the_root_of_the_repository_that_holds_it():
    for name in "abc":
        write_task(folder=f"repo/benchmarks/source/{name}")
    path = Path("repo/benchmarks/maps/all.json")
    path.parent.mkdir()

    def load_map(ids, source="benchmarks/source"):
        path.write_text(json.dumps({"source_path": source, "tasks": [{"task_id": i} for i in ids]}))
        return [task.id for task in load(path)]

    assert load_map("ca") == ["c", "a"]
    with pytest.raises(InputError, match="lacks 1 of its tasks, such as 'z'"):
        load_map("az")
    with pytest.raises(InputError, match=r"no folder elsewhere.*--task-map-path"):
        load_map("a", "elsewhere")


@pytest.mark.parametrize(
    ("settings", "files", "feature"),
    [
        ('[[steps]]\nname = "first"', {"instruction.md": None}, "steps"),
        ('artifacts = ["/app/out"]', {}, "artifacts"),
        ("environment.gpus = 1", {}, "environment.gpus"),
        ('environment.os = "windows"', {}, "windows"),
        ('environment.network_mode = "allowlist"', {}, "allowlist"),
        ('[[environment.mcp_servers]]\nname = "a"', {}, "environment.mcp_servers"),
        ('agent.network_mode = "no-network"', {}, "agent.network_mode"),
        ('verifier.environment_mode = "separate"', {}, "separate"),
        ("[verifier.environment]", {}, "verifier.environment"),
        ("", {"environment/docker-compose.yaml": ""}, "docker-compose.yaml"),
        ("", {"tests/.harborignore": ""}, ".harborignore"),
        (VERSION_2_0, {"environment/Dockerfile": None, "environment/a": ""}, "without a Docker"),
        ("agent.user = 7", {"environment/Dockerfile": "ENTRYPOINT serve"}, "ENTRYPOINT"),
    ],
)
def test_a_feature_that_we_lack_is_refused_by_name_and_blocks_no_other_task(
    settings, files, feature
):
    write_task(folder="tasks/plain")
    environment = environment_of(write_task(settings, files))
    assert len(load("tasks")) == 2
    with pytest.raises(InputError, match=f"'one' uses .*{feature}"):
        environment.sandbox_spec()


def test_the_refusal_comes_before_any_container_starts(capsys):
    path = write_task("environment.gpus = 1")
    assert main(["validate", "--task-source=terminal_bench_2", "--tasks-path", path]) == 2
    assert "environment.gpus" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("settings", "files", "complaint"),
    [
        ("[agent", {}, "task.toml: not valid TOML"),
        ('agent.timeout_sec = "soon"', {}, "task.toml: agent.timeout_sec"),
        ('environment.memory = "lots"', {}, 'environment.memory: expected a size such as "2G"'),
        ('[environment]\nmemory = "1G"\nmemory_mb = 5', {}, "disagree"),
        (None, {}, "task.toml"),
        ("", {"tests/test.sh": None}, "no tests/test.sh"),
        ("", {"environment/Dockerfile": None}, "no environment/Dockerfile"),
        ("", {"instruction.md": "# canary\n"}, "the instruction is empty"),
    ],
)
def test_a_faulty_task_is_named_with_its_cause(settings, files, complaint):
    with pytest.raises(InputError, match=f"one.*{complaint}"):
        load(write_task(settings, files))


def test_a_misspelt_key_is_reported(caplog):
    load(write_task("agent.timeout = 5"))
    assert "unknown key agent.timeout" in caplog.text


def test_changed_tests_make_a_changed_task():
    assert load(write_task()) != load(write_task(files={"tests/test.sh": "#!/bin/bash\n"}))


def test_a_task_reads_only_the_variables_that_the_user_names(monkeypatch):
    monkeypatch.setenv("WANTED", "value-of-wanted")
    monkeypatch.setenv("PRIVATE", "value-of-private")
    path = write_task('[environment.env]\nA = "${WANTED}"\nB = "${PRIVATE:-default}"')

    spec = environment_of(path, terminal_bench_pass_env="WANTED").sandbox_spec()
    assert spec.env == {"A": "value-of-wanted", "B": "default"}
    with pytest.raises(InputError, match="--terminal-bench-pass-env WANTED"):
        environment_of(path).sandbox_spec()


@pytest.mark.parametrize(
    ("dockerfile", "start"),
    [
        ('FROM a\nENTRYPOINT ["/start", \\\n  "a b"]\n', "/start 'a b'"),
        ("FROM a\nentrypoint serve --now", "/bin/sh -c 'serve --now'"),
        ("FROM a\nENTRYPOINT serve\nENTRYPOINT []\n", ""),
        ("FROM a AS builder\nENTRYPOINT serve\nFROM b\n# ENTRYPOINT serve\n", ""),
    ],
)
def test_the_last_entrypoint_of_the_last_stage_counts(dockerfile, start):
    Path("Dockerfile").write_text(dockerfile)
    assert entrypoint_command(Path("Dockerfile")) == (start and f"{start} sh -c 'sleep infinity'")


@pytest.mark.parametrize(
    ("outcome", "score"),
    [
        ({"rewards": {"accuracy": 0.5}}, 0.5),
        ({"rewards": {"speed": 0.5, "reward": 0.0}}, 0.0),
        ({"rewards": {"speed": 0.5, "accuracy": 1.0}}, None),
        ({"error": "the verifier gave no reward"}, None),
        (None, None),
    ],
)
def test_only_one_clear_reward_is_a_score(outcome, score):
    (task,) = load(write_task())
    meta = {"verifier_outcome": outcome}
    result = TerminalBench2Evaluator().evaluate(task=task, model_output="", runtime_meta=meta)
    assert SOURCE.score_from_eval(result, task=task) == score
    assert (result["status"] == "verifier_did_not_produce_reward") == (score is None)


def test_the_user_chooses_among_several_rewards():
    (task,) = load(write_task())
    meta = {"verifier_outcome": {"rewards": {"correctness": 1.0, "speed": 0.5}}}

    def grade(**options):
        evaluator = ksi.build_evaluator("terminal_bench_2", **options)
        return evaluator.evaluate(task=task, model_output="", runtime_meta=meta)

    assert "correctness, speed: choose one with --terminal-bench-reward" in grade()["error"]
    assert grade(terminal_bench_reward="speed")["native_score"] == 0.5
