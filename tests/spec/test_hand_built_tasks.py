"""Tasks that a program builds itself, and tags with the name of a built-in source."""

import pytest
from support.loop_rig import STORE, Evaluator, Runtime, run_loop

import ksi
from ksi.cli import main
from ksi.testing import ScriptedModel

FAULTS = {
    "arc": {"status": "missing_reference"},
    "polyglot": {"status": "timeout"},
    "swebench_pro": {"swebench_status": "harness_timeout"},
    "terminal_bench_2": {"status": "verifier_did_not_produce_reward"},
}
pytestmark = [pytest.mark.with_benchmarks, pytest.mark.parametrize("source", FAULTS)]


def tagged(source, *names):
    return [
        ksi.TaskSpec(name, prompt="Say it.", metadata={"task_source": source}) for name in names
    ]


def test_they_run_with_the_programs_own_parts_and_the_sources_scoring(source, caplog):
    results = {"a": {"pass": True}, "b": {"resolved": False}, "c": {"pass": 0, **FAULTS[source]}}
    evaluator, runtime = Evaluator(lambda task, output: results[task.id]), Runtime()

    traces = run_loop(tagged(source, *results), runtime=runtime, evaluator=evaluator)

    assert {trace.task_id: trace.native_score for trace in traces} == {"a": 1, "b": 0, "c": None}
    assert runtime.memory(2, "b")
    assert main(["report", "--knowledge-db-path", STORE]) == 0
    assert "cannot draw" not in caplog.text


def test_the_built_in_agent_refuses_them_before_any_call(source):
    model = ScriptedModel()
    with pytest.raises(ksi.KsiError, match="task 'a'"):
        run_loop(tagged(source, "a"), runtime="sandbox", llm=model, sandbox="local")
    assert not model.prompts
