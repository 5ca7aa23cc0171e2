"""`ksi.evaluate` as its user sees it."""

import asyncio
from pathlib import Path

import pytest
from support.application_rig import LESSON, TEST, TRAIN, app, metric, teacher

import ksi
from ksi.cli import main
from ksi.errors import BudgetExhausted, InputError

QUICK = {"input": "question", "progress": False}


def evaluate(app=app, examples=TEST, lessons=LESSON, **given):
    return ksi.evaluate(app, metric, examples, lessons=lessons, **QUICK, **given)


def test_every_form_of_a_set_is_measured_as_it_is_served_on_examples_it_never_saw(monkeypatch):
    learned = ksi.improve(app, metric, TRAIN, holdout=TEST[:1], model=teacher(), **QUICK)
    learned.lessons.save("lessons")
    assert main(["export", "--text", "lessons.txt"]) == 0
    monkeypatch.setenv("MODEL", "the application's own")
    served = set()

    def recording(example, lessons):
        served.add(lessons)
        return lessons

    for lessons in (learned, learned.lessons, "lessons", learned.store, Path("lessons.txt")):
        result = evaluate(recording, [*TRAIN, *TEST[:6]], lessons)
        assert (result.before, result.after, result.fixed) == (0, 1, TEST[:6])
        assert "used in learning: 2 examples" in str(result)
        with pytest.raises(InputError, match="learned from every one of these"):
            evaluate(examples=TRAIN, lessons=lessons)
    assert served == {"", learned.lessons.for_task("Any riddle?")}
    assert f"Version {learned.lessons.version} against no" in str(evaluate(lessons="lessons"))
    assert ksi.load_knowledge().version == learned.lessons.version


def test_a_set_that_loses_to_another_does_harm_and_is_saved_only_with_force(capsys):
    result = asyncio.run(
        ksi.aevaluate(app, metric, TEST, lessons="Say herring.", against=LESSON, by="kind", **QUICK)
    )

    assert (result.before, result.after, result.better, result.does_harm) == (1, 0, False, True)
    assert (result.broken, result.worse_slices) == (TEST, ["kind = usual"])
    with pytest.raises(InputError, match="may do harm"):
        result.lessons.save("lessons")
    result.lessons.save("lessons", force=True)
    assert ksi.load_knowledge("lessons").for_task("A riddle?") == "Say herring."
    assert main(["status"]) == main(["report"]) == 0
    assert str(result).splitlines()[0] in capsys.readouterr().out


def test_the_status_of_an_evaluation_has_its_score_and_no_training(capsys):
    evaluate()

    assert main(["status"]) == 0

    _, row, rest = capsys.readouterr().out.split("\n", 2)
    assert row.split()[:6] == ["evaluate", "finished", "-", "-", "1.00", "-"]
    assert "training" not in rest and "ksi export" not in rest


def test_a_stopped_evaluation_pays_for_nothing_twice_and_a_new_one_measures_anew():
    calls = []

    def counted(example, lessons):
        calls.append((example["question"], lessons))
        return lessons

    with pytest.raises(BudgetExhausted):
        evaluate(counted, max_app_calls=15)
    assert evaluate(counted, resume=True).better is True
    assert len(calls) == len(set(calls)) == 24
    evaluate(counted)
    assert len(calls) == 48


def test_copies_of_an_example_are_attempted_and_counted_once():
    result = evaluate(examples=[TEST[0]] * 12)

    assert result.better is None
    assert "2 calls of the application" in str(result)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"lessons": "lesons"}, "there is no folder or file lesons"),
        ({"lessons": None}, "lessons must be a path, a Knowledge"),
        ({"against": ["Say it."]}, "against must be a path, a Knowledge"),
        ({"examples": []}, "examples is empty"),
        ({"model": "openai/gpt-5.4-mini"}, "ksi.evaluate has no keyword 'model'"),
    ],
)
def test_a_wrong_argument_is_told_what_to_pass(given, message):
    with pytest.raises(InputError, match=message):
        evaluate(**given)
