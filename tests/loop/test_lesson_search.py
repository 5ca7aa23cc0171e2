"""One search finds a lesson by its words and by its situations, in a run and in an export."""

import unicodedata

import pytest
from support.loop_rig import STORE, Evaluator, Runtime, failed, run_loop

import ksi
from ksi.cli import main
from ksi.knowledge.library import LessonLibrary
from ksi.memory.records import Lesson
from ksi.testing import ScriptedModel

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


@pytest.mark.parametrize("strategy", ["knowledge", "direct", "pooled"])
def test_a_small_model_gets_the_fact_of_the_nearest_situation(strategy):
    answers = TRAINING | NEW
    tasks = [ksi.TaskSpec(text, prompt=TEMPLATE.format(text)) for text in answers]
    runtime = Runtime(lambda *_: "a_wrong_guess")
    run_loop(
        tasks,
        runtime=runtime,
        evaluator=Evaluator(lambda task, _: failed(f"It is: {answers[task.id]}")),
        llm=ScriptedModel(context_tokens=2_048),
        strategy=strategy,
        holdout_task_ids=list(NEW),
    )
    expected = [f'It is: "{queue}"' for queue in NEW.values()]
    assert [runtime.memory(2, text) for text in NEW] == expected
    if strategy != "pooled":
        assert main(["export", "--knowledge-db-path", STORE, "--bundle", "bundle.json"]) == 0
        exported = ksi.load_knowledge("bundle.json", context_tokens=2_048)
        assert [exported.for_task(TEMPLATE.format(text)) for text in NEW] == expected
        assert exported.search("wallet")[0].text == "It is: queue_theft"
