"""Whole runs against a provider that fails. Single calls are in `tests/llm`."""

import random
import threading
from collections import Counter
from contextlib import chdir
from pathlib import Path

import pytest
from support import long_run
from support.model_server import KEY, MODELS, Call, Fail, ModelServer, Raw, Reset, Say
from support.served_loop import results, write_tasks

from ksi.cli import main
from ksi.llm import client
from ksi.memory.store import open_experiment

ONE_TASK = ("--generations", "2", "--no-memory", "--max-tasks", "1")
PASSING_FAULTS = (
    Fail(429, retry_after=0.001),
    Fail(529),
    Fail(500),
    Reset(),
    Fail(200, code="overloaded_error"),
    Fail(200),
    Raw({"choices": []}),
    Say(""),
)


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(client, "_usual_delay", lambda state: 0.001)


def use(server, provider, monkeypatch):
    for name, value in server.environment(provider).items():
        monkeypatch.setenv(name, value)
    return long_run.flags(server, provider=provider)


def scores():
    return [(t["generation"], t["task_id"], t["native_score"]) for t in results()["traces"]]


@pytest.fixture(scope="module")
def clean_scores(tmp_path_factory):
    with ModelServer(long_run.script) as server, chdir(tmp_path_factory.mktemp("clean")):
        assert main([*long_run.flags(server), "--generations", "2"]) == 0
        return scores()


@pytest.mark.parametrize("provider", MODELS)
def test_p1_p5_with_30_percent_failing_the_scores_and_the_bill_are_right(
    provider, clean_scores, monkeypatch
):
    tries, faults = Counter(), []

    def flaky(asked):
        receipt = long_run.receipt_of(asked)
        tries[receipt] += 1
        rng = random.Random(f"{receipt} {tries[receipt]}")
        # The cap keeps the test from depending on the wording of prompts.
        if tries[receipt] <= 2 and rng.random() < 0.3:
            faults.append(rng.choice(PASSING_FAULTS))
            return faults[-1]
        return long_run.script(asked)

    with ModelServer(flaky) as server:
        assert main([*use(server, provider, monkeypatch), "--generations", "2"]) == 0

    assert len(faults) > len(server.requests) / 10
    assert scores() == clean_scores
    assert not any(any(each.values()) for each in results()["knowledge_phase_health"].values())
    breakdown = results()["token_usage_breakdown"]
    assert (breakdown["total"], breakdown["estimated_calls"]) == (server.total_billed.to_dict(), 0)


@pytest.mark.parametrize("provider", MODELS)
def test_with_30_percent_of_streams_cut_at_a_random_byte_the_scores_are_right(
    provider, clean_scores, monkeypatch
):
    rng, cuts = random.Random(provider), []

    def cut(size):
        if rng.random() < 0.3:
            cuts.append(rng.randrange(size))
            return cuts[-1]
        return None

    with ModelServer(long_run.script) as server:
        server.cut = cut
        # With one worker, the seed alone decides which streams are cut.
        flags = ["--generations", "2", "--max-concurrent-tasks", "1"]
        assert main([*use(server, provider, monkeypatch), *flags]) == 0

    assert scores() == clean_scores
    assert not any(any(each.values()) for each in results()["knowledge_phase_health"].values())
    with open_experiment("ksi", None) as experiment:
        spend = experiment.ledger.total()
    assert spend.calls == len(server.billed)
    assert len(cuts) / 2 < spend.estimated_calls <= len(cuts)


def test_p5_a_reply_without_usage_is_estimated_and_marked(server, capsys):
    server.inject(Say("Done.", report_usage=False))
    assert main([*long_run.flags(server), *ONE_TASK]) == 0
    assert results()["token_usage_breakdown"]["estimated_calls"] == 1
    assert "partly estimated" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (Fail(429, "no quota left", "insufficient_quota"), "no quota left"),
        (Fail(401, "key revoked"), "key revoked"),
        (Fail(503, "down for repairs"), "down for repairs"),
        (Raw(b"<html>Please log in"), "held no reply"),
        (None, "ReadTimeout"),
        (Fail(400, "this team is blocked"), "refuses every request"),
    ],
    ids=["p2-quota", "p2-key", "p1-down", "p5-nonsense", "hanging", "refusing"],
)
def test_a_provider_that_stays_down_stops_the_run_and_costs_no_generation(
    server, capsys, monkeypatch, fault, message
):
    monkeypatch.setattr(client, "PATIENCE_SEC", 0.2)
    released = threading.Event()
    server.script = lambda asked: fault or str(released.wait(120))
    limit = "1800" if fault else "0.3"
    flags = [*long_run.flags(server), *ONE_TASK, "--runtime-timeout-sec", limit]
    with monkeypatch.context() as patch:
        # Only the model's silence may use up the time, however slowly a sandbox starts.
        patch.setattr("ksi.agent.loop.Agent._out_of_time", lambda agent: False)
        assert main(flags) == 1
    released.set()
    said = capsys.readouterr().err
    assert message in said
    assert "ksi --resume --experiment-name ksi" in said
    assert scores() == []

    server.script = long_run.script
    assert main(["--resume", "--runtime-timeout-sec", "1800"]) == 0
    assert scores()[0] == (1, "easy", 1.0)


def test_the_time_of_an_outage_does_not_count_against_the_attempts_deadline(server, monkeypatch):
    clock = Clock()
    monkeypatch.setattr("ksi.orchestrator.recording.awake_time", clock.monotonic)
    monkeypatch.setattr(
        "ksi.attempts.cancellation.Cancellation.wait",
        lambda stop, wait: clock.advance(wait),
    )
    server.inject(Fail(503, retry_after=200))
    flags = [*long_run.flags(server), *ONE_TASK, "--max-concurrent-tasks", "1"]
    assert main([*flags, "--runtime-timeout-sec", "100"]) == 0
    assert clock.now > 200
    assert {trace["runtime_meta"]["stop_reason"] for trace in results()["traces"]} == {"finished"}


class Clock:
    now = 0.0

    def monotonic(self):
        return self.now

    def advance(self, seconds):
        self.now += seconds


def test_p3_words_about_authorization_in_an_id_or_in_output_mean_nothing(server):
    flags = long_run.flags(server)
    write_tasks([long_run.task("401", "echo 403 unauthorized; false"), long_run.TASKS[-1]])
    assert main([*flags, "--generations", "1"]) == 0
    assert scores()[0] == (1, "401", 0.0)


@pytest.mark.parametrize("provider", MODELS)
def test_a_key_reaches_no_file_log_prompt_or_sandbox_even_when_it_is_echoed(provider, capsys):
    def echoing(asked):
        if asked.schema:
            return Fail(401, f"Incorrect key: {KEY}")
        look = Call("bash", {"command": "env; cat .env"})
        return Say(f"Your key is {KEY}", calls=() if asked.step else (look,))

    with ModelServer(echoing) as server:
        server.inject(Fail(500, f"while checking {KEY}"))
        profile = "".join(f"{k}={v}\n" for k, v in server.environment(provider).items())
        Path("project").mkdir()
        for path in (".env", "project/.env"):
            Path(path).write_text(profile)
        task = {**long_run.task("a", "env; cat .env; false"), "workspace_dir": "project"}
        flags = [*write_tasks([task]), "--provider-profile", ".env", "-v"]
        assert main([*flags, "--sandbox", "local", "--output-json", "results.json"]) == 1

    said = "".join(capsys.readouterr())
    assert "Incorrect key: [secret]" in said
    assert ".env is left out of the starting files: it holds an API key" in said
    files = [path for path in Path().rglob("*") if path.is_file() and path.name != ".env"]
    seen = [said, long_run.stored_text(), *(str(path.read_bytes()) for path in files)]
    assert not any(KEY in text for text in [*seen, *(asked.text for asked in server.requests)])
