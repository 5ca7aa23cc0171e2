"""The extension guide, section by section."""

import builtins
import dataclasses
import importlib
import pkgutil
import re
import subprocess
import sys
from argparse import Namespace
from collections import namedtuple

import pytest
from support.loop_rig import Evaluator, Runtime, run_loop, tasks_named
from support.plugin_rig import ROOT, register_bare_parts, run_bare, source_files

import ksi
from ksi import errors
from ksi.cli import main
from ksi.eval.registry import EvaluatorSpec, register_evaluator
from ksi.orchestrator.persistence import CompositePersistence
from ksi.orchestrator.strategy import RetryStrategy, get_strategy_spec
from ksi.testing import ScriptedModel

Seam = namedtuple("Seam", "module spec_type register resolve get supported spec")
SEAMS = {
    "task_source": ("ksi.tasks.registry", "TaskSourceSpec", "task_sources", {}),
    "evaluator": ("ksi.eval.registry", "EvaluatorSpec", "evaluators", {"factory": print}),
    "runtime": ("ksi.runtime.registry", "RuntimeSpec", "runtimes", {"factory": print}),
    "strategy": ("ksi.orchestrator.strategy", "StrategySpec", "strategies", {"factory": print}),
}


@pytest.fixture(params=SEAMS)
def word(request):
    return request.param


@pytest.fixture
def seam(word):
    path, spec_name, plural, required = SEAMS[word]
    module = importlib.import_module(path)
    spec_type = getattr(module, spec_name)
    functions = (f"register_{word}", f"resolve_{word}", f"get_{word}_spec", f"supported_{plural}")
    return Seam(
        module,
        spec_type,
        *(getattr(module, name) for name in functions),
        spec=lambda name, *aliases: spec_type(name=name, aliases=aliases, **required),
    )


class Threshold:
    def __init__(self, threshold):
        self.threshold = threshold

    def evaluate(self, *, task, model_output, **kwargs):
        return {"native_score": self.threshold}


class TestOpening:
    def test_all_five_seams_join_one_run_from_outside_the_engine(self):
        heard = []

        class Strategy(RetryStrategy):
            def distill(self, ctx):
                ctx.knowledge.add_lesson("a lesson of the strategy")

        class Observer:
            def on_task_trace(self, trace):
                heard.append(trace.generation)

        runtime = register_bare_parts()
        ksi.register_strategy(ksi.StrategySpec("mine", Strategy))
        ksi.register_task_source(
            ksi.TaskSourceSpec("mine", default_evaluator="bare", loader=lambda p: tasks_named("a"))
        )
        tasks = ksi.tasks.loaders.load_tasks_for_source(task_source="mine", tasks_path=".")
        config = ksi.GenerationConfig(2, runtime="bare", improvement_strategy="mine")

        traces = ksi.run(config, tasks, persistence=Observer())

        assert [trace.native_score for trace in traces] == [0.0, 0.0]
        assert "a lesson of the strategy" in runtime.memory(2, "id-a")
        assert heard == [1, 2]


class TestTableOfSeams:
    @pytest.mark.parametrize(
        "name",
        [
            "ksi.protocols:Evaluator",
            "ksi.protocols:RuntimeExecutor",
            "ksi.protocols:PersistenceObserver",
            "ksi.orchestrator.strategy:ImprovementStrategy",
        ],
    )
    def test_each_protocol_is_in_the_file_named(self, name):
        protocol = pkgutil.resolve_name(name)
        assert protocol._is_protocol
        assert protocol.__module__ == name.partition(":")[0]

    def test_each_registry_is_in_the_file_named(self, seam):
        path = ROOT / "src" / (seam.module.__name__.replace(".", "/") + ".py")
        assert path.is_file()
        assert seam.spec_type.__module__ == seam.module.__name__

    def test_observers_are_handed_to_a_run_and_a_composite_reaches_them_all(self):
        class Counter:
            traces = 0

            def on_task_trace(self, trace):
                self.traces += 1

        counters = [Counter(), Counter()]
        run_loop(tasks_named("a"), persistence=CompositePersistence(counters))
        assert [each.traces for each in counters] == [2, 2]

    @pytest.mark.parametrize(
        "page",
        [
            "docs/extending.md",
            "docs/adding_a_benchmark.md",
            "docs/adding_an_evaluator.md",
            "docs/improvement_strategies.md",
            "docs/architecture.md",
            "docs/programmatic_api.md",
        ],
    )
    def test_each_linked_guide_shows_code(self, page):
        assert "```" in (ROOT / page).read_text(encoding="utf-8")


class TestPattern:
    def test_registering_adds_the_name_and_the_aliases(self, seam):
        spec = seam.spec("mine", "m")
        assert seam.register(spec) is spec
        assert seam.resolve("mine") is seam.resolve("m") is spec

    @pytest.mark.parametrize(
        "names", [("mine", "new"), ("M", "new"), ("new", " MINE "), ("new", "m")]
    )
    def test_a_taken_name_or_alias_is_refused_and_nothing_changes(self, seam, names):
        seam.register(seam.spec("mine", "m"))
        before = seam.supported(include_aliases=True)
        with pytest.raises(ValueError, match="replace=True") as caught:
            seam.register(seam.spec(*names))
        assert isinstance(caught.value, ksi.KsiError)
        assert before == seam.supported(include_aliases=True)

    def test_replacing_takes_the_name_over_and_leaves_no_stale_alias(self, seam):
        seam.register(seam.spec("mine", "old", "kept"))
        new = seam.register(seam.spec("Mine", "kept"), replace=True)
        assert [seam.resolve(name) for name in ("mine", "kept", "old")] == [new, new, None]
        assert "old" not in seam.supported(include_aliases=True)

    def test_taking_over_an_alias_leaves_its_former_owner_in_place(self, seam):
        first = seam.register(seam.spec("first", "shared"))
        second = seam.register(seam.spec("second", "shared"), replace=True)
        assert (seam.resolve("first"), seam.resolve("shared")) == (first, second)
        assert seam.supported(include_aliases=True)[-3:] == ("first", "second", "shared")

    def test_resolving_ignores_case_and_spaces_and_may_give_none(self, seam):
        spec = seam.register(seam.spec("mine", "Also"))
        assert seam.resolve(" MINE\n") is seam.resolve("also ") is seam.get("\tMine") is spec
        assert [seam.resolve(name) for name in ("other", "", None)] == [None] * 3

    def test_getting_an_unknown_name_lists_the_known_ones(self, seam):
        with pytest.raises(ValueError, match="'other'") as caught:
            seam.get("other")
        assert isinstance(caught.value, ksi.KsiError)
        assert all(name in str(caught.value) for name in seam.supported())

    def test_the_supported_names_are_a_tuple_with_aliases_on_request(self, seam):
        names, with_aliases = seam.supported(), seam.supported(include_aliases=True)
        seam.register(seam.spec("mine", "m"))
        assert seam.supported() == (*names, "mine")
        assert seam.supported(include_aliases=True) == (*with_aliases, "mine", "m")

    def test_a_spec_is_a_frozen_dataclass(self, seam):
        spec = seam.spec("mine", "m")
        assert (spec.name, spec.aliases) == ("mine", ("m",))
        with pytest.raises(dataclasses.FrozenInstanceError):
            spec.name = "other"

    @pytest.mark.with_benchmarks
    def test_importing_a_package_fills_its_registry(self):
        code = "import ksi.eval, ksi.tasks as t; print(*ksi.eval.SUPPORTED_EVALUATORS, "
        code += "*t.SUPPORTED_TASK_SOURCES)"
        names = subprocess.check_output([sys.executable, "-c", code], text=True).split()
        assert {"command", "arc_session", "custom", "polyglot"} <= set(names)

    def test_sample_an_evaluator_whose_factory_reads_a_flag_that_may_not_exist(self):
        def build(args):
            return Threshold(getattr(args, "my_threshold", 0.5))

        register_evaluator(EvaluatorSpec(name="my_eval", factory=build, description="mine"))
        assert run_bare("--evaluator", "my_eval")["traces"][0]["native_score"] == 0.5

    def test_a_registered_name_is_offered_and_selectable_at_once(self, capsys):
        ksi.register_evaluator(EvaluatorSpec("new_e", lambda args: Evaluator()))
        ksi.register_runtime(ksi.RuntimeSpec("new_r", lambda args, env: Runtime(), ("r",)))
        ksi.register_strategy(ksi.StrategySpec("new_s", RetryStrategy))
        assert main(["--help-all"]) == 0
        assert {"new_e", "new_r", "new_s"} <= set(capsys.readouterr().out.split())

        flags = ["--evaluator", "NEW_E", "--runtime", "r", "--improvement-strategy", "new_s"]
        args = run_bare(*flags)["args"]
        chosen = [args[key] for key in ("evaluator", "runtime", "improvement_strategy")]
        assert chosen == ["new_e", "new_r", "new_s"]

    def test_the_top_level_has_each_register_function_and_spec(self, word, seam):
        assert getattr(ksi, f"register_{word}") is seam.register
        assert getattr(ksi, seam.spec_type.__name__) is seam.spec_type

    def test_the_dict_behind_a_registry_is_not_exported(self, seam):
        assert "REGISTRY" not in seam.module.__all__

    def test_every_error_type_is_a_ksi_error_and_a_built_in_one(self):
        kinds = [each for each in vars(errors).values() if isinstance(each, type)]
        assert all(issubclass(kind, ksi.KsiError) for kind in kinds)
        assert [k for k in kinds if not issubclass(k, RuntimeError | ValueError | OSError)] == [
            ksi.KsiError
        ]

    def test_no_module_raises_a_built_in_error_type(self):
        """Python's protocols need two, and these files raise some only for a caller to convert."""
        converted = (
            "sandbox/channel.py",
            "workspace/folders.py",
            "workspace/git.py",
            "experiments/calls.py",
            "text/json_values.py",
            "transcripts/messages.py",
            "transcripts/files.py",
            "llm/endpoint.py",
            "llm/proxy/server.py",
            "knowledge/reply_shapes.py",
            "llm/openai_compatible.py",
        )
        foreign = vars(builtins).keys() - {"AttributeError", "SystemExit"}
        raised = [
            (file, name)
            for file, text in source_files().items()
            for name in re.findall(r"^ +raise (\w+)", text, re.MULTILINE)
        ]
        assert len(raised) > 100
        assert [each for each in raised if each[1] in foreign and each[0] not in converted] == []


class TestBuildingFromPython:
    @pytest.fixture
    def calls(self):
        calls = []
        ksi.register_evaluator(EvaluatorSpec("spy", lambda *a: calls.append(a) or Evaluator()))
        ksi.register_runtime(ksi.RuntimeSpec("spy", lambda *a: calls.append(a) or Runtime()))
        return calls

    def test_the_command_line_hands_factories_a_namespace(self, calls):
        run_bare("--evaluator", "spy", "--runtime", "spy", "--seed", "7")
        (for_evaluator,), (for_runtime, provider_env) = calls
        assert isinstance(for_evaluator, Namespace)
        assert (for_evaluator.seed, for_runtime.seed, provider_env) == (7, 7, {})

    def test_the_builders_start_from_every_default_and_apply_overrides(self, calls):
        run_bare("--evaluator", "spy")
        ksi.build_evaluator("spy", seed=3)
        ksi.build_runtime("spy", {"MODEL": "m"}, max_task_retries=1)
        (of_a_run,), (for_evaluator,), (for_runtime, provider_env) = calls
        assert vars(of_a_run).keys() == vars(for_evaluator).keys() == vars(for_runtime).keys()
        assert (for_evaluator.seed, for_evaluator.max_task_retries) == (3, 3)
        assert (for_runtime.seed, for_runtime.max_task_retries) == (0, 1)
        assert provider_env == {"MODEL": "m"}

    @pytest.mark.with_benchmarks
    def test_sample_the_swebench_evaluator_and_the_container_runtime(self, tmp_path):
        evaluator = ksi.build_evaluator(
            "swebench_pro",
            swebench_pro_raw_sample_path=str(tmp_path / "samples.jsonl"),
            swebench_timeout_sec=1800,
        )
        runtime = ksi.build_runtime("container", knowledge_db_path=str(tmp_path / "run.sqlite"))
        assert isinstance(evaluator, ksi.benchmarks.SwebenchProEvaluator)
        assert isinstance(runtime, ksi.runtime.KsiContainerExecutor)

    def test_each_flag_in_the_help_is_an_override_with_underscores(self, calls, capsys):
        main(["--help-all"])
        lines = capsys.readouterr().out.splitlines()
        flags = {line.split()[0] for line in lines if line.startswith("  --")}
        ksi.build_evaluator("spy")
        names = {"--" + name.replace("_", "-") for name in vars(calls[0][0])}
        assert len(flags) > 50
        no_settings = {"--config", "--version", "--help-all"}
        assert {flag for flag in flags - names if not flag.startswith("--no-")} == no_settings

    @pytest.mark.parametrize("build", [ksi.build_evaluator, ksi.build_runtime])
    @pytest.mark.parametrize("key", ["swebench_timeout_secs", "swebench-timeout-sec"])
    @pytest.mark.with_benchmarks
    def test_an_unknown_override_is_a_type_error(self, calls, build, key):
        with pytest.raises(TypeError, match="did you mean 'swebench_timeout_sec'") as caught:
            build("spy", **{key: 5})
        assert isinstance(caught.value, ksi.KsiError)
        assert calls == []

    def test_a_built_runtime_is_never_wrapped_for_terminal_bench(self, calls):
        assert type(ksi.build_runtime("spy", task_source="terminal_bench_2")) is Runtime

    def test_a_strategy_is_built_by_calling_its_factory_with_nothing(self):
        for name in ksi.orchestrator.strategy.supported_strategies():
            strategy = get_strategy_spec(name).factory()
            assert isinstance(strategy, ksi.orchestrator.strategy.ImprovementStrategy)


class TestRunningFromPython:
    @pytest.mark.parametrize("registered", [True, False])
    def test_a_run_takes_registered_and_constructed_parts(self, registered):
        register_bare_parts(evaluator=Threshold(0.25))
        traces = ksi.run(
            ksi.GenerationConfig(num_generations=1, num_agents=1),
            tasks_named("a"),
            runtime=ksi.build_runtime("bare") if registered else Runtime(),
            evaluator=ksi.build_evaluator("bare") if registered else Threshold(0.25),
            llm=ScriptedModel(),
        )
        assert [(type(trace), trace.native_score) for trace in traces] == [(ksi.TaskTrace, 0.25)]


class TestContributing:
    def test_the_page_gives_the_commands_that_the_makefile_has(self):
        page, makefile = (ROOT / "CONTRIBUTING.md").read_text(), (ROOT / "Makefile").read_text()
        for target in ("test", "lint"):
            assert f"make {target}" in page
            assert f"\n{target}:" in makefile
