import json
from pathlib import Path

from support.loop_rig import Evaluator, failed, run_loop, stored, tasks_named

from ksi.memory.records import Credit
from ksi.testing import ScriptedModel

OLD = "L0123456789"


def with_a_lesson(tasks, scores, **settings):
    """Each task scores the next of its `scores`, and every attempt is shown the lesson `OLD`."""
    lesson = {"id": OLD, "text": "an old lesson"}
    Path("bundle.json").write_text(json.dumps({"cross_task": {"checks": [lesson]}}))
    upcoming = {f"id-{name}": iter(each) for name, each in scores.items()}
    evaluator = Evaluator(lambda task, output: failed("no", native_score=next(upcoming[task.id])))
    run_loop(tasks_named(*tasks), evaluator=evaluator, seed_bundle_path="bundle.json", **settings)


def test_credit_counts_scored_training_attempts_alone():
    scores = {"a": [1], "b": [0.2, 0.5, 0.4], "c": [None, 0, 1], "h": [1, 1, 1]}
    with_a_lesson("abch", scores, num_generations=3, holdout_task_ids="id-h", drop_solved=False)

    with stored() as experiment:
        assert experiment.lessons.credit()[OLD] == Credit(shown=6, solved=2, improved=1)
        assert experiment.lessons.credit(1)[OLD] == Credit(shown=2, solved=1)


def test_credit_leaves_out_the_generation_under_way():
    seen = []

    def script(prompt):
        if prompt.schema == "Distillation" and "one unsolved task" not in prompt.system:
            with stored() as experiment:
                seen.append(experiment.lessons.credit().get(OLD))

    with_a_lesson("a", {"a": [0, 0]}, llm=ScriptedModel(script))

    assert seen == [None, Credit(shown=1)]


def test_the_distiller_sees_a_lessons_record_whatever_the_holdouts_score():
    def prompts(holdout_score):
        model = ScriptedModel()
        scores = {"a": [0] * 3, "b": [1], "h": [holdout_score] * 3}
        with_a_lesson("abh", scores, llm=model, num_generations=3, holdout_task_ids="id-h")
        return sorted(each.user for each in model.prompts if each.schema == "Distillation")

    failing = prompts(0)

    assert any("an old lesson\nRecord: shown to 3 attempts; 1 solved" in each for each in failing)
    assert prompts(1) == failing
