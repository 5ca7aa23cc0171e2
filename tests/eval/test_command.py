from pathlib import Path

import pytest

from ksi.config.settings import GenerationConfig
from ksi.errors import InputError, SandboxError, SandboxUnavailable
from ksi.eval.command import CommandEvaluator
from ksi.models import TaskSpec
from ksi.sandbox.backends import sandbox_factory
from ksi.sandbox.base import SandboxSpec
from ksi.tasks.environment import TaskEnvironment
from ksi.tasks.loaders import load_tasks_for_source

LOCAL = sandbox_factory(GenerationConfig(sandbox="local"))


@pytest.fixture
def repo(tmp_path):
    folder = tmp_path / "workspace/repo"
    folder.mkdir(parents=True)
    return folder


def grade(repo, command, *, answer="", factory=LOCAL, **metadata):
    return CommandEvaluator().evaluate(
        task=TaskSpec("t", metadata={"eval_command": command, **metadata}),
        model_output=answer,
        runtime_meta={"host_workspace_repo_dir": str(repo)},
        sandbox_factory=factory,
    )


@pytest.mark.parametrize(
    ("command", "score"),
    [("true", 1.0), ("exit 3", 0.0), ("""echo '{"score": 0.25}' > score.json; false""", 0.25)],
)
def test_only_the_command_decides_the_score(repo, command, score):
    (repo / "score.json").write_text('{"score": 0.9}')
    result = grade(repo, command)
    assert (result["status"], result["native_score"]) == ("evaluated", score)
    assert result["resolved"] is (score == 1)


@pytest.mark.parametrize("text", ["", "1", '{"score": 2}', '{"score": true}', '{"score": NaN}'])
def test_a_malformed_score_is_unscored(repo, text):
    result = grade(repo, f"echo '{text}' > score.json")
    assert (result["status"], result["native_score"]) == ("invalid_score", None)
    assert "score.json" in result["error"]


def test_faults_are_unscored_and_not_failures(repo):
    def broken(workspace, spec):
        raise SandboxError("no room")

    results = {
        "no_eval_command": grade(repo, None),
        "no_workspace": grade(repo / "absent", "true"),
        "eval_timeout": grade(repo, "sleep 30", eval_timeout_sec=0.1),
        "eval_spawn_failed": grade(repo, "true", factory=broken),
    }
    for status, result in results.items():
        assert (result["status"], result["native_score"]) == (status, None)


def test_the_answer_is_a_file_outside_the_repo(repo):
    answer = "it's $(echo 42)"
    assert grade(repo, 'ls -A; cat "$KSI_ANSWER_FILE"', answer=answer)["feedback"] == answer


def test_feedback_is_bounded_and_can_be_turned_off(repo):
    feedback = grade(repo, "seq 100000; echo why >&2")["feedback"]
    assert feedback.startswith("1\n2\n") and feedback.endswith("why") and len(feedback) <= 4000
    assert "feedback" not in grade(repo, "echo secret", eval_feedback="none")
    hidden = {"eval_hidden_files": {"test": ""}}
    assert "feedback" not in grade(repo, "echo secret", **hidden)
    assert grade(repo, "echo shown", eval_feedback="output", **hidden)["feedback"] == "shown"


def test_a_direct_call_grades_a_copy_in_the_default_sandbox(repo):
    try:
        sandbox_factory(GenerationConfig()).check(SandboxSpec())
    except SandboxUnavailable as error:
        pytest.skip(str(error))
    (repo / "kept").write_text("x")
    assert grade(repo, "rm kept", factory=None)["native_score"] == 1.0
    assert sorted(path.name for path in repo.parent.rglob("*")) == ["kept", "repo"]


def test_a_bad_time_limit_is_found_before_the_run():
    task = TaskSpec("t", metadata={"eval_command": "true", "eval_timeout_sec": "soon"})
    with pytest.raises(InputError, match="eval_timeout_sec"):
        CommandEvaluator().check_task(task, TaskEnvironment(task, None), LOCAL)


SOLUTION = """
def clamp(value, low, high):
    if low > high:
        raise ValueError("[E:clamp] low is above high")
    return max(low, min(value, high))
"""


def test_the_example_tasks_teach_their_house_rule_only_through_feedback(repo):
    path = Path(__file__).parents[2] / "examples/tasks.jsonl"
    task = load_tasks_for_source(task_source="custom", tasks_path=path)[0]
    assert "[E:" not in task.prompt + str(task.metadata["files"])
    (repo / "bounds.py").write_text(SOLUTION.replace("[E:clamp] ", ""))
    failed = grade(repo, task.metadata["eval_command"], **task.metadata)
    assert failed["native_score"] == 0 and "[E:function_name]" in failed["feedback"]
    (repo / "bounds.py").write_text(SOLUTION)
    assert grade(repo, task.metadata["eval_command"], **task.metadata)["native_score"] == 1
