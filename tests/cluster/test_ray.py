import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.model_server import KEY
from support.ray_cluster import Machine, cluster, needs_namespaces
from support.sandboxes import needs_bubblewrap
from support.served_loop import results

pytestmark = [pytest.mark.slow, needs_namespaces, needs_bubblewrap]

PLUGIN = """
import os
from pathlib import Path

import ksi
from ksi.sandbox.base import SandboxSpec
from ksi.tasks.environment import TaskEnvironment
from word_rules import same

class Words(TaskEnvironment):
    def sandbox_spec(self):
        return SandboxSpec(cpus=0.5)

    def host_paths(self):
        return [Path(self.task.metadata["wanted"])]

    def capture(self, sandbox):
        return {"node": os.environ["RAY_TMPDIR"]}

class Grader:
    def __init__(self, args):
        self.hint = Path(args.hint_file).read_text()

    def evaluate(self, *, task, runtime_meta, **kwargs):
        wanted = Path(task.metadata["wanted"]).read_text()
        given = Path(runtime_meta["host_workspace_repo_dir"], "answer.txt").read_text()
        return {"resolved": same(wanted, given), "feedback": self.hint + wanted}

def load(tasks_path):
    return [
        ksi.TaskSpec(f.name, prompt=f"Write the wanted word for {f.name}.", metadata={
            "task_source": "words", "repo_path": str(f / "repo"), "wanted": str(f / "wanted"),
        })
        for f in sorted(Path(tasks_path).iterdir())
    ]

ksi.register_task_source(ksi.TaskSourceSpec("words", (), "words", loader=load, environment=Words))
ksi.register_evaluator(ksi.EvaluatorSpec("words", Grader, options=(ksi.Option("hint_file", type=Path),)))
"""  # noqa: E501
TASKS = 6
SLOTS = 4


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Even tasks start with the wanted word. The others need it from the first generation."""
    folder = tmp_path_factory.mktemp("project")
    (folder / "words.py").write_text(PLUGIN)
    (folder / "word_rules.py").write_text("def same(a, b): return a.strip() == b.strip()")
    (folder / "hint.txt").write_text("The wanted word is ")
    for number in range(TASKS):
        task = folder / "tasks" / f"t{number}"
        (task / "repo").mkdir(parents=True)
        (task / "wanted").write_text("plum" if number % 2 else f"fig{number}")
        (task / "repo/word.txt").write_text(f"fig{number}")
    return folder


def drive(machine, project, *flags, **options):
    return machine.start(
        *(sys.executable, "-m", "support.cluster_driver", "--plugin", project / "words.py"),
        *("--task-source", "words", "--tasks-path", project / "tasks"),
        *("--hint-file", project / "hint.txt", "--generations", "2", "--sandbox", "bubblewrap"),
        *("--max-task-retries", "0", "--output-json", "results.json", *flags),
        **options,
    )


def outcome():
    """The scores and the bill, which must equal what the server saw."""
    result, served = results(), results("served.json")
    assert result["token_usage_total"] == served["tokens"]
    assert served["repeated"] == 0
    return {(t["generation"], t["task_id"]): t["native_score"] for t in result["traces"]}


def nodes_of(generation):
    traces = [trace for trace in results()["traces"] if trace["generation"] == generation]
    return {Path(trace["runtime_meta"]["node"]) for trace in traces}


def test_two_nodes_score_as_one_machine_does_also_when_one_is_lost_halfway(project):
    with cluster(hiding=project) as (head, other, address):
        assert drive(head, project).wait() == 0
        local = outcome()
        assert [local[1, f"t{n}"] for n in range(TASKS)] == [1.0, 0.0] * (TASKS // 2)
        assert [local[2, f"t{n}"] for n in range(1, TASKS, 2)] == [1.0] * (TASKS // 2)

        def on_ray(at_halfway):
            flags = ("--executor", "ray", "--ray-address", address)
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            with drive(head, project, *flags, environment={"HALT_AT": str(SLOTS)}, **pipes) as run:
                assert run.stdout.readline() == "halfway\n"
                at_halfway()
                run.communicate()
            assert run.returncode == 0
            return outcome()

        assert on_ray(at_halfway=lambda: None) == local
        assert nodes_of(generation=1) == {head.folder, other.folder}

        assert on_ray(at_halfway=other.pull_the_plug) == local
        assert nodes_of(generation=1) == {head.folder}

        logs = [path for path in head.folder.rglob("*") if path.is_file()]
        assert any(path.name == "gcs_server.out" for path in logs)
        assert not [path for path in logs if KEY.encode() in path.read_bytes()]


PROGRAM = """
import json, os, subprocess, threading
import ksi
from ksi.sandbox.base import SandboxSpec
from ksi.tasks.environment import TaskEnvironment

class Echo:
    def run_task(self, *, task, **kwargs):
        return json.dumps([os.getpid(), subprocess.check_output(["ss", "-Hltn"], text=True)])

class Grader:
    def evaluate(self, *, model_output, **kwargs):
        return {"resolved": json.loads(model_output)[0] != driver}

class Huge(TaskEnvironment):
    def sandbox_spec(self):
        return SandboxSpec(cpus=4096)

def run(runtime, source="custom"):
    config = ksi.GenerationConfig(1, executor="ray", no_memory=True, evaluator="elsewhere")
    task = ksi.TaskSpec("t", prompt="Go.", metadata={"task_source": source})
    try:
        [trace] = ksi.run(config, [task], runtime=runtime)
    except ksi.KsiError as error:
        return str(error)
    return trace.native_score, json.loads(trace.model_output)[1]

driver = os.getpid()
ksi.register_evaluator(ksi.EvaluatorSpec("elsewhere", lambda args: Grader()))
ksi.register_task_source(ksi.TaskSourceSpec("huge", environment=Huge))
locked = Echo()
locked.lock = threading.Lock()
print(json.dumps([run(Echo()), run(locked), run(Echo(), "huge")]))
"""


def test_a_program_s_own_objects_run_on_a_cluster_that_starts_on_loopback():
    Path("program.py").write_text(PROGRAM)
    with Machine("127.0.0.1") as machine:
        printed = machine.start(sys.executable, "program.py", stdout=subprocess.PIPE).communicate()
    (score, listening), unpicklable, too_large = json.loads(printed[0])

    assert score == 1.0
    assert all("127.0.0.1" in line.split()[3] for line in listening.splitlines()), listening
    assert "the runtime Echo cannot be sent to Ray's workers" in unpicklable
    assert "no Ray node has the 4096 CPUs" in too_large
