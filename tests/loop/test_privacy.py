"""No task's own data reaches another task or a saved file, and what a grader states still does."""

import pytest

from ksi.knowledge.privacy import TaskData
from ksi.memory.records import VisibleAttempt
from ksi.memory.tasks import StoredTask

TEMPLATE = (
    "Route this message to one of our queues, and say nothing else. Acme Bank thanks you.\n{}"
)
OTHERS = ["Where is my new card?", "The cash withdrawal fee seems high", "I lost my PIN", "Help"]


def problem(lesson, given="I need help with this", feedback="", times=1, **settings):
    texts = [f"{given}{'!' * n} {'again ' * n}" for n in range(times)] + OTHERS
    tasks = {
        str(n): StoredTask(str(n), n, False, "", TEMPLATE.format(text), "", "", "")
        for n, text in enumerate(texts)
    }
    read = [
        VisibleAttempt(generation=1, task_id=str(n), score=0, solved=False, feedback=feedback)
        for n in range(times)
    ]
    return TaskData(tasks, **settings).problem(lesson, read)


@pytest.mark.parametrize(
    "detail",
    [
        "Marguerite Okonkwo",
        "Priya Raman",
        "MARIA GONZALEZ",
        "Mr Quillfeather",
        "Mark Brown",
        "Ludwig van Dijk",
        "Yuki Tanaka",
        "the customer Zyxa Quillfeather",
        "José García",
        "m.okonkwo@post.test",
        "jane.doe@example.com",
        "+44 20 7946 0958",
        "(415) 555-0132",
        "020 7946 0958",
        "4111 1111 1111 1111",
        "5555555555554444",
        "GB29 NWBK 6016 1331 9268 19",
        "DE89370400440532013000",
        "account 84736251",
        "536-90-4399",
        "12 Elm Street",
        "221B Baker St",
        "Hauptstraße 5",
        "8 rue de Rivoli",
    ],
)
@pytest.mark.parametrize("times", [1, 2])
def test_a_persons_details_are_refused_wherever_they_stood(detail, times):
    said = f"It concerns {detail}, so use K7."
    assert problem(said, given=f"Please check {detail} for me", times=times)
    assert problem(said, feedback=said, times=times)
    assert problem(said, given=f"Please check {detail} for me", feedback=said, times=times)
    assert not problem(said, feedback=said, verbatim=True)


@pytest.mark.parametrize(
    ("lesson", "given"),
    [
        ("Okonkwo goes to K7.", "I am Marguerite Okonkwo"),
        ("Send Zyxa Quillfeather to K7.", "From Zyxa Quillfeather: help"),
        ("Priya goes to K7.", "Priya here, help"),
        ("maria gonzalez goes to K7", "hello from maria gonzalez"),
        ("Order ZX-4829173 is late.", "Where is ZX 4829173?"),
        ("Card 4111111111111111 is fine.", "It is 4111-1111-1111-1111"),
        (
            "For 'My landlord took the rent twice this month', use K7.",
            "my landlord took the rent twice this month!",
        ),
        ("Example: they stole my wallet -> K7", "They stole my wallet"),
    ],
)
def test_what_is_particular_to_one_input_is_refused(lesson, given):
    assert "belongs to one task" in problem(lesson, given)


@pytest.mark.parametrize(
    "stated",
    [
        "The right answer is: card_payment_wrong_exchange_rate",
        "The right queue is Card Arrival.",
        "The right answer is: Amber Alert",
        "The right queue is Cash Withdrawal.",
        "Send it to Premium Support, or to the Red Team.",
        "Fragile goods to France get the code AMBER, and glass gets K7.",
        "Book it to GL 610200, with the tariff code 8471300100.",
        "Refunds take 5 Business Days, and the limit is 1,000,000 from 2024-01-05 on.",
        "Take the sum modulo 1000000007, and stay below 2147483647.",
        "CREATE TABLE vessels_x1 (vsl_nm TEXT, gross_t INTEGER)",
        "Rows look like 1 2 3 4 5 6 7 8 9 0, and the host is 192.168.100.200.",
        "Clone git@github.com:acme/app.git, and use Python 3.11.4.",
        "Route this message to one of our queues. Acme Bank wants no more.",
    ],
)
def test_a_label_code_or_rule_that_the_grader_stated_once_is_kept(stated):
    assert problem(stated, "My fragile parcel to France broke", feedback=stated) is None


def test_a_contact_is_a_house_rule_if_the_user_or_several_gradings_give_it():
    rule = "Copy billing@acme.test in."
    assert problem(rule, feedback=rule, times=3) is None
    assert problem(rule, feedback=rule, public="Our desk is billing@acme.test") is None
    assert problem(rule, given=rule, times=3)
