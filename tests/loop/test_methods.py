"""The example methods, and the parts of the seam that a researcher's own method needs."""

import ast
import itertools
import runpy
from pathlib import Path

import pytest
from support.loop_rig import STORE, Evaluator, Runtime, run_loop, stored, tasks_named
from support.model_server import ModelServer
from support.served_loop import with_citing_forums, write_tasks

import ksi
from ksi.cli import main
from ksi.errors import Cancelled, InputError
from ksi.orchestrator.strategy import DirectStrategy, MemoryPolicy, resolve_strategy
from ksi.report.verdict import effect_of, run_verdict
from ksi.testing import ScriptedModel, check_strategy
from ksi.text import digest

ROOT = Path(__file__).parents[2]
RULE = "Say swordfish."
REPLIES = {"reflection": RULE, "playbook": f"- {RULE}\nHelpful: 1", "rollouts": f"**ADD:** {RULE}"}


def graded_by_the_rule(task, output):
    return {"native_score": float("swordfish" in output), "feedback": RULE}


def run_method(name, reply, **config):
    if not resolve_strategy(name):
        runpy.run_path(str(ROOT / "examples" / "methods" / f"{name}.py"))
    runtime, model = Runtime(lambda task, generation, memory: memory or "?"), ScriptedModel(reply)
    traces = run_loop(
        tasks_named(*"abcdh"),
        runtime=runtime,
        evaluator=Evaluator(graded_by_the_rule),
        llm=model,
        strategy=name,
        holdout_task_ids=["id-h"],
        **config,
    )
    return [each.native_score for each in traces if each.task_id == "id-h"], runtime, model


@pytest.mark.parametrize("name", REPLIES)
def test_a_method_carries_a_rule_to_a_holdout_in_under_100_lines_of_public_names(name):
    scores, _, model = run_method(name, lambda prompt: REPLIES[name])

    assert scores == [0.0, 1.0]
    assert not any("problem h" in each.text for each in model.prompts)
    source = (ROOT / "examples" / "methods" / f"{name}.py").read_text()
    imported = {node.module for node in ast.parse(source).body if isinstance(node, ast.ImportFrom)}
    assert len(source.splitlines()) < 100 and imported == {"ksi.orchestrator.strategy"}
    check_strategy(name)


@pytest.mark.parametrize("name", REPLIES)
def test_a_method_stops_at_its_budget(name):
    options = {"num_generations": 1, "options": {"method_tokens": 1}}
    _, _, model = run_method(name, lambda prompt: "Try harder.", **options)
    assert len(model.prompts) == (2 if name == "playbook" else 1)


@pytest.mark.parametrize("name", REPLIES)
def test_an_interrupted_method_ends_with_the_same_memory_and_pays_for_no_call_twice(name):
    def replies(stop_at=None):
        calls = itertools.count(1)

        def reply(prompt):
            if next(calls) == stop_at:
                raise Cancelled("interrupted")
            return REPLIES[name].replace(RULE, f"Try {digest(prompt.user)[:6]}.")

        return reply

    config = {"options": {"method_tokens": 900}}
    _, whole, model = run_method(name, replies(), knowledge_db_path="whole.sqlite", **config)
    with pytest.raises(Cancelled):
        run_method(name, replies(stop_at=3), **config)
    _, resumed, second = run_method(name, replies(), resume=True, **config)

    assert resumed.memory(2, "id-h") == whole.memory(2, "id-h")
    assert len(second.prompts) == len(model.prompts) - 2


def test_reflection_refuses_what_does_not_gain_and_the_playbook_shows_its_counts():
    _, runtime, _ = run_method("reflection", lambda prompt: "Try harder.")
    assert runtime.memory(2, "id-h") == ""
    _, runtime, _ = run_method("playbook", lambda prompt: REPLIES["playbook"])
    assert runtime.memory(2, "id-h") == f"1. (helpful 3, harmful 0) {RULE}"


def test_a_strategy_writes_each_tasks_memory_and_its_lessons_get_the_credit():
    class Shouting(DirectStrategy):
        def memory_policy(self):
            def write(task):
                texts = " ".join(each.text for each in task.lessons)
                return f"{task.task_id} {task.statement.upper()} {texts}"

            return MemoryPolicy(write=write)

    runtime, lesson = Runtime(), {"op": "add", "text": RULE, "evidence": [1]}
    model = ScriptedModel(lambda prompt: {"operations": [lesson]})
    config = {"holdout_task_ids": ["id-h"], "runtime": runtime, "llm": model}
    run_loop(tasks_named("a", "h"), strategy=Shouting(), **config)

    assert runtime.memory(2, "id-a") == f"id-a PROBLEM A {RULE}"
    assert runtime.memory(2, "id-h") == f"None PROBLEM H {RULE}"
    with stored() as experiment:
        assert [each.shown for each in experiment.lessons.credit(2).values()] == [1]


def test_one_call_turns_frozen_lessons_into_a_memo_for_each_unseen_task():
    Path("frozen.json").write_text('{"cross_task": {"checks": ["Count the rows."]}}')
    runtime, model = Runtime(), ScriptedModel(lambda prompt: f"Memo on: {prompt.user}")
    frozen = {"seed_bundle_path": "frozen.json", "distill_enabled": False, "strategy": "direct"}
    run_loop(tasks_named("a", "b"), runtime=runtime, llm=model, transfer_memo=True, **frozen)

    assert len(model.prompts) == 2
    memo = runtime.memory(1, "id-b")
    assert memo.startswith("Memo on") and "Count the rows." in memo and "problem b" in memo
    assert "Memo on" not in runtime.memory(2, "id-b")


@pytest.mark.parametrize("writer", ["strategy", "memo"])
def test_a_version_is_not_called_measured_by_memory_that_was_written_from_it(writer):
    class Rewriting(DirectStrategy):
        def memory_policy(self):
            return MemoryPolicy(write=lambda task: "A memo." * len(task.lessons))

    lesson = {"op": "add", "text": RULE, "evidence": [1]}
    model = ScriptedModel(lambda prompt: {"operations": [lesson]} if prompt.schema else "A memo.")
    own = {"strategy": Rewriting()} if writer == "strategy" else {"transfer_memo": True}
    config = {"strategy": "direct", "num_generations": 1, "measure_final_lessons": True, **own}
    run_loop(tasks_named("a", "h"), holdout_task_ids=["id-h"], llm=model, **config)

    knowledge = ksi.load_knowledge(STORE)
    assert "is untried" in knowledge.measurement
    with stored() as experiment:
        (measuring,) = experiment.attempts.scores(2)
        assert effect_of(experiment, version=knowledge.version) is None
        verdict = run_verdict(experiment)
    assert knowledge.version not in (measuring.lessons_version, verdict.version)
    assert verdict.contrast and "own text is untried" in verdict.text()


def write_prompts(texts):
    for name, text in texts.items():
        Path("own", name).parent.mkdir(parents=True, exist_ok=True)
        Path("own", name).write_text(text)


def test_a_folder_replaces_the_prompts_of_the_agent_the_judge_and_the_learner():
    names = ["agent/system.j2", "eval/judge.system.j2", "knowledge/distil.system.j2"]
    write_prompts({name: f"Own {name}" for name in names})
    learner = with_citing_forums(lambda asked: "Done.")

    def script(asked):
        return {"reasons": "Poor.", "score": 0} if "judge" in asked.system else learner(asked)

    flags = ["--evaluator", "judge", "--judge-rubric", "Be good", "--sandbox", "local"]
    flags += [*write_tasks([{"task_id": "a", "prompt": "Do it."}]), "--generations", "1"]
    flags += ["--improvement-strategy", "direct"]
    with ModelServer(script) as server:
        assert main([*flags, *server.flags(), "--prompts-dir", "own"]) == 0
        assert [each.system for each in server.requests] == [f"Own {name}" for name in names]
        main([*flags, *server.flags()])
    assert len(server.requests) > 3 and "Own" not in server.requests[3].system


@pytest.mark.parametrize(
    ("texts", "complaint"),
    [
        ({}, "no folder with templates"),
        ({"knowledge/distill.system.j2": "x"}, "replaces nothing.*knowledge/distil.system.j2"),
        ({"knowledge/distil.system.j2": "a\n{% if %}"}, "distil.system.j2, line 2"),
        ({"knowledge/distil.system.j2": "{{ lesons }}"}, "'lesons' is undefined.*lessons"),
    ],
)
def test_a_faulty_template_is_named(texts, complaint):
    write_prompts(texts)
    with pytest.raises(InputError, match=complaint):
        run_loop(tasks_named("a"), strategy="direct", prompts_dir="own")
