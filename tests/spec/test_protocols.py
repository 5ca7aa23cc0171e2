"""How KSI calls objects that keep the bare protocols, and the hooks of a task source."""

import json
import threading
from pathlib import Path

import pytest
from support.loop_rig import Evaluator, Runtime, failed, run_loop, tasks_named
from support.plugin_rig import run_bare, write

import ksi
from ksi.errors import DistillationStalledError
from ksi.orchestrator.persistence import CompositePersistence
from ksi.orchestrator.strategy import DefaultKnowledgeStrategy, SeedSchedulePlan
from ksi.runtime import RuntimeResult
from ksi.tasks.loaders import load_tasks_for_source
from ksi.testing import Prompt, ScriptedModel, citing_reply
from ksi.tokens import LLMResponse, TokenUsage


class BareCaller:
    """Gets no schema, so it must find out from the prompt what is wanted."""

    def __init__(self):
        self.keywords = set()

    def call(self, system, user, **kwargs):
        self.keywords |= kwargs.keys()
        marks = {
            "operations": "Distillation",
            "stance": "CrossTaskAnswer",
            "helps_when": "CrossTaskPost",
            "assumption": "TaskPost",
        }
        wanted = next(name for key, name in marks.items() if f'"{key}"' in system)
        return LLMResponse(json.dumps(citing_reply(Prompt(system, user, wanted))), TokenUsage(5, 2))


def test_three_bare_objects_get_the_whole_loop():
    def answer(task, generation, memory):
        return "4711" if "the code is 4711" in memory else "no idea"

    def verdict(task, output):
        hint = "the code is 4711" if task.id == "id-a" else "wrong"
        return {"resolved": True} if output == "4711" else failed(hint)

    runtime, llm = Runtime(answer), BareCaller()
    config = ksi.GenerationConfig(2, 3, holdout_task_ids=["id-c"])

    traces = ksi.run(
        config, tasks_named("a", "b", "c"), runtime=runtime, evaluator=Evaluator(verdict), llm=llm
    )

    assert [trace.native_score for trace in traces] == [0.0] * 3 + [1.0] * 3
    package = runtime.seeds[2, "id-a"]
    assert json.loads(json.dumps(package)) == package
    assert {"prior_attempts", "best_score", "per_task_bundle", "cross_task_bundle"} < package.keys()
    assert not runtime.seeds[2, "id-c"].get("per_task_bundle")
    assert "json_schema" not in llm.keywords


def test_a_caller_that_supports_schemas_gets_a_name_and_a_schema():
    class Caller(ScriptedModel):
        def call(self, system, user, *, json_schema=None, **kwargs):
            schemas.append(json_schema)
            return super().call(system, user, json_schema=json_schema)

    schemas = []
    run_loop(tasks_named("a"), llm=Caller(), num_generations=1)
    assert {tuple(sorted(each)) for each in schemas} == {("name", "schema")}


def test_a_caller_that_raises_costs_its_posts_and_can_stall_the_run(caplog):
    broken = ScriptedModel(lambda prompt: 1 / 0)
    assert len(run_loop(tasks_named("a"), llm=broken)) == 2
    assert "ScriptedModel.call failed: ZeroDivisionError" in caplog.text
    with pytest.raises(DistillationStalledError):
        run_loop(tasks_named("a"), llm=broken, abort_on_distill_stall=1)


def test_a_runtime_and_an_evaluator_are_called_with_keywords_from_workers():
    seen = {}

    class Worker:
        def run_task(self, *, generation, agent_id, task, agent_seed_package, experiment_name):
            write("own/made.txt", "by the runtime")
            seen["attempt"] = (generation, experiment_name, threading.current_thread())
            meta = {"host_workspace_repo_dir": "own", "mine": 1}
            return RuntimeResult("done", [{"tool_name": "sh"}], meta, TokenUsage(3, 4))

        def evaluate(self, *, task, model_output, runtime_meta, tool_trace):
            made = Path(runtime_meta["host_workspace_repo_dir"], "made.txt").read_text()
            seen["grading"] = (model_output, runtime_meta["mine"], tool_trace, made)
            return {"resolved": True}

        def close(self):
            seen["closed"] = True

    (trace,) = run_loop(tasks_named("a"), runtime=Worker(), evaluator=Worker())

    assert seen["attempt"][:2] == (1, "ksi")
    assert seen["attempt"][2] is not threading.main_thread()
    assert seen["grading"] == ("done", 1, [{"tool_name": "sh"}], "by the runtime")
    assert seen["closed"]
    assert trace.token_usage.total == 7


def test_the_workspace_holds_the_task_the_memory_and_the_starting_files():
    class Reader:
        def run_task(self, *, workspace, agent_seed_package, **kwargs):
            assert (workspace / "MEMORY.md").read_text() == agent_seed_package.get("memory_md", "")
            return "|".join((workspace / name).read_text() for name in ("TASK.md", "repo/a.txt"))

    write("start/a.txt", "a start")
    task = ksi.TaskSpec("t", prompt="a task", metadata={"repo_path": "start"})
    assert [t.model_output for t in run_loop([task], runtime=Reader())] == ["a task|a start"] * 2


def test_an_observer_hears_each_event_with_its_keywords():
    heard = {}

    class Observer:
        def __getattr__(self, event):
            return lambda *args, **kwargs: heard.update({event: (args, kwargs)})

    run_loop(tasks_named("a"), persistence=Observer(), num_generations=1)

    keywords = {event: " ".join(kwargs) for event, (_, kwargs) in heard.items()}
    assert keywords.items() >= {
        ("on_generation_start", "generation agents"),
        ("on_assignment", "generation assigned total_tasks"),
        ("on_task_status", "generation agent_id task_id status"),
        ("on_task_trace", ""),
        ("on_forum_message", "generation round_num agent_id message_type content_json token_usage"),
        ("on_native_memory", "generation agent_id content"),
        ("on_insight", "generation agent_id insight"),
        ("on_generation_end", "generation agents"),
        ("on_run_end", "token_summary"),
    }
    assert isinstance(heard["on_task_trace"][0][0], ksi.TaskTrace)
    assert isinstance(heard["on_insight"][1]["insight"], ksi.Insight)
    assert heard["on_run_end"][1]["token_summary"].total > 0


def test_a_composite_skips_missing_methods_outlives_errors_and_can_be_subclassed():
    heard = []

    class Broken:
        def on_run_end(self, token_summary):
            raise RuntimeError("broken")

    class Listening:
        def on_run_end(self, token_summary):
            heard.append(token_summary)

    class Doubling(CompositePersistence):
        def on_run_end(self, token_summary):
            super().on_run_end(token_summary=token_summary * 2)

    composite = Doubling(observers=[object(), Broken(), Listening()])
    composite.on_run_end(token_summary=21)
    assert heard == [42]
    assert isinstance(composite, ksi.protocols.PersistenceObserver)


def test_a_strategy_with_no_base_class_drives_the_built_in_phases():
    calls = []

    class Bare:
        def should_enrich(self):
            return False

        def per_task_forum(self, ctx):
            calls.append(("task forum", ctx.generation, ctx.config.num_generations))
            ctx.phases.per_task_forum(ctx.generation, ctx.fresh_traces)

        def cross_task_forum(self, ctx):
            ctx.phases.cross_task_forum(generation=ctx.generation, traces=ctx.fresh_traces)

        def distill(self, ctx):
            ctx.phases.distill(generation=ctx.generation, task_ids=ctx.distill_task_ids())

        def plan_seed_next_generation(self, ctx, *, remaining_tasks):
            tasks = ctx.next_remaining_tasks(remaining_tasks)
            return SeedSchedulePlan("seed" if ctx.generation == 1 else "stop", tuple(tasks[:1]))

        def seed_next_generation(self, ctx):
            calls.append("seed")
            ctx.phases.seed_next_generation(ctx.generation)

    runtime = Runtime()
    run_loop(tasks_named("a", "b"), runtime=runtime, strategy=Bare(), num_generations=5)

    assert calls == [("task forum", 1, 5), "seed", ("task forum", 2, 5)]
    assert sorted(runtime.seeds) == [(1, "id-a"), (1, "id-b"), (2, "id-a")]
    assert "See the evidence" in runtime.memory(2, "id-a")
    assert not runtime.seeds[2, "id-a"].get("prior_attempts")


def test_a_subclass_of_the_default_strategy_changes_one_phase():
    class NoCrossTalk(DefaultKnowledgeStrategy):
        def __init__(self, unused):
            pass

        def cross_task_forum(self, ctx):
            return None

    model = ScriptedModel()
    run_loop(tasks_named("a", "b"), llm=model, strategy=NoCrossTalk(1))
    assert {prompt.schema for prompt in model.prompts} == {"TaskPost", "Distillation"}


def test_a_loader_and_a_path_check_get_their_keywords():
    def validate(path, *, evals_path):
        return None if evals_path else f"{path} needs its evals"

    def load(tasks_path, *, task_source, evals_path, arc_max_trials, **more):
        return [
            ksi.TaskSpec("t", prompt=f"{tasks_path} {task_source} {evals_path} {arc_max_trials}")
        ]

    spec = ksi.TaskSourceSpec("mine", ("m",), loader=load, validate_tasks_path=validate)
    ksi.register_task_source(spec)
    (task,) = load_tasks_for_source(task_source="m", tasks_path="p", evals_path="e")
    assert (task.prompt, task.metadata) == ("p mine e 2", {"task_source": "mine"})
    with pytest.raises(ksi.KsiError, match="p needs its evals"):
        load_tasks_for_source(task_source="m", tasks_path="p")


@pytest.mark.parametrize("hint", ["think of elms", lambda: "think of elms"])
def test_a_task_finds_the_hooks_of_its_source_through_its_metadata(hint):
    class Echo:
        def run_task(self, *, workspace, prompt, **kwargs):
            return f"{prompt}, {(workspace / 'TASK.md').read_text()}"

    spec = ksi.TaskSourceSpec(
        "mine",
        execution_prompt_builder=lambda task, *, has_memory, generation: (
            f"{has_memory} {generation}"
        ),
        task_markdown_builder=lambda task: task.prompt.upper(),
        distill_domain_hint=hint,
        attempt_meta_builder=lambda trace: {"tests_failed": 4711},
        trace_condensed=lambda trace, *, insight_text: f"in short, {trace.native_score}",
    )
    ksi.register_task_source(spec)
    model = ScriptedModel()
    task = ksi.TaskSpec("t", prompt="elm", metadata={"task_source": " Mine"})

    traces = run_loop([task], runtime=Echo(), llm=model)

    assert [trace.model_output for trace in traces] == ["False 1, ELM", "True 2, ELM"]
    read = "".join(prompt.text for prompt in model.prompts)
    assert all(text in read for text in ("think of elms", "4711", "in short, 0.0"))


def test_a_strict_source_warns_when_answers_are_carried_forward(capsys):
    spec = ksi.TaskSourceSpec("mine", loader=lambda path: tasks_named("a"), upstream_strict=True)
    ksi.register_task_source(spec)
    run_bare("--task-source", "mine")
    assert "carries answers forward" not in capsys.readouterr().err
    run_bare("--task-source", "mine", "--no-drop-solved")
    assert "carries answers forward" in capsys.readouterr().err


def test_a_strategy_reads_fresh_traces_in_the_usual_shape():
    steps = [
        {"type": "message", "text": "Looking."},
        {"type": "tool_call", "tool_name": "bash", "tool_input": "ls", "tool_output": "a.py"},
    ]
    seen = []

    class Spender:
        def run_task(self, **kwargs):
            return RuntimeResult("Done.", steps, token_usage=TokenUsage(200, 40))

    class Reader(DefaultKnowledgeStrategy):
        def per_task_forum(self, ctx):
            seen.extend(ctx.fresh_traces)

    run_loop(tasks_named("a"), runtime=Spender(), strategy=Reader(), num_generations=1)

    read = [steps[0], steps[1] | {"is_error": False}]
    assert [(each.tool_trace, each.token_usage.total) for each in seen] == [(read, 240)]
