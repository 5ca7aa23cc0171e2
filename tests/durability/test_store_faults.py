"""Full disks, damaged stores, and stores of other versions."""

import resource
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from support import long_run
from support.loop_rig import STORE, Evaluator, Runtime, failed, run_loop, stored, tasks_named
from support.served_loop import results

from ksi.cli import main
from ksi.errors import StoreError
from ksi.memory.database import FORMAT_VERSION
from ksi.memory.store import open_experiment
from ksi.models import RuntimeResult
from ksi.orchestrator.results import write_result_file
from ksi.tokens import TokenUsage
from ksi.workspace import temporary

FIXTURES = Path(__file__).parent / "stores"
COMMANDS = (["--resume"], ["--resume", "--dry-run"], ["regrade"], ["status"], ["report"])


def test_a_store_that_cannot_grow_stops_the_run_and_is_resumed_whole(server):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, 600_000))

    command = [sys.executable, "-B", "-m", "ksi.cli", *long_run.flags(server), "--generations", "1"]
    ended = subprocess.run(command, preexec_fn=limit_file_size, capture_output=True, text=True)
    assert ended.returncode == 1
    assert "is the disk full?" in ended.stderr
    assert "Traceback" not in ended.stderr
    kept, asked = long_run.kept_receipts("."), len(server.requests)

    assert main(["--resume"]) == 0
    assert [trace["native_score"] for trace in results()["traces"]] == [1, 0, 0, 0, 0]
    assert kept and not kept & set(map(long_run.receipt_of, server.requests[asked:]))


def test_a_verdict_reached_on_a_full_disk_is_not_kept(monkeypatch):
    def fill_the_disk(task, output):
        monkeypatch.setattr(temporary, "MIN_FREE_BYTES", 2**70)
        return failed()

    with pytest.raises(StoreError, match="is full"):
        run_loop(tasks_named("a"), evaluator=Evaluator(fill_the_disk))
    monkeypatch.setattr(temporary, "MIN_FREE_BYTES", 0)
    runtime, passing = Runtime(), Evaluator(lambda task, output: {"resolved": True})
    [trace] = run_loop(tasks_named("a"), runtime=runtime, evaluator=passing, resume=True)
    assert (trace.native_score, runtime.seeds) == (1.0, {})


def test_an_attempt_made_on_a_full_disk_is_billed_but_not_kept(monkeypatch):
    def fill_the_disk(task, generation, memory):
        monkeypatch.setattr(temporary, "MIN_FREE_BYTES", 2**70)
        return RuntimeResult("I could write no file", token_usage=TokenUsage(100))

    settings = {"num_generations": 1, "no_memory": True}
    with pytest.raises(StoreError, match="is full"):
        run_loop(tasks_named("a"), runtime=Runtime(fill_the_disk), **settings)
    monkeypatch.setattr(temporary, "MIN_FREE_BYTES", 0)
    [trace] = run_loop(tasks_named("a"), resume=True, **settings)
    assert trace.model_output == "my answer to problem a"
    with stored() as experiment:
        assert experiment.ledger.total().usage.total == 100


def execute(sql):
    with closing(sqlite3.connect(STORE)) as connection:
        connection.executescript(sql)


def overwrite(start, data):
    with Path(STORE).open("r+b") as file:
        file.seek(start)
        file.write(data)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda: overwrite(0, b"not a database at all"), "it is damaged"),
        (lambda: overwrite(4096, b"\xff" * 40_000), "it is damaged"),
        (lambda: Path(STORE).write_bytes(Path(STORE).read_bytes()[:9000]), "it is damaged"),
        (lambda: execute("UPDATE experiments SET settings = '{'"), "it is damaged"),
        (lambda: execute("PRAGMA application_id = 7"), "another program's database"),
        (lambda: execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}"), "upgrade KSI"),
    ],
    ids=["header", "pages", "cut-off", "row", "foreign", "newer"],
)
def test_a_damaged_foreign_or_newer_store_is_refused_untouched(capsys, harm, message):
    run_loop(tasks_named("a"), num_generations=1)
    harm()
    before = Path(STORE).read_bytes()
    for command in COMMANDS:
        assert main([*command, "--knowledge-db-path", STORE]) == 1
        assert message in capsys.readouterr().err
    with pytest.raises(StoreError, match=message):
        run_loop(tasks_named("a"), resume=True)
    assert Path(STORE).read_bytes() == before


def test_a_store_of_the_first_release_opens_whole_and_can_be_continued(server):
    execute((FIXTURES / "b5da7ef" / "loop.sql").read_text())
    for command in (["status"], ["lessons"], ["show", "hard"], ["report"]):
        assert main([*command, "--knowledge-db-path", STORE]) == 0
    with stored() as experiment:
        assert [each[:3] for each in experiment.attempts.scores()] == [
            (1, "easy", 1.0),
            (1, "hard", 0.0),
            (2, "easy", 1.0),
            (2, "hard", 0.0),
            (3, "easy", 1.0),
        ]
        assert {post.forum for post in experiment.posts.all()} == {"task", "cross_task"}
        assert all(lesson.evidence for lesson in experiment.lessons.active())
        assert len(experiment.lessons.active()) >= 2
        assert experiment.ledger.total().cost_usd > 0
        write_result_file(experiment, Path("results.json"))
    assert all(trace["tool_trace"] and trace["eval_result"] for trace in results()["traces"])

    flags = long_run.short_flags(server)
    assert main([*flags, "--resume", "--knowledge-db-path", STORE, "--max-tokens", "999999"]) == 0
    assert results()["num_traces"] == 6
    # The store holds the first step of the third generation's attempt.
    assert server.requests[0].step == 1


def test_a_store_without_wal_is_read_after_a_kill_in_mid_write():
    run_loop(tasks_named("a"), num_generations=1)
    killed_writer = (
        "import os, sqlite3, sys; store = sqlite3.connect(sys.argv[1], isolation_level=None)\n"
        "store.executescript('''PRAGMA journal_mode = DELETE; PRAGMA cache_size = 1; BEGIN;"
        " DELETE FROM uses; INSERT INTO blobs VALUES ('x', zeroblob(500000));'''); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", killed_writer, STORE], check=True)
    assert Path(f"{STORE}-journal").exists()

    with open_experiment(store_path=STORE) as experiment:
        assert len(experiment.attempts.scores()) == 1
