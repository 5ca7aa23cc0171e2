import pytest

import ksi
from ksi.errors import InputError

QUEUES = ["card", "card_arrival", "exchange_rate"]
LETTERS = ["(A)", "(B)", "(C)"]


def grade(reply, answer, labels=None, **flags):
    metadata = {"answer": answer} | ({"labels": labels, "answer_match": "label"} if labels else {})
    task = ksi.TaskSpec("t", metadata=metadata)
    return ksi.build_evaluator("exact", **flags).evaluate(task=task, model_output=reply)


@pytest.mark.parametrize(
    ("reply", "answer", "labels", "right"),
    [
        (' "new  YORK".\n', "New York", None, True),
        ("Let me see.\n**Answer:** Paris\nDone", "Paris", None, True),
        ("not Paris", "Paris", None, False),
        ("] ]", "] ] >", None, False),
        ("7", "007", None, False),
        ("", "Paris", None, False),
        ("9 * 2 = $1,800.00.", "1800", None, True),
        ("18 at first, then 19", "18", None, False),
        ("so 10-3", "3", None, True),
        ("-$3", "3", None, False),
        ("\u22123", -3, None, True),
        (r"\boxed{\frac{1}{2}} of 8", "0.5", None, True),
        ("0", 0, None, True),
        ("12345678901234567891", "12345678901234567890", None, False),
        pytest.param("9" * 5000, "9", None, False, id="very long"),
        ("It is **Card arrival**.", "card_arrival", QUEUES, True),
        ("card_arrival", "card", QUEUES, False),
        ("card_arrival or exchange_rate", "card_arrival", QUEUES, False),
        ("It is not exchange_rate", "exchange_rate", QUEUES, False),
        ("(A) is too early. So the answer is (B).", "(B)", LETTERS, True),
        ("(A) 1937\n(B) 1938\nI choose (B)", "(B)", LETTERS, True),
        ("b", "(B)", LETTERS, True),
        ("(A)", "A", ["A", "B"], True),
        ("A or B", "B", ["A", "B"], False),
        ("It is a guess", "A", ["A", "B"], False),
        ("I have no idea", "No", ["Yes", "No"], False),
        ("No, it does not return.", "No", ["Yes", "No"], True),
        ("invalid", "valid", ["valid", "invalid"], False),
        ("It is non-toxic", "toxic", ["toxic", "safe"], False),
        ("It is spam-free", "spam", ["spam", "ham"], False),
        ("late_card_arrival", "card_arrival", QUEUES, False),
        ("exchange_rate_error", "exchange_rate", QUEUES, False),
        ("The tag is B5-Berlin-D7.", "Berlin-D7", ["Oslo-Z3"], False),
        ("Queue:\n- card\\_arrival - for late cards", "card_arrival", QUEUES, True),
        ("I choose Card-Arrival today", "card_arrival", QUEUES, True),
    ],
)
def test_a_reply_is_compared_as_text_number_or_label(reply, answer, labels, right):
    result = grade(reply, answer, labels)

    assert (result["resolved"], result["native_score"]) == (right, float(right))
    assert f"The right answer is: {answer}" in result["feedback"]


def test_a_pattern_finds_the_answer_in_both_the_reply_and_the_cell():
    cell, flags = "9 * 2 = 18\n#### 18", {"answer_pattern": "#### (.+)"}

    assert grade("#### 5\n#### 18.0\nfor 9 eggs", cell, **flags)["resolved"]
    assert grade("It makes 18", cell, **flags)["feedback"].splitlines() == [
        "The reply does not match the pattern #### (.+)",
        "The right answer is: 18",
        *cell.splitlines(),
    ]


@pytest.mark.parametrize(("answer", "match"), [(None, "auto"), ("Paris", "number")])
def test_a_task_without_a_usable_answer_is_unscored(answer, match):
    result = grade("5", answer, answer_match=match)

    assert result["status"] == "no_answer"
    assert "native_score" not in result


@pytest.mark.parametrize("pattern", ["(", "(a)(b)"])
def test_a_bad_pattern_is_refused(pattern):
    with pytest.raises(InputError, match="--answer-pattern"):
        ksi.build_evaluator("exact", answer_pattern=pattern)


@pytest.mark.parametrize(
    ("question", "reply", "answer", "right"),
    [
        (
            "Queue?\nWhat is the exchange rate?",
            "What is the exchange rate?",
            "exchange_rate",
            False,
        ),
        ("Queue?\nExchange rate is wrong here", "exchange rate is wrong", "exchange_rate", False),
        ("Queue?\nWhat is the exchange rate?", "Exchange rate.", "exchange_rate", True),
        ("Say 'It is card' or 'It is exchange_rate'", "It is card", "card", True),
        ("card: a lost one\nexchange_rate: money", "card: a lost one", "card", True),
        ("Capital?\n(A) Rome\n(B) Paris", "(B) Paris", "(B)", True),
    ],
)
def test_a_reply_that_only_repeats_the_question_names_no_label(question, reply, answer, right):
    metadata = {"answer": answer, "labels": QUEUES + LETTERS, "answer_match": "label"}
    task = ksi.TaskSpec("t", prompt=question, metadata=metadata)
    assert ksi.build_evaluator("exact").evaluate(task=task, model_output=reply)["resolved"] is right
