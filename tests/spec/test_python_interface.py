"""The documented names: where they live, what they take and what they hold."""

import dataclasses
import inspect
from importlib.metadata import entry_points
from importlib.resources import files
from pathlib import Path
from pkgutil import resolve_name
from unittest import mock

import pytest
from support.loop_rig import Evaluator, Runtime, tasks_named

import ksi
import ksi.eval.command
import ksi.providers
from ksi import errors
from ksi.memory import parity
from ksi.orchestrator import strategy
from ksi.orchestrator.options import config_with
from ksi.orchestrator.scoring import score_from_eval_results
from ksi.runtime import RuntimeResult
from ksi.runtime.llm import build_llm_caller
from ksi.tasks import registry as sources
from ksi.testing import ScriptedModel
from ksi.tokens import LLMResponse, TokenUsage

EXPORTS = """run KsiError GenerationalOrchestrator GenerationConfig TaskSpec TaskTrace AgentState
Assignment Insight EvalResult ArcEvalResult register_task_source register_evaluator register_runtime
register_strategy TaskSourceSpec EvaluatorSpec RuntimeSpec StrategySpec build_evaluator
build_runtime"""


def test_the_package_exports_its_names_and_is_typed():
    assert set(EXPORTS.split()) <= set(ksi.__all__) & set(vars(ksi))
    assert (files("ksi") / "py.typed").is_file()


def test_both_commands_are_installed():
    scripts = entry_points(group="console_scripts")
    assert scripts["ksi"].load() is ksi.cli.main
    assert scripts["ksi-doctor"].load() is ksi.cli.doctor.main


@pytest.mark.with_benchmarks
def test_built_in_names_and_aliases():
    names = {"custom", "arc", "polyglot", "swebench_pro", "terminal_bench_2"}
    assert names <= set(ksi.tasks.SUPPORTED_TASK_SOURCES)
    aliases = ["arc1", "arc2", "arc_agi", "arc_agi_1", "arc_agi_2", "swebench"]
    assert [sources.get_spec(alias).name for alias in aliases] == ["arc"] * 5 + ["swebench_pro"]
    assert {sources.get_spec(name).default_evaluator for name in names} | {"none"} == {
        *("none", "command", "arc_session", "polyglot_harness", "swebench_pro", "terminal_bench_2")
    }
    assert set(ksi.runtime.registry.supported_runtimes()) >= {"container", "sandbox"}
    assert set(strategy.supported_strategies()) >= {"knowledge", "raw_attempts", "retry", "pooled"}
    assert strategy.get_strategy_spec("raw").factory is strategy.RawAttemptsStrategy
    assert issubclass(strategy.RawAttemptsStrategy, strategy.DefaultKnowledgeStrategy)


def test_task_sources_have_short_function_names_and_a_live_tuple():
    spec = ksi.register_task_source(ksi.TaskSourceSpec("mine"))
    assert sources.resolve_source("mine") is sources.get_spec("mine") is spec
    assert ksi.tasks.SUPPORTED_TASK_SOURCES[-1] == "mine"


@pytest.mark.parametrize("kind", [ksi.EvaluatorSpec, ksi.RuntimeSpec, ksi.StrategySpec])
def test_a_spec_takes_its_fields_by_position(kind):
    assert kind("n", print, ("a",), "d") == kind(
        name="n", factory=print, aliases=("a",), description="d"
    )
    assert (kind("n", print).aliases, kind("n", print).description) == ((), "")


def test_a_task_source_needs_only_a_name_and_accepts_flags_without_effect():
    assert ksi.TaskSourceSpec("n") == ksi.TaskSourceSpec("n", (), "none")
    flags = """prompt_kind supports_mcp_arc uses_repo_snapshots supports_classification
    needs_eval_records arc_task_reference approach_diagnosis"""
    given = dict.fromkeys(flags.split(), "anything")
    spec = ksi.register_task_source(ksi.TaskSourceSpec("n", **given))
    assert given.items() <= vars(spec).items()


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (ksi.TaskSpec("i"), {"id": "i", "repo": "", "prompt": "", "metadata": {}}),
        (
            ksi.TaskTrace(1, "a", "t"),
            {"generation": 1, "agent_id": "a", "task_id": "t", "model_output": None}
            | {"eval_result": {}, "native_score": None, "tool_trace": [], "runtime_meta": {}}
            | {"token_usage": TokenUsage(), "error": None, "repo": ""},
        ),
        (
            ksi.AgentState("a"),
            {"id": "a", "generation": 0, "alive": True, "workstream": ""}
            | {"workstream_description": "", "seed_package": {}}
            | {"tasks_completed": 0, "token_usage": 0},
        ),
        (ksi.Assignment(1, "a", "t"), {"generation": 1, "agent_id": "a", "task_id": "t"}),
        (
            ksi.Insight("i", "x", "a", 1, "w"),
            {"id": "i", "text": "x", "author_agent_id": "a", "generation": 1, "workstream": "w"}
            | {"source_task_id": None, "confidence": "medium", "evidence_refs": []},
        ),
        (LLMResponse("x", TokenUsage()), {"text": "x", "usage": TokenUsage(), "parsed": None}),
        (
            RuntimeResult("x"),
            {"output": "x", "tool_trace": [], "runtime_meta": {}, "token_usage": TokenUsage()},
        ),
        (strategy.SeedSchedulePlan("seed"), {"action": "seed", "next_tasks": (), "reason": ""}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_record_starts_with_these_fields_and_defaults(record, expected):
    assert dataclasses.is_dataclass(record)
    assert list(vars(record).items())[: len(expected)] == list(expected.items())


def test_token_usage_adds_up():
    assert (TokenUsage() + TokenUsage(1, 2, 3, 4) + TokenUsage(10)).to_dict() == {
        "input_tokens": 11,
        "output_tokens": 2,
        "cache_creation_input_tokens": 3,
        "cache_read_input_tokens": 4,
        "total_tokens": 20,
    }


def test_every_key_of_a_result_is_optional():
    keys = "status instance_id task_type resolved native_score error feedback metrics"
    assert ksi.EvalResult.__optional_keys__ == set(keys.split())
    assert not ksi.ArcEvalResult.__required_keys__


@pytest.mark.parametrize(
    ("result", "score"),
    [
        ({"native_score": 0.25, "resolved": True}, 0.25),
        ({"native_score": None, "resolved": False, "instance_report": {"resolved": True}}, 0.0),
        ({"resolved": "yes", "instance_report": {"resolved": True}, "pass": False}, 1.0),
        ({"instance_report": {}, "pass": True}, 1.0),
        ({"pass": False}, 0.0),
        ({"status": "ok"}, None),
    ],
)
def test_the_generic_score_is_the_first_match(result, score):
    assert score_from_eval_results(result) == score


def test_the_hidden_keys():
    assert set(parity.HIDDEN_TEST_RUNNER_TAIL_KEYS) == {
        f"{runner}_{stream}_tail"
        for runner in ("test", "swebench")
        for stream in ("stdout", "stderr")
    }
    meta = "verifier_stdout_tail verifier_stderr_tail verifier_clues failure_signature"
    assert set(parity.HIDDEN_ATTEMPT_META_KEYS) == set(meta.split())


def test_errors_keep_their_built_in_bases():
    for kind in (errors.AuthenticationFailure, errors.DistillationStalledError):
        assert {ksi.KsiError, RuntimeError} <= set(kind.__mro__)
    assert issubclass(ksi.providers.ProviderConfigError, errors.KsiError)


@pytest.mark.parametrize(
    "name",
    [
        "ksi.eval:NoopEvaluator",
        "ksi.eval.command:CommandEvaluator",
        "ksi.benchmarks:ArcSessionEvaluator",
        "ksi.benchmarks:PolyglotHarnessEvaluator",
        "ksi.benchmarks:SwebenchProEvaluator",
        "ksi.benchmarks:TerminalBench2Evaluator",
    ],
)
@pytest.mark.with_benchmarks
def test_an_evaluator_class_is_constructed_with_nothing(name):
    assert isinstance(resolve_name(name)(), ksi.protocols.Evaluator)


def test_the_container_executor_and_the_caller_take_their_keywords():
    env = {"MODEL_PROVIDER": "anthropic", "MODEL": "m", "ANTHROPIC_API_KEY": "sk-0123456789"}
    runtime = ksi.runtime.KsiContainerExecutor(
        command=["unused"], working_dir=".", timeout_sec=60, env=env, knowledge_db_path="k.sqlite"
    )
    assert isinstance(runtime, ksi.protocols.RuntimeExecutor)
    parameters = inspect.signature(build_llm_caller).parameters
    optional = ("max_tokens", "reasoning_effort", "api_key", "temperature", "seed")
    assert [parameters[name].default for name in optional] == [4096, None, None, None, None]
    assert ksi.eval.command.CommandEvaluator().default_timeout_sec == 300.0


def test_the_config_has_the_defaults_of_the_flags():
    config, args = ksi.GenerationConfig(3, 8), vars(config_with({}).to_args())
    assert (config.num_generations, config.num_agents, config.holdout_task_ids) == (3, 8, [])
    shared = vars(config).keys() & args.keys()
    assert {"drop_solved", "per_task_forum_rounds", "experiment_name"} <= shared
    assert {name: vars(config)[name] for name in shared} == {name: args[name] for name in shared}


def test_without_a_path_a_run_keeps_its_lessons_in_the_default_store():
    runtime, config = Runtime(), ksi.GenerationConfig(2)
    ksi.run(config, tasks_named("a"), runtime=runtime, evaluator=Evaluator(), llm=ScriptedModel())
    assert "See the evidence" in runtime.memory(2, "id-a")
    assert ksi.load_knowledge().lessons
    assert config == ksi.GenerationConfig(2)


def test_the_orchestrator_takes_a_strategy_and_a_working_dir(tmp_path):
    runtime = Runtime()
    orchestrator = ksi.GenerationalOrchestrator(
        config=ksi.GenerationConfig(2, 1, knowledge_db_path="k.sqlite"),
        runtime=runtime,
        evaluator=Evaluator(),
        llm=ScriptedModel(),
        persistence=None,
        working_dir=str(tmp_path / "elsewhere"),
    )
    orchestrator.set_improvement_strategy(strategy.RawAttemptsStrategy())
    assert [trace.generation for trace in orchestrator.run(tasks_named("a"))] == [1, 2]
    assert (runtime.memory(2, "id-a"), orchestrator.llm.prompts) == ("", [])
    assert (tmp_path / "elsewhere/k.sqlite").is_file()


def test_no_tasks_give_no_traces():
    assert ksi.run(ksi.GenerationConfig(1), [], runtime=Runtime(), evaluator=Evaluator()) == []


@pytest.mark.parametrize("kind", [mock.Mock, mock.MagicMock])
def test_a_program_may_hand_in_mocks_and_keep_objects_in_metadata(kind):
    runtime, evaluator, llm = kind(), kind(), kind()
    runtime.run_task.return_value = "an answer"
    evaluator.evaluate.return_value = {"resolved": True}
    llm.call.return_value = LLMResponse("{}", TokenUsage())
    task = ksi.TaskSpec("t", metadata={"check": len, "folder": Path()})
    (trace,) = ksi.run(
        ksi.GenerationConfig(1), [task], runtime=runtime, evaluator=evaluator, llm=llm
    )
    assert trace.native_score == 1.0
    assert evaluator.evaluate.call_args.kwargs["task"].metadata["check"] is len


def test_a_wrong_setting_is_named_as_the_program_typed_it():
    with pytest.raises(errors.InputError, match=r"^num_generations must be at least 1"):
        ksi.GenerationConfig(0)
