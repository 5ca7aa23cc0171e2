"""A plugin's mistake is named, with what was expected, and costs no paid attempt."""

import sys

import pytest
from support.loop_rig import Evaluator, Runtime, run_loop, stored, tasks_named
from support.plugin_rig import register_bare_parts

import ksi
from ksi.cli import main
from ksi.errors import PluginError
from ksi.orchestrator.strategy import RetryStrategy, SeedSchedulePlan
from ksi.runtime import RuntimeResult


def only_trace(**parts):
    register_bare_parts(**parts)
    (trace,) = run_loop(tasks_named("a"), runtime="bare", evaluator="bare", num_generations=1)
    return trace


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (lambda *args: None, "returned None; expected an object with"),
        (lambda *args: Evaluator, "returned the class Evaluator; expected an instance"),
        (lambda *args: 1 / 0, "failed: ZeroDivisionError"),
    ],
)
@pytest.mark.parametrize("seam", ["evaluator", "runtime", "strategy"])
def test_a_bad_factory_stops_the_run_before_it_starts(seam, factory, message):
    getattr(ksi, f"register_{seam}")(getattr(ksi, f"{seam.title()}Spec")("mine", factory))
    with pytest.raises(PluginError, match=f"the factory of the {seam} 'mine' {message}"):
        run_loop(tasks_named("a"), **{seam: "mine"})


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (0.5, "returned float; expected a dict"),
        (None, "returned NoneType; expected a dict"),
        ({"native_score": float("nan")}, "nan; expected a finite number"),
        ({"native_score": float("inf")}, "inf; expected a finite number"),
        ({"native_score": "1.0", "resolved": True}, "'1.0'; expected a finite number"),
        ({"resolved": True, "details": {1, 2}}, "must be JSON: it holds a set"),
    ],
)
def test_a_bad_result_leaves_the_attempt_kept_and_unscored(result, message):
    trace = only_trace(evaluator=Evaluator(lambda task, output: result))
    assert "the evaluator 'bare' (Evaluator)" in trace.error
    assert message in trace.error
    with stored() as experiment:
        (kept,) = experiment.attempts.traces()
    assert (kept.native_score, kept.model_output) == (None, "my answer to problem a")


@pytest.mark.parametrize("result", [{"score": 1.0}, {"resolved": "yes"}])
def test_a_verdict_that_cannot_be_read_gets_a_warning(result, caplog):
    assert only_trace(evaluator=Evaluator(lambda task, output: result)).native_score is None
    assert "expected a number as native_score" in caplog.text


def test_numpy_values_are_no_mistake():
    numpy = pytest.importorskip("numpy")
    result = {"resolved": numpy.float32(1) == 1, "errors": numpy.zeros(1)}
    trace = only_trace(evaluator=Evaluator(lambda task, output: result))
    assert (trace.native_score, trace.eval_result) == (1.0, {"resolved": True, "errors": [0.0]})


@pytest.mark.parametrize(
    ("returned", "output", "message"),
    [
        ({"output": "x"}, "", "returned dict; expected str or RuntimeResult"),
        (RuntimeResult("paid", runtime_meta={"a": object()}), "paid", "runtime_meta must be JSON"),
        (RuntimeResult("paid", tool_trace=["ls"]), "paid", "a step is str; expected dict"),
        (RuntimeResult("paid", token_usage=7), "paid", "usage must be a TokenUsage, a response"),
    ],
)
def test_of_a_bad_attempt_what_is_sound_is_kept(returned, output, message):
    trace = only_trace(runtime=Runtime(lambda *_: returned))
    assert (trace.native_score, trace.model_output) == (None, output)
    assert "the runtime 'bare' (Runtime)" in trace.error
    assert message in trace.error


@pytest.mark.parametrize("scorer", [lambda r, *, task: "1", lambda r, *, task: r["absent"]])
def test_a_bad_scorer_is_named_by_its_source(scorer):
    ksi.register_task_source(ksi.TaskSourceSpec("mine", score_from_eval=scorer))
    (trace,) = run_loop([ksi.TaskSpec("a", metadata={"task_source": "mine"})], num_generations=1)
    assert trace.native_score is None
    assert "score_from_eval of the task source 'mine'" in trace.error


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        (lambda ctx: "seed", "expected a SeedSchedulePlan"),
        (lambda ctx: SeedSchedulePlan("go"), "seed, skip or stop"),
        (lambda ctx: ctx.step("key", object), "the step 'key' must be JSON"),
        (lambda ctx: ctx.knowledge.add_lesson("x", task_id="z"), "'z' is not a training task"),
        (lambda ctx: ctx.knowledge.add_lesson("x", colour="red"), "no field 'colour'"),
        (lambda ctx: ctx.phases.seed_next_generation(2), "called for generation 2 in 1"),
    ],
)
def test_a_bad_strategy_stops_the_run_with_its_attempts_stored(plan, message):
    class Mine(RetryStrategy):
        def plan_seed_next_generation(self, ctx, *, remaining_tasks):
            return plan(ctx)

    with pytest.raises(PluginError, match=f"the strategy Mine failed: .*{message}"):
        run_loop(tasks_named("a"), strategy=Mine())
    with stored() as experiment:
        assert [trace.native_score for trace in experiment.attempts.traces()] == [0.0]


@pytest.mark.parametrize(
    "make",
    [
        lambda: ksi.RuntimeSpec("mine", print),
        lambda: ksi.EvaluatorSpec(" ", print),
        lambda: ksi.EvaluatorSpec("mine", print, aliases="other"),
        lambda: ksi.EvaluatorSpec("mine", print, visible_keys="key"),
    ],
)
def test_a_malformed_spec_is_refused(make):
    before = ksi.eval.SUPPORTED_EVALUATORS
    with pytest.raises(ksi.KsiError, match=r"expected|needs"):
        ksi.register_evaluator(make())
    assert before == ksi.eval.SUPPORTED_EVALUATORS


def test_a_loader_that_exits_with_a_message_has_it_printed(capsys):
    ksi.register_task_source(ksi.TaskSourceSpec("mine", loader=lambda path: sys.exit("no data")))
    assert main(["--task-source", "mine", "--tasks-path", "x"]) == 1
    assert "ksi: no data" in capsys.readouterr().err
