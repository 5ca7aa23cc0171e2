"""A fault of the machine is no verdict, and does not use up the run."""

import logging
import resource
import threading

import pytest
from support.loop_rig import Evaluator, Runtime, run_loop, tasks_named

from ksi.attempts import cancellation
from ksi.config import machine
from ksi.errors import RunStopped, SandboxError

SOLVED = Evaluator(lambda task, output: {"resolved": True})


def run(names, **given):
    options = {"no_memory": True, "max_concurrent_tasks": 1, "max_task_retries": 0}
    return run_loop(tasks_named(*names), **options | given)


def raising(error):
    def fail(task, *unused):
        raise error(task)

    return fail


@pytest.mark.parametrize("names", ["abc", "abcdefgh"])
def test_an_evaluator_that_always_raises_stops_the_run_and_no_attempt_is_repeated(names):
    broken = Evaluator(raising(lambda task: ValueError("signal only works in main thread")))
    first, second = Runtime(), Runtime()
    with pytest.raises(RunStopped, match="worker threads"):
        run(names, runtime=first, evaluator=broken)
    traces = run(names, runtime=second, evaluator=SOLVED, resume=True)
    assert [(it.generation, it.native_score) for it in traces] == [(1, 1.0)] * len(names)
    assert len(first.seeds) <= 5 and not first.seeds.keys() & second.seeds.keys()


def test_attempts_that_met_a_registrys_rate_limit_are_made_again():
    limited = raising(lambda task: SandboxError(f"toomanyrequests: docker.io/{task.id}:1"))
    with pytest.raises(RunStopped, match="docker login"):
        run("abcdefgh", runtime=Runtime(limited))
    assert [it.native_score for it in run("abcdefgh", evaluator=SOLVED, resume=True)] == [1.0] * 8


def test_faults_in_a_row_stop_the_run_however_they_are_worded():
    runtime = Runtime(raising(lambda task: ValueError(f"no room for {task.prompt}")))
    with pytest.raises(RunStopped, match="5 attempts in a row"):
        run("abcdefgh", runtime=runtime)
    assert len(runtime.seeds) == 5


def test_tasks_that_fail_again_after_a_stop_do_not_block_the_others():
    picky = Evaluator(lambda task, output: {"resolved": {"id-a": True, "id-z": True}[task.id]})
    with pytest.raises(RunStopped):
        run("abcdefz", evaluator=picky, num_generations=1)
    traces = run("abcdefz", evaluator=picky, num_generations=1, resume=True)
    assert [it.native_score for it in traces] == [1.0, *[None] * 5, 1.0]


def test_a_grading_that_the_machine_spoiled_is_tried_again():
    results = iter([{"error": "no sandbox", "retry": True}, {"resolved": True}])
    (trace,) = run("a", evaluator=Evaluator(lambda *_: next(results)), max_task_retries=1)
    assert trace.native_score == 1.0


@pytest.mark.parametrize(
    ("results", "threshold", "scores"),
    [
        ([{"native_score": 0.7 + 0.2 + 0.1}], 1.0, [1.0]),
        ([{"native_score": 0.7 + 0.1}], 0.8, [0.8]),
        ([{"pass": "false"}, {"resolved": "true"}], 1.0, [None, None]),
        ([{"native_score": 1}, {"native_score": 4}], 1.0, [None, None]),
        ([{"native_score": 1}, {"native_score": 4}], 4.0, [1.0, 4.0]),
    ],
)
def test_only_a_verdict_with_one_meaning_is_a_score(results, threshold, scores):
    given = iter(results)
    evaluator = Evaluator(lambda *_: next(given))
    names = "ab"[: len(results)]
    traces = run(names, evaluator=evaluator, solved_threshold=threshold, num_generations=1)
    assert [it.native_score for it in traces] == scores
    assert all((it.error is None) is (it.native_score is not None) for it in traces)


def test_a_quiet_run_names_what_it_waits_for(monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    monkeypatch.setattr(cancellation, "_FIRST_PAUSE_SEC", 0.01)
    named = threading.Event()
    monkeypatch.setattr(cancellation.log, "filters", [lambda record: named.set() or True])

    def hangs(task, output):
        while "waiting for the grading of id-a" not in caplog.text:
            assert named.wait(60)
        return {"resolved": True}

    assert run("a", evaluator=Evaluator(hangs))[0].native_score == 1.0


def test_time_in_which_the_process_was_stopped_does_not_count(monkeypatch):
    monotonic = machine.time.monotonic
    monkeypatch.setattr(machine, "_clock", machine._AwakeClock())
    before = machine.awake_time()
    monkeypatch.setattr(machine, "time", type("", (), {"monotonic": lambda: monotonic() + 3600}))
    assert machine.awake_time() - before < 60


def test_a_low_limit_on_open_files_is_raised():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
    try:
        run("a", evaluator=SOLVED)
        assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] > 256
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
