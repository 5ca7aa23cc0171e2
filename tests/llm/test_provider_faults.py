import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from email.utils import formatdate

import pytest
from support.model_meter import RecordingMeter
from support.model_server import KEY, Call, Fail, ModelServer, Raw, Reset, Say

from ksi.errors import (
    AuthenticationFailure,
    Cancelled,
    ContentRefused,
    ContextOverflow,
    ModelError,
    ProviderUnavailable,
)
from ksi.llm.chat import CallTimeout, ChatRequest, Unmetered, UserTurn
from ksi.runtime.llm import build_llm_caller

HELLO = ChatRequest("Be brief.", [UserTurn("hello")])


def test_passing_faults_are_retried_in_one_layer_with_growing_waits(server, model, meter):
    server.inject(Fail(500), Reset(), Fail(429), Fail(529), Fail(200, code="overloaded_error"))
    assert model.chat(HELLO, meter).text == "ok"
    assert (len(server.requests), len(meter.waits), len(meter.charges)) == (6, 5, 1)
    assert meter.waits[0] < meter.waits[2] < meter.waits[4]


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_obeyed(server, model, meter, as_date):
    asked = formatdate(time.time() + 100, usegmt=True) if as_date else 100
    server.inject(Fail(429, retry_after=asked))
    model.chat(HELLO, meter)
    assert 90 < sum(meter.waits) <= 110


@pytest.mark.parametrize("value", ["soon", "nan", "-5", "inf"])
def test_a_senseless_retry_after_is_ignored(server, meter, value):
    server.inject(Fail(429, retry_after=value))
    server.model().chat(HELLO, meter)
    assert sum(meter.waits) <= 1


def test_one_workers_rate_limit_makes_the_others_wait(server):
    server.inject(Fail(429, retry_after=100))
    meters = [RecordingMeter() for _ in range(3)]
    for meter in meters:
        server.model().chat(HELLO, meter)
    assert all(sum(meter.waits) > 90 for meter in meters)


def test_the_pace_recovers_after_a_rate_limit(server, meter):
    server.inject(Fail(429, retry_after=0.02))
    for _ in range(12):
        server.model().chat(HELLO, Unmetered())
    server.model().chat(HELLO, meter)
    assert meter.waits == []


def test_many_workers_get_through_a_crowded_provider(server):
    places = threading.Semaphore(3)

    def crowded(asked):
        if not places.acquire(blocking=False):
            return Fail(429, retry_after=0.01)
        time.sleep(0.01)
        places.release()
        return asked.last

    server.script = crowded
    questions = [str(number) for number in range(40)]
    with ThreadPoolExecutor(20) as pool:
        answers = pool.map(lambda text: server.model().call("s", text).text, questions)
    assert list(answers) == questions


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (Fail(401, "key revoked"), AuthenticationFailure),
        (Fail(402, "pay up"), AuthenticationFailure),
        (Fail(429, "quota exceeded", "insufficient_quota"), AuthenticationFailure),
        (Fail(400, "Your credit balance is too low to go on"), AuthenticationFailure),
        (Fail(400, "You have reached your specified API usage limits"), AuthenticationFailure),
        (Fail(404, "no such model"), ProviderUnavailable),
        (Fail(429, "come back tomorrow", retry_after=86400), ProviderUnavailable),
        (Fail(413, "too many bytes"), ContextOverflow),
        (Fail(429, "Request too large for this tier"), ContextOverflow),
        (Fail(200, "flagged", "invalid_prompt"), ContentRefused),
    ],
)
def test_lasting_faults_are_typed_quoted_and_not_retried(server, model, meter, fault, error):
    server.inject(fault)
    with pytest.raises(error, match=fault.message) as raised:
        model.chat(HELLO, meter)
    assert raised.type is error
    assert (len(server.requests), meter.waits, meter.charges) == (1, [], [])


@pytest.mark.parametrize("status", [400, 403, 422])
def test_a_refusal_belongs_to_the_call_if_a_test_request_passes(server, model, meter, status):
    server.inject(Fail(status, "bad text: 401 unauthorized, Your credit balance is too low"))
    with pytest.raises(ModelError, match=r"refused the request.*bad text"):
        model.chat(HELLO, meter)
    assert [asked.last for asked in server.requests] == ["hello", "Say OK."]


@pytest.mark.parametrize(
    ("status", "error"), [(400, ProviderUnavailable), (403, AuthenticationFailure)]
)
def test_a_refusal_of_every_request_stops_the_run(server, model, meter, status, error):
    server.script = lambda asked: Fail(status, "this team is blocked")
    with pytest.raises(error, match="this team is blocked"):
        model.chat(HELLO, meter)
    assert len(server.requests) == 2


def test_words_about_authorization_in_a_reply_or_a_server_error_mean_nothing(server, model, meter):
    server.inject(Fail(500, "task-401: unauthorized"), "403 insufficient_quota")
    assert model.chat(HELLO, meter).text == "403 insufficient_quota"


def test_an_echoed_key_is_redacted(server, model, meter):
    server.inject(Fail(401, f"Incorrect API key: {KEY}"))
    with pytest.raises(AuthenticationFailure, match=r"_API_KEY.*key: \[secret\]"):
        model.chat(HELLO, meter)


def test_an_overflowing_request_is_sent_once(provider, meter):
    with ModelServer(context_tokens=2000) as server, pytest.raises(ContextOverflow):
        server.model(provider).chat(ChatRequest("", [UserTurn("word " * 5000)]), meter)
    assert len(server.rejected) == 1


@pytest.mark.parametrize("fault", [Fail(500), Reset()])
def test_a_provider_that_answered_before_gets_minutes(server, meter, fault):
    server.model().chat(HELLO, meter)
    server.script = lambda asked: fault
    with pytest.raises(ProviderUnavailable):
        server.model().chat(HELLO, meter)
    assert 300 <= sum(meter.waits) <= 360


def test_an_address_that_never_answered_gets_seconds(provider, meter):
    with socket.socket() as bound_but_deaf:
        bound_but_deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{bound_but_deaf.getsockname()[1]}"
        model = build_llm_caller(provider=provider, model="m", api_key=KEY, base_url=url)
        with pytest.raises(ProviderUnavailable, match=url):
            model.chat(HELLO, meter)
    assert sum(meter.waits) < 5


def test_one_request_that_crashes_a_healthy_server_does_not_stop_the_run(server, meter):
    server.script = lambda asked: Fail(500) if asked.last == "hello" else "ok"
    meter.wait = lambda seconds: server.model().call("s", "another worker")
    with pytest.raises(ModelError, match="this request alone"):
        server.model().chat(HELLO, meter)


def test_a_crashing_request_is_told_from_an_outage_with_no_others_about(server, model, meter):
    server.script = lambda asked: Fail(500) if asked.last == "hello" else "ok"
    with pytest.raises(ModelError, match="this request alone"):
        model.chat(HELLO, meter)
    assert [charge.usage for charge in meter.charges] == server.billed


def test_an_outage_that_outlasts_the_timeout_is_an_outage(server, meter):
    server.script = lambda asked: Fail(500, "on fire")
    with pytest.raises(ProviderUnavailable, match="on fire"):
        server.model().chat(replace(HELLO, timeout_sec=30), meter)


@pytest.mark.parametrize(("hangs_on", "error"), [("hello", CallTimeout), ("", ProviderUnavailable)])
def test_silence_fails_the_call_or_else_the_run_and_is_charged(server, meter, hangs_on, error):
    released = threading.Event()
    server.script = lambda asked: str(hangs_on in asked.last and released.wait(30))
    model = server.model()
    model.client.send_once = impatient_with(hangs_on, model.client.send_once)
    with pytest.raises(error):
        model.chat(HELLO, meter)
    released.set()
    assert [charge.estimated for charge in meter.charges[:3]] == [True] * 3


def impatient_with(word, send_once):
    """Only a request that will hang gets a short limit, so a busy machine cannot fail another."""

    def send(request, meter):
        silence = 0.05 if word in str(request.body) else None
        return send_once(replace(request, silence_sec=silence), meter)

    return send


def test_no_request_starts_once_the_run_has_stopped(server, model):
    server.script = lambda asked: ""
    with pytest.raises(Cancelled):
        model.chat(HELLO, RecordingMeter(calls_allowed=1))
    assert len(server.requests) == 1


def test_empty_replies_are_charged_retried_and_at_last_returned(server, model, meter):
    server.script = lambda asked: ""
    assert model.chat(HELLO, meter).text == ""
    assert [charge.usage for charge in meter.charges] == server.billed
    assert len(server.billed) == 3


@pytest.mark.parametrize(
    ("body", "charges"),
    [
        (b"<html>\xff", 0),
        ({"choices": []}, 0),
        ({"choices": ["x"], "output": ["x"], "content": ["x"], "usage": "x"}, 4),
    ],
)
def test_responses_of_the_wrong_shape_fail_one_call(server, model, meter, body, charges):
    server.script = lambda asked: Raw(body) if asked.last == "hello" else "ok"
    with pytest.raises(ModelError, match=r"this request alone.*held no reply"):
        model.chat(HELLO, meter)
    assert [charge.estimated for charge in meter.charges] == [True] * charges + [False]


@pytest.mark.parametrize("body", [b"<html>", {"choices": []}])
def test_a_server_that_never_sends_a_reply_stops_the_run(server, meter, body):
    server.script = lambda asked: Raw(body)
    with pytest.raises(ProviderUnavailable, match="sends no replies; check its address"):
        server.model().chat(HELLO, meter)
    assert len(server.requests) == 5


def test_usage_beside_an_error_is_charged(server, meter):
    server.inject(Raw({"error": {"code": 502}, "usage": {"prompt_tokens": 7}}))
    server.model().chat(HELLO, meter)
    assert meter.usage.total == 7 + server.total_billed.total


def test_missing_usage_is_estimated_and_marked(server, model, meter):
    server.inject(Say("word " * 60, report_usage=False))
    model.chat(HELLO, meter)
    [charge] = meter.charges
    assert charge.estimated
    assert charge.usage.input_tokens > 0
    assert 100 <= charge.usage.output_tokens < 150


@pytest.mark.parametrize("stop", ["length", "refusal"])
def test_a_cut_off_or_refused_reply_says_so_and_holds_no_calls(server, model, meter, stop):
    server.inject(Say("I", (Call("bash", {"cmd": "rm -r build"}),), stop))
    reply = model.chat(HELLO, meter)
    assert (reply.stop, reply.tool_calls, len(server.requests)) == (stop, (), 1)


def test_reasoning_that_openai_cannot_find_is_left_out_and_does_not_stop_the_run(server, meter):
    model = server.model("openai")
    server.inject(Say("Hm.", thinking="Let me see."), Fail(404, "Item with id 'rs_1' not found."))
    turns = [*HELLO.turns, model.chat(HELLO, meter), UserTurn("go on")]
    assert model.chat(replace(HELLO, turns=turns), meter).text == "ok"
    sent = [[item.get("type") for item in asked.body["input"]] for asked in server.requests[1:]]
    assert ["reasoning" in kinds for kinds in sent] == [True, False]


def test_an_error_names_the_address_without_its_credentials(meter):
    with socket.socket() as bound_but_deaf:
        bound_but_deaf.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{bound_but_deaf.getsockname()[1]}"
        url = f"http://a-token-as-the-name:short@{place}"
        model = build_llm_caller(provider="openai-compatible", model="m", base_url=url)
        with pytest.raises(ProviderUnavailable, match=f"http://{place}"):
            model.chat(HELLO, meter)
