"""One search finds a lesson by its words and by its situations, in a run and in an export."""

import unicodedata

import pytest
from support.loop_rig import STORE, Evaluator, Runtime, failed, run_loop

import ksi
from ksi.knowledge.lesson_set import LessonSet, Retrieval
from ksi.knowledge.library import LessonLibrary
from ksi.knowledge.selector import Selector
from ksi.memory.records import Evidence, Lesson
from ksi.orchestrator.strategy import RawAttemptsStrategy

TEMPLATE = "Say which queue gets the message, and do not explain why it is lost or late.\n{}"
TRAINING = {
    "Somebody stole my wallet": "queue_theft",
    "Why is it late, and why is it lost": "queue_post",
    "I forgot my PIN": "queue_codes",
    "What does a transfer cost": "queue_fees",
}
NEW = {"They stole it": "queue_theft", "A new PIN please": "queue_codes"}


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("核对发票金额是否含税", "请计算这张发票金额的总和"),
        ("請求書の金額を確認する", "金額"),
        ("송장 금액을 확인하세요", "금액"),
        ("ตรวจสอบจำนวนเงิน", "จำนวน"),
        ("चालान की राशि जाँचें", "राशि"),
        ("Ship to İstanbul first", "İstanbul"),
        ("Ship to İstanbul first", "istanbul"),
        (
            unicodedata.normalize("NFD", "Keep a résumé short"),
            unicodedata.normalize("NFD", "résumé"),
        ),
        ("Die Straße zuerst", "STRASSE"),
        ("Проверьте СЧЁТ", "счет"),
    ],
)
def test_every_script_finds_itself(text, query):
    others = ["客户地址要写全", "日付を確認する", "주소를 확인하세요", "ที่อยู่", "पता जाँचें", "Rinse."]
    lessons = [Lesson(id=each, text=each) for each in [*others, text]]
    assert LessonLibrary(lessons).search(query, 1)[0].text == text


def test_a_rare_word_counts_among_only_two_lessons():
    lessons = [
        Lesson(id="a", text="the cat of the town"),
        Lesson(id="b", text="the dog barks now and then"),
    ]
    assert LessonLibrary(lessons).search("the dog", 1)[0].id == "b"


class Copying(RawAttemptsStrategy):
    """Keeps each attempt's feedback as a lesson, and has a task shown its best match alone."""

    def distill(self, ctx):
        ctx.knowledge.present(most_lessons=1, form="plain")
        for each in ctx.knowledge.attempts():
            evidence = [Evidence(quote=each.feedback, task_id=each.task_id)]
            ctx.knowledge.add_lesson(each.feedback, evidence=evidence)


@pytest.mark.parametrize(
    "settings",
    [{"strategy": Copying()}, {"strategy": "pooled", "most_lessons": 1, "lesson_form": "plain"}],
)
def test_a_task_can_be_given_only_the_fact_of_the_nearest_situation(settings):
    answers = TRAINING | NEW
    tasks = [ksi.TaskSpec(text, prompt=TEMPLATE.format(text)) for text in answers]
    runtime = Runtime(lambda *_: "a_wrong_guess")
    run_loop(
        tasks,
        runtime=runtime,
        evaluator=Evaluator(lambda task, _: failed(f"It is: {answers[task.id]}")),
        holdout_task_ids=list(NEW),
        **settings,
    )
    expected = [f"It is: {queue}" for queue in NEW.values()]
    assert [runtime.memory(2, text) for text in NEW] == expected
    if settings["strategy"] != "pooled":
        exported = ksi.load_knowledge(STORE)
        assert [exported.for_task(TEMPLATE.format(text)) for text in NEW] == expected
        assert exported.search("wallet")[0].text == "It is: queue_theft"


def shop_lessons(count):
    return [Lesson(id=f"L{n}", text=f"Orders of shop{n} are in table{n}.") for n in range(count)]


def test_lessons_that_fit_are_one_text_whatever_the_task_and_their_order():
    lessons = shop_lessons(65)
    selectors = [Selector(LessonSet(each)) for each in (lessons, lessons[::-1])]
    (chosen,) = {each.select(text) for each in selectors for text in ("shop7", "shop40", "zzz")}
    assert len(chosen.ids) == 65


@pytest.mark.parametrize(("tokens", "fixed"), [(100, 1), (1_000, 40)])
def test_beyond_the_budget_a_fixed_text_is_followed_by_a_short_tail(tokens, fixed):
    lessons = [*shop_lessons(500), Lesson(id="rule", text="Never DROP.", always=True)]
    selector = Selector(LessonSet(lessons, retrieval=Retrieval(memory_tokens=tokens)))
    chosen = {n: selector.select(f"What has shop{n} sold?") for n in range(0, 500, 7)}

    shared = {each.ids[:fixed] for each in chosen.values()}
    assert [ids[0] for ids in shared] == ["rule"]
    for n, each in chosen.items():
        assert f"table{n}." in each.text
        assert len(each.text) <= 3 * tokens and len(each.ids) <= fixed + 40


def test_a_step_gets_its_own_lessons_and_those_for_all_steps():
    steps = {"Be brief.": "", "Greet.": "draft", "Check sums.": "review"}
    lessons = [Lesson(id=text, text=text, step=step) for text, step in steps.items()]
    served = Selector(LessonSet(lessons, form="plain")).text_for("Hello")

    assert served.for_step("draft") == "Be brief.\n\nGreet."
    assert served.for_step("send") == "Be brief."
    assert "Check sums.\nStep: review" in served
