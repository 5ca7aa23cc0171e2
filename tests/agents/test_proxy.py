"""The model proxy, as a client on its socket meets it."""

import json
import threading
from contextlib import ExitStack, closing

import anthropic
import httpx2
import openai
import pytest
from support.model_server import KEY, MODELS, Call, Fail, ModelServer, Raw, Say

from ksi.errors import AuthenticationFailure, ProviderUnavailable, TransientError
from ksi.llm.chat import Unmetered
from ksi.llm.proxy import server as proxy_server
from ksi.llm.proxy.gateway import Gateway
from ksi.llm.proxy.transcript import CallLog
from ksi.tokens import TokenUsage

HELLO = [{"role": "user", "content": [{"type": "text", "text": "hello"}]}]
BODIES = {
    "/v1/messages": {"messages": HELLO, "max_tokens": 99},
    "/v1/responses": {"input": [{"role": "user", "content": "hello"}]},
    "/v1/chat/completions": {"messages": [{"role": "user", "content": "hello"}]},
}
CHAT = "/v1/chat/completions"
BASH = [{"type": "function", "function": {"name": "bash"}}]


class Control(Unmetered):
    def __init__(self):
        self.charged = []
        self.entries = []

    def charge(self, charge):
        self.charged.append(charge.usage)

    def wait(self, seconds):
        pass

    def seconds_left(self):
        return None

    def journal(self):
        return self.entries

    def record(self, step, entry):
        self.entries[step:] = [json.loads(json.dumps(entry))]


class Proxy:
    def __init__(self, stack, server, provider, path, control):
        self.control = control or Control()
        client = server.model(provider).client
        self.gateway = Gateway(client, self.control, max_calls=500, replay=True)
        stack.enter_context(proxy_server.serving(path, self.gateway.handle, at_once=4))
        stack.enter_context(closing(self.gateway))
        self.url = f"http://proxy{self.gateway.prefix}"
        transport = httpx2.HTTPTransport(uds=str(path), verify=False)
        self.http = stack.enter_context(httpx2.Client(transport=transport, timeout=60))

    def post(self, path=CHAT, **fields):
        response = self.http.post(self.url + path, json=BODIES.get(path, {}) | fields)
        self.gateway.settle()
        return response

    def chat(self, messages, **fields):
        return self.post(messages=messages, **fields).json()["choices"][0]["message"]


@pytest.fixture
def server():
    with ModelServer(lambda asked: "Hi there.") as started:
        yield started


@pytest.fixture
def proxy_for(server, tmp_path_factory):
    with ExitStack() as stack:

        def start(provider="openai", control=None):
            return Proxy(stack, server, provider, tmp_path_factory.mktemp("p") / "s", control)

        yield start


def provider_of(path):
    return "anthropic" if path == "/v1/messages" else "openai"


def ask_through_sdk(proxy, path, stream):
    access = {"api_key": "dummy", "http_client": proxy.http, "max_retries": 0}
    body = {"model": "a-dearer-model", **BODIES[path]}
    if path == "/v1/messages":
        messages = anthropic.Anthropic(base_url=proxy.url, **access).messages
        if not stream:
            return messages.create(**body).content[0].text
        events = messages.create(**body, stream=True)
        return "".join(it.delta.text for it in events if it.type == "content_block_delta")
    client = openai.OpenAI(base_url=f"{proxy.url}/v1", **access)
    if path == "/v1/responses":
        reply = client.responses.create(**body, stream=stream)
        return (list(reply)[-1].response if stream else reply).output_text
    reply = client.chat.completions.create(**body, stream=stream)
    if not stream:
        return reply.choices[0].message.content
    return "".join(chunk.choices[0].delta.content or "" for chunk in reply)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", BODIES)
def test_each_sdk_gets_the_runs_model_and_the_ledger_gets_the_bill(server, proxy_for, path, stream):
    proxy = proxy_for(provider_of(path))
    assert ask_through_sdk(proxy, path, stream) == "Hi there."
    proxy.gateway.settle()
    assert [asked.model for asked in server.requests] == [MODELS[provider_of(path)]]
    assert proxy.control.charged == server.billed
    assert proxy.gateway.call_log.transcript().answer == "Hi there."


def image(**source):
    return [{"role": "user", "content": [{"type": "image", **source}]}]


REMOTE = "https://example.invalid/a.png"
INLINE_SEARCH = {"type": "tool_addition", "tool": {"definition": {"type": "web_search_20250305"}}}
REFUSED = [
    ("/v1/messages", {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
    ("/v1/messages", {"tools": [{"type": "code_execution_20250825", "name": "code"}]}),
    ("/v1/messages", {"messages": [{"role": "system", "content": [INLINE_SEARCH]}]}),
    ("/v1/messages", {"mcp_servers": [{"url": REMOTE}]}),
    ("/v1/messages", {"messages": image(source={"type": "url", "url": REMOTE})}),
    ("/v1/messages", {"messages": image(source={"type": "file", "file_id": "file_1"})}),
    ("/v1/responses", {"tools": [{"type": "web_search"}]}),
    ("/v1/responses", {"tools": [{"type": "namespace", "tools": [{"type": "mcp"}]}]}),
    ("/v1/responses", {"input": [{"type": "additional_tools", "tools": [{"type": "mcp"}]}]}),
    ("/v1/responses", {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}),
    ("/v1/responses", {"input": image(image_url=REMOTE)}),
    ("/v1/responses", {"background": True}),
    ("/v1/responses", {"previous_response_id": "resp_of_another"}),
    (CHAT, {"web_search_options": {}}),
    (CHAT, {"plugins": [{"id": "web"}]}),
    (CHAT, {"messages": image(image_url={"url": REMOTE})}),
    (CHAT, {"n": 50}),
    (CHAT, {"messages": 7}),
    (CHAT, {"messages": [7]}),
    (CHAT, {"tools": "all"}),
]


def test_hosted_work_and_malformed_requests_never_reach_the_provider(server, proxy_for):
    proxies = {provider: proxy_for(provider) for provider in ("anthropic", "openai")}
    for path, fields in REFUSED:
        assert proxies[provider_of(path)].post(path, **fields).status_code == 400, fields
    for content in (b"", b"[]", b"[" * 100_000):
        proxy = proxies["openai"]
        assert proxy.http.post(proxy.url + CHAT, content=content).status_code == 400
    assert server.requests == server.rejected == []
    assert proxies["openai"].post().status_code == 200


def test_only_the_models_own_paths_are_served(server, proxy_for):
    proxy = proxy_for("openai")
    for path in ("/v1/files", "/v1/messages", "/v1/embeddings", f"{CHAT}/%2e%2e/batches", ""):
        assert proxy.post(path).status_code == 404
    assert proxy.http.get(proxy.url + CHAT).status_code == 404
    assert proxy.http.post(f"http://proxy{CHAT}", json=BODIES[CHAT]).status_code == 404
    assert server.requests == server.rejected == []


def test_fields_and_headers_that_choose_a_model_or_an_account_are_left_out(server, proxy_for):
    proxy = proxy_for("openai")
    body = BODIES[CHAT] | {"models": ["dear"], "service_tier": "priority", "seed": 3}
    headers = {"authorization": "Bearer mine", "openai-project": "other", "openai-beta": "x"}
    assert proxy.http.post(proxy.url + CHAT, json=body, headers=headers).status_code == 200
    (asked,) = server.requests
    assert asked.body.keys() == {"model", "messages", "seed"}
    assert (asked.headers["authorization"], asked.headers["openai-beta"]) == (f"Bearer {KEY}", "x")
    assert "openai-project" not in asked.headers
    assert proxy.gateway.dropped_fields == {"models", "service_tier"}


def test_an_oversized_request_is_refused(server, proxy_for, monkeypatch):
    monkeypatch.setattr(proxy_server, "MAX_REQUEST_BYTES", 1000)
    assert proxy_for().post(user="x" * 2000).status_code == 413
    assert server.requests == []


@pytest.mark.parametrize("stream", [False, True])
def test_an_error_reaches_the_agent_without_the_key(server, proxy_for, stream):
    server.inject(Fail(400, f"Bad request from {KEY}"))
    response = proxy_for().post(stream=stream)
    assert response.status_code == 400
    assert "Bad request from" in response.text and KEY not in response.text


def test_a_reply_that_quotes_the_key_loses_it(server, proxy_for):
    server.inject(f"You sent {KEY}")
    assert proxy_for().chat(BODIES[CHAT]["messages"])["content"] == "You sent [secret]"


def test_a_refused_key_stops_the_run_and_an_outage_is_hidden_from_the_agent(server, proxy_for):
    proxy = proxy_for()
    server.inject(Fail(500, retry_after=0), Fail(429, retry_after=0))
    assert proxy.post(stream=True).status_code == 200
    assert not proxy.gateway.must_stop()
    server.script = lambda asked: Fail(401, f"Incorrect API key provided: {KEY}")
    assert KEY not in proxy.post().text
    assert proxy.gateway.must_stop() and isinstance(proxy.gateway.stop, AuthenticationFailure)


def test_a_provider_that_refuses_every_request_stops_the_run_after_a_few(server, proxy_for):
    server.script = lambda asked: Fail(400, "Unknown parameter: tools")
    proxy = proxy_for()
    assert all("Unknown parameter" in proxy.post().text for _ in range(3))
    assert not proxy.gateway.must_stop()
    proxy.post()
    assert isinstance(proxy.gateway.stop, ProviderUnavailable)


def test_a_client_that_hangs_up_is_still_charged(server, proxy_for):
    arrived, left = threading.Event(), threading.Event()
    server.script = lambda asked: (arrived.set(), left.wait(60), "Late.")[-1]
    proxy = proxy_for()
    with pytest.raises(httpx2.TimeoutException):
        proxy.http.post(proxy.url + CHAT, json=BODIES[CHAT], timeout=httpx2.Timeout(60, read=0.05))
    assert arrived.wait(60)
    left.set()
    proxy.gateway.close()
    assert proxy.control.charged == server.billed != []


def test_a_chunk_is_passed_on_before_the_next_one_exists(server, proxy_for):
    seen = threading.Event()

    def chunks():
        yield b'data: {"choices": [{"delta": {"content": "first"}}]}\n\n'
        assert seen.wait(60)
        yield b'data: {"choices": [{"delta": {}, "finish_reason": "stop"}]}\n\n'

    server.inject(Raw(chunks()))
    proxy = proxy_for()
    with proxy.http.stream("POST", proxy.url + CHAT, json=BODIES[CHAT] | {"stream": True}) as reply:
        lines = reply.iter_lines()
        assert "first" in next(lines)
        seen.set()
        assert "stop" in "".join(lines)


@pytest.mark.parametrize("path", BODIES)
def test_a_stream_that_breaks_is_an_error_for_the_agent_and_no_fault_of_its_own(
    server, proxy_for, path
):
    proxy = proxy_for(provider_of(path))
    server.cut = lambda size: size // 2
    with pytest.raises((anthropic.APIError, openai.APIError)):
        ask_through_sdk(proxy, path, stream=True)
    proxy.gateway.settle()
    assert isinstance(proxy.gateway.provider_error(agent_failed=False), TransientError)
    assert len(proxy.control.charged) == 1

    server.cut = lambda size: None
    assert proxy.post(path, stream=True).status_code == 200
    assert proxy.gateway.provider_error(agent_failed=True) is None


def converse(proxy, opening, steps, output=lambda step: f"output {step}"):
    messages = [{"role": "user", "content": opening}]
    for step in range(steps):
        messages.append(reply := proxy.chat(messages, tools=BASH))
        result = {"tool_call_id": reply["tool_calls"][0]["id"], "content": output(step)}
        messages.append({"role": "tool", **result})
        yield


def test_the_main_conversation_is_told_from_titles_and_sub_agents_and_survives_compaction(
    server, proxy_for
):
    server.script = lambda asked: Say(asked.messages[0].text, (Call("bash"),))
    proxy = proxy_for()
    proxy.gateway.call_log = call_log = CallLog("Fix it")
    proxy.chat([{"role": "user", "content": "Write a title for: Fix it"}])
    main = converse(proxy, "Fix it", 2)
    next(main)
    list(converse(proxy, "A sub-agent's longer job", 3))
    next(main)
    list(converse(proxy, "The story so far", 1))

    steps = [step.get("text", step.get("tool_output")) for step in call_log.transcript().steps]
    assert steps == ["Fix it", "output 0", "Fix it", "", "The story so far", ""]
    assert (call_log.main_calls, call_log.calls) == (3, 7)


def test_recorded_replies_are_free_for_as_long_as_the_commands_print_the_same(server, proxy_for):
    server.script = lambda asked: Call("bash")
    first = proxy_for()
    list(converse(first, "Fix it", 4, lambda step: "passed in 0.31s"))
    second = proxy_for(control=first.control)
    list(converse(second, "Fix it", 4, lambda step: "passed in 0.5s" if step < 2 else "failed"))
    assert [asked.step for asked in server.requests] == [0, 1, 2, 3, 3]
    assert second.gateway.usage == sum([*server.billed[:3], server.billed[4]], TokenUsage())
