from itertools import pairwise
from pathlib import Path

import pytest
from support.agent_rig import Control, Script, attempt, bash, call, calls, outputs

from ksi.agent.tool import SendBack
from ksi.config.settings import GenerationConfig
from ksi.errors import (
    Cancelled,
    ContextOverflow,
    InputError,
    ModelError,
    SandboxError,
)
from ksi.llm.chat import CallTimeout, Reply
from ksi.models import TaskSpec
from ksi.runtime.agent_runtime import AgentRuntime
from ksi.sandbox.base import SandboxSpec
from ksi.tasks.environment import TaskEnvironment


class Hooked(TaskEnvironment):
    def prepare(self, sandbox):
        sandbox.write("state", b"prepared")

    def on_submit(self, sandbox, answer, sandbox_factory):
        return SendBack(f"{answer} fails", hidden=answer == "second") if answer != "done" else None

    def capture(self, sandbox):
        return {"state": sandbox.read("state", max_bytes=99).decode()}


def test_an_attempt_is_transcribed_and_each_request_extends_the_last():
    model = Script(bash("echo hi"), calls(call("search_memory", query="hi")), "done")
    memory = "Use {{ braces }} & <b>."
    result = attempt(model, seed={"memory_md": memory, "searchable": True})
    assert result.output == "done"
    assert result.runtime_meta == {"stop_reason": "finished", "steps": 3, "model": "test/script"}
    assert result.token_usage.total == 33
    assert result.tool_trace[0] == {
        "type": "tool_call",
        "tool_name": "bash",
        "tool_input": {"command": "echo hi"},
        "tool_output": "hi",
        "is_error": False,
    }
    assert result.tool_trace[1]["recalled"] and outputs(result)[1] == "a lesson on hi"
    assert result.tool_trace[2] == {"type": "message", "text": "done"}
    assert model.requests[0].turns[0].text.startswith(memory)
    assert "secret-id" not in repr(model.requests)
    for before, after in pairwise(model.requests):
        assert (after.system, after.tools) == (before.system, before.tools)
        assert after.turns[:-2] == before.turns


def test_everything_from_a_hidden_send_back_on_is_tainted():
    result = attempt(Script("first", "second", bash("true"), "done"), environment=Hooked)
    assert [(it["type"], it.get("tainted", False)) for it in result.tool_trace] == [
        ("message", False),
        ("send_back", False),
        ("message", False),
        ("send_back", True),
        ("tool_call", True),
        ("message", True),
    ]


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ([bash("true")] * 5, "max_steps"),
        ([Reply("No.", stop="refusal")], "refusal"),
        ([bash("true"), *[ContextOverflow("too long")] * 3], "context_overflow"),
        ([calls(call("nope")), "", Reply("bla", stop="length"), ""], "unusable_replies"),
    ],
)
def test_at_a_limit_the_attempt_ends_normally_and_is_captured(script, reason):
    result = attempt(Script(*script), environment=Hooked, control=Control(left=60), max_steps=5)
    assert result.runtime_meta["stop_reason"] == reason
    assert result.runtime_meta["state"] == "prepared"


def test_the_deadline_bounds_model_calls_and_commands():
    class RunsOut(Control):
        def seconds_left(self):
            return 0 if list(Path.cwd().glob("*/repo/started")) else 0.3

    slow = call("bash", command="touch started; sleep 30")
    model = Script(calls(slow, call("bash", command="echo late")))
    result = attempt(model, control=RunsOut())
    assert model.requests[0].timeout_sec == 0.3
    assert "stopped after" in outputs(result)[0] and "time is up" in outputs(result)[1]
    assert result.runtime_meta["stop_reason"] == "timeout"


@pytest.mark.parametrize("kind", [ModelError, SandboxError, Cancelled, CallTimeout])
def test_a_fault_is_raised_and_not_passed_off_as_an_attempt(kind):
    with pytest.raises(kind):
        attempt(Script(bash("true"), kind("fault")), control=Control(left=60))


def test_no_command_starts_after_the_run_stops():
    class Stops(Control):
        def wait(self, seconds):
            if self.entries:
                raise Cancelled("stop")

    with pytest.raises(Cancelled):
        attempt(Script(bash("touch ran")), control=Stops())
    assert not list(Path.cwd().glob("*/repo/ran"))


def test_a_cut_off_reply_is_neither_run_nor_final():
    cut_call = calls(call("bash", command="touch half"), stop="length")
    result = attempt(Script(cut_call, Reply("The ans", stop="length"), bash("ls"), "done"))
    assert "cut off" in outputs(result)[0] and outputs(result)[1] == "(no output)"
    assert result.output == "done"


def test_old_output_is_dropped_in_big_steps_before_the_window_fills():
    model = Script(*[bash("seq 300")] * 30, "done", context_tokens=8192)
    attempt(model)
    trims = sum(after.turns[:-2] != before.turns for before, after in pairwise(model.requests))
    assert 1 <= trims <= 4
    for request in model.requests[1:]:
        shown = [result.content for turn in request.turns[::2] for result in turn.results]
        assert shown[-1].endswith("300")
        assert len("".join(shown)) / 3 + request.max_output_tokens < model.context_tokens


def test_an_overflowing_request_is_never_sent_again_unchanged():
    model = Script(bash("seq 3000"), bash("seq 3000"), *[ContextOverflow("too long")] * 9)
    assert attempt(model).runtime_meta["stop_reason"] == "context_overflow"
    sizes = [len(repr(request.turns)) for request in model.requests[2:]]
    assert len(sizes) > 2 and all(after < before for before, after in pairwise(sizes))


def interrupted(*script, **settings):
    control = Control()
    with pytest.raises(Cancelled):
        attempt(Script(*script, Cancelled("stop")), control=control, **settings)
    return control


def test_a_resumed_attempt_runs_its_commands_again_without_paying_again():
    first = calls(call("bash", command="echo one > log"), opaque=[{"signature": "x"}])
    control = interrupted(first, bash("echo two >> log"))
    model = Script(bash("cat log"), "done")
    result = attempt(model, control=control)
    assert outputs(result)[-1] == "one\ntwo"
    assert model.requests[0].turns[1].opaque == [{"signature": "x"}]
    assert (len(model.requests), result.token_usage.total) == (2, 44)


def test_replay_ends_where_a_command_turns_out_differently():
    control = interrupted(bash("test -e state"), bash("echo stale"), bash("echo staler"))
    result = attempt(Script(bash("echo fresh"), "done"), control=control, environment=Hooked)
    assert outputs(result)[1:] == ["fresh"]
    assert len(control.entries) == 3


def test_an_attempt_with_a_network_is_not_replayed():
    class Online(TaskEnvironment):
        def sandbox_spec(self):
            return SandboxSpec(network=True)

    control = interrupted(bash("echo once"), environment=Online)
    assert outputs(attempt(Script("done"), control=control, environment=Online)) == []


def test_an_answer_only_task_has_no_tools_and_no_sandbox():
    task = TaskSpec("q", prompt="6 * 7?", metadata={"answer_only": True})
    model = Script(Reply("42, because", stop="length"))
    result = attempt(model, task=task, environment=Hooked)
    assert (result.output, result.runtime_meta["stop_reason"]) == (
        "42, because",
        "max_output_tokens",
    )
    assert "state" not in result.runtime_meta
    assert not model.requests[0].tools and model.requests[0].turns[0].text == "6 * 7?"


def test_a_call_from_outside_the_engine_says_what_to_do():
    runtime = AgentRuntime(GenerationConfig().to_args(), {}, model=Script())
    with pytest.raises(InputError, match="which the engine supplies"):
        runtime.run_task(task=TaskSpec("t"), agent_seed_package={})
