"""The documented command line: flags, defaults, exit codes, the result file and profiles."""

import dataclasses
import json
from pathlib import Path

import pytest
from support.loop_rig import Evaluator, Runtime, failed
from support.model_server import KEY, ModelServer
from support.plugin_rig import bare_flags, register_bare_parts, run_bare, write
from support.served_loop import results, with_citing_forums

import ksi
from ksi.cli import main
from ksi.cli.parser import Parser, add_settings
from ksi.orchestrator.options import config_with
from ksi.providers import ProviderConfigError, load_provider_profile

DEFAULTS = {
    "task_source": "custom",
    "runtime": "sandbox",
    "improvement_strategy": "knowledge",
    "sandbox": "auto",
    "executor": "threads",
    "generations": 10,
    "max_concurrent_tasks": 25,
    "max_concurrent_forum_tasks": 0,
    "max_task_retries": 3,
    "runtime_timeout_sec": 1800,
    "drop_solved": True,
    "solved_threshold": 1.0,
    "llm_temperature": 0.0,
    "seed": 0,
    "per_task_forum_rounds": 1,
    "cross_task_forum_rounds": 2,
    "forum_timeout_sec": 900,
    "cross_task_forum_timeout_sec": 900,
    "distill_enabled": True,
    "cross_task_distill_target_conditioning": True,
    "abort_on_distill_stall": 0,
    "no_memory": False,
    "memory_seed_raw_attempts": False,
    "require_vector": False,
    "experiment_name": "ksi",
    "resume": False,
    "log_level": "INFO",
    "arc_max_trials": 2,
    "polyglot_test_feedback_tries": 2,
    "polyglot_test_feedback_max_lines": 50,
    "polyglot_timeout_sec": 180,
    "swebench_timeout_sec": 3600,
    "swebench_pro_dockerhub_username": "jefzda",
    "swebench_pro_block_network": False,
    "swebench_pro_seed_tests": False,
    "strict_swebench_dataset_integrity": False,
}
UNSET = """tasks_path task_ids task_ids_file task_map_path max_tasks holdout_task_ids evaluator
holdout_task_ids_file provider_profile model base_url distill_per_task_model
distill_cross_task_model seed_bundle_path seed_per_task_bundles_path output_json evals_path
polyglot_docker_image swebench_pro_raw_sample_path swebench_pro_repo_root
swebench_pro_docker_platform"""
IGNORED_WITH_VALUE = """--container-command --session-scope --wipe-workspace-per-task
--runtime-db-path --native-memory-max-chars --native-memory-max-files --swebench-repos-dir
--native-memory-max-chars-per-file --forum-early-exit-poll-sec --forum-early-exit-quorum-pct
--forum-early-exit-quorum-grace-sec --swebench-harness-grace-sec"""
IGNORED_BOOL = """--cross-task-shared-container --forum-early-exit --phase1-reflection-enabled
--cross-task-distill-per-target-selection"""
IGNORED_BARE = "--no-runtime-db --disable-memory-mcp --swebench-pro-use-local-docker"


def parse(*flags):
    parser = Parser(prog="ksi", description="")
    add_settings(parser)
    return vars(parser.parse_args(flags))


def attempted(result):
    return [(trace["generation"], trace["task_id"]) for trace in result["traces"]]


class TestFlags:
    @pytest.mark.with_benchmarks
    def test_defaults(self):
        args = vars(config_with({}).to_args())
        assert {name: args.get(name) for name in DEFAULTS} == DEFAULTS
        assert [name for name in UNSET.split() if args[name]] == []

    def test_run_is_the_default_command(self):
        assert main(["run", *bare_flags()]) == 0
        assert results()["traces"] == run_bare()["traces"]

    @pytest.mark.parametrize("name", ["distill_enabled", "cross_task_distill_target_conditioning"])
    def test_a_bool_takes_an_optional_word_in_any_case(self, name):
        flag = "--" + name.replace("_", "-")
        words = ["1", "TRUE", "Yes", "on", "0", "False", "NO", "off"]
        assert [parse(flag, word)[name] for word in words] == [True] * 4 + [False] * 4
        assert parse(flag, "--seed", "1") == {name: True, "seed": 1}
        assert main([flag, "perhaps"]) == 2

    @pytest.mark.parametrize(
        "name", ["drop-solved", "swebench-pro-block-network", "swebench-pro-seed-tests"]
    )
    @pytest.mark.with_benchmarks
    def test_a_switch_has_a_negation(self, name):
        assert [*parse(f"--{name}").values(), *parse(f"--no-{name}").values()] == [True, False]

    def test_a_negative_time_limit_is_a_value(self):
        assert parse("--runtime-timeout-sec", "-1") == {"runtime_timeout_sec": -1}

    def test_ignored_flags_are_accepted_noted_once_and_hidden(self, capsys):
        flags = [word for flag in IGNORED_WITH_VALUE.split() for word in (flag, "1")]
        flags += [word for flag in IGNORED_BOOL.split() for word in (flag, "off")]
        traces = run_bare(*flags, *IGNORED_BARE.split())["traces"]
        notices = capsys.readouterr().err
        assert traces == run_bare()["traces"]
        main(["--help-all"])
        shown = capsys.readouterr().out
        for flag in f"{IGNORED_WITH_VALUE} {IGNORED_BOOL} {IGNORED_BARE}".split():
            assert notices.count(f"{flag} has no effect") == 1
            assert flag not in shown

    def test_selectors_apply_in_order_and_a_map_leaves_its_provenance(self):
        chosen = {"tasks": [{"task_id": "c"}, {"task_id": "a"}], "origin": "a paper"}
        flags = ["--task-map-path", write("map.json", json.dumps(chosen)), "--max-tasks", "1"]
        result = run_bare(*flags, tasks="abc")
        assert attempted(result) == [(1, "c")]
        assert "a paper" in json.dumps(result["task_map"])

    def test_generations_are_a_total_and_a_numbered_name_resumes(self):
        run_bare()
        assert run_bare()["args"]["experiment_name"] == "ksi_2"
        result = run_bare("--resume", "--experiment-name", "ksi_2", "--generations", "2")
        assert attempted(result) == [(1, "a"), (2, "a")]
        assert Path("runtime_state/knowledge/ksi_2/ksi_2_knowledge.sqlite").is_file()

    def test_a_solved_task_that_is_not_dropped_is_carried_forward(self):
        runtime = register_bare_parts(evaluator=Evaluator(lambda t, o: {"native_score": 0.5}))
        result = run_bare("--no-drop-solved", "--solved-threshold", "0.5", "--generations", "2")
        assert result["traces"][1]["runtime_meta"]["carry_forward"]
        assert list(runtime.seeds) == [(1, "a")]


class TestExitCodes:
    @pytest.mark.parametrize(
        "flags",
        [["--nonsense"], ["--task-ids", "z"], ["--task-ids", "a,a"], ["--tasks-path", "gone"]],
    )
    def test_usage_and_bad_input_give_2(self, flags):
        assert main([*bare_flags(), *flags]) == 2

    def test_the_tasks_path_is_required(self, capsys):
        assert main(["--generations", "1"]) == 2
        assert "--tasks-path" in capsys.readouterr().err

    def test_low_scores_give_0_and_nothing_but_faults_gives_1(self):
        assert main(bare_flags()) == 0
        register_bare_parts(Runtime(lambda *_: 1 / 0))
        assert main(bare_flags()) == 1


class TestResultFile:
    def test_keys(self):
        register_bare_parts(evaluator=Evaluator(lambda task, o: {"resolved": task.id == "b"}))
        result = run_bare("--holdout-task-ids", "b,c", tasks="abc")
        keys = """args num_tasks num_traces traces run_complete resolved_model scoring_mode
        code_commit token_usage_total token_usage_breakdown holdout_solve_rate_by_generation
        knowledge_phase_health task_map cost_usd"""
        assert set(keys.split()) <= result.keys()
        assert {"total", "by_agent", "by_generation"} <= result["token_usage_breakdown"].keys()
        fields = {each.name for each in dataclasses.fields(ksi.TaskTrace)}
        assert result["traces"][0].keys() == fields | {"retry_attempts"}
        rates = result["holdout_solve_rate_by_generation"]
        assert rates == {"1": {"solved": 1, "total": 2, "rate": 0.5}}

    def test_it_is_written_after_each_generation(self):
        seen = []

        def look(task, output):
            seen.append((results()["num_traces"], results()["run_complete"]))
            return failed()

        register_bare_parts(evaluator=Evaluator(look))
        assert run_bare("--generations", "2")["run_complete"]
        assert seen == [(0, False), (1, False)]


class TestProviderProfile:
    LINES = "MODEL_PROVIDER=openai\nMODEL=m\nMODEL_AUTH_MODE=api\nOPENAI_API_KEY=sk-0123456789\n"

    def test_it_loads_as_a_dict_and_beats_the_environment(self, monkeypatch):
        path = write("profile.env", self.LINES + "REASONING_EFFORT=low\n")
        assert load_provider_profile(path)["REASONING_EFFORT"] == "low"
        monkeypatch.setenv("MODEL", "other")
        monkeypatch.setenv("REASONING_EFFORT", "high")
        profile = load_provider_profile(Path(path))
        assert (profile["MODEL"], profile["REASONING_EFFORT"]) == ("m", "low")

    def test_a_subscription_is_refused(self):
        with pytest.raises(ProviderConfigError, match="MODEL_AUTH_MODE=api"):
            load_provider_profile(write("p.env", self.LINES.replace("=api", "=subscription")))

    def test_it_drives_a_run_and_its_key_is_written_nowhere(self):
        register_bare_parts(Runtime(lambda *_: f"my key is {KEY}"))
        with ModelServer(with_citing_forums(lambda asked: "")) as server:
            lines = "".join(f"{k}={v}\n" for k, v in server.environment("anthropic").items())
            profile = write("profile.env", lines)
            result = run_bare("--provider-profile", profile, "--improvement-strategy", "knowledge")
        assert result["token_usage_total"] == server.total_billed.total > 0
        written = [Path("results.json"), *Path("runtime_state").rglob("*.sqlite*")]
        assert not any(KEY.encode() in path.read_bytes() for path in written)
