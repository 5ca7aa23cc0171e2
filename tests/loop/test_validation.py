"""Lessons that harm the validation tasks are turned away."""

import runpy
from pathlib import Path

import pytest
from support.loop_rig import Evaluator, Runtime, failed, run_loop, stored, tasks_named
from support.served_loop import results

from ksi.cli import main
from ksi.errors import BudgetExhausted, InputError
from ksi.models import RuntimeResult
from ksi.orchestrator.strategy import DirectStrategy
from ksi.testing import ScriptedModel
from ksi.tokens import TokenUsage

VALIDATION = ["id-v1", "id-v2", "id-v3"]
SIMULATION = Path(__file__).parents[2] / "benchmarks" / "validation_power.py"


class Obedient(Runtime):
    """Solves every task but the training one, unless its memory holds bad advice."""

    def __init__(self):
        super().__init__()
        self.attempts = []

    def run_task(self, *, task, generation, agent_seed_package, **kwargs):
        super().run_task(
            task=task, generation=generation, agent_seed_package=agent_seed_package, **kwargs
        )
        self.attempts.append((generation, task.id))
        right = task.id != "id-a" and "bad advice" not in agent_seed_package.get("memory_md", "")
        return RuntimeResult("right" if right else "wrong", token_usage=TokenUsage(1_000, 0))


def run_with(*proposals, **config):
    """The distiller proposes these in turn."""
    waiting = list(proposals)
    runtime = Obedient()
    model = ScriptedModel(lambda prompt: {"operations": waiting.pop(0) if waiting else []})
    traces = run_loop(
        tasks_named("a", "v1", "v2", "v3", "h"),
        runtime=runtime,
        evaluator=Evaluator(
            lambda task, output: failed(f"on {task.prompt}") | {"native_score": output == "right"}
        ),
        llm=model,
        strategy="direct",
        **{"holdout_task_ids": ["id-h"], "validation_task_ids": VALIDATION, **config},
    )
    return runtime, model, traces


def add(text):
    return {"op": "add", "text": text, "evidence": [1]}


def test_a_harmful_set_is_taken_back_kept_with_its_reason_and_told_to_the_distiller(capsys):
    harmful = [{"op": "revise", "lessons": [1], "text": "reworded"}, add("bad advice")]
    runtime, model, traces = run_with(
        [add("good advice")], harmful, num_generations=3, output_json="results.json"
    )

    with stored() as experiment:
        assert [each.text for each in experiment.lessons.active()] == ["good advice"]
        (refused,) = [each for each in experiment.lessons.latest().values() if not each.active]
        assert experiment.ledger.by("phase")["validation"].calls == 6
        store = experiment.database.path
    assert (refused.text, refused.operation) == ("bad advice", "refuse")
    assert "from 1.00 to 0.00" in refused.reason
    assert refused.reason in model.prompts[2].user
    assert main(["lessons", "show", refused.id, "--knowledge-db-path", str(store)]) == 0
    assert "turned away" in capsys.readouterr().out
    assert "bad advice" not in runtime.memory(3, "id-h")
    assert "bad advice" in model.prompts[2].user and "refused" in model.prompts[2].user
    assert [each["accepted"] for each in results()["lesson_validation"].values()] == [True, False]
    # One baseline, and one trial for each generation that changed something.
    assert sum(task_id in VALIDATION for _, task_id in runtime.attempts) == 9
    assert {each.task_id for each in traces} == {"id-a", "id-h"}
    assert not any("problem v" in each.text for each in model.prompts)


def test_a_new_presentation_alone_is_tried_against_the_old_one():
    class Presenting(DirectStrategy):
        def distill(self, ctx):
            ctx.knowledge.add_lesson("right")
            if ctx.generation == 2:
                ctx.knowledge.present(form="answer")

    runtime = Runtime(lambda task, generation, memory: "wrong" if '"' in memory else "right")
    evaluator = Evaluator(lambda task, output: {"resolved": output == "right" and "v" in task.id})
    given = {"runtime": runtime, "evaluator": evaluator, "strategy": Presenting()}
    tasks = tasks_named("a", "v1", "v2", "v3")
    run_loop(tasks, validation_task_ids=VALIDATION, num_generations=3, **given)

    assert runtime.memory(3, "id-a").startswith("## Lessons from earlier tasks\n- right")


def test_validation_attempts_are_capped_and_not_repeated_on_resume():
    options = {"num_generations": 1, "max_concurrent_tasks": 1}
    with pytest.raises(BudgetExhausted):
        run_with([add("bad advice")], max_tokens=6_000, **options)
    with stored() as experiment:
        before = experiment.ledger.by("phase")["validation"].calls
    runtime, model, _ = run_with(resume=True, **options)

    assert (before, len(runtime.attempts), model.prompts) == (1, 2, [])
    with stored() as experiment:
        assert experiment.lessons.active() == []
    with pytest.raises(InputError, match="other validation tasks"):
        run_with(resume=True, validation_task_ids=["id-v1"], task_ids=["id-a"], **options)


def test_a_fraction_is_drawn_from_the_training_tasks():
    runtime, _, traces = run_with([add("x")], validation_task_ids=[], validation_fraction=0.5)

    scored = {each.task_id for each in traces}
    assert len(scored) == 3 and "id-h" in scored
    assert len({task_id for _, task_id in runtime.attempts} - scored) == 2


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"validation_task_ids": ["id-h"]}, "neither train nor be held out"),
        ({"validation_task_ids": ["id-v9"]}, "unknown task id"),
        ({"validation_fraction": 0.2}, "not both"),
        ({"validation_task_ids": [], "validation_fraction": 1}, "--validation-fraction 1 leaves"),
        ({"holdout_task_ids": [], "measure_final_lessons": True}, "needs hold-outs"),
    ],
)
def test_a_split_that_cannot_work_is_refused(config, message):
    with pytest.raises(InputError, match=message):
        run_with(**config)


def test_fifty_tasks_tell_a_loss_of_thirty_points_from_a_gain():
    share_refused = runpy.run_path(str(SIMULATION))["share_refused"]
    assert share_refused(50, -0.3, runs=400) >= 0.9
    assert share_refused(50, 0.3, runs=400) <= 0.1
    assert share_refused(50, 0.0, runs=400) <= 0.2


def test_the_final_lessons_are_measured_once_on_the_holdouts_alone():
    options = {"validation_task_ids": [], "task_ids": ["id-a"], "measure_final_lessons": True}
    runtime, _, traces = run_with([add("bad advice")], num_generations=1, **options)
    longer, _, _ = run_with(num_generations=2, resume=True, **options)

    assert [each.native_score for each in traces if each.task_id == "id-h"] == [1, 0]
    assert sorted(runtime.attempts) == [(1, "id-a"), (1, "id-h"), (2, "id-h")]
    assert longer.attempts == [(2, "id-a"), (3, "id-h")]
