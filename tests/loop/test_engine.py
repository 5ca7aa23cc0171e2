from pathlib import Path

import pytest
from support.loop_rig import Evaluator, Runtime, failed, run_loop, stored, tasks_named

import ksi
from ksi.errors import InputError, ProviderUnavailable, TransientError
from ksi.models import RuntimeResult
from ksi.orchestrator.strategy import DefaultKnowledgeStrategy, SeedSchedulePlan
from ksi.testing import ScriptedModel
from ksi.tokens import TokenUsage


def solves(*task_ids):
    return Evaluator(lambda task, output: {"resolved": task.id in task_ids})


def raising(error):
    def fail(*_):
        raise error

    return fail


def attempted(traces):
    return [(trace.generation, trace.task_id) for trace in traces]


def test_solved_tasks_are_dropped_and_holdouts_never_are():
    traces = run_loop(
        tasks_named("a", "b", "h"), evaluator=solves("id-a", "id-h"), holdout_task_ids=["id-h"]
    )
    assert attempted(traces) == [(1, "id-a"), (1, "id-b"), (1, "id-h"), (2, "id-b"), (2, "id-h")]


def test_the_run_ends_when_every_task_is_solved():
    assert len(run_loop(tasks_named("a"), evaluator=solves("id-a"), num_generations=5)) == 1


def test_without_dropping_a_solution_is_carried_forward_at_no_cost():
    runtime, model = (
        Runtime(lambda *_: RuntimeResult("it", token_usage=TokenUsage(5))),
        ScriptedModel(),
    )
    first, carried = run_loop(
        tasks_named("a"), runtime=runtime, evaluator=solves("id-a"), llm=model, drop_solved=False
    )

    assert (carried.generation, carried.native_score, carried.model_output) == (2, 1.0, "it")
    assert carried.runtime_meta["carry_forward"]
    assert (first.token_usage.total, carried.token_usage.total) == (5, 0)
    with stored() as experiment:
        assert list(experiment.ledger.by("generation")) == [1]
        assert experiment.ledger.by("phase")["attempt"].usage.total == 5


def test_an_evaluator_that_raises_leaves_the_paid_attempt_kept_and_unscored():
    model = ScriptedModel()
    evaluator = Evaluator(raising(OSError("the harness broke")))
    (trace,) = run_loop(tasks_named("a"), evaluator=evaluator, llm=model, num_generations=1)

    assert (trace.native_score, trace.model_output) == (None, "my answer to problem a")
    assert "the harness broke" in trace.error
    assert model.prompts == []


def test_a_provider_that_is_down_stops_the_run_and_scores_nothing():
    with pytest.raises(ProviderUnavailable):
        run_loop(tasks_named("a"), runtime=Runtime(raising(ProviderUnavailable("down"))))

    with stored() as experiment:
        assert (experiment.attempts.scores(), experiment.state) == ([], "stopped")


@pytest.mark.parametrize(("error", "tries"), [(TransientError("flaky"), 2), (ValueError("bug"), 1)])
def test_only_transient_faults_are_tried_again(error, tries):
    calls = []
    runtime = Runtime(lambda *_: calls.append(1) or raising(error)())
    (trace,) = run_loop(tasks_named("a"), runtime=runtime, num_generations=1, max_task_retries=1)

    assert (len(calls), trace.native_score) == (tries, None)


def test_grading_gets_a_fresh_copy_of_what_the_runtime_left():
    Path("start").mkdir()
    Path("start/kept.txt").write_text("kept")
    Path("start/gone.txt").write_text("gone")

    class Editor:
        def run_task(self, *, workspace, **kwargs):
            assert (workspace / "TASK.md").read_text() == "edit"
            (workspace / "repo/gone.txt").unlink()
            (workspace / "repo/new.txt").write_text("new")
            (workspace / "repo/escape").symlink_to("/etc/passwd")
            return "done"

    class Lister:
        def evaluate(self, *, runtime_meta, **kwargs):
            repo = Path(runtime_meta["host_workspace_repo_dir"])
            return failed(files=sorted(each.name for each in repo.iterdir()))

    task = ksi.TaskSpec("t", prompt="edit", metadata={"repo_path": "start"})
    (trace,) = run_loop([task], runtime=Editor(), evaluator=Lister(), num_generations=1)

    assert trace.eval_result["files"] == ["kept.txt", "new.txt"]
    assert Path("start/gone.txt").exists()


def test_the_number_of_workers_changes_no_post_lesson_or_seed():
    def outcome(workers):
        runtime, path = Runtime(), f"{workers}.sqlite"
        tasks = tasks_named(*"abcdefgh")
        run_loop(tasks, runtime=runtime, max_concurrent_tasks=workers, knowledge_db_path=path)
        with stored(path) as experiment:
            return experiment.posts.all(), experiment.lessons.latest(), runtime.seeds

    assert outcome(1) == outcome(8)


def test_resuming_with_more_generations_repeats_nothing():
    run_loop(tasks_named("a", "b"), num_generations=1)
    runtime = Runtime()
    traces = run_loop(tasks_named("a", "b"), runtime=runtime, resume=True)

    assert len(traces) == 4
    assert set(runtime.seeds) == {(2, "id-a"), (2, "id-b")}
    assert "feedback on problem b" in str(runtime.seeds[2, "id-a"]["cross_task_bundle"])


def test_resuming_with_changed_tasks_says_which():
    tasks = tasks_named("a", "b")
    run_loop(tasks, num_generations=1)
    tasks[1].prompt = "another problem"
    with pytest.raises(InputError, match="changed: id-b"):
        run_loop(tasks, resume=True)


def test_a_strategy_reads_writes_and_pays_through_its_context_and_only_once():
    model = ScriptedModel(lambda prompt: "a rule of thumb")

    class Diarist(DefaultKnowledgeStrategy):
        crash = True

        def per_task_forum(self, ctx):
            ctx.knowledge.add_post(ctx.knowledge.attempts("id-a")[-1].feedback, task_id="id-a")

        def cross_task_forum(self, ctx):
            pass

        def distill(self, ctx):
            post = ctx.knowledge.posts()[-1]
            ctx.knowledge.add_lesson(ctx.step("rule", lambda: ctx.llm.call("s", post.text).text))
            if self.crash:
                raise ProviderUnavailable("down")

    strategy, runtime = Diarist(), Runtime()
    with pytest.raises(ProviderUnavailable):
        run_loop(tasks_named("a"), llm=model, strategy=strategy)
    strategy.crash = False
    run_loop(tasks_named("a"), runtime=runtime, llm=model, strategy=strategy, resume=True)

    assert runtime.memory(2, "id-a").count("a rule of thumb") == 1
    with stored() as experiment:
        assert experiment.ledger.by("phase")["strategy"].calls == len(model.prompts) == 2


@pytest.mark.parametrize(("action", "seeded"), [("seed", True), ("skip", False), ("stop", None)])
def test_a_plan_chooses_the_next_tasks_and_whether_they_get_lessons(action, seeded):
    class Planner(DefaultKnowledgeStrategy):
        def plan_seed_next_generation(self, ctx, *, remaining_tasks):
            return SeedSchedulePlan(action, remaining_tasks[:1])

    runtime = Runtime()
    run_loop(tasks_named("a", "b"), runtime=runtime, strategy=Planner())

    later = {
        key[1]: "cross_task_bundle" in seed for key, seed in runtime.seeds.items() if key[0] == 2
    }
    assert later == ({} if seeded is None else {"id-a": seeded})


def test_a_generation_ends_with_the_seed_packages_that_its_agents_had():
    ended, runtime = {}, Runtime()

    class Listener:
        def on_generation_end(self, generation, agents):
            (ended[generation],) = agents

    run_loop(tasks_named("a"), runtime=runtime, persistence=[Listener()], num_generations=2)

    assert ended[2].tasks_completed == 1
    assert ended[2].seed_package["memory_md"] == runtime.seeds[2, "id-a"]["memory_md"] != ""


def test_observers_hear_every_event_and_a_broken_one_stops_nothing():
    heard = []

    class Listener:
        def __getattr__(self, event):
            return lambda *args, **kwargs: heard.append((event, kwargs.get("status")))

    class Broken:
        def on_task_trace(self, trace):
            raise RuntimeError("broken observer")

    run_loop(tasks_named("a"), persistence=[Broken(), Listener()], num_generations=1)

    events = [status or event for event, status in heard if event != "on_progress"]
    assert list(dict.fromkeys(events)) == [
        "on_generation_start",
        "on_assignment",
        "started",
        "on_task_trace",
        "on_native_memory",
        "completed",
        "on_forum_message",
        "on_insight",
        "on_metrics",
        "on_generation_end",
        "on_run_end",
    ]
