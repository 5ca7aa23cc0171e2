"""What earlier releases stored opens whole, and nothing in it is paid for again."""

import gzip
import json
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest
from support import frozen_runs as runs
from support.frozen_runs import STORE
from support.loop_rig import stored
from support.model_server import ModelServer

import ksi
from ksi.cli import main

FIXTURES = Path(__file__).parent / "stores"
CALLS_OF_AN_ATTEMPT = 2


def rows(sql):
    with closing(sqlite3.connect(STORE)) as store:
        return store.execute(sql).fetchall()


def restore(name, release="535bbad"):
    """Returns the rows that a resumed run must leave as they are."""
    with closing(sqlite3.connect(STORE)) as store:
        store.executescript(
            gzip.decompress((FIXTURES / release / f"{name}.sql.gz").read_bytes()).decode()
        )
    return finished_work()


def finished_work():
    return {
        *rows("SELECT experiment, generation, task_id, score, result FROM grades"),
        *rows("SELECT * FROM posts"),
        *rows("SELECT * FROM lesson_versions"),
        *rows("SELECT * FROM steps WHERE key GLOB 'seed/*' OR key GLOB 'distill/*/*/*'"),
    }


def calls_by_unit(*phases):
    sql = "SELECT phase, experiment, generation, agent_id FROM calls"
    return Counter(row for row in rows(sql) if row[0] in phases)


@pytest.fixture
def server():
    with ModelServer(runs.script) as server:
        yield server


@pytest.mark.parametrize(
    "name",
    ["attempt", "task-forum", "cross-task-forum", "distill", "validation", "seed", "added-task"],
)
def test_a_run_that_stopped_in_any_phase_goes_on_from_there(name, server, capsys):
    before = restore(name)
    [(paid_before,)] = rows("SELECT count(*) FROM calls")

    assert (runs.added_task(server) if name == "added-task" else runs.loop(server, "--resume")) == 0

    assert before <= finished_work()
    assert rows("SELECT count(*) FROM calls") == [(paid_before + len(server.requests),)]
    attempts = calls_by_unit("attempt", "validation", "validation_baseline")
    assert set(attempts.values()) == {CALLS_OF_AN_ATTEMPT}
    assert set(calls_by_unit("task_forum", "cross_task_forum").values()) == {1}
    said = capsys.readouterr().err
    assert "checking" not in said and "--container" not in said
    with stored() as experiment:
        assert experiment.state == "finished"
        fresh = [each for each in experiment.attempts.scores() if not each.carried_from]
        assert {each.turns for each in fresh + experiment.attempts.trials()} == {2}
        assert all(each.tokens and each.cost_usd for each in fresh)


def test_a_stored_batch_is_not_distilled_again(server):
    before = restore("transcripts")

    assert runs.transcripts(server) == 0

    assert before <= finished_work()
    read = " ".join(asked.text for asked in server.requests if "Where is parcel" in asked.text)
    assert 0 < sum(f"parcel {n}?" in read for n in range(14)) < 14


def test_a_trial_goes_on_in_its_second_arm(server):
    before = restore("trial")

    assert runs.trial(server, "--resume") == 0

    assert before <= finished_work()
    assert len(server.requests) == 3  # Of twelve, nine were answered before.


def test_a_table_of_choices_and_messages_goes_on_with_the_prompts_that_it_began_with(server):
    before = restore("table")

    assert runs.table(server, "--resume", city="Cali") == 2
    assert runs.table(server, "--resume") == 0

    assert before < finished_work()
    [asked] = server.requests  # Of four, three were answered before.
    assert '{"role": "user", "content": "Chile?"}' in asked.text


def test_a_stored_attempt_is_only_graded(caplog):
    restore("grading")
    program = runs.Program()

    assert len(program.run(resume=True)) == 3
    assert (program.attempted, program.graded) == ([], 1)
    assert "and is now" not in caplog.text


def test_an_application_is_not_called_again_for_an_output_that_awaits_its_metric():
    restore("application")
    program = runs.Program()

    program.improve(resume=True)

    assert program.attempted == ["probe"]  # That is the measurement of the final lessons.


@pytest.mark.parametrize("kind", ["answer-only-with-files", "bundle-without-memory"])
def test_a_run_that_could_no_longer_be_started_can_be_resumed(kind, server):
    before = restore(kind, "b5da7ef")
    flags = [*runs.first_release_flags(server, kind), "--generations", "2"]

    assert main([*flags, "--resume", "--knowledge-db-path", "new.sqlite"]) == 2
    assert main([*flags, "--resume"]) == 0

    assert before < finished_work()


@pytest.mark.parametrize("name", ["lessons", "bundle.json"])
def test_exported_lessons_are_served(name):
    restore("added-task")
    bodies = [json.loads(body) for (body,) in rows("SELECT body FROM lesson_versions")]
    latest = {each["id"]: each for each in bodies}.values()
    general = {each["text"] for each in latest if each["active"] and not each["task_id"]}

    knowledge = ksi.load_knowledge(FIXTURES / "535bbad" / name)

    assert general and general <= {each.text for each in knowledge.lessons}
    assert "See the evidence" in knowledge.for_task("Fill in answer.txt: hard.")
