"""A task's hooks and time limit hold under a plugin's runtime, and evaluators may call a model."""

import threading
from dataclasses import replace
from pathlib import Path

import pytest

import ksi
from ksi.agent.tool import SendBack
from ksi.errors import BudgetExhausted
from ksi.memory.store import Store
from ksi.runtime import RuntimeResult
from ksi.tasks.environment import TaskEnvironment
from ksi.testing import ScriptedModel
from ksi.tokens import TokenUsage


class Hooked(TaskEnvironment):
    __slots__ = ()

    def prepare(self, sandbox):
        sandbox.run("echo prepared >> log", timeout_sec=60)

    def on_submit(self, sandbox, answer, sandbox_factory):
        return SendBack("Try harder.", hidden=True) if answer == "first" else None

    def capture(self, sandbox):
        return {"log": sandbox.run("echo captured >> log; cat log", timeout_sec=60).stdout.split()}


class Reader:
    def evaluate(self, *, runtime_meta, environment, **unused):
        assert isinstance(environment, Hooked)
        return {"resolved": Path(runtime_meta["host_workspace_repo_dir"], "log").exists()}


def run(runtime, evaluator=None, **options):
    ksi.register_task_source(ksi.TaskSourceSpec("hooked", environment=Hooked), replace=True)
    task = ksi.TaskSpec("t", prompt="Go.", metadata={"task_source": "hooked"})
    config = ksi.GenerationConfig(
        1, no_memory=True, sandbox="local", knowledge_db_path="store", **options
    )
    llm = ScriptedModel(lambda prompt: "yes")
    (trace,) = ksi.run(config, [task], runtime=runtime, evaluator=evaluator or Reader(), llm=llm)
    return trace


def said(prompt):
    text = "second" if "Try harder." in prompt else "first"
    return RuntimeResult(text, [{"type": "message", "text": text}], token_usage=TokenUsage(5))


class OnTheHost:
    def run_task(self, *, workspace, prompt, **unused):
        with (workspace / "repo/log").open("a") as log:
            log.write("worked\n")
        return said(prompt)


class InTheSandbox:
    def run_task(self, *, workspace, prompt, sandbox_factory):
        with sandbox_factory(workspace) as sandbox:
            sandbox.run("echo worked >> log", timeout_sec=60)
        return said(prompt)


class WithItsOwnSpec:
    def run_task(self, *, workspace, prompt, environment, **given):
        spec = replace(environment.sandbox_spec(), env={"WORD": "worked"})
        with given["sandbox_factory"](workspace, spec) as sandbox:
            sandbox.run("echo $WORD >> log", timeout_sec=60)
        return said(prompt)


@pytest.mark.parametrize("runtime", [OnTheHost, InTheSandbox, WithItsOwnSpec])
def test_each_hook_runs_once_and_in_order(runtime):
    trace = run(runtime())
    assert trace.runtime_meta["log"] == ["prepared", "worked", "worked", "captured"]
    assert (trace.model_output, trace.token_usage.total, trace.native_score) == ("second", 10, 1.0)
    steps = [(step["text"], step.get("tainted")) for step in trace.tool_trace]
    assert steps == [("first", None), ("Try harder.", True), ("second", True)]


def test_a_runtime_that_ignores_the_time_limit_is_left_behind_and_graded():
    released = threading.Event()

    class Stuck:
        def run_task(self, **unused):
            released.wait()

    trace = run(Stuck(), runtime_timeout_sec=0.05)
    released.set()
    assert (trace.native_score, trace.runtime_meta["stop_reason"]) == (1.0, "timeout")


def test_a_runtimes_commands_end_at_the_time_limit():
    class Slow:
        def run_task(self, *, workspace, sandbox_factory):
            with sandbox_factory(workspace) as sandbox:
                commands = ("sleep 600", "echo late >> log")
                return str([sandbox.run(it, timeout_sec=900).timed_out for it in commands])

    trace = run(Slow(), runtime_timeout_sec=0.2)
    assert trace.model_output == "[True, True]"
    assert trace.runtime_meta["log"] == ["prepared", "captured"]


class Judge:
    def evaluate(self, *, model_output, llm):
        return {"resolved": llm.call("Is it right?", model_output).text == "yes"}


def test_an_evaluators_calls_are_billed_and_capped_and_the_attempt_is_not_repeated():
    with pytest.raises(BudgetExhausted):
        run(OnTheHost(), Judge(), max_tokens=10)
    assert run(OnTheHost(), Judge(), resume=True).native_score == 1.0
    with Store("store") as store:
        spends = store.find("ksi").ledger.by("phase")
    assert (spends["attempt"].usage.total, spends["grade"].calls) == (10, 1)
