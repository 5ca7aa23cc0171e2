"""The guide to evaluators and runtimes, section by section."""

import inspect
import json
import typing

import pytest
from support.loop_rig import Evaluator, Runtime, failed, run_loop, tasks_named
from support.plugin_rig import register_bare_parts, run_bare, write

import ksi
from ksi import cli, protocols
from ksi.eval.registry import EvaluatorSpec, get_evaluator_spec, register_evaluator
from ksi.memory import parity
from ksi.orchestrator.options import config_with
from ksi.orchestrator.scoring import score_from_eval_results
from ksi.runtime.container_host import KsiContainerExecutor
from ksi.runtime.registry import RuntimeSpec, get_runtime_spec, register_runtime
from ksi.tasks.registry import get_spec
from ksi.testing import ScriptedModel


def all_that_models_read(tasks, verdict):
    runtime, model = Runtime(), ScriptedModel()
    traces = run_loop(tasks, runtime=runtime, evaluator=Evaluator(verdict), llm=model)
    return traces, json.dumps([*runtime.seeds.values(), *(each.text for each in model.prompts)])


def tasks_of(spec, *names):
    ksi.register_task_source(spec)
    return [
        ksi.TaskSpec(n, prompt=f"problem {n}", metadata={"task_source": spec.name}) for n in names
    ]


class TestOpening:
    def test_evaluators_runtimes_and_sources_share_one_kind_of_registry(self):
        functions = (register_evaluator, register_runtime, ksi.register_task_source)
        assert len({function.__func__ for function in functions}) == 1


class TestEvaluator:
    def test_sample_the_protocol_takes_the_task_and_the_output_by_keyword(self):
        _, task, output, rest = inspect.signature(protocols.Evaluator.evaluate).parameters.values()
        assert (task.name, output.name) == ("task", "model_output")
        assert (task.kind, output.kind, rest.kind) == (*[task.KEYWORD_ONLY] * 2, task.VAR_KEYWORD)
        assert isinstance(Evaluator(), protocols.Evaluator)

    def test_a_result_is_a_typed_dict_so_a_plain_dict_will_do(self):
        assert ksi.EvalResult is ksi.models.EvalResult
        assert typing.is_typeddict(ksi.EvalResult)
        result = {"resolved": True, "a key of my own": [1]}
        (trace,) = run_loop(tasks_named("a"), evaluator=Evaluator(lambda task, output: result))
        assert (trace.native_score, trace.eval_result) == (1.0, result)

    def test_sample_one_registration_makes_it_selectable(self):
        def build(args):
            return Evaluator(lambda t, o: {"native_score": getattr(args, "my_threshold", 0.5)})

        register_evaluator(EvaluatorSpec(name="my_eval", factory=build, description="mine"))
        result = run_bare("--evaluator", "my_eval")
        assert (result["scoring_mode"], result["traces"][0]["native_score"]) == ("my_eval", 0.5)

    def test_the_built_ins_are_in_the_same_registry(self):
        assert isinstance(get_evaluator_spec("none").factory(None), ksi.eval.NoopEvaluator)

    def test_the_choices_and_the_supported_tuple_follow_the_registry(self, capsys):
        before = ksi.eval.SUPPORTED_EVALUATORS
        register_evaluator(EvaluatorSpec("my_eval", print))
        assert (*before, "my_eval") == ksi.eval.SUPPORTED_EVALUATORS
        assert cli.main(["--evaluator", "other"]) == 2
        assert "my_eval" in capsys.readouterr().err

    @pytest.mark.with_benchmarks
    def test_the_factory_can_read_any_flag(self):
        seen = []
        register_evaluator(EvaluatorSpec("spy", lambda args: seen.append(args) or Evaluator()))
        run_bare("--evaluator", "spy", "--polyglot-timeout-sec", "9")
        (args,) = seen
        assert (args.polyglot_timeout_sec, args.generations) == (9, 1)
        assert (args.evaluator, args.log_level) == ("spy", "INFO")

    @pytest.mark.parametrize("key", [*parity.HIDDEN_TEST_RUNNER_TAIL_KEYS, "my_stdout_tail"])
    def test_hidden_runner_output_is_stored_and_reaches_no_model(self, key):
        result = failed("It said: expected 4711 apples", **{key: "expected 4711 apples"})
        traces, read = all_that_models_read(tasks_named("a"), lambda task, output: result)
        assert traces[0].eval_result == result
        assert "It said" in read
        assert "4711 apples" not in read

    @pytest.mark.parametrize("key", [*parity.HIDDEN_ATTEMPT_META_KEYS, "added_by_a_plugin"])
    def test_hidden_verifier_fields_reach_no_model_and_more_can_be_added(self, key, monkeypatch):
        keys = (*parity.HIDDEN_ATTEMPT_META_KEYS, "added_by_a_plugin")
        monkeypatch.setattr(parity, "HIDDEN_ATTEMPT_META_KEYS", keys)
        spec = ksi.TaskSourceSpec("mine", attempt_meta_builder=lambda t: {key: "wants 4711 apples"})
        verdict = failed("It said: wants 4711 apples")
        _, read = all_that_models_read(tasks_of(spec, "a"), lambda task, output: verdict)
        assert "It said" in read
        assert "4711 apples" not in read


class TestUnscoredIsNotFailed:
    def test_the_scorer_of_a_source_gives_the_score_that_agents_hear_of(self):
        spec = ksi.TaskSourceSpec("mine", score_from_eval=lambda result, *, task: result["n"] / 8)
        runtime = Runtime()
        evaluator = Evaluator(lambda task, output: {"n": 3, "native_score": 1.0})
        traces = run_loop(tasks_of(spec, "a"), runtime=runtime, evaluator=evaluator)
        assert traces[0].native_score == runtime.seeds[2, "a"]["best_score"] == 0.375

    def test_none_is_final_and_keeps_an_attempt_out_of_best_scores_forums_and_lessons(self):
        def score(result, *, task):
            return None if task.id == "crashed" else score_from_eval_results(result)

        tasks = tasks_of(ksi.TaskSourceSpec("mine", score_from_eval=score), "crashed", "wrong")
        runtime, model = Runtime(), ScriptedModel()
        traces = run_loop(tasks, runtime=runtime, llm=model)

        assert {(t.task_id, t.native_score) for t in traces} == {("crashed", None), ("wrong", 0.0)}
        assert runtime.seeds[2, "crashed"].get("best_score") is None
        read = "".join(prompt.text for prompt in model.prompts)
        assert "answer to problem wrong" in read
        assert "answer to problem crashed" not in read

    def test_zero_is_a_verdict_that_the_loop_learns_from(self):
        runtime = Runtime()
        run_loop(tasks_named("a"), runtime=runtime)
        assert runtime.seeds[2, "id-a"]["best_score"] == 0.0
        assert runtime.seeds[2, "id-a"]["per_task_bundle"]["transferable_insights"]

    @pytest.mark.parametrize(
        ("source", "key", "faults"),
        [
            (
                "arc",
                "status",
                "no_runtime_submission missing_reference missing_reference_output "
                "invalid_reference_output",
            ),
            ("polyglot", "status", "timeout no_solution setup_failed"),
            (
                "swebench_pro",
                "swebench_status",
                "no_patch capture_failed harness_timeout harness_failed missing_report oom_killed",
            ),
            ("terminal_bench_2", "status", "verifier_did_not_produce_reward"),
        ],
    )
    @pytest.mark.with_benchmarks
    def test_each_benchmark_tells_its_faults_from_a_failure(self, source, key, faults):
        def score(status, value):
            result = {key: status, "native_score": value, "resolved": bool(value)}
            return get_spec(source).score_from_eval(result, task=ksi.TaskSpec("t"))

        assert {score(fault, 0.0) for fault in faults.split()} == {None}
        assert (score("ok", 0.0), score("ok", 1.0)) == (0.0, 1.0)

    def test_the_generic_scorer_cannot_tell_them_apart(self):
        assert score_from_eval_results({"status": "timeout", "resolved": False}) == 0.0


class TestRuntime:
    def test_sample_one_registration_is_all_that_a_runtime_needs(self):
        runtime = Runtime(lambda task, generation, memory: "from Python alone")
        assert isinstance(runtime, protocols.RuntimeExecutor)
        register_runtime(RuntimeSpec(name="my_runtime", factory=lambda args, env: runtime))
        (trace,) = run_bare("--runtime", "my_runtime")["traces"]
        assert trace["model_output"] == "from Python alone"

    def test_the_factory_gets_the_flags_and_the_provider_profile(self):
        seen = []
        register_runtime(RuntimeSpec("spy", lambda *given: seen.append(given) or Runtime()))
        profile = write("profile", "MODEL_PROVIDER=openai\nMODEL=m\nOPENAI_API_KEY=sk-0123456789\n")
        run_bare("--runtime", "spy", "--provider-profile", profile)
        ((args, provider_env),) = seen
        assert (args.runtime, provider_env["OPENAI_API_KEY"]) == ("spy", "sk-0123456789")

    @pytest.mark.parametrize(("delegates", "output"), [(True, "wrapped"), (False, "base")])
    def test_the_source_and_not_the_registry_decides_on_delegation(self, delegates, output):
        base = register_bare_parts(Runtime(lambda *_: "base"))
        wrapper = Runtime(lambda *_: "wrapped")
        spec = ksi.TaskSourceSpec(
            "mine",
            loader=lambda path: tasks_named("a"),
            delegates_runtime=delegates,
            wrap_runtime=lambda runtime, args: wrapper if runtime is base else None,
        )
        ksi.register_task_source(spec)
        assert run_bare("--task-source", "mine")["traces"][0]["model_output"] == output

    @pytest.mark.with_benchmarks
    def test_terminal_bench_is_such_a_source(self):
        assert get_spec("terminal_bench_2").delegates_runtime

    def test_the_container_runtime_is_an_executor_in_container_host(self):
        runtime = get_runtime_spec("container").factory(config_with({}).to_args(), {})
        assert type(runtime) is KsiContainerExecutor
        assert isinstance(runtime, protocols.RuntimeExecutor)
