"""`ctx.attempt`, `ctx.state`, and what a strategy may see and ask for."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.loop_rig import Evaluator, failed, run_loop, stored, tasks_named

import ksi
from ksi.errors import BudgetExhausted, PluginError
from ksi.memory.records import Lesson
from ksi.orchestrator.strategy import RawAttemptsStrategy, SeedSchedulePlan
from ksi.testing import ScriptedModel
from ksi.tokens import LLMResponse, TokenUsage


class Reciter:
    """Answers with its memory. Each attempt takes 100 tokens."""

    def __init__(self):
        self.made = []

    def run_task(self, *, task, agent_seed_package, seed, **kwargs):
        memory = agent_seed_package.get("memory_md", "")
        self.made.append((task.id, memory, seed))
        return ksi.RuntimeResult(memory, token_usage=TokenUsage(100))


def run_with(distill, tasks=None, *, plan=None, **config):
    strategy, runtime = RawAttemptsStrategy(), Reciter()
    strategy.distill = distill
    if plan:
        strategy.plan_seed_next_generation = plan
    evaluator = Evaluator(
        lambda task, output: (
            failed("say swordfish", test_stdout_tail="hidden tail")
            | {"native_score": float("swordfish" in output)}
        )
    )
    config = {"num_generations": 1, "holdout_task_ids": ["id-h"], **config}
    tasks = tasks or tasks_named("a", "b", "h")
    traces = run_loop(tasks, runtime=runtime, evaluator=evaluator, strategy=strategy, **config)
    return runtime.made, traces


def test_attempts_come_gated_and_in_order_and_count_toward_no_score():
    seen = []
    lesson = Lesson(id="L1", text="Say swordfish.")

    def distill(ctx):
        seen.extend(ctx.attempt(["id-b", "id-a"], memory=[lesson], repeats=2))
        assert (ctx.statement("id-a"), ctx.training_task_ids) == ("problem a", ("id-a", "id-b"))

    made, traces = run_with(distill, price="1,1")

    assert [(it.task_id, it.repeat) for it in seen] == [
        (t, n) for t in ("id-b", "id-a") for n in (0, 1)
    ]
    assert {(it.solved, it.lessons_shown, it.tokens, it.turns, it.cost_usd) for it in seen} == {
        (True, ("L1",), 100, 1, 0.0001)
    }
    assert all(it.seconds is not None and "hidden" not in it.model_dump_json() for it in seen)
    assert len({seed for _, _, seed in made}) == len(made) == 7
    assert [each.native_score for each in traces] == [0, 0, 0]
    with stored() as experiment:
        trials = experiment.attempts.trials()
        assert experiment.ledger.by("phase")["trial"].calls == len(trials) == 4
        assert len({(it.purpose, it.lessons_version) for it in trials}) == 1


def test_a_stored_attempt_is_free_also_when_threads_ask_at_once():
    keys = []

    def distill(ctx):
        own = ctx.knowledge.attempts("id-a")[-1]
        assert ctx.attempt(["id-a"])[0].key == own.key
        with ThreadPoolExecutor(8) as pool:
            found = pool.map(lambda _: ctx.attempt(["id-a", "id-a"], "a hint", 2), range(8))
            keys.extend(each.key for attempts in found for each in attempts)

    made, _ = run_with(distill)

    assert (len(keys), len(set(keys)), len(made)) == (32, 2, 3 + 2)


def test_a_generation_never_takes_an_attempt_that_a_strategy_has_seen():
    tried = []

    def distill(ctx):
        assert ctx.knowledge.attempts("id-a")[-1].key not in tried
        tried.extend(each.key for each in ctx.attempt(["id-a"], repeats=2))

    made, _ = run_with(distill, num_generations=2)

    assert len({seed for task_id, _, seed in made if task_id == "id-a"}) == 3


def test_a_capped_hook_resumes_with_its_state_and_pays_for_nothing_twice():
    states = []

    def distill(ctx):
        states.append(dict(ctx.state))
        ctx.state["rounds"] = ctx.state.get("rounds", 0) + 1
        ctx.attempt(["id-a", "id-b"], memory=f"hint {ctx.generation}")

    options = {"num_generations": 2, "max_concurrent_tasks": 1}
    with pytest.raises(BudgetExhausted):
        run_with(distill, max_tokens=900, **options)
    made, _ = run_with(distill, resume=True, **options)

    assert states == [{}, {"rounds": 1}, {"rounds": 1}]
    assert [each[:2] for each in made] == [("id-b", "hint 2")]


def test_of_a_validation_task_only_the_score_passes():
    def distill(ctx):
        (attempt,) = ctx.attempt(ctx.validation_task_ids, memory=lambda task_id: "swordfish")
        assert (attempt.solved, attempt.answer, attempt.feedback) == (True, "", "")

    made, _ = run_with(distill, validation_task_ids=["id-b"])

    assert made[-1][:2] == ("id-b", "swordfish")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda ctx: ctx.attempt(["id-h"]), "'id-h' is not a training task"),
        (lambda ctx: setattr(ctx.config, "seed", 1), "seed cannot change"),
        (lambda ctx: ctx.statement("id-h"), "'id-h' is not a training task"),
        (lambda ctx: ctx.attempt("id-a"), "takes a list of task ids"),
        (lambda ctx: ctx.attempt(["id-a"], repeats=0), "repeats must be"),
        (lambda ctx: ctx.attempt(["id-a"], memory=["a text"]), "memory must be"),
        (lambda ctx: setattr(ctx.config, "seed", 1), "seed cannot change"),
        (lambda ctx: ctx.state.update(seen={1}), "ctx.state must be JSON"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(PluginError, match=message):
        run_with(mistake)


@pytest.mark.parametrize(("names", "message"), [("aa", "'id-a' twice"), ("h", "not among the")])
def test_next_tasks_that_cannot_be_had_are_refused(names, message):
    def plan(ctx, remaining_tasks):
        return SeedSchedulePlan("seed", tasks_named(*names))

    with pytest.raises(PluginError, match=message):
        run_with(lambda ctx: None, plan=plan)


def test_remaining_tasks_hold_no_answer():
    seen = []

    def plan(ctx, remaining_tasks):
        seen.extend(remaining_tasks)
        return SeedSchedulePlan("seed", remaining_tasks)

    secret = ksi.TaskSpec("id-a", prompt="6 x 7?", metadata={"answer": "42"})
    run_with(lambda ctx: None, [secret, *tasks_named("h")], plan=plan)

    assert seen == [ksi.TaskSpec("id-a", prompt="6 x 7?")]


def test_a_retired_lesson_can_be_added_again():
    def distill(ctx):
        ctx.knowledge.retire_lesson(ctx.knowledge.add_lesson("Look twice.").id)
        ctx.knowledge.add_lesson("Look twice.")

    run_with(distill)

    with stored() as experiment:
        assert [each.text for each in experiment.lessons.active()] == ["Look twice."]


@pytest.mark.parametrize("caller", ["strategy", "evaluator"])
def test_calls_in_flight_count_towards_the_cap(caller):
    def slowly(prompt):
        time.sleep(0.05)
        return LLMResponse("fine", TokenUsage(4_000))

    def distill(ctx):
        with ThreadPoolExecutor(10) as pool:
            list(pool.map(lambda number: ctx.llm.call("", f"Call {number}."), range(10)))

    class Judge:
        together = threading.Barrier(10, timeout=30)

        def evaluate(self, *, llm, **kwargs):
            if caller == "evaluator":
                self.together.wait()
                llm.call("", "Is it right?")
            return failed()

    model, strategy = ScriptedModel(slowly), RawAttemptsStrategy()
    strategy.distill = distill
    with pytest.raises(BudgetExhausted):
        tasks = tasks_named(*"abcdefghij")
        run_loop(tasks, evaluator=Judge(), llm=model, strategy=strategy, max_tokens=10_000)

    assert len(model.prompts) == 3
