"""Each host's rules, as its documentation, its source or its users' reports give them."""

import json
from dataclasses import replace

import pytest
from support.model_hosts import CLAUDE, MOCK_HOSTS, HostServer
from support.model_server import KEY, Call, Fail, ModelServer, Raw, Say
from support.served_loop import results, write_tasks

from ksi.cli import main
from ksi.errors import AuthenticationFailure, ContentRefused, ContextOverflow, ProviderUnavailable
from ksi.llm.build import build_model
from ksi.llm.chat import (
    ChatRequest,
    Reply,
    ToolCall,
    ToolResult,
    ToolSchema,
    ToolsUnsupported,
    UserTurn,
)
from ksi.llm.hosts import HOSTS
from ksi.llm.pricing import cost_usd
from ksi.llm.settings import ModelSettings
from ksi.memory.store import open_experiment
from ksi.testing import Prompt, citing_reply
from ksi.tokens import Charge, TokenUsage

HELLO = ChatRequest("Be brief.", [UserTurn("hello")])
BASH = ToolSchema("bash", "Run it.", {"type": "object", "properties": {"cmd": {"type": "string"}}})
WORK = replace(HELLO, tools=[BASH])
THINKING = "It could be {42}. No."


def model_at(server, name):
    host = HOSTS[name.partition("/")[0]]
    settings = {"MODEL": name, host.key_variable: KEY, host.url_variable: server.base_url}
    return build_model(ModelSettings(), settings)


def thoughtful(asked):
    if not asked.tools:
        name = "Distillation" if '"operations"' in asked.system else "TaskPost"
        reply = citing_reply(Prompt(asked.system, asked.messages[0].text, name))
        return Say(json.dumps(reply), thinking=THINKING)
    calls = (Call("bash", {"command": "echo 41 > answer"}), Call("bash", {"command": "ls"}))
    return Say("41" if asked.step else "", () if asked.step else calls, thinking=THINKING)


def test_every_host_is_in_the_table():
    assert {host.model.partition("/")[0] for host in MOCK_HOSTS.values()} == HOSTS.keys()


@pytest.mark.parametrize("host", MOCK_HOSTS.values(), ids=MOCK_HOSTS)
def test_a_run_keeps_the_hosts_rules_and_its_ledger_equals_the_bill(host, monkeypatch):
    provider = HOSTS[host.model.partition("/")[0]]
    for name, value in {provider.key_variable: KEY, **host.settings}.items():
        monkeypatch.setenv(name, value)
    task = {"task_id": "t", "prompt": "Write it.", "eval": {"command": "grep 41 answer"}}
    flags = [*write_tasks([task]), "--sandbox", "local", "--output-json", "results.json"]
    flags += ["--generations", "1", "--max-steps", "2", "--cross-task-forum-rounds", "0"]
    flags += [] if provider.name == "openai-compatible" else ["--max-cost-usd", "5"]
    with HostServer(host, thoughtful) as server:
        assert main([*flags, "--model", host.model, "--base-url", server.address]) == 0

    assert len(server.rejected) == host.learned, server.rejected
    [trace] = results()["traces"]
    assert (trace["native_score"], trace["model_output"]) == (1.0, "41")
    with open_experiment("ksi", None) as experiment:
        spend, lessons = experiment.ledger.total(), experiment.lessons.active()
        assert experiment.settings["context_tokens"] == host.window
        assert experiment.steps.dropped_counts() == {}
    assert lessons
    assert (spend.usage, spend.calls) == (server.total_billed, len(server.billed))
    assert not spend.estimated_calls
    assert spend.usage.cache_read_input_tokens
    assert (spend.cost_usd is None) == (provider.name == "openai-compatible")
    if provider.name == "openrouter":
        assert spend.cost_usd == pytest.approx(server.total_billed.total * 1e-5)


def error(status, message, headers=None, **fields):
    return Raw({"error": {"message": message, **fields}}, status, headers or {})


def gemini_error(status, message, *details):
    return Raw([{"error": {"code": status, "message": message, "details": details}}], status)


OPENROUTER_ERRORS = "openrouter.ai/docs/api/reference/errors-and-debugging"
LASTING_FAULTS = {
    f"{OPENROUTER_ERRORS}: moderation": (
        "openrouter/a/b",
        error(403, "a/b requires moderation", metadata={"flagged_input": "hello"}),
        (ContentRefused, "refused the request's content"),
    ),
    f"{OPENROUTER_ERRORS}: 402 without Retry-After": (
        "openrouter/a/b",
        error(402, "This request requires more credits"),
        (AuthenticationFailure, "no credit"),
    ),
    f"{OPENROUTER_ERRORS}: a guardrail's budget": (
        "openrouter/a/b",
        error(403, "Budget limit exceeded"),
        (AuthenticationFailure, "no credit"),
    ),
    f"{OPENROUTER_ERRORS}: metadata.raw": (
        "openrouter/a/b",
        error(400, "Provider returned error", metadata={"raw": "prompt is too long: 9 > 8"}),
        (ContextOverflow, "9 > 8"),
    ),
    "github.com/BerriAI/litellm/issues/14770": (
        "gemini/g",
        gemini_error(400, "API key not valid. Please pass a valid API key."),
        (AuthenticationFailure, "GEMINI_API_KEY, from https://aistudio"),
    ),
    "github.com/UKGovernmentBEIS/inspect_ai/issues/5526": (
        "gemini/g",
        gemini_error(429, "Please retry in 9s.", {"violations": [{"quotaId": "RequestsPerDay"}]}),
        (AuthenticationFailure, "no credit or quota"),
    ),
    "docs.litellm.ai/docs/errors/azure/content-filter": (
        "azure/d",
        error(400, "The response was filtered", code="content_filter"),
        (ContentRefused, "refused the request's content"),
    ),
    "docs.litellm.ai/docs/errors/azure/deployment-not-found": (
        "azure/d",
        error(404, "The API deployment does not exist.", code="DeploymentNotFound"),
        (ProviderUnavailable, "azure/DEPLOYMENT"),
    ),
    "platform.deepseek.com/api-docs/quick_start/error_codes": (
        "deepseek/d",
        error(402, "Insufficient Balance"),
        (AuthenticationFailure, "no credit"),
    ),
    "github.com/ollama/ollama, server/routes.go": (
        "ollama/qwen3",
        error(404, "model 'qwen3' not found"),
        (ProviderUnavailable, "run: ollama pull qwen3"),
    ),
    "docs.litellm.ai/docs/proxy/budget_exceeded_errors": (
        "openai-compatible/tiny",
        error(422, "The team's spend is over its cap", type="budget_exceeded"),
        (AuthenticationFailure, "no credit"),
    ),
    "github.com/continuedev/continue/issues/10373": (
        "openai-compatible/tiny",
        Raw({"error": "Your team a1 has either used all available credits or its limit"}, 429),
        (AuthenticationFailure, "no credit"),
    ),
    "github.com/cloudflare/cloudflare-os/issues/402": (
        "anthropic/claude-haiku-4-5",
        error(400, "anthropic-workspace-id is required", type="invalid_request_error"),
        (AuthenticationFailure, "ANTHROPIC_WORKSPACE_ID"),
    ),
    "github.com/continuedev/continue/issues/10218": (
        "openai-compatible/tiny",
        error(413, "Request too large on tokens per minute (TPM): Limit 12000, Requested 14137"),
        (ProviderUnavailable, "--context-tokens 12000"),
    ),
}


@pytest.mark.parametrize(("name", "fault", "expected"), LASTING_FAULTS.values(), ids=LASTING_FAULTS)
def test_a_hosts_refusal_has_its_scope_and_its_remedy(server, meter, name, fault, expected):
    server.script = lambda asked: fault
    with pytest.raises(expected[0], match=expected[1]) as raised:
        model_at(server, name).chat(HELLO, meter)
    assert raised.type is expected[0]
    assert len(server.requests) <= 4
    assert meter.charges == []


LITELLM_ERRORS = "github.com/BerriAI/litellm, exception_mapping_utils.py"
OVERFLOWS = {
    "github.com/lmstudio-ai/lmstudio-bug-tracker/issues/546": "Trying to keep the first 9 tokens",
    "github.com/anomalyco/opencode/issues/11141": "Cannot truncate prompt with n_keep (9) >= n_ctx",
    "github.com/UKGovernmentBEIS/inspect_ai/pull/5208": "[input_too_large] 9 exceeds budget",
    "github.com/ollama/ollama, llm/llama_server.go": "the prompt is longer than the context length",
    f"{LITELLM_ERRORS}: Cerebras": "Current length is 9000 while limit is 8192",
    f"{LITELLM_ERRORS}: TGI": "`inputs` tokens + `max_new_tokens` must be <= 8192",
    f"{LITELLM_ERRORS}: a configured limit": "Input tokens exceed the configured limit",
    f"{LITELLM_ERRORS}: the input's length": "The maximum input length is 8192 tokens",
}


@pytest.mark.parametrize("words", OVERFLOWS.values(), ids=OVERFLOWS)
def test_a_prompt_that_does_not_fit_is_known_as_such_inside_a_stream(server, meter, words):
    event = f"event: error\ndata: {json.dumps({'error': {'message': words}})}\n\n"
    server.script = lambda asked: Raw(event.encode())
    with pytest.raises(ContextOverflow):
        server.model().chat(HELLO, meter)
    assert meter.waits == []


def test_vllm_without_a_tool_parser_takes_no_tools(server, meter):
    """github.com/vllm-project/vllm, serving_chat.py"""
    server.inject(Fail(400, '"auto" tool choice requires --enable-auto-tool-choice to be set'))
    with pytest.raises(ToolsUnsupported):
        server.model().chat(WORK, meter)


def test_a_field_that_is_refused_in_a_nested_message_is_left_out(server, meter):
    """Mistral's shape, from github.com/editor-code-assistant/eca/issues/231"""
    detail = [{"type": "extra_forbidden", "loc": ["body", "stream_options"]}]
    server.inject(Raw({"object": "error", "message": {"detail": detail}, "code": None}, 422))
    assert server.model().chat(HELLO, meter).text == "ok"
    assert "stream_options" not in server.requests[-1].body


PASSING_FAULTS = {
    f"{OPENROUTER_ERRORS}: in-flight budget": (error(402, "Wait", {"Retry-After": 30}), 30),
    "github.com/UKGovernmentBEIS/inspect_ai/issues/5526: a minute's quota": (
        gemini_error(429, "You exceeded your current quota", {"retryDelay": "44s"}),
        44,
    ),
    "github.com/crewAIInc/crewAI/issues/494": (
        error(429, "tokens per minute (TPM): Limit 5000, Used 5747. Please try again in 59.9s."),
        60,
    ),
    "a rate limit that comes as a 413": (
        error(413, "Request too large", {"Retry-After": 7}, code="rate_limit_exceeded"),
        7,
    ),
    "github.com/groq/groq-typescript/issues/28": (
        error(400, "Failed to call", code="tool_use_failed"),
        0,
    ),
}


@pytest.mark.parametrize(("fault", "seconds"), PASSING_FAULTS.values(), ids=PASSING_FAULTS)
def test_a_hosts_passing_fault_is_waited_out(server, meter, fault, seconds):
    server.inject(fault)
    assert server.model().chat(WORK, meter).text == "ok"
    assert seconds - 1 <= sum(meter.waits) <= 1.1 * seconds + 1


@pytest.mark.parametrize("reason", ["insufficient_system_resource", "aborted", "abort", "error"])
def test_a_reply_that_the_host_broke_off_is_no_answer(server, meter, reason):
    server.inject(Raw({"choices": [{"message": {"content": "It is 4"}, "finish_reason": reason}]}))
    assert server.model().chat(HELLO, meter).text == "ok"


def test_the_reply_limit_shrinks_to_fit_a_rate_that_counts_it(server, meter):
    """github.com/zeeyado/koassistant.koplugin/issues/106"""
    too_large = Fail(
        413, "Request too large on tokens per minute (TPM): Limit 3000, Requested 4100"
    )
    server.script = lambda asked: too_large if asked.max_tokens > 3000 else "ok"
    assert [server.model().chat(HELLO, meter).text for _ in range(2)] == ["ok", "ok"]
    assert (len(server.requests), meter.waits) == (3, [])


def test_a_request_over_the_rate_is_only_too_long_once_the_window_says_so(server, meter):
    server.script = lambda asked: Fail(
        413, "on tokens per minute (TPM): Limit 3000, Requested 9000"
    )
    model = build_model(ModelSettings(context_tokens=3000), server.environment())
    with pytest.raises(ContextOverflow):
        model.chat(HELLO, meter)


def test_the_reply_limit_shrinks_where_the_window_counts_it(server, meter):
    """github.com/vllm-project/vllm/issues/20409. Digits take more tokens than we estimate."""
    words = "maximum context length is 200000 tokens (199000 in the messages, {} in the completion)"
    server.script = lambda asked: (
        Fail(400, words.format(asked.max_tokens)) if asked.max_tokens > 1000 else "ok"
    )
    assert server.model().chat(HELLO, meter).text == "ok"


def test_a_schema_that_is_refused_without_a_reason_is_left_out(server):
    server.script = lambda asked: Fail(400, "invalid argument") if asked.schema else {"a": 1}
    assert server.model().call("s", "u", json_schema={"schema": {"type": "object"}}).parsed


def test_a_date_in_a_refusal_is_no_limit(server, meter):
    server.inject(
        Fail(400, "Use 'max_completion_tokens', not max_tokens, in versions > 2024-09-01")
    )
    server.model().chat(HELLO, meter)
    assert server.requests[-1].body["max_completion_tokens"] == HELLO.max_output_tokens


def test_a_model_whose_tools_need_responses_is_called_through_that(server, meter):
    """github.com/agentgateway/agentgateway/pull/2894"""
    server.inject(Fail(400, "Function tools are not supported. Please use /v1/responses instead."))
    model = model_at(server, "azure/d")
    assert [model.chat(WORK, meter).text for _ in range(2)] == ["ok", "ok"]
    assert ["input" in asked.body for asked in server.requests] == [False, True, True]


def test_a_server_that_demands_reasoning_gets_some_for_every_turn(server, meter):
    """github.com/Kuberwastaken/claurst/issues/121"""
    server.inject(Fail(400, "The `reasoning_content` in the thinking mode must be passed back"))
    called = Reply("", (ToolCall("a", "bash", "{}"),))
    turns = [UserTurn("go"), called, UserTurn(results=(ToolResult("a", "done"),))]
    server.model().chat(replace(WORK, turns=turns), meter)
    assert server.requests[-1].body["messages"][2]["reasoning_content"]


def test_a_template_without_a_system_role_gets_the_prompt_in_the_first_turn(server, meter):
    """Gemma 2's chat template raises this, and llama.cpp answers 500."""
    refusal = Fail(500, "Jinja Exception: System role not supported")
    server.script = lambda asked: refusal if asked.system else asked.last
    assert server.model().chat(HELLO, meter).text == "Be brief.\n\nhello"


def test_a_model_that_may_not_stream_is_called_without(server, meter):
    server.inject(Fail(400, "Your organization must be verified to stream this model."))
    assert server.model("openai").chat(HELLO, meter).text == "ok"
    assert [asked.body.get("stream") for asked in server.requests] == [True, None]


PROMPT_AND_REPLY = {"prompt_tokens": 100, "completion_tokens": 10}
BILLS = {
    "docs.x.ai/developers/cost-tracking": (
        {**PROMPT_AND_REPLY, "total_tokens": 5110, "cost_in_usd_ticks": 15_100_000_000},
        (TokenUsage(100, 5010), 1.51),
    ),
    "reasoning counted apart, and no total": (
        {**PROMPT_AND_REPLY, "completion_tokens_details": {"reasoning_tokens": 5000}},
        (TokenUsage(100, 5010), None),
    ),
    "openai.types.CompletionUsage, where the reply's count holds the reasoning": (
        {**PROMPT_AND_REPLY, "completion_tokens_details": {"reasoning_tokens": 8}},
        (TokenUsage(100, 10), None),
    ),
    "openrouter.ai/docs/use-cases/usage-accounting": (
        {
            **PROMPT_AND_REPLY,
            "prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30},
            "cost": 0.25,
            "is_byok": True,
            "cost_details": {"upstream_inference_cost": 5},
        },
        (TokenUsage(10, 10, 30, 60), 5.25),
    ),
    "a cost that is no sum of money": (
        {**PROMPT_AND_REPLY, "cost": -1},
        (TokenUsage(100, 10), None),
    ),
}


@pytest.mark.parametrize(("usage", "expected"), BILLS.values(), ids=BILLS)
def test_the_bill_is_the_hosts(server, meter, usage, expected):
    server.inject(Raw({"choices": [{"message": {"content": "ok"}}], "usage": usage}))
    server.model().chat(HELLO, meter)
    assert [(charge.usage, charge.cost_usd) for charge in meter.charges] == [expected]


LOADED = {"id": "tiny", "config": {"context_length": 9000}}
WINDOWS = {
    "docs.litellm.ai/docs/proxy/model_management": {
        "/model/info": {"data": [{"model_name": "tiny", "model_info": {"max_input_tokens": 9000}}]}
    },
    "LiteLLM's model list": {"/v1/models": {"data": [{"id": "tiny", "max_input_tokens": 9000}]}},
    "github.com/lmstudio-ai/docs, 1_developer/2_rest/list.md": {
        "/api/v1/models": {
            "models": [{"key": "x", "max_context_length": 99_000, "loaded_instances": [LOADED]}]
        }
    },
    "github.com/ollama/ollama, server/routes.go: a model that is never loaded": {
        "/api/ps": {"models": []},
        "/api/show": {"model_info": {"general.architecture": "q", "q.context_length": 9000}},
    },
}


@pytest.mark.parametrize("pages", WINDOWS.values(), ids=WINDOWS)
def test_the_window_is_the_one_that_is_served(pages):
    with ModelServer(pages=pages) as server:
        assert (server.model().context_tokens, server.model().window_note) == (9000, "")


def test_ollama_loads_the_model_to_learn_its_window():
    """docs.ollama.com/context-length: it depends on the machine's memory."""

    class Loading(ModelServer):
        def respond(self, path, headers, body):
            if path.endswith("/api/generate") and body == {"model": "tiny"}:
                self.pages["/api/ps"] = {"models": [{"name": "tiny", "context_length": 32_768}]}
            return super().respond(path, headers, body)

    with Loading(pages={"/api/ps": {"models": []}}) as server:
        assert model_at(server, "ollama/tiny").context_tokens == 32_768


def test_openrouters_list_prices_a_model_that_the_table_lacks():
    entry = {
        "id": "new/m",
        "context_length": 9000,
        "pricing": {"prompt": "2e-6", "completion": "0"},
    }
    with ModelServer(pages={"/v1/models": {"data": [entry]}}) as server:
        model = model_at(server, "openrouter/new/m:floor")
        assert model.context_tokens == 9000
        assert model.sibling(CLAUDE).name == f"openrouter/{CLAUDE}"
    assert cost_usd(Charge(TokenUsage(10**6), model.name)) == pytest.approx(2)


DEPLOYMENT = "https://r.example/openai/deployments/d/chat/completions?api-version=2025-01-01"


@pytest.mark.parametrize(
    ("name", "variable", "given", "expected"),
    [
        ("azure/d", "AZURE_OPENAI_ENDPOINT", "https://r.example/", "https://r.example/openai/v1"),
        ("azure/d", "AZURE_API_BASE", DEPLOYMENT, "https://r.example/openai/v1"),
        ("ollama/m", "OLLAMA_HOST", "gpu.example", "http://gpu.example:11434/v1"),
        ("ollama/m", "OLLAMA_HOST", "gpu.example:80", "http://gpu.example:80/v1"),
        ("anthropic/m", "ANTHROPIC_BASE_URL", "http://g.example/a", "http://g.example/a/v1"),
        (
            "gemini/m",
            "GEMINI_BASE_URL",
            "http://g.example/v1/chat/completions",
            "http://g.example/v1",
        ),
    ],
)
def test_an_address_may_be_given_as_the_host_shows_it(name, variable, given, expected):
    key = HOSTS[name.partition("/")[0]].key_variables[-1]
    model = build_model(ModelSettings(), {"MODEL": name, variable: given, key: KEY})
    assert model.client.endpoint.base_url == expected


def test_a_short_key_and_one_in_the_address_stay_out_of_errors(server, meter):
    paths, respond = [], server.respond
    server.respond = lambda path, *rest: paths.append(path) or respond(path, *rest)
    server.script = lambda asked: Fail(401, "neither k3y nor q7 is known")
    url = f"{server.base_url}?api-key=q7"
    model = server.model(OPENAI_COMPATIBLE_API_KEY="k3y", OPENAI_COMPATIBLE_BASE_URL=url)
    with pytest.raises(AuthenticationFailure, match=r"neither \[secret\] nor \[secret\] is"):
        model.chat(HELLO, meter)
    assert paths[-1].endswith("/v1/chat/completions?api-key=q7")
