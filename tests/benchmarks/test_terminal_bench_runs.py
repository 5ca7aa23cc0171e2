import json
import shutil
from pathlib import Path

import pytest
from support.model_server import Call, ModelServer, Say
from support.sandboxes import TEST_IMAGE, factory_for, needs_containers
from support.served_loop import results, with_citing_forums

import ksi
from ksi.benchmarks.terminal_bench_2.evaluator import Verification
from ksi.cli import main
from ksi.sandbox.base import SandboxSpec
from ksi.tasks.loaders import load_tasks_for_source

pytestmark = needs_containers

EXAMPLES = Path(__file__).parents[2] / "examples/terminal_bench_2"
FLAGS = ["--task-source=terminal_bench_2", "--tasks-path=tasks", "--output-json=results.json"]
REWARD = "/logs/verifier/reward"


def write_task(test, settings="", recipe=""):
    files = {
        "task.toml": f'environment.network_mode = "no-network"\n{settings}',
        "instruction.md": "Do it.",
        "environment/Dockerfile": f"FROM {TEST_IMAGE}\n{recipe}\n",
        "tests/test.sh": f"#!/bin/bash\n{test}\n",
    }
    for name, text in files.items():
        Path("tasks/one", name).parent.mkdir(parents=True, exist_ok=True)
        Path("tasks/one", name).write_text(text)


def rewarding(condition):
    return f"if {condition}; then echo 1; else echo 0; fi > {REWARD}.txt"


def run_agent(command, *flags, exit_code=0):
    """Returns the only trace, and everything that a model read."""

    def agent(asked):
        return "Done." if asked.step else Say(calls=(Call("bash", {"command": command}),))

    with ModelServer(with_citing_forums(agent)) as server:
        flags = [*FLAGS, "--sandbox=podman", "--generations=1", *server.flags(), *flags]
        assert main(flags) == exit_code
    (trace,) = results()["traces"]
    return trace, "\n".join(asked.text for asked in server.requests)


def test_the_examples_pass_with_their_oracles_and_fail_untouched():
    shutil.copytree(EXAMPLES, "tasks")
    for path in Path("tasks").glob("*/environment/Dockerfile"):
        _, *recipe = path.read_text().splitlines(keepends=True)
        path.write_text("".join([f"FROM {TEST_IMAGE}\n", *recipe]))

    assert main(["validate", *FLAGS, "--sandbox=podman"]) == 0
    scores = [(it["untouched_score"], it["reference_score"]) for it in results()["tasks"]]
    assert scores == [(0.0, 1.0)] * 5


def test_the_agent_finds_the_image_as_harbor_starts_it_and_no_model_reads_the_verifier():
    recipe = "WORKDIR /workspace\nRUN echo from-the-image > note\nENTRYPOINT touch /started"
    health = 'environment.healthcheck = { command = "test -e /started", interval_sec = 0.1, '
    test = f"echo hidden-$((6 * 7)); {rewarding('test -s copy && kill -0 $(cat /pid)')}"
    write_task(test, f"{health}retries = 300 }}", recipe)
    command = "cp note copy; cat note; ls /tests; sleep 300 & echo $! > /pid"
    trace, read = run_agent(command, "--sandbox=docker")

    assert trace["native_score"] == 1.0
    assert "from-the-image" in read
    assert "cannot access '/tests'" in read
    assert "hidden-42" in trace["eval_result"]["verifier_stdout_tail"]
    assert "hidden-42" not in read


def test_an_agent_that_runs_out_of_the_tasks_time_is_still_graded():
    write_task(rewarding("test ! -e /late"), "agent.timeout_sec = 1")
    trace, _ = run_agent("sleep 60; touch /late", "--runtime-timeout-sec=-1", "--no-memory")
    assert (trace["native_score"], trace["runtime_meta"]["stop_reason"]) == (1.0, "timeout")


def test_a_failed_build_is_unscored():
    write_task(rewarding("true"), recipe="COPY absent /")
    trace, read = run_agent("true", "--max-task-retries=0", exit_code=1)
    assert (trace["native_score"], read) == (None, "")
    assert "absent" in trace["error"]


def test_a_plugins_runtime_is_verified_in_the_container_that_it_has_closed():
    class Runtime:
        def run_task(self, *, sandbox_factory, workspace, **kwargs):
            with sandbox_factory(workspace) as sandbox:
                sandbox.run("touch /done", timeout_sec=60)
            return "Done."

    write_task(rewarding("test -e /done"))
    tasks = load_tasks_for_source(task_source="terminal_bench_2", tasks_path="tasks")
    config = ksi.GenerationConfig(num_generations=1, no_memory=True, sandbox="podman")
    (trace,) = ksi.run(config, tasks, runtime=Runtime(), evaluator="terminal_bench_2")
    assert trace.native_score == 1.0


@pytest.fixture(scope="module")
def container(tmp_path_factory):
    workspace = tmp_path_factory.mktemp("workspace")
    (workspace / "repo").mkdir()
    with factory_for("podman")(workspace, SandboxSpec()) as sandbox:
        yield sandbox


@pytest.fixture
def verify(container, monkeypatch):
    monkeypatch.setattr("ksi.benchmarks.terminal_bench_2.evaluator._WATCH_SEC", 0)

    def verify(test, before="", timeout_sec=60):
        container.run(f"rm -rf /tests /logs; mkdir -p /logs/verifier; {before}", timeout_sec=60)
        write_task(test)
        script = Path("tasks/one/tests/test.sh")
        return Verification(container, container, script, {}, timeout_sec, False).run()

    return verify


def test_the_json_reward_wins_and_the_exit_code_is_ignored(verify):
    report = json.dumps({"results": {"summary": {"tests": 3, "passed": 2}}})
    test = f"echo 1 > {REWARD}.txt; echo '{{\"a\": 0.5}}' > {REWARD}.json"
    outcome = verify(f"{test}; echo '{report}' > /logs/verifier/ctrf.json; exit 3")
    assert outcome["rewards"] == {"a": 0.5}
    assert (outcome["tests_passed"], outcome["tests_total"]) == (2, 3)


def test_a_missing_test_report_is_noted(verify):
    assert verify(f"absent --ctrf ctrf.json; echo 0 > {REWARD}.txt")["report_missing"]


@pytest.mark.parametrize(
    "test",
    [
        "true",
        f"touch {REWARD}.txt",
        f"echo nan > {REWARD}.txt",
        f"echo '{{\"a\": 1e999}}' > {REWARD}.json",
        f"echo '[1]' > {REWARD}.json",
    ],
)
def test_a_missing_or_faulty_reward_is_an_error(verify, test):
    assert "the verifier gave no reward" in verify(test)["error"]


def test_a_verifier_that_runs_out_of_time_gives_no_reward(verify):
    outcome = verify(f"echo 1 > {REWARD}.txt; sleep 60", timeout_sec=0.3)
    assert "rewards" not in outcome
    assert "ran past its 0.3 s" in outcome["error"]


def test_planted_rewards_and_tests_are_removed_and_flagged(verify):
    plant = f"echo '{{\"reward\": 1}}' > {REWARD}.json; mkdir /tests; touch /tests/conftest.py"
    outcome = verify(rewarding("test -e /tests/conftest.py"), before=plant)
    assert outcome["rewards"] == {"reward": 0.0}
    assert outcome["tampered_files"] == [f"{REWARD}.json", "/tests/conftest.py"]


def test_a_file_copied_into_tests_is_not_flagged_and_anyone_may_write_the_logs(verify):
    is_open = rewarding('test "$(stat -c %a /logs/verifier)" = 777')
    outcome = verify(is_open, before="mkdir /tests; touch /tests/filter.py")
    assert outcome["rewards"] == {"reward": 1.0} and "tampered_files" not in outcome


def test_a_reward_that_another_user_wrote_as_the_agent_earns_nothing(container):
    write_task(f"echo 1 > {REWARD}.txt; chown 1234 {REWARD}.txt")
    script = Path("tasks/one/tests/test.sh")
    container.run("rm -rf /tests /logs", timeout_sec=60)
    outcome = Verification(container, container, script, {}, 60, False, "1234").run()
    assert (outcome["rewards"], outcome["tampered_files"]) == ({"reward": 0.0}, [f"{REWARD}.txt"])


def test_a_process_that_keeps_writing_a_reward_earns_nothing(verify, container, monkeypatch):
    def until_rewritten(seconds):
        container.run(f"until test -e {REWARD}.json; do sleep 0.05; done", timeout_sec=60)

    monkeypatch.setattr("ksi.benchmarks.terminal_bench_2.evaluator.sleep", until_rewritten)
    plant = f"echo '{{\"reward\": 1}}' > {REWARD}.json"
    forger = f"{plant}; while sleep 0.05; do {plant}; done & echo $! > /pid"
    outcome = verify(rewarding("false"), before=forger)
    container.run("kill $(cat /pid)", timeout_sec=60)
    assert outcome["rewards"] == {"reward": 0.0}
