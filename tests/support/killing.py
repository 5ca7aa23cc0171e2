"""Kills the long run with SIGKILL at chosen requests, resumes it, and checks what it pays for."""

import multiprocessing
import os
import sys
import threading
import time
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from ksi.cli import main
from support import long_run
from support.long_run import phase_of, receipt_of

DEADLINE_SEC = 300
_UNGRADED = "SELECT key FROM attempts WHERE result IS NULL"

# Most of a short life would go to imports, so processes fork from one that has done them.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["ksi.cli.run", "ksi.orchestrator.lifecycle", "openai"])


@dataclass(frozen=True)
class Kill:
    """Strikes `delay` seconds after the request `receipt` arrives, or else after the start.

    Only the requests in `answered` get a reply from then on, so it strikes in its `phase`.
    """

    phase: str
    delay: float
    receipt: str | None = None
    answered: frozenset[str] = frozenset()


def possible_kills(requests, rng):
    """From the requests of an undisturbed run: a kill for each phase of each generation."""
    kills = []
    for phase, group in groupby(requests, phase_of):
        group = sorted(group, key=receipt_of)
        if phase == "attempt" and rng.random() < 0.5:
            phase, target = "grade", rng.choice([asked for asked in group if asked.step])
        else:
            target = rng.choice(group)
        answered = set(map(receipt_of, group))
        if phase != "grade" and (rng.random() < 0.5 or requests[-1] in group):
            answered.remove(receipt_of(target))
        kills.append(Kill(phase, rng.uniform(0, 0.02), receipt_of(target), frozenset(answered)))
    for _ in range(2):
        kills.insert(rng.randrange(len(kills)), Kill("start", rng.uniform(0, 0.3)))
    return kills


def start(folder, arguments):
    process = _processes.Process(target=_ksi, args=(str(folder), arguments))
    process.start()
    return process


def run_through(server, folder, sandbox, kills):
    """Finish the run despite the kills. Returns how many requests were sent again."""
    arguments = [*long_run.flags(server, folder, sandbox=sandbox), "--resume"]
    seen, finished, repeated = set(), set(), 0
    for kill in [*kills, None]:
        first = len(server.requests)
        _live_until(kill, server, folder, arguments)
        sent = set(map(receipt_of, server.requests[first:]))
        assert not sent & finished, "a finished call was made again"
        assert len(sent & seen) <= long_run.WORKERS, "more was repeated than was in flight"
        repeated += len(sent & seen)
        seen |= sent
        if seen:
            finished |= long_run.kept_receipts(folder)
            arguments = ["--resume", "--experiment-name", "ksi"]
    return repeated


def _live_until(kill, server, folder, arguments):
    armed, dead = threading.Event(), threading.Event()

    def script(asked):
        if kill and kill.receipt in (None, receipt_of(asked)):
            armed.set()
        if armed.is_set() and receipt_of(asked) not in kill.answered:
            dead.wait(DEADLINE_SEC)
        return long_run.script(asked)

    server.script = script
    process = start(folder, arguments)
    try:
        if kill is None:
            process.join(DEADLINE_SEC)
        else:
            _wait_for(lambda: armed.is_set() or not kill.receipt, process)
            if kill.phase == "grade":
                _wait_for(lambda: long_run.rows(_UNGRADED, folder), process, seconds=3)
            time.sleep(kill.delay)
    finally:
        process.kill()
        process.join()
        dead.set()
    assert process.exitcode == (-9 if kill else 0), Path(folder, "log.txt").read_text()


def _wait_for(condition, process, seconds=DEADLINE_SEC):
    deadline = time.monotonic() + seconds
    while process.is_alive() and not condition() and time.monotonic() < deadline:
        time.sleep(0.002)


def _ksi(folder, arguments):
    os.chdir(folder)
    os.environ["TMPDIR"] = folder  # A killed run cannot remove its workspaces.
    with Path("log.txt").open("a") as sys.stdout:
        sys.stderr = sys.stdout
        code = main(arguments)
    os._exit(code)
