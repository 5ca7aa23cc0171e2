import json
from pathlib import Path

import pytest
from support import long_run
from support.loop_rig import Evaluator, Runtime, failed, run_loop, stored, tasks_named
from support.model_server import Fail
from support.served_loop import results, write_tasks

from ksi.cli import main
from ksi.errors import Cancelled, StoreError
from ksi.memory.attempts import Attempts
from ksi.models import RuntimeResult
from ksi.testing import ScriptedModel
from ksi.tokens import TokenUsage

SHORT = ("--generations", "1", "--no-memory")


def stop(*arguments):
    raise Cancelled("stopped")


def test_r1_a_stored_attempt_is_graded_without_a_new_attempt():
    with pytest.raises(Cancelled):
        run_loop(tasks_named("a"), evaluator=Evaluator(stop), num_generations=1)
    runtime = Runtime()
    [trace] = run_loop(tasks_named("a"), runtime=runtime, num_generations=1, resume=True)
    assert (runtime.seeds, trace.model_output) == ({}, "my answer to problem a")
    assert trace.native_score == 0.0


def test_r1_a_reply_that_was_being_repaired_is_not_paid_for_again():
    first = ScriptedModel(lambda prompt: stop() if "not JSON" in prompt.user else "not JSON")
    with pytest.raises(Cancelled):
        run_loop(tasks_named("a"), llm=first)
    second = ScriptedModel()
    run_loop(tasks_named("a"), llm=second, resume=True)
    assert second.prompts[0] == first.prompts[1]
    assert first.prompts[0] not in second.prompts


class Reporting:
    """Reports its usage at the end, and records its steps if it is told to."""

    def __init__(self, journals=False):
        self.journals = journals

    def run_task(self, *, control, **others):
        if self.journals:
            control.record(0, "a step")
        return RuntimeResult("done", token_usage=TokenUsage(100, 10))


@pytest.mark.parametrize("journals", [False, True])
def test_a_runtimes_reported_usage_is_charged_in_one_commit_with_its_attempt(monkeypatch, journals):
    def disk_full(*arguments):
        raise StoreError("no room")

    settings = {"runtime": Reporting(journals), "num_generations": 1, "no_memory": True}
    with monkeypatch.context() as patch, pytest.raises(StoreError, match="no room"):
        patch.setattr(Attempts, "add", disk_full)
        run_loop(tasks_named("a"), **settings)
    run_loop(tasks_named("a"), **settings, resume=True)
    with stored() as experiment:
        assert experiment.ledger.total().usage == TokenUsage(100, 10)


def test_a_failing_clean_up_does_not_hide_the_first_error():
    runtime = Runtime(stop)
    runtime.close = lambda: 1 / 0
    with pytest.raises(Cancelled):
        run_loop(tasks_named("a"), runtime=runtime)


def test_a_carried_solution_is_stored_and_announced_once_across_a_resume():
    class Listener(list):
        on_task_trace = list.append

    heard = Listener()
    evaluator = Evaluator(lambda task, out: {"resolved": True} if task.id == "id-a" else failed())
    settings = {"evaluator": evaluator, "drop_solved": False, "persistence": [heard]}
    stopping = Runtime(lambda task, generation, memory: stop() if generation == 2 else "answer")
    with pytest.raises(Cancelled):
        run_loop(tasks_named("a", "b"), runtime=stopping, **settings)
    traces = run_loop(tasks_named("a", "b"), resume=True, **settings)
    for each in (heard, traces):
        assert [trace.generation for trace in each if trace.task_id == "id-a"] == [1, 2]


def test_r2_a_bare_resume_extends_a_run_and_its_results_cover_all_of_it(server):
    assert main([*long_run.flags(server), "--generations", "1", "--price", "1,1"]) == 0
    assert main(["--resume", "--generations", "2"]) == 0

    result, billed = results(), server.total_billed
    assert {trace["generation"] for trace in result["traces"]} == {1, 2}
    assert result["token_usage_breakdown"]["total"] == billed.to_dict()
    assert result["cost_usd"] == pytest.approx(billed.total / 1e6)
    assert len(set(map(long_run.receipt_of, server.requests))) == len(server.requests)


def test_r3_a_resume_says_what_changed_and_credits_no_old_score_to_it(server, capsys):
    main([*long_run.flags(server), *SHORT])
    before, asked = results(), len(server.requests)
    write_tasks([long_run.task("easy", "false"), *long_run.TASKS[1:]], "other.jsonl")
    changes = {
        "changed: easy": ["--tasks-path", "other.jsonl"],
        "removed: hard, harder": ["--max-tasks", "2"],
        "--evaluator was 'command', and is now 'none'": ["--evaluator", "none"],
        "--model was 'openai-compatible/tiny'": ["--model", "openai-compatible/other"],
    }
    for message, flags in changes.items():
        assert main(["--resume", "--generations", "2", *flags]) == 2
        assert message in capsys.readouterr().err
    assert (results(), len(server.requests)) == (before, asked)

    assert main(["--resume", "--max-steps", "7"]) == 0
    assert "--max-steps was 100, and is now 7" in capsys.readouterr().err
    assert results()["setting_changes"] == [
        {"generation": 1, "setting": "max_steps", "old": 100, "new": 7}
    ]


def test_r3_a_reasoning_effort_that_the_new_shell_lacks_is_reported(server, capsys, monkeypatch):
    monkeypatch.setenv("REASONING_EFFORT", "high")
    assert main([*long_run.flags(server), *SHORT, "--max-tasks", "1"]) == 0
    monkeypatch.delenv("REASONING_EFFORT")
    assert main(["--resume"]) == 0
    assert "the reasoning effort was 'high', and is now ''" in capsys.readouterr().err


def test_r3_a_start_that_came_to_nothing_resumes_with_the_bundle_now_given():
    def seeded_with(lesson):
        Path("bundle.json").write_text(json.dumps({"cross_task": {"pitfalls": [lesson]}}))
        return {"num_generations": 1, "seed_bundle_path": "bundle.json"}

    with pytest.raises(Cancelled):
        run_loop(tasks_named("a"), runtime=Runtime(stop), **seeded_with("an old problem"))
    runtime = Runtime()
    run_loop(tasks_named("a"), runtime=runtime, resume=True, **seeded_with("a new problem"))
    assert "a new problem" in runtime.memory(1, "id-a")
    assert "an old problem" not in runtime.memory(1, "id-a")


def test_resuming_an_unknown_name_suggests_the_right_one(server, capsys):
    main([*long_run.flags(server), *SHORT, "--max-tasks", "1", "--experiment-name", "trial"])
    assert main(["--resume", "--experiment-name", "trail"]) == 2
    assert "did you mean 'trial'" in capsys.readouterr().err


@pytest.mark.parametrize("store", [[], ["--knowledge-db-path", "shared.sqlite"]])
def test_a_start_that_paid_for_nothing_leaves_its_name_free(server, capsys, store):
    flags = [*long_run.flags(server), *SHORT, "--max-tasks", "1", *store]
    server.script = lambda asked: Fail(404, "no such model")
    assert main(flags) == 1
    server.script = long_run.script
    assert main(flags) == 0
    assert results()["args"]["experiment_name"] == "ksi"
    assert main([*flags, "--dry-run"]) == 0
    assert "Experiment:  ksi_2" in capsys.readouterr().out


@pytest.mark.parametrize("target", ["tasks.jsonl", "link.json", "ids.json", "store.sqlite"])
def test_the_results_never_overwrite_an_input_or_the_store(server, capsys, target):
    flags = [*long_run.flags(server), "--task-ids-file", "ids.json"]
    Path("ids.json").write_text(json.dumps(["easy"]))
    Path("link.json").symlink_to("tasks.jsonl")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert main([*flags, "--knowledge-db-path", "store.sqlite", "--output-json", target]) == 2
    assert "would overwrite" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
