"""Tokens that expire, headers, tiers, proxies and certificates, all of them dummies on loopback."""

import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingTCPServer

import pytest
from support.model_hosts import MOCK_HOSTS, HostServer
from support.model_server import KEY, Call, Fail, ModelServer, Raw
from support.private_index import forget_the_machine, make_certificates
from support.served_loop import results, with_citing_forums, write_tasks

from ksi.cli import main
from ksi.errors import (
    AuthenticationFailure,
    ContextOverflow,
    ProviderConfigError,
    ProviderUnavailable,
)
from ksi.llm.build import build_model
from ksi.llm.chat import ChatRequest, UserTurn
from ksi.llm.pricing import cost_usd
from ksi.llm.settings import ModelSettings
from ksi.memory.store import open_experiment
from ksi.tokens import Charge

HELLO = ChatRequest("Be brief.", [UserTurn("hello")])
MINT = "echo >>minted; echo dummy-token-number-$(wc -l <minted | tr -d ' ')-of-ours"
CALLER = """
import json, os, urllib.request as web
body = {"input": [{"role": "user", "content": "hi"}], "service_tier": "priority"}
web.urlopen(web.Request(os.environ["OPENAI_BASE_URL"] + "/responses", json.dumps(body).encode()))
"""


def model_of(name, **settings):
    return build_model(ModelSettings(), {"MODEL": name, **settings})


class ExpiringServer(HostServer):
    """Each token is good for three calls."""

    def __init__(self, host, script, status):
        super().__init__(host, script)
        self.status, self.admitted, self.lock = status, 0, threading.Lock()

    def respond(self, path, headers, body):
        with self.lock:
            token = f"dummy-token-number-{self.admitted // 3 + 1}-of-ours"
            if token not in str(headers) or "api-key" in headers:
                return self.status, {}, {"error": {"message": "The token has expired"}}
            self.admitted += body is not None
        return super().respond(path, {k: v.replace(token, KEY) for k, v in headers.items()}, body)


@pytest.mark.parametrize(("name", "status"), [("vertex", 401), ("bedrock", 403), ("azure", 401)])
def test_a_run_outlives_its_tokens_and_pays_for_each_call_once(name, status, monkeypatch):
    host = MOCK_HOSTS[name]
    for variable, value in host.settings.items():
        monkeypatch.setenv(variable, value)
    if name == "azure":
        host = replace(host, rules=())
    grader = {"command": "test -f done"}
    tasks = [{"task_id": f"t{n}", "prompt": f"Finish {n}.", "eval": grader} for n in range(3)]
    flags = [*write_tasks(tasks), "--sandbox=local", "--output-json=results.json"]
    flags += ["--generations=1", "--max-concurrent-tasks=2", f"--api-key-command={MINT}"]
    flags += ["--max-concurrent-forum-tasks=2"]
    work = with_citing_forums(lambda it: "Ok" if it.step else Call("bash", {"command": ":>done"}))
    with ExpiringServer(host, work, status) as server:
        assert main([*flags, "--model", host.model, "--base-url", server.address]) == 0

    assert [trace["native_score"] for trace in results()["traces"]] == [1.0] * 3
    assert len(Path("minted").read_text()) == -(-server.admitted // 3) > 3
    with open_experiment("ksi", None) as experiment:
        spend = experiment.ledger.total()
        assert experiment.steps.dropped_counts() == {}
    assert (spend.usage, spend.calls) == (server.total_billed, server.admitted)
    assert not any(b"number-1-of" in it.read_bytes() for it in Path().rglob("*") if it.is_file())


def test_many_workers_run_the_command_once(server, meter):
    model = server.model(OPENAI_COMPATIBLE_API_KEY_COMMAND=MINT)
    with ThreadPoolExecutor() as pool:
        [*pool.map(lambda _: model.chat(HELLO, meter), range(6))]
    assert Path("minted").read_text() == "\n"


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        ("echo Please log in >&2; exit 4", "exited with 4: Please log in"),
        ("echo two words", "must print one token"),
        ("echo the-same-stale-token-1", "refused the key; check the key command"),
    ],
)
def test_a_key_command_that_does_not_help_stops_the_run(server, meter, command, problem):
    with pytest.raises(AuthenticationFailure, match=problem):
        server.model("openai", OPENAI_API_KEY_COMMAND=command).chat(HELLO, meter)


def test_a_host_gets_its_own_extra_headers_and_no_error_shows_their_keys(server, meter):
    headers = "X-Team: search\nX-Gateway-Key: dummy-gateway-key-12345"
    server.script = lambda asked: Fail(401, f"unknown: {asked.headers['x-gateway-key']}")
    model = server.model(OPENAI_COMPATIBLE_CUSTOM_HEADERS=headers, OPENAI_CUSTOM_HEADERS="X-No: 1")
    with pytest.raises(AuthenticationFailure, match=r"unknown: \[secret\]"):
        model.chat(HELLO, meter)
    assert server.requests[0].headers["x-team"] == "search"
    assert "x-no" not in server.requests[0].headers


@pytest.mark.parametrize(
    ("name", "settings", "address"),
    [
        (
            "bedrock",
            {"AWS_DEFAULT_REGION": "eu-west-1"},
            "bedrock-runtime.eu-west-1.amazonaws.com/anthropic/v1",
        ),
        ("bedrock", {"BEDROCK_BASE_URL": "https://gate/anthropic"}, "gate/anthropic/v1"),
        (
            "vertex",
            {"GOOGLE_CLOUD_PROJECT": "p", "CLOUD_ML_REGION": "us-east5"},
            "us-east5-aiplatform.googleapis.com/v1/projects/p/locations/us-east5",
        ),
    ],
)
def test_a_clouds_address_follows_its_region(name, settings, address):
    model = model_of(f"{name}/m", **settings, **{f"{name.upper()}_API_KEY_COMMAND": "false"})
    assert model.client.endpoint.base_url == f"https://{address}"


@pytest.mark.parametrize(
    ("name", "settings", "fix"),
    [
        ("bedrock", {}, "set AWS_REGION"),
        ("vertex", {}, "set ANTHROPIC_VERTEX_PROJECT_ID"),
        ("vertex", {"GOOGLE_CLOUD_PROJECT": "p"}, "gcloud auth print-access-token"),
        ("ollama", {"OLLAMA_SERVICE_TIER": "flex"}, "have the tier flex: openai"),
        ("ollama", {"OLLAMA_CUSTOM_HEADERS": "no colon"}, "one `Name: value` on each line"),
    ],
)
def test_a_missing_or_wrong_setting_is_named(name, settings, fix):
    with pytest.raises(ProviderConfigError, match=fix):
        model_of(f"{name}/m", **settings)


def test_flex_is_billed_at_half_unless_the_host_served_another_tier(server, meter):
    reply = {"output": [], "status": "incomplete", "usage": {"input_tokens": 100_000}}
    server.inject(*(Raw(reply | {"service_tier": tier}) for tier in ("flex", "default")))
    model = server.model("openai", OPENAI_SERVICE_TIER="flex")
    model.chat(HELLO, meter), model.chat(HELLO, meter)
    assert [cost_usd(charge) for charge in meter.charges] == pytest.approx([0.0375, 0.075])


def test_the_proxy_sends_and_bills_the_runs_tier_whichever_the_agent_asks_for(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    Path("agent.py").write_text(CALLER)
    flags = write_tasks([{"task_id": "t", "prompt": "Go.", "eval": {"command": "false"}}])
    flags += ["--runtime=command", f"--runtime-command={sys.executable} agent.py", "--no-memory"]
    flags += ["--sandbox=local", "--generations=1", *server.flags("openai")]
    costs = []
    for tier in ("default", "flex"):
        assert main([*flags, f"--service-tier={tier}", f"--experiment-name={tier}"]) == 0
        with open_experiment(tier, None) as experiment:
            costs.append(experiment.ledger.total().cost_usd)
    assert [asked.body.get("service_tier") for asked in server.requests] == [None, "flex"]
    full = [cost_usd(Charge(usage, "openai/gpt-5.4-mini")) for usage in server.billed]
    assert costs == pytest.approx([full[0], full[1] / 2])


@pytest.mark.parametrize(
    ("name", "effort", "thinking", "sent_effort"),
    [
        ("claude-haiku-4-5", "", None, None),
        ("claude-haiku-4-5", "low", {"type": "enabled", "budget_tokens": 2048}, None),
        ("claude-haiku-4-5", "max", {"type": "enabled", "budget_tokens": 3072}, None),
        ("claude-sonnet-4-6", "high", {"type": "adaptive"}, "high"),
        ("claude-haiku-5-5", "none", {"type": "disabled"}, None),
        ("claude-opus-5-5", "none", None, "low"),
        ("our-haiku-4-5-gateway", "low", {"type": "enabled", "budget_tokens": 2048}, None),
    ],
)
def test_claude_thinks_as_much_as_asked(server, meter, name, effort, thinking, sent_effort):
    model = server.model("anthropic", MODEL=name, REASONING_EFFORT=effort)
    model.chat(replace(HELLO, temperature=0.7), meter)
    body = server.requests[-1].body
    assert (body.get("thinking"), body.get("output_config", {}).get("effort")) == (
        thinking,
        sent_effort,
    )


@pytest.mark.parametrize(
    "headers", [{"Retry-After": 86400}, {"Retry-After": 60, "x-ratelimit-limit-tokens": 30_000}]
)
def test_azures_rate_lowers_the_reply_limit(server, meter, headers):
    """github.com/vanderschaarlab/climb/issues/1"""
    error = {"code": "429", "message": "Requests have exceeded token rate limit of your tier."}
    server.script = lambda it: (
        Raw({"error": error}, 429, headers) if it.max_tokens > 30_000 else "ok"
    )
    model = model_of("azure/gpt-5.5", AZURE_API_KEY=KEY, AZURE_BASE_URL=server.base_url)
    request = replace(HELLO, max_output_tokens=8192, room_to_think=True)
    assert [model.chat(request, meter).text for _ in range(2)] == ["ok", "ok"]
    assert (len(server.requests), meter.waits) == (3, [])


def test_a_prompt_that_ollama_cut_is_unscored_and_has_its_remedy(monkeypatch):
    cut = {"choices": [{"message": {"content": "What?"}}], "usage": {"prompt_tokens": 4096}}
    pages = {"/api/ps": {"models": [{"name": "qwen3:latest", "context_length": 4096}]}}
    flags = write_tasks([{"task_id": "t", "prompt": "Go.", "eval": {"command": "false"}}])
    flags += ["--sandbox=local", "--generations=1", "--no-memory", "--output-json=results.json"]
    with ModelServer(lambda asked: Raw(cut), pages=pages) as server:
        main([*flags, "--model=ollama/qwen3", "--base-url", server.base_url])
    [trace] = results()["traces"]
    assert trace["native_score"] is None
    assert "OLLAMA_CONTEXT_LENGTH" in trace["error"]


@pytest.mark.parametrize(
    "error",
    [
        {"message": "This model's maximum context length is 8192 tokens."},
        {"message": "prompt is too long: 9000 tokens > 8192 maximum"},
        {"message": "Too long.", "type": "exceed_context_size_error", "n_ctx": 8192},
    ],
)
def test_the_window_is_taken_from_a_refusal(meter, error):
    with ModelServer(lambda asked: Raw({"error": error}, 400), pages={}) as server:
        with pytest.raises(ContextOverflow):
            server.model().chat(HELLO, meter)
        assert server.model().context_tokens == 8192


def test_a_run_learns_from_a_server_that_names_its_window_only_when_it_refuses():
    tasks = [
        {
            "task_id": f"t{n}",
            "prompt": f"Count {n}. " + f"word{n} " * 300,
            "eval": {"command": "false"},
        }
        for n in range(8)
    ]
    flags = [*write_tasks(tasks), "--sandbox=local", "--generations=1"]
    flags += ["--improvement-strategy=direct"]
    script = with_citing_forums(lambda asked: "I cannot count so far. " * 40)
    with ModelServer(script, context_tokens=3000, pages={}) as server:
        assert main([*flags, *server.flags()]) == 0
    assert server.rejected
    with open_experiment("ksi", None) as experiment:
        assert experiment.lessons.active()
        assert experiment.steps.dropped_counts() == {}


@contextmanager
def socks_proxy(port):
    """A SOCKS5 proxy that leads every name to this port of the loopback."""

    class Handler(StreamRequestHandler):
        rbufsize = 0

        def handle(self):
            for answer in (b"\5\0", b"\5\0\0\1" + bytes(6)):
                self.request.recv(512)
                self.request.sendall(answer)
            with socket.create_connection(("127.0.0.1", port)) as target:
                threading.Thread(target=pump, args=(target, self.request), daemon=True).start()
                pump(self.request, target)

    def pump(source, sink):
        with suppress(OSError):
            while data := source.recv(2**16):
                sink.sendall(data)

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        yield f"127.0.0.1:{proxy.server_address[1]}"
        proxy.shutdown()


def test_a_socks_proxy_is_used_for_other_machines_and_named_when_it_fails(
    server, meter, monkeypatch, tmp_path
):
    def far(name):
        url = server.base_url.replace("127.0.0.1", f"{name}.test")
        return server.model(OPENAI_COMPATIBLE_BASE_URL=url)

    forget_the_machine(monkeypatch, tmp_path / "home")
    with socks_proxy(server.port) as address:
        monkeypatch.setenv("ALL_PROXY", f"socks5://{address}")
        assert far("first").chat(HELLO, meter).text == "ok"
    assert server.model().chat(HELLO, meter).text == "ok"
    with pytest.raises(ProviderUnavailable, match=f"check the proxy.*socks5://{address}"):
        far("second").chat(HELLO, meter)
    monkeypatch.setenv("ALL_PROXY", f"socks4://{address}")
    with pytest.raises(ProviderConfigError, match="cannot use the proxy socks4"):
        far("third").chat(HELLO, meter)


def test_a_private_certificate_authority_is_trusted_once_it_is_named(meter, monkeypatch, tmp_path):
    forget_the_machine(monkeypatch, tmp_path / "home")
    authority, context = make_certificates(tmp_path)
    with ModelServer(tls=context) as server:
        with pytest.raises(ProviderUnavailable, match=r"does not trust.*SSL_CERT_FILE"):
            server.model().chat(HELLO, meter)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(authority))
        assert server.model(MODEL="another").chat(HELLO, meter).text == "ok"
