import re
import shlex
import threading
from collections import Counter
from pathlib import Path

import pytest
from support import long_run
from support.loop_rig import Runtime, run_loop, stored, tasks_named
from support.model_server import Call
from support.served_loop import results

from ksi.cli import main
from ksi.errors import BudgetExhausted
from ksi.models import RuntimeResult
from ksi.tokens import Charge, TokenUsage

A_DOLLAR_FOR_1000_TOKENS = ("--price", "1000,1000")


@pytest.mark.parametrize("cap", [["--max-tokens", "9000"], ["--max-cost-usd", "9"]])
def test_r2_the_cap_covers_the_whole_experiment_and_a_higher_one_resumes(server, capsys, cap):
    flags = [*long_run.flags(server), "--generations", "1", *A_DOLLAR_FOR_1000_TOKENS]
    assert main([*flags, *cap]) == 3
    in_flight = sum(sorted(usage.total for usage in server.billed)[-long_run.WORKERS :])
    assert 9000 <= server.total_billed.total < 9000 + in_flight
    assert results()["token_usage_total"] == server.total_billed.total
    assert not results()["run_complete"]

    asked = len(server.requests)
    assert (main(["--resume"]), len(server.requests)) == (3, asked)

    for _ in range(3):
        advice = shlex.split(capsys.readouterr().err.splitlines()[-1])
        if main(advice[1:]) != 3:
            break
    assert results()["run_complete"]
    assert results()["token_usage_total"] == server.total_billed.total
    assert len(set(map(long_run.receipt_of, server.requests))) == len(server.requests)


def test_an_attempt_that_the_cap_cuts_short_gets_no_score_and_is_continued(server):
    flags = [*long_run.flags(server), "--generations", "1", "--no-memory"]
    assert main([*flags, "--max-concurrent-tasks", "1", "--max-tokens", "1"]) == 3
    assert (len(server.requests), results()["traces"]) == (1, [])
    assert main(["--resume", "--max-tokens", "1000000"]) == 0
    assert len(server.requests) == 2 * len(long_run.TASKS)
    assert results()["traces"][0]["native_score"] == 1.0


def test_near_the_cap_attempts_are_finished_before_others_start():
    class TenCalls:
        def run_task(self, *, control, **others):
            for _ in range(10):
                control.check()
                control.charge(Charge(TokenUsage(10), "model"))
                control.wait(0.002)
            return "done"

    with pytest.raises(BudgetExhausted):
        run_loop(tasks_named(*"abcdefghij"), runtime=TenCalls(), no_memory=True, max_tokens=500)
    with stored() as experiment:
        # Shared evenly, the budget would have taken every attempt halfway.
        assert len(experiment.attempts.scores()) >= 2


def test_a_runtime_that_ignores_control_is_capped_between_attempts():
    runtime = Runtime(lambda *_: RuntimeResult("done", token_usage=TokenUsage(100)))
    with pytest.raises(BudgetExhausted):
        run_loop(tasks_named(*"abcd"), runtime=runtime, max_concurrent_tasks=1, max_tokens=150)
    with stored() as experiment:
        assert len(runtime.seeds) == len(experiment.attempts.scores()) == 2


def test_an_attempt_that_reaches_its_own_cap_is_ended_and_graded(server):
    server.script = lambda asked: Call("bash", {"command": "echo yes > answer.txt"})
    flags = [*long_run.flags(server), "--generations", "1", "--no-memory", "--max-tasks", "1"]
    assert main([*flags, *A_DOLLAR_FOR_1000_TOKENS, "--max-attempt-cost-usd", "2"]) == 0
    trace = results()["traces"][0]
    assert (trace["runtime_meta"]["stop_reason"], trace["native_score"]) == ("max_attempt_cost", 1)
    assert 2000 <= trace["token_usage"]["total_tokens"] < 2000 + server.billed[-1].total * 2


def test_p10_an_unknown_price_is_not_zero_and_a_dollar_cap_asks_for_one(server, capsys):
    flags = [*long_run.flags(server), "--generations", "1", "--no-memory", "--max-tasks", "1"]
    for cap in ("--max-cost-usd", "--max-attempt-cost-usd"):
        assert main([*flags, cap, "5"]) == 2
        assert "needs the price of openai-compatible/tiny" in capsys.readouterr().err
    assert server.requests == []
    assert (main(flags), results()["cost_usd"]) == (0, None)
    assert main(["--resume", *A_DOLLAR_FOR_1000_TOKENS]) == 0
    assert results()["cost_usd"] == pytest.approx(server.total_billed.total / 1000)


def test_a_dry_run_calls_and_stores_nothing_and_its_plan_bounds_the_real_calls(server, capsys):
    flags = [*long_run.flags(server), "--generations", "1"]
    assert main([*flags, "--dry-run"]) == 0
    assert (server.requests, list(Path().iterdir())) == ([], [Path("tasks.jsonl")])
    plan = re.findall(r"^([a-z ]+?) {2,}(\d+)(?: to (\d+))? ", capsys.readouterr().out, re.M)

    main(flags)
    made = Counter(
        long_run.phase_of(asked) for asked in server.requests if not (asked.schema and asked.step)
    )
    assert len(plan) == 4
    for phase, fewest, most in plan:
        assert int(fewest) <= made[phase.replace(" ", "_")] <= int(most or fewest)

    assert main(["--resume", "--dry-run", "--generations", "3"]) == 0
    assert "2 of 3 still to run" in capsys.readouterr().out
    assert main(["--resume", "--dry-run", "--max-tasks", "1"]) == 2


def test_near_the_cap_no_attempt_waits_for_one_that_needs_its_place():
    class OnePlace:
        """As on a full cluster, the first attempt can begin only when the second has ended."""

        first_queued, place_free = threading.Event(), threading.Event()

        def run_task(self, *, control, **others):
            if not self.first_queued.is_set():
                self.first_queued.set()
                return "done" if self.place_free.wait(60) else "starved"
            for _ in range(3):
                control.check()
                control.charge(Charge(TokenUsage(30), "model"))
            self.place_free.set()
            return "done"

    settings = {"num_generations": 1, "no_memory": True, "max_tokens": 100}
    traces = run_loop(tasks_named("a", "b"), runtime=OnePlace(), **settings)
    assert [trace.model_output for trace in traces] == ["done", "done"]
