"""Real processes, ended from outside."""

import random
import shlex
import signal
import subprocess
import sys
import threading

import pytest
from support import killing, long_run
from support.model_server import ModelServer
from support.served_loop import results

from ksi.cli import main

PHASES = ("start", "attempt", "grade", "task_forum", "cross_task_forum", "distill")


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    with ModelServer() as server:
        killing.run_through(server, folder, "local", kills=[])
    return server.requests, long_run.outcome(folder)


def one_kill_in_each_phase(requests, rng):
    draws = (killing.possible_kills(requests, rng) for _ in range(100))
    kills = next(each for each in draws if {kill.phase for kill in each} == set(PHASES))
    chosen = [rng.choice([kill for kill in kills if kill.phase == phase]) for phase in PHASES]
    return sorted(chosen, key=kills.index)


def test_r1_a_run_killed_in_every_phase_ends_as_an_undisturbed_one(clean, server, tmp_path):
    requests, undisturbed = clean
    kills = one_kill_in_each_phase(requests, random.Random(1))

    repeated = killing.run_through(server, tmp_path, "local", kills)

    assert long_run.outcome() == undisturbed
    assert results()["run_complete"]
    [(on_the_bill,)] = long_run.rows("SELECT count(*) FROM calls")
    assert len(requests) <= on_the_bill <= len(requests) + repeated


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_stops_a_blocked_run_that_no_second_process_can_enter(
    clean, server, number, capsys
):
    blocked, released = threading.Event(), threading.Event()

    def script(asked):
        if asked.step and not asked.schema:
            blocked.set()
            released.wait(300)
        return long_run.script(asked)

    server.script = script
    with subprocess.Popen(
        [sys.executable, "-m", "ksi.cli", *long_run.flags(server)],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        try:
            assert blocked.wait(120)
            assert [main(["--resume"]), main(["regrade"])] == [2, 2]
            assert capsys.readouterr().err.count("is running in another process") == 2
            process.send_signal(number)
            said = process.communicate(timeout=120)[1]
        finally:
            process.kill()
            released.set()

    assert process.returncode == 128 + number
    assert "Traceback" not in said
    assert not results()["run_complete"]
    program, *arguments = shlex.split(said.splitlines()[-1])
    assert (program, main(arguments)) == ("ksi", 0)
    assert long_run.outcome() == clean[1]
