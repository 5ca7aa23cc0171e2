"""What a spec declares: options, and the result keys that agents may see."""

from pathlib import Path

import pytest
from support.loop_rig import Evaluator, Runtime, failed, run_loop, tasks_named
from support.plugin_rig import bare_flags, run_bare

import ksi
from ksi import Option
from ksi.cli import main
from ksi.orchestrator.strategy import RetryStrategy

OPTIONS = (
    Option("my_level", 0.5, "100% of the score", minimum=0),
    Option("my_mode", "fast", choices=("fast", "slow")),
    Option("my_switch", True),
    Option("my_words", ()),
    Option("my_file", type=Path),
)


@pytest.fixture
def built():
    """The namespaces that the factory has received."""
    built = []
    spec = ksi.EvaluatorSpec("mine", lambda a: built.append(a) or Evaluator(), options=OPTIONS)
    ksi.register_evaluator(spec)
    return built


def values(args):
    return [getattr(args, option.name) for option in OPTIONS]


def test_options_become_flags_and_are_stored_for_a_resumed_run(built):
    flags = ["--my-level", "2", "--my-mode=slow", "--no-my-switch", "--my-words", "a, b"]
    result = run_bare("--evaluator", "mine", *flags, "--my-file", "f.txt")
    assert main(["--resume", "--generations", "2"]) == 0

    expected = [2.0, "slow", False, ["a", "b"], str(Path("f.txt").absolute())]
    assert [values(args) for args in built] == [expected, expected]
    assert [result["args"][option.name] for option in OPTIONS] == expected


def test_options_are_overrides_and_config_values(built):
    ksi.build_evaluator("mine")
    ksi.build_evaluator("mine", my_level=3)
    run_loop(tasks_named("a"), evaluator="mine", options={"my_level": 4})
    assert values(built[0]) == [0.5, "fast", True, (), None]
    assert [args.my_level for args in built[1:]] == [3, 4]


def test_the_help_shows_them(built, capsys):
    main(["--help-all"])
    assert "100% of the score (default: 0.5)" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--my-level", "high"], "expected a number"),
        (["--my-level", "-1"], "at least 0"),
        (["--my-level", "nan"], "finite"),
        (["--my-mode", "other"], "fast, slow"),
        (["--my-levl", "1"], "did you mean '--my-level'"),
    ],
)
def test_a_bad_value_is_refused_before_anything_is_built(built, flags, message, capsys):
    assert main([*bare_flags(), "--evaluator", "mine", *flags]) == 2
    assert message in capsys.readouterr().err
    assert built == []


def test_sources_runtimes_and_strategies_get_their_options():
    class Strategy(RetryStrategy):
        def distill(self, ctx):
            ctx.knowledge.add_lesson(ctx.config.options["lesson"])

    def load(tasks_path, *, word):
        return tasks_named(word)

    def build(args, provider_env):
        return Runtime(lambda task, generation, memory: f"{args.prefix} {task.prompt} {memory}")

    ksi.register_task_source(ksi.TaskSourceSpec("mine", loader=load, options=(Option("word"),)))
    ksi.register_runtime(ksi.RuntimeSpec("mine", build, options=(Option("prefix"),)))
    ksi.register_strategy(ksi.StrategySpec("mine", Strategy, options=(Option("lesson"),)))
    names = ["--task-source=mine", "--runtime=mine", "--improvement-strategy=mine"]

    result = run_bare(*names, "--word=elm", "--prefix=oak", "--lesson=yew!", "--generations=2")

    output = result["traces"][1]["model_output"]
    assert output.startswith("oak problem elm")
    assert "yew!" in output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((Option("seed", 1),), "--seed, which is built in"),
        ((Option("my_level", 7),), "which 'mine' has with another type or default"),
        (("my_level",), "tuple of ksi.Option"),
    ],
)
def test_a_clashing_option_refuses_the_registration(built, options, message):
    with pytest.raises(ksi.KsiError, match=message):
        ksi.register_runtime(ksi.RuntimeSpec("second", print, options=options))
    assert ksi.runtime.registry.resolve_runtime("second") is None


@pytest.mark.parametrize("given", [lambda: "mine", lambda: ksi.build_evaluator("mine")])
def test_agents_see_declared_keys_only_and_never_hidden_ones(given):
    result = failed(shown="too high", other="it is 4711", test_stdout_tail="wanted 4712")
    spec = ksi.EvaluatorSpec(
        "mine",
        lambda args: Evaluator(lambda task, output: result),
        visible_keys=("shown", "test_stdout_tail"),
    )
    ksi.register_evaluator(spec)
    runtime = Runtime()
    run_loop(tasks_named("a"), runtime=runtime, evaluator=given())
    package = str(runtime.seeds[2, "id-a"])
    assert [text in package for text in ("too high", "4711", "4712")] == [True, False, False]
