"""What learners propose, with no run around them, and what a run adds to that."""

import pytest
from support.loop_rig import Evaluator, Runtime, failed, run_loop, stored, tasks_named
from support.model_server import ModelServer
from support.served_loop import results, with_citing_forums

from ksi.errors import InputError, InternalError
from ksi.knowledge.cases import Batch, Case, PresentLessons
from ksi.knowledge.learner import learner_for
from ksi.knowledge.library import LessonLibrary
from ksi.knowledge.structured import StructuredCaller
from ksi.llm.adapter import as_chat_model
from ksi.llm.chat import Unmetered
from ksi.memory.records import Lesson, VisibleAttempt
from ksi.testing import ScriptedModel


def case(name, feedback="", *, answer="", solved=False):
    attempt = VisibleAttempt(
        generation=1, task_id=name, score=solved, solved=solved, feedback=feedback, answer=answer
    )
    return Case(attempt, statement=f"Do {name}.", situation=f"Do {name}.")


def proposed(cases, reply=None, *, lessons=(), context_tokens=128_000):
    """The operations for one batch, and the number of calls that they took."""
    learner, model = (
        learner_for(context_tokens),
        ScriptedModel(lambda prompt: reply() if callable(reply) else reply),
    )
    caller = StructuredCaller(as_chat_model(model), Unmetered(), learner.limits)
    operations = learner.propose(Batch(cases), PresentLessons(LessonLibrary(lessons)), caller)
    return operations, len(model.prompts)


def add(text, *evidence, **more):
    return {"op": "add", "text": text, "evidence": list(evidence), **more}


@pytest.mark.parametrize(
    ("slip", "stands"),
    [
        (add("second", 1, lessons=[1]), True),
        (add("second", 1, 99), True),
        (add("second", 1, op="Revise", lessons=[3], kind="tips", confidence="High"), True),
        (add("second", evidence=1), True),
        (add("second", 99), False),
        (add("", 1), False),
        ({"op": "retire", "text": "second"}, False),
        ("second", False),
    ],
)
def test_a_slip_is_forgiven_or_costs_only_its_own_operation(slip, stands):
    operations, calls = proposed([case("a", "wrong")], {"operations": [add("first", 1), slip]})
    assert [each.text for each in operations] == ["first", "second"][: 1 + stands]
    assert calls == 1


@pytest.mark.parametrize(
    ("example", "added"), [("0042", " Example: 0042"), ("42.0", ""), ("7", "")]
)
def test_an_example_joins_the_text_only_if_the_grader_gave_it(example, added):
    reply = {"operations": [add("Pad to four digits.", 1, example=example)]}
    (operation,), _ = proposed([case("a", "It is 0042", answer="42.0")], reply)
    assert operation.text == "Pad to four digits." + added


def test_a_claim_without_evidence_is_kept_only_as_something_to_try():
    claim = add("a guess", kind="confirmed_constraints", confidence="high")
    (operation,), _ = proposed([case("a", "wrong")], {"operations": [claim]})
    assert (operation.kind, operation.confidence, operation.evidence) == ("next_steps", "low", ())


@pytest.mark.parametrize(
    ("text", "cited", "added"),
    [
        ("Use the right table.", (1, 2), " Exact names: fleet_188"),
        ("Use fleet_188.", (1, 2), ""),
        ("Use the right table.", (1,), ""),
        ("Use the table in excerpt 1.", (1,), " Exact names: fleet_188, order-77"),
    ],
)
def test_a_lesson_gets_the_names_that_it_needs_and_no_tasks_own_data(text, cited, added):
    cases = [case("a", "fleet_188 lacks order-77 of jo_1@x.test"), case("b", "try fleet_188")]
    (operation, *_), _ = proposed(cases, {"operations": [add(text, *cited)]})
    assert operation.text == text + added
    assert operation.situations == ("Do a.", "Do b.")[: len(cited)]


@pytest.mark.parametrize(
    ("second", "added"),
    [({"operations": [add("Use K7.", 1)]}, ["Use K7."]), ({"operations": []}, []), ("?", [])],
)
def test_a_name_that_the_grader_keeps_giving_is_asked_for_once_more(second, added):
    replies = iter([{"operations": [add("It varies.", 1)]}, second])
    cases = [case("a", "The code is K7"), case("b", "Its code is K7")]
    operations, calls = proposed(cases, lambda: next(replies))
    assert ([each.text for each in operations], calls) == (["It varies.", *added], 2)


@pytest.mark.parametrize(
    ("written", "calls"),
    [("Tools have K7.", 2), ("Tools have K7. Write a tag as city, slash and code.", 1)],
)
def test_a_rule_that_the_grader_repeats_beside_a_name_is_asked_for_too(written, calls):
    rule = "A tag is the city, a slash, then the code."
    cases = [case(city, f"It is {city}/K7\n{rule} Tools have K7.") for city in ("Rome", "Oslo")]
    assert proposed(cases, {"operations": [add(written, 1)]})[1] == calls


def test_a_lesson_gets_no_names_that_another_of_the_same_reply_explains():
    texts = ["Put the city first.", "Tools have K7."]
    cases = [case(name, "Tools have K7.") for name in "ab"]
    operations, _ = proposed(cases, {"operations": [add(text, 1, 2) for text in texts]})
    assert [each.text for each in operations] == texts


@pytest.mark.parametrize(
    ("solved", "cited", "kind", "confidence"),
    [
        (False, [2], "transferable_insights", "low"),
        (False, [2], "pitfalls", "high"),
        (False, [1, 2], "transferable_insights", "high"),
        (True, [2], "transferable_insights", "high"),
    ],
)
def test_a_failed_agents_claim_of_success_gives_no_confidence(solved, cited, kind, confidence):
    cases = [case("a", "Checked.", answer="I ran echo, and it worked.", solved=solved)]
    reply = {"operations": [add("Use echo.", *cited, kind=kind, confidence="high")]}
    (operation,), _ = proposed(cases, reply)
    assert operation.confidence == confidence


def test_no_call_is_spent_on_a_formula_that_the_grader_repeats():
    cases = [case(name, "That answer is wrong.") for name in "ab"]
    assert proposed(cases, {"operations": [add("Sort it.", 1)]})[1] == 1


def test_no_call_is_spent_on_the_names_in_a_test_runners_log():
    log = "E   AssertionError: the output differs\n" * 20
    _, calls = proposed([case("a", log), case("b", log)], {"operations": [add("Sort it.", 1)]})
    assert calls == 1


def test_names_are_asked_for_while_each_reply_supplies_some():
    replies = iter({"operations": [add(f"Use {name}.", 1)]} for name in ("K7", "M8", "Q3"))
    operations, calls = proposed([case(each, "K7 M8 Q3") for each in "ab"], lambda: next(replies))
    assert len(operations) == calls == 3


def test_a_small_model_keeps_a_short_fact_as_it_is_and_a_win_supports_it():
    failure = case("a", "No such key: old_name\nThe key is new_name.", answer="old_name")
    (added,), calls = proposed([failure], context_tokens=2_048)
    lesson = Lesson(id="L1", text=added.text)
    win = case("b", answer="get(new_name)", solved=True)
    (support,), _ = proposed([win], lessons=[lesson], context_tokens=2_048)

    assert (added.text, calls) == ("The key is new_name.", 0)
    assert (support.op, support.targets, support.situations) == ("support", ("L1",), ("Do b.",))


@pytest.mark.parametrize("contact", ["jo.b@x.test", "+44 20 7946 0000", "(202) 555-0100"])
def test_a_small_models_lesson_keeps_a_contact_only_if_several_tasks_gave_it(contact):
    cases = [case(name, f"Ask {contact} first.") for name in "ab"]
    texts = [proposed(cases[:count], context_tokens=2_048)[0][0].text for count in (1, 2)]
    assert texts == ["Ask [contact] first.", f"Ask {contact} first."]


def test_a_small_model_shortens_a_long_fact_and_loses_no_name():
    long = case("a", "Set retry_limit. " + "It matters. " * 30)
    (added,), _ = proposed([long], {"text": "Set it."}, context_tokens=8_000)
    assert added.text == "Set it. Exact names: retry_limit"


def test_batches_put_wins_beside_failures():
    cases = [case(f"t{n}", "fine" if n < 10 else "wrong", solved=n < 10) for n in range(20)]
    batches = learner_for(128_000).batches(cases)
    assert sorted(each for batch in batches for each in batch) == list(range(20))
    assert [sum(each < 10 for each in batch) for batch in batches] == [5, 5]


def test_the_same_claim_from_two_batches_becomes_one_lesson_with_both_quotations():
    wordings = iter(["Dates are in UTC.", "Use UTC for every date."])

    def script(prompt):
        if prompt.schema == "Duplicates":
            return {"groups": [[1, 2]]}
        return {"operations": [add(next(wordings), 1)]}

    model = ScriptedModel(script)
    run_loop(tasks_named(*map(str, range(20))), llm=model, strategy="direct", num_generations=1)

    with stored() as experiment:
        (lesson,) = experiment.lessons.active()
    assert len(lesson.quotes) == len(lesson.situations) == 2
    assert len(model.prompts) == 3


def test_direct_makes_few_calls_even_for_long_attempts_and_more_lessons_than_fit():
    model = ScriptedModel(context_tokens=16_000)
    evaluator = Evaluator(lambda task, _: failed(f"{task.prompt} is wrong\n" * 200))
    tasks = tasks_named(*map(str, range(24)))
    run_loop(tasks, evaluator=evaluator, llm=model, strategy="direct", memory_tokens=400)
    assert len(model.prompts) / (2 * len(tasks)) <= 0.5


def test_no_knowledge_call_is_made_for_lessons_that_no_agent_would_see():
    model = ScriptedModel()
    run_loop(tasks_named("a"), llm=model, memory_seed_raw_attempts=True)
    assert model.prompts == []


@pytest.mark.parametrize(
    "config", [{"strategy": "raw_attempts"}, {"strategy": "pooled"}, {"no_memory": True}]
)
def test_a_seed_bundle_that_no_agent_would_see_is_refused(config, tmp_path):
    (tmp_path / "bundle.json").write_text('{"cross_task": {"checks": ["look"]}}')
    with pytest.raises(InputError, match="no agent would see"):
        run_loop(tasks_named("a"), seed_bundle_path=tmp_path / "bundle.json", **config)


def test_a_bug_in_a_forum_is_not_blamed_on_the_user(monkeypatch):
    monkeypatch.setattr("ksi.orchestrator.learning.forum_rounds.write_task_post", None)
    with pytest.raises(InternalError, match="a bug in KSI stopped the task forum") as raised:
        run_loop(tasks_named("a"))
    assert not isinstance(raised.value, InputError)


def test_a_knowledge_model_has_its_own_address_window_price_and_line_in_the_bill():
    agents, runtime = ScriptedModel(context_tokens=2_048), Runtime()
    with ModelServer(with_citing_forums(lambda asked: "unused")) as server:
        flags = server.flags("openai-compatible")
        run_loop(
            tasks_named("a"),
            runtime=runtime,
            evaluator=Evaluator(lambda *_: failed("use key_7")),
            llm=agents,
            strategy="direct",
            knowledge_model="openai-compatible/teacher",
            knowledge_base_url=flags[flags.index("--base-url") + 1],
            knowledge_context_tokens=64_000,
            knowledge_price="1000000,0",
            price="5,5",
            output_json="results.json",
        )

    assert agents.prompts == []
    # A large model's lesson, in the plain form that the small agent reads.
    assert "See the evidence" in runtime.memory(2, "id-a")
    cost = results()["cost_usd_by_model"]["openai-compatible/teacher"]
    assert cost == server.total_billed.total - server.total_billed.output_tokens
