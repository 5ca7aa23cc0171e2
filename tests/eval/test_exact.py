from concurrent.futures import ThreadPoolExecutor

import pytest

import ksi
from ksi.errors import InputError
from ksi.tasks import mathematics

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
        ("Answer: St. Louis", "St", None, False),
        ("Answer: John F. Kennedy, because he won.", "John F. Kennedy", None, True),
        ("Answer: Paris. It is the capital.", "Paris", None, True),
        ("] ]", "] ] >", None, False),
        ("It is 42.", "042", None, True),
        ("", "Paris", None, False),
        ("9 * 2 = $1,800.00.", "1800", None, True),
        ("18 at first, then 19", "18", None, False),
        ("so 10-3", "3", None, False),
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
        ("Rome is a guess.\nAnswer: Paris, since it is the capital", "Paris", None, True),
        ("<think>Answer: Rome</think>Paris", "Paris", None, True),
        ("Here it is.\nAnswer:\nline 1\nline 2", "line 1\nline 2", None, True),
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


ABCD, SPAM, MOODS = list("ABCD"), ["spam", "ham"], ["positive", "negative"]


@pytest.mark.parametrize(
    ("reply", "labels", "chosen"),
    [
        ("The answer is B because it lacks vitamin D.", ABCD, "B"),
        ("The answer is A because B is false.", ABCD, "A"),
        ("**Answer:** (C) Vitamin D", ABCD, "C"),
        ("Answer: B\nA common wrong answer is C.", ABCD, "B"),
        ("Answer: A\nWait, no.\nAnswer: option D", ABCD, "D"),
        ("The answer is not A. It is C.", ABCD, "C"),
        (r"So \boxed{\text{B}}, unlike C", ABCD, "B"),
        ('{"why": "not C", "answer": "B"}', ABCD, "B"),
        ("The answer is B or C.", ABCD, None),
        ("A. one\nB. two\nC. three", ABCD, None),
        ("Vitamin D helps here.", ABCD, None),
        ("The answer is vitamin D.", ABCD, None),
        ("The answer is (B), not (A).", ABCD, "B"),
        ("The answer is (A).\nNo, 2 + 2 is 4. The answer is (C).", ABCD, "C"),
        ("So we get $D = 4$, and then", ABCD, None),
        ("The range of $c(x)$ is", ABCD, None),
        ("The true one is C. If $b$ is even, so is x = d", ABCD, "C"),
        ("Answer: A is right, C is wrong", ABCD, "A"),
        ("**Sentiment:** Negative (despite positive words)", MOODS, "negative"),
        ("This isn't spam.", SPAM, None),
        ("I don\u2019t think that this is spam", SPAM, None),
        ("Spam: no", SPAM, None),
        ("It lacks the signs of spam.", SPAM, None),
        ("Answer: neither\nThe word spam occurs.", SPAM, None),
        ("<think>The answer is spam, unless", SPAM, None),
        ("The answer is A.\nAnswer: none of these", ABCD, None),
        ("It may be (A).\nAnswer: it cannot be told from what is given", ABCD, None),
        ("Answer: A\nFinal answer: B", ABCD, "B"),
        ("Answer: B\n\nQuestion: Which is red?\nAnswer: C", ABCD, "B"),
        ("The answer is (B).\n\nQ: Which is red?\nThe answer is (C).", ABCD, "B"),
        ("Let us see which answer is right.\nQuestion: Which is it?\nAnswer: C", ABCD, "C"),
        ("Answer: B\nProblem: I misread it.\nAnswer: C", ABCD, "C"),
        ("Answer: \uff22", ABCD, "B"),
        ("Thus [B]", ABCD, "B"),
        ("Is it spam? Hard to say.", SPAM, None),
        ("Answer: not spam", SPAM, None),
        ("It is not spam but ham.", SPAM, "ham"),
        ("This is not spam.", ["spam", "not spam"], "not spam"),
        ("Sentiment: negative\nIt opens on a positive note.", MOODS, "negative"),
        ("Negative. The first line is positive, though.", MOODS, "negative"),
        ("It seems negative to me.\nSome would say positive", MOODS, None),
    ],
)
def test_a_stated_label_decides_and_a_denied_one_is_no_choice(reply, labels, chosen):
    passed = [label for label in labels if grade(reply, label, labels)["resolved"]]

    assert passed == ([chosen] if chosen else [])


@pytest.mark.parametrize(
    ("reply", "number"),
    [
        ("The answer is 18 (9 eggs x $2).", "18"),
        ("The answer is 9 * 2 = 18.", "18"),
        ("Answer: **18** eggs in 2 days\nThis answer is based on 9 hens.", "18"),
        ("The answer is 18, because 9 * 2 is that.", "18"),
        ("9 hens lay 2 each.\n#### 18", "18"),
        ("It is **18**.", "18"),
        ("The answer is \u20132.", "-2"),
        (r"\boxed{2\frac{1}{2}}", "2.5"),
        (r"\boxed{18 \text{ cm}^2}", "18"),
        ("Answer: 18 cm^2", "18"),
        ("Answer: 18kg", "18"),
        ("Answer: 18 km", "18"),
        ("Answer: 18 of them", "18"),
        ("The answer is 18!", "18"),
        ("She makes $18.\nLet me know if you have 2 more questions.", "18"),
        ("9 * 2 = 18. Shall I show all 3 steps? Bye.", "18"),
        ("Answer: Eighteen.\nThere are 9 hens.", "18"),
        ("The answer is 9. No, the answer is two, since 9 - 7 is.", "2"),
        ("nine", "9"),
        ("Answer: 18\n\n**Q2:** And with 1 hen?\nAnswer: 2", "18"),
        ("Answer: two thirds", None),
        ("Answer: nine eggs out of 18", None),
        ("Answer: about nine\nShe began with 18.", None),
        ("The answer is 9.\nAnswer: cannot be determined", None),
        (r"\boxed{3!}", None),
        ("Answer: $3!$", None),
        (r"\boxed{2 ab}", None),
        ("Answer: 2xy", None),
        ("Answer: 9\nActually, the answer is 18.", "18"),
        ("Answer: 2 hours 30 minutes", None),
        ("Answer: 3 and a half", None),
        ("Answer: at least 9", None),
        ("Answer: 9 \u00b1 2", None),
        (r"\boxed{2 t}", None),
        (r"\boxed{2.\overline{3}}", None),
        ("The answer is 18 or 9.", None),
        ("It is 18, made of 9 pairs", None),
        ("The answer is not 18.", None),
        ("Answer: 2 million", None),
        ("Answer: 2\u03c0", None),
        ("Answer: 9:18", None),
        ("Answer: more than 18", None),
        (r"\boxed{9} or \boxed{18}", None),
        (r"\boxed{3\sqrt{2}}", None),
        (r"\boxed{x+9}", None),
        (r"\boxed{\frac{x}{2}}", None),
        (r"It has 9 sides, so \boxed{\pi}", None),
    ],
)
def test_a_number_is_read_whole_or_not_at_all(reply, number, monkeypatch):
    monkeypatch.setattr(mathematics, "is_installed", lambda: False)

    results = {each: grade(reply, each) for each in ("18", "9", "3", "2", "-2", "2.5")}

    assert [each for each in results if results[each]["resolved"]] == ([number] if number else [])
    if not number:
        assert results["2"]["status"] == "no_single_answer"
        assert "no single number" in results["2"]["feedback"]


@pytest.mark.parametrize(
    ("reply", "match", "problem"),
    [
        ("So the answer is 5.\nFinal answer: 7", "number", "also a wrong one"),
        ("Answer: five apples", "math", "in digits"),
    ],
)
def test_the_feedback_says_when_only_the_form_was_wrong(reply, match, problem):
    result = grade(reply, "5", answer_match=match)

    assert result["status"] == "no_single_answer" and problem in result["feedback"]


def test_examples_that_a_reply_repeats_do_not_hide_its_answer():
    task = ksi.TaskSpec("t", prompt="What is 2 + 3?", metadata={"answer": "5"})
    reply = "Q: What is 1 + 1?\nAnswer: 2\nQ: What is 2 + 3?\nAnswer: 5\nQ: And 4?\nAnswer: 9"

    assert ksi.build_evaluator("exact").evaluate(task=task, model_output=reply)["resolved"]


def test_numbers_that_the_question_gives_are_not_taken_for_the_answer():
    def is_right(answer):
        task = ksi.TaskSpec("t", prompt="How many in 3 days?", metadata={"answer": answer})
        exact = ksi.build_evaluator("exact")
        return exact.evaluate(task=task, model_output="She has 18 after 3 days.")["resolved"]

    assert is_right("18") and not is_right("3")


@pytest.mark.parametrize(
    ("reply", "answer", "right"),
    [
        (r"\boxed{7+x}", "x+7", True),
        ("Answer: $x + 7$.", "x+7", True),
        (r"\boxed{3\sqrt{2}}", "2", False),
        ("The answer is 3\u221a2", r"\sqrt{18}", True),
        (r"\boxed{2^{10}}", "1024", True),
        (r"\boxed{0.5}", r"\dfrac{1}{2}", True),
        (r"\boxed{50\%}", r"\frac{1}{2}", True),
        (r"$\boxed{2}$ and $\boxed{1}$", "1, 2", True),
        (r"\boxed{x = 5}", "5", True),
        (r"\boxed{90}", r"90^\circ", True),
        (r"\boxed{4}", "4t", False),
        (r"\boxed{2}", "2 ab", False),
        (r"\boxed{5!}", "5", False),
        (r"\boxed{5!}", "120", True),
        (r"\boxed{0.0000002}", "0.0000001", False),
        (r"\boxed{(2, 1)}", "(1,2)", False),
        (r"\boxed{\left(1, 2\right)}", "(1,2)", True),
        (r"\boxed{[1, 2)}", "(1,2)", False),
        (r"\boxed{\{2, 1\}}", r"\{1,2\}", True),
        (
            r"\boxed{\begin{pmatrix} 1 \\ 2/4 \end{pmatrix}}",
            r"\begin{pmatrix}1\\0.5\end{pmatrix}",
            True,
        ),
        (r"\boxed{\text{East}}", "east", True),
        (r"\boxed{seat}", "east", False),
        (r"\boxed{\frac{6}{8}}", r"We halve it, and get $\boxed{\frac{3}{4}}$.", True),
    ],
)
def test_mathematics_is_compared_as_mathematics(reply, answer, right):
    assert grade(reply, answer, answer_match="math")["resolved"] is right


@pytest.mark.slow
def test_an_endless_comparison_is_cut_off_and_unscored_on_any_thread():
    replies = [r"\boxed{9^{9^{9^{9}}} + x}", r"\boxed{1 + x}"]

    with ThreadPoolExecutor(1) as pool:
        endless, after = pool.map(lambda reply: grade(reply, "x+1"), replies)

    assert endless["status"] == "undecided" and "native_score" not in endless
    assert after["resolved"]
