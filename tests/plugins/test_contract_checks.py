"""The built-ins pass the checks of `ksi.testing`, and each check catches a broken plugin.

Each benchmark's source and evaluator are checked beside its other tests.
"""

import itertools
from dataclasses import replace

import pytest
from support.loop_rig import Evaluator, Runtime, failed, tasks_named
from support.plugin_rig import ROOT
from support.sandboxes import each_backend, factory_for, needs_containers, options_for

import ksi
from ksi.orchestrator.strategy import RetryStrategy, supported_strategies
from ksi.sandbox.local import LocalFactory
from ksi.testing import (
    ContractError,
    ScriptedModel,
    Submission,
    check_evaluator,
    check_runtime,
    check_sandbox,
    check_strategy,
    check_task_source,
)


class TestTaskSource:
    def test_the_custom_source_passes(self):
        assert check_task_source("custom", ROOT / "examples/tasks.jsonl")

    def test_the_source_of_the_demo_passes(self):
        assert check_task_source("sql_demo")

    @pytest.mark.parametrize(
        ("fields", "message"),
        [
            ({"loader": lambda p, n=itertools.count(): tasks_named(next(n))}, "a second load"),  # noqa: B008
            ({"default_evaluator": "absent"}, "'absent' is not registered"),
            ({"distill_domain_hint": 3}, "must be text"),
            ({"task_markdown_builder": lambda task: "It is 4711."}, "must stay hidden"),
            ({"task_markdown_builder": lambda task: " "}, "empty prompt"),
            ({"score_from_eval": lambda result, *, task: 0.0}, "must be unscored"),
        ],
    )
    def test_a_broken_source_fails(self, fields, message):
        sound = ksi.TaskSourceSpec("mine", loader=lambda path: tasks_named("a"))
        ksi.register_task_source(replace(sound, **fields))
        with pytest.raises(ContractError, match=message):
            check_task_source("mine", ".", hidden=lambda task: ["4711"])


class TestEvaluator:
    def test_the_command_evaluator_passes(self):
        task = ksi.TaskSpec("t", metadata={"eval_command": "test -f done"})
        check_evaluator(
            "command",
            right=Submission(task, files={"done": ""}),
            wrong=Submission(task),
            faults=[Submission(ksi.TaskSpec("no command"))],
            sandbox="local",
        )

    @pytest.mark.parametrize(
        ("change", "message"),
        [
            ({"right": failed()}, "the right submission scored 0.0"),
            ({"wrong": {"resolved": True}}, "the wrong submission scored 1.0"),
            ({"wrong": {}}, "the wrong submission is unscored"),
            ({"wrong": failed("it is 4711")}, "'4711' must stay hidden"),
            ({"fault": failed()}, "fault 1 must be unscored"),
        ],
    )
    def test_a_broken_evaluator_fails(self, change, message):
        verdicts = {
            "right": {"resolved": True},
            "wrong": failed(answer="4711"),
            "fault": {},
        } | change
        right, wrong, fault = (Submission(ksi.TaskSpec("t"), output) for output in verdicts)
        evaluator = Evaluator(lambda task, output: verdicts[output])
        with pytest.raises(ContractError, match=message):
            check_evaluator(evaluator, right=right, wrong=wrong, faults=[fault], hidden=["4711"])


class TestRuntime:
    @pytest.mark.parametrize(
        ("name", "backend"),
        [("sandbox", "local"), pytest.param("container", "podman", marks=needs_containers)],
    )
    def test_the_built_in_runtimes_pass(self, name, backend):
        model = ScriptedModel()

        def told(traces):
            return "".join(prompt.text for prompt in model.prompts)

        check_runtime(name, llm=model, told=told, **options_for(backend))

    @pytest.mark.parametrize(
        ("answer", "message"),
        [
            (lambda task, generation, memory: None, "expected str or RuntimeResult"),
            (
                lambda task, generation, memory: task.metadata.setdefault("a", "b"),
                "changed its task",
            ),
            (lambda task, generation, memory: memory, "not told its task"),
            (lambda task, generation, memory: task.prompt, "no agent was told the lesson"),
        ],
    )
    def test_a_broken_runtime_fails(self, answer, message):
        with pytest.raises(ContractError, match=message):
            check_runtime(Runtime(answer), told=lambda ts: "".join(t.model_output for t in ts))


class TestStrategy:
    @pytest.mark.parametrize("name", supported_strategies())
    def test_the_built_in_strategies_pass(self, name):
        check_strategy(name)

    def test_state_that_is_kept_on_the_object_fails(self):
        class Counting(RetryStrategy):
            seen = 0

            def distill(self, ctx):
                self.seen += 1
                ctx.knowledge.add_lesson(f"I have seen {self.seen} generations.")

        with pytest.raises(ContractError, match="seeds other memory"):
            check_strategy(Counting)

    def test_trials_of_one_task_may_come_in_any_order(self):
        orders = iter([("Be brief.", "Be exact.")])

        class Trying(RetryStrategy):
            def distill(self, ctx):
                for memory in next(orders, ("Be exact.", "Be brief.")):
                    ctx.attempt(ctx.training_task_ids, memory)

        check_strategy(Trying)

    def test_a_call_that_a_resumed_run_pays_for_again_fails(self):
        numbers = itertools.count()

        class Asking(RetryStrategy):
            def distill(self, ctx):
                ctx.llm.call("Think.", f"Question {next(numbers)}")

        with pytest.raises(ContractError, match="pays for model calls again"):
            check_strategy(Asking)


class TestSandbox:
    @each_backend
    def test_the_built_in_back_ends_pass(self, backend):
        check_sandbox(factory_for(backend))

    @pytest.mark.parametrize(
        ("method", "broken", "message"),
        [
            ("run", lambda run: lambda *a, **k: replace(run(*a, **k), exit_code=0), "expected"),
            ("read", lambda read: lambda *a, **k: read(*a, **k)[1:], "came back changed"),
        ],
    )
    def test_a_broken_back_end_fails(self, method, broken, message):
        class Factory(LocalFactory):
            def __call__(self, workspace, spec=None):
                sandbox = super().__call__(workspace, spec)
                setattr(sandbox, method, broken(getattr(sandbox, method)))
                return sandbox

        with pytest.raises(ContractError, match=message):
            check_sandbox(Factory())
