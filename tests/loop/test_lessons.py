import itertools
import re

import pytest
from support.loop_rig import Evaluator, Runtime, failed, run_loop, stored, tasks_named
from support.served_loop import results

from ksi.errors import Cancelled, DistillationStalledError
from ksi.orchestrator.strategy import RawAttemptsStrategy
from ksi.testing import ScriptedModel, citing_reply
from ksi.tokens import LLMResponse, TokenUsage


def distiller(*generations):
    """A model whose cross-task distiller gives these replies in turn, and then adds nothing."""
    replies = iter(generations)

    def script(prompt):
        if prompt.schema != "Distillation":
            return None
        reply = [] if "one unsolved task" in prompt.system else next(replies, [])
        reply = reply(prompt) if callable(reply) else reply
        return {"operations": reply} if isinstance(reply, list) else reply

    return ScriptedModel(script)


def add(text, excerpt=1):
    return {"op": "add", "text": text, "evidence": [excerpt]}


def numbers_of(prompt, *texts):
    return [int(re.search(rf'number="(\d+)".*\n{text}\n', prompt.user)[1]) for text in texts]


def test_earlier_lessons_still_seed_after_a_failed_distillation():
    runtime = Runtime()
    model = distiller([add("first lesson")], "nonsense", "more nonsense")
    run_loop(tasks_named("a"), runtime=runtime, llm=model, num_generations=3, output_json="r.json")

    assert "first lesson" in runtime.memory(3, "id-a")
    health = results("r.json")["knowledge_phase_health"]
    assert [health[each]["distill_failures"] for each in "123"] == [0, 1, 0]


def test_a_lesson_that_is_never_repeated_is_still_there_in_generation_20():
    runtime = Runtime()
    later = ([add(f"lesson of generation {number}")] for number in range(2, 20))
    model = distiller([add("the very first lesson")], *later)
    run_loop(tasks_named("a"), runtime=runtime, llm=model, num_generations=20)

    assert "the very first lesson" in runtime.memory(20, "id-a")
    assert "lesson of generation 19" in runtime.memory(20, "id-a")


def test_urls_braces_templates_and_html_reach_the_agent_unchanged():
    text = "See https://x.test/a?b=1&c={d} {{ 7*7 }} {% raw %} %s <b onclick='x'>\"é\"</b> $(id)"
    replies = {"Distillation": {"operations": [add(text)]}}
    model = ScriptedModel(lambda prompt: replies.get(prompt.schema))
    files = []

    class Reader(Runtime):
        def run_task(self, *, workspace, **kwargs):
            files.append((workspace / "MEMORY.md").read_text())
            return super().run_task(**kwargs)

    runtime = Reader()
    evaluator = Evaluator(lambda *_: failed(f"quoted {text}"))
    run_loop(tasks_named("a"), runtime=runtime, evaluator=evaluator, llm=model)

    assert files[-1] == runtime.memory(2, "id-a")
    assert f"quoted {text}" in files[-1]
    assert files[-1].count(text) == 3


def test_operations_revise_merge_and_retire_and_a_merge_keeps_every_quotation():
    model = distiller(
        [add("one", 1), add("two", 2), add("three")],
        lambda prompt: [
            {"op": "merge", "lessons": numbers_of(prompt, "one", "two"), "text": "one and two"},
            {"op": "retire", "lessons": numbers_of(prompt, "three"), "text": "refuted"},
        ],
        [{"op": "revise", "lessons": [1], "text": "sharper", "kind": "pitfalls"}],
    )
    run_loop(tasks_named("a"), llm=model, num_generations=3)

    with stored() as experiment:
        (lesson,) = experiment.lessons.active()
        history = experiment.lessons.history(lesson.id)
        assert [each.operation for each in history] == ["add", "merge", "revise"]
        assert (lesson.text, lesson.kind) == ("sharper", "pitfalls")
        assert set(lesson.quotes) == {"feedback on problem a", "my answer to problem a"}
        assert all(experiment.posts.get(each.post_id) for each in lesson.evidence)
        assert len(experiment.lessons.latest()) == 3


def test_when_two_batches_rewrite_one_lesson_it_stays_one_with_the_evidence_of_both():
    def script(prompt):
        if prompt.schema != "Distillation":
            return None
        if "one unsolved task" in prompt.system:
            return {"operations": []}
        if "None yet" in prompt.user:
            return {"operations": [add("shared")]}
        return {
            "operations": [citing_reply(prompt)["operations"][0] | {"op": "revise", "lessons": [1]}]
        }

    run_loop(tasks_named(*"abcdefghijklmnopqrst"), llm=ScriptedModel(script))

    with stored() as experiment:
        (lesson,) = experiment.lessons.active()
    assert lesson.operation == "revise"
    assert len({each.task_id for each in lesson.evidence}) == 20


def test_a_citation_of_nothing_is_repaired_once():
    def script(prompt):
        if prompt.schema == "TaskPost" and "cannot be used" not in prompt.user:
            return citing_reply(prompt) | {"evidence": [99]}
        return None

    model = ScriptedModel(script)
    run_loop(tasks_named("a"), llm=model, num_generations=1)

    assert "there is no number 99" in model.prompts[1].user
    with stored() as experiment:
        assert experiment.posts.all()[0].evidence[0].quote == "feedback on problem a"


def test_a_reply_cut_off_at_the_token_limit_becomes_no_post_and_no_lesson():
    whole = ScriptedModel()

    def cut_off(prompt):
        reply = whole.call(prompt.system, prompt.user, json_schema={"name": prompt.schema})
        return LLMResponse(reply.text, TokenUsage(10, 5), truncated=True)

    model = ScriptedModel(cut_off)
    run_loop(tasks_named("a"), llm=model, num_generations=1)

    with stored() as experiment:
        assert experiment.posts.all() == experiment.lessons.active() == []
        assert experiment.ledger.total().usage.total == 15 * len(model.prompts)


def test_later_rounds_answer_earlier_ones():
    run_loop(tasks_named("a", "b", "c"), num_generations=1, per_task_forum_rounds=2)

    with stored() as experiment:
        posts = {post.id: post for post in experiment.posts.all()}
    assert len(posts) == 12
    for post in posts.values():
        answered = posts.get(post.reply_to)
        assert (answered is not None) == (post.round == 2)
        if answered:
            assert (answered.forum, answered.round) == (post.forum, 1)
            assert (answered.task_id == post.task_id) == (post.forum == "task")


def test_a_holdout_gets_cross_task_lessons_only_and_the_store_knows_which():
    runtime = Runtime()
    run_loop(tasks_named("a", "h"), runtime=runtime, holdout_task_ids=["id-h"])

    assert {"per_task_bundle", "cross_task_bundle", "prior_attempts", "best_score"} <= set(
        runtime.seeds[2, "id-a"]
    )
    assert set(runtime.seeds[2, "id-h"]) == {"cross_task_bundle", "memory_md"}
    (item,) = runtime.seeds[2, "id-h"]["cross_task_bundle"]["transferable_insights"]
    with stored() as experiment:
        shown = experiment.query(
            "SELECT lesson_id FROM shown WHERE experiment = ?1 AND task_id = 'id-h'"
        )
    assert shown == [(item["id"],)]


@pytest.mark.parametrize("strategy", ["knowledge", "pooled", "retry"])
def test_memory_and_prompts_stay_in_budget_as_tasks_and_generations_grow(strategy):
    numbers = itertools.count()
    runtime, model = Runtime(lambda *_: "long answer\n" * 2_000), ScriptedModel()
    evaluator = Evaluator(lambda *_: failed(f"failure {next(numbers)}\n" * 2_000))
    tasks = tasks_named(*(f"{number} " * 2_000 for number in range(12)))
    tasks = [type(task)(str(number), prompt=task.prompt) for number, task in enumerate(tasks)]
    run_loop(
        tasks,
        runtime=runtime,
        evaluator=evaluator,
        llm=model,
        strategy=strategy,
        num_generations=4,
        memory_tokens=1_500,
    )

    sizes = [len(seed.get("memory_md", "")) for seed in runtime.seeds.values()]
    # Half of the room is added for a task's own history, where the shared lessons fill it.
    assert 1_000 < max(sizes) <= 1.5 * 4_500
    assert all(len(each.text) < 0.25 * 128_000 * 3 for each in model.prompts)


def test_a_run_whose_distillation_keeps_failing_can_be_told_to_stop():
    runtime = Runtime()
    model = ScriptedModel(lambda prompt: "no" if prompt.schema == "Distillation" else None)
    with pytest.raises(DistillationStalledError):
        run_loop(
            tasks_named("a"),
            runtime=runtime,
            llm=model,
            num_generations=9,
            abort_on_distill_stall=2,
        )
    assert max(runtime.seeds) == (2, "id-a")


@pytest.mark.parametrize(("names", "last"), [("abcd", 1), ("a", 3)])
def test_a_run_that_cannot_learn_stops_and_a_resume_learns_from_its_attempts(names, last):
    tasks, first, second = tasks_named(*names), Runtime(), Runtime()
    with pytest.raises(DistillationStalledError, match="cannot learn: it holds no JSON object"):
        run_loop(tasks, runtime=first, llm=ScriptedModel(lambda prompt: "no"), num_generations=9)
    assert max(first.seeds)[0] == last

    run_loop(tasks, runtime=second, num_generations=last + 1, resume=True)
    assert {generation for generation, _ in second.seeds} == {last + 1}
    with stored() as experiment:
        assert experiment.lessons.active(last)
        assert last not in experiment.steps.commonest_drop_reasons()


@pytest.mark.parametrize(
    ("reply", "limit"),
    [(lambda prompt: "no" if prompt.schema == "Distillation" else None, 0), (lambda _: "no", 9)],
    ids=["posts are written", "the user set a limit"],
)
def test_failed_knowledge_calls_do_not_always_stop_a_run(reply, limit):
    traces = run_loop(tasks_named(*"abcde"), llm=ScriptedModel(reply), abort_on_distill_stall=limit)
    assert len(traces) == 10


def test_a_strategy_may_go_back_to_a_wording_and_a_resume_repeats_no_version():
    stops = [Cancelled("interrupted")]

    class Wavering(RawAttemptsStrategy):
        def distill(self, ctx):
            lesson = ctx.knowledge.add_lesson("first")
            for text in ("second", "third", "second"):
                ctx.knowledge.revise_lesson(lesson.id, text=text)
            if stops:
                raise stops.pop()

    with pytest.raises(Cancelled):
        run_loop(tasks_named("a"), strategy=Wavering(), num_generations=1)
    run_loop(tasks_named("a"), strategy=Wavering(), num_generations=1, resume=True)
    with stored() as experiment:
        (history,) = experiment.lessons.histories().values()
    assert [each.text for each in history] == ["first", "second", "third", "second"]
