"""What learners propose, with no run around them, and what a run adds to that."""

import re

import pytest
from support.loop_rig import Evaluator, Runtime, failed, run_loop, stored, tasks_named
from support.model_server import ModelServer
from support.served_loop import results, with_citing_forums

from ksi.errors import InputError, InternalError
from ksi.knowledge.cases import Case, group_cases
from ksi.knowledge.learner import Batch, Learner, PresentLessons
from ksi.knowledge.library import LessonLibrary
from ksi.knowledge.limits import PromptLimits
from ksi.knowledge.structured import StructuredCaller
from ksi.llm.build import as_chat_model
from ksi.llm.chat import Unmetered
from ksi.memory.records import Lesson, VisibleAttempt, VisibleStep
from ksi.testing import ScriptedModel


def case(name, feedback="", *, answer="", solved=False):
    attempt = VisibleAttempt(
        generation=1, task_id=name, score=solved, solved=solved, feedback=feedback, answer=answer
    )
    return Case(attempt, statement=f"Do {name}.", situation=f"Do {name}.")


def proposed(cases, reply=None, *, lessons=(), context_tokens=128_000):
    """The operations for one batch, and the number of calls that they took."""
    learner, model = (
        Learner(PromptLimits(context_tokens)),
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


@pytest.mark.parametrize("context_tokens", [2_048, 4_096, 200_000])
def test_every_lesson_is_kept_as_it_was_written_after_one_call(context_tokens):
    texts = [f"Rule {n}: use the table of excerpt 1. " + "It matters. " * 120 for n in range(20)]
    cases = [case(name, "Wrong. The correct label is c0.city_name.") for name in "ab"]
    reply = {"operations": [add(text, 1, 2) for text in texts]}
    operations, calls = proposed(cases, reply, context_tokens=context_tokens)
    assert ([each.text for each in operations], calls) == ([each.strip() for each in texts], 1)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (r"Write \boxed{\frac{a}{b}}.", r"Write \boxed{\frac{a}{b}}."),
        (r"Match \d+ in C:\Users, not \\w.", r"Match \d+ in C:\Users, not \w."),
        ("One.\nTwo.\\nthree", "One.\nTwo.\nthree"),
        ('Say "yes" first.', 'Say "yes" first.'),
        (r"It is 2 \times 3.", None),
        (r"Use \sqrt{2}\neq 1.", None),
        ('Say "a": "b", "c d": "e" first.', None),
    ],
)
def test_a_badly_escaped_text_is_read_as_meant_or_asked_for_again(written, meant):
    first = '{"operations": [{"op": "add", "text": "%s", "evidence": [1]},]}' % written  # noqa: UP031
    replies = iter([first, {"operations": [add("mended", 1)]}])
    (operation,), _ = proposed([case("a", "wrong")], lambda: next(replies))
    assert operation.text == (meant or "mended")


def test_a_lesson_can_be_for_all_tasks_or_one_step_and_name_what_it_rests_on():
    steps = (VisibleStep(action="bash: make", tool="bash", step="draft"),)
    worked = Case(case("a", "wrong").attempt.model_copy(update={"steps": steps}), "Do a.")
    given = {"always": True, "step": "draft", "heading": "Builds", "files": ["Makefile"]}
    reply = {"operations": [add("Run make.", 1, **given), add("Lost.", 1, step="drfat")]}
    (added,), _ = proposed([worked], reply)
    assert added.model_dump(mode="json").items() >= given.items()

    revision = {"operations": [{"op": "revise", "lessons": [1], "text": "Run make -j."}]}
    (revised,), _ = proposed([worked], revision, lessons=[Lesson(id="L1", **added.wording)])
    assert revised.wording == added.wording | {"text": "Run make -j."}


def test_a_claim_without_evidence_is_kept_only_as_something_to_try():
    claim = add("a guess", kind="confirmed_constraints", confidence="high")
    (operation,), _ = proposed([case("a", "wrong")], {"operations": [claim]})
    assert (operation.kind, operation.confidence, operation.evidence) == ("next_steps", "low", ())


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


def test_a_failure_is_read_with_both_sides_of_its_confusion():
    labels = [f"{a}_{b}" for a in ("card", "cash", "fee", "top_up") for b in "stuvwxyz"] + ["card"]
    chosen = {label: labels[at * 5 % 31] for at, label in enumerate(labels)}
    rows = [(label, answer) for label in labels for answer in (label, label, chosen[label])]
    cases = [
        case(
            f"n{at}",
            "" if right == answer else f"Not {answer}. The label is {right}.",
            answer=answer,
            solved=right == answer,
        )
        for at, (right, answer) in enumerate(rows)
    ]
    groups = group_cases(cases, 20_000)

    assert {each for group in groups for each in group} == set(range(len(rows)))
    assert sum(map(len, groups)) < 1.5 * len(rows)
    for at, (right, answer) in enumerate(rows):
        others = (
            {rows[each][0] for each in group if each != at} for group in groups if at in group
        )
        assert right == answer or any({right, answer} <= each for each in others)


def test_opposite_rules_of_two_batches_are_settled_in_the_models_words():
    wordings = iter(["A late card is arrival.", "A late card is estimate."])
    settled = {"lessons": [1, 2], "text": "A card is arrival only once it is overdue."}

    def script(prompt):
        if prompt.schema == "Duplicates":
            assert "feedback on problem" in prompt.user
            return {"groups": [], "contradictions": [settled]}
        return {"operations": [add(next(wordings), 1, always=True)]}

    tasks = tasks_named(*map(str, range(20)))
    run_loop(tasks, llm=ScriptedModel(script), strategy="direct", num_generations=1)

    with stored() as experiment:
        (lesson,) = experiment.lessons.active()
    assert (lesson.text, lesson.always, len(lesson.quotes)) == (settled["text"], True, 2)


@pytest.mark.parametrize("field", ["text", "applies_when", "heading"])
def test_a_lesson_with_a_customers_details_is_reworded_by_its_author(field):
    first = [add("Be brief.", 1), add("Refund.", 1) | {field: "Refund jo.b@mail.test at once."}]
    replies = iter([{"operations": first}, "Refund at once."])
    model = ScriptedModel(lambda prompt: next(replies))
    tasks = tasks_named("of jo.b@mail.test", "b", "c")
    run_loop(tasks, llm=model, strategy="direct", num_generations=1)

    with stored() as experiment:
        texts = {lesson.text for lesson in experiment.lessons.latest().values()}
    assert texts == {"Be brief.", "Refund at once."}
    assert "--- Attempt" not in model.prompts[-1].user


def test_a_lesson_for_every_task_reaches_each_holdout_beside_many_others():
    others = [add(f"On topic{n}, " + "take care " * 9, 1) for n in range(65)]
    reply = {"operations": [*others, add("Sign off.", 1, always=True)]}
    runtime, holdouts = Runtime(), [f"topic{n}" for n in range(5)]
    run_loop(
        tasks_named("a", *holdouts),
        runtime=runtime,
        llm=ScriptedModel(lambda prompt: reply if prompt.schema == "Distillation" else None),
        strategy="direct",
        holdout_task_ids=[f"id-{each}" for each in holdouts],
        memory_tokens=200,
    )
    for each in holdouts:
        assert "Sign off." in runtime.memory(2, f"id-{each}")
        assert f"On {each}," in runtime.memory(2, f"id-{each}")


def test_batches_put_wins_beside_failures():
    cases = [case(f"t{n}", "fine" if n < 10 else "wrong", solved=n < 10) for n in range(20)]
    batches = group_cases(cases, 70_000)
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
    monkeypatch.setattr("ksi.orchestrator.learning.phases.write_task_post", None)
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
    assert "See the evidence" in runtime.memory(2, "id-a")
    cost = results()["cost_usd_by_model"]["openai-compatible/teacher"]
    assert cost == server.total_billed.total - server.total_billed.output_tokens


def test_lessons_that_pass_on_different_values_are_not_dropped_as_repeats():
    def script(prompt):
        if prompt.schema == "Duplicates":
            return {"groups": [[1, 2]]}
        return {"operations": [add("Use " + re.search(r"code \w+", prompt.user)[0], 1)]}

    evaluator = Evaluator(lambda task, _: failed(f"It takes code x{task.prompt.split()[-1]}"))
    tasks, model = tasks_named(*map(str, range(20))), ScriptedModel(script)
    run_loop(tasks, evaluator=evaluator, llm=model, strategy="direct", num_generations=1)

    assert model.prompts[-1].schema == "Duplicates"
    with stored() as experiment:
        assert len(experiment.lessons.active()) == 2
