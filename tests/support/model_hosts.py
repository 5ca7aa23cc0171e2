"""Makes the model server behave as one host does. Each rule names where it comes from.

The Anthropic and OpenAI rules that need a whole conversation are in `model_api_*.py`.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from ksi.text import digest
from support.model_server import KEY, ModelServer
from support.model_streams import chat_events, event_stream

WINDOW = 150_000
VERTEX_PATH = re.compile(
    r"(.*/v1)/projects/ours/locations/[\w-]+/publishers/anthropic/models/(.+):(raw|streamRaw)Predict"
)
CLAUDE = "anthropic/claude-haiku-4.5"


@dataclass(frozen=True)
class Rule:
    """`refuses(body, headers)` may return a 400's message. `rewrites(response)` edits a reply."""

    source: str
    refuses: Callable = lambda body, headers: None
    rewrites: Callable = lambda response: None


@dataclass(frozen=True)
class MockHost:
    """`learned` counts the refusals from which KSI must find out what a nameless server takes."""

    model: str
    rules: tuple[Rule, ...] = ()
    root: str = "/v1"
    pages: dict = field(default_factory=dict)
    window: int = WINDOW
    whole_calls: bool = False
    learned: int = 0
    settings: dict = field(default_factory=dict)


def said(body):
    return [message for message in body["messages"] if message["role"] == "assistant"]


def message_of(response):
    return response["choices"][0]["message"]


def without_field(name, message):
    return lambda body, headers: name in body and message


def rename_reasoning(response):
    if "reasoning_content" in message_of(response):
        message_of(response)["reasoning"] = message_of(response).pop("reasoning_content")


def sign_reasoning(response):
    text = message_of(response).pop("reasoning_content")
    block = {"type": "reasoning.text", "text": text, "signature": digest(text), "index": 0}
    message_of(response).update(reasoning=text, reasoning_details=[block])


def needs_signed_reasoning(body, headers):
    for message in said(body) if "tools" in body else ():
        blocks = message.get("reasoning_details") or [{}]
        if any(block.get("signature") != digest(block.get("text")) for block in blocks):
            return "Provider returned error: Invalid `signature`"
    return None


def needs_cache_marks(body, headers):
    """The real host takes such a request, at several times the price."""
    return "tools" in body and "cache_control" not in str(body["messages"][-1]) and "not cached"


def report_cost(response):
    response["usage"]["cost"] = response["usage"]["total_tokens"] * 1e-5


def hide_thinking(response):
    hidden = len(message_of(response).pop("reasoning_content", "")) // 4
    response["usage"]["completion_tokens"] -= hidden


def sign_first_call(response):
    for call in message_of(response).get("tool_calls", [])[:1]:
        call["extra_content"] = {"google": {"thought_signature": "signed"}}
        response["choices"][0]["finish_reason"] = "stop"


def needs_signed_calls(body, headers):
    firsts = [message["tool_calls"][0] for message in said(body) if "tool_calls" in message]
    unsigned = any("extra_content" not in call for call in firsts)
    return unsigned and "Function call is missing a thought_signature in functionCall parts."


def needs_reasoning_content(body, headers):
    lacking = "tools" in body and any("reasoning_content" not in each for each in said(body))
    return lacking and "The `reasoning_content` in the thinking mode must be passed back."


def takes_only_json_mode(body, headers):
    wanted = body.get("response_format", {}).get("type")
    if wanted == "json_object" and "json" not in str(body["messages"]).lower():
        return "Prompt must contain the word 'json' in some form"
    return wanted == "json_schema" and "This response_format type is unavailable now"


def count_cache_hits(response):
    usage = response["usage"]
    usage["prompt_cache_hit_tokens"] = usage.pop("prompt_tokens_details")["cached_tokens"]


def takes_no_user_after_tool(body, headers):
    roles = " ".join(message["role"] for message in body["messages"])
    return "tool user" in roles and "Unexpected role 'user' after role 'tool'"


def think_in_content(response):
    message = message_of(response)
    message["content"] = f"{message.pop('reasoning_content')}</think>\n\n{message['content'] or ''}"


def write_calls_in_content(response):
    for call in message_of(response).pop("tool_calls", ()):
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        written = f'{{"name": "{name}", "arguments": {arguments}}}'
        message_of(response)["content"] += f"<tool_call>\n{written}\n</tool_call>"


def listing(**facts):
    return {"/v1/models": {"data": [{"id": "m", **facts}]}}


def takes_temperature_in_its_first_version(body, headers):
    version = headers.get("anthropic-version")
    refused = not version or (version != "2023-06-01" and "temperature" in body)
    return refused and "temperature is not a field of this anthropic-version"


VERSIONS = Rule(
    "platform.claude.com/docs/en/api/versioning", takes_temperature_in_its_first_version
)
MOCK_HOSTS = {
    "bedrock": MockHost(
        "bedrock/global.anthropic.claude-haiku-5-5",
        root="/anthropic/v1",
        window=1_000_000,
        rules=(
            VERSIONS,
            Rule(
                "docs.aws.amazon.com/bedrock/latest/userguide/inference-messages-api.html",
                lambda body, headers: "x-api-key" not in headers and "the key is missing",
            ),
        ),
    ),
    "vertex": MockHost(
        "vertex/claude-haiku-5-5",
        window=1_000_000,
        settings={"ANTHROPIC_VERTEX_PROJECT_ID": "ours"},
    ),
    "anthropic": MockHost(
        "anthropic/claude-haiku-4-5",
        pages={"/v1/models/claude-haiku-4-5": {"max_input_tokens": WINDOW, "max_tokens": 64_000}},
        settings={"ANTHROPIC_WORKSPACE_ID": "wrkspc_1"},
        rules=(
            VERSIONS,
            Rule(
                "platform.claude.com/docs/en/manage-claude/authentication",
                lambda body, headers: (
                    "anthropic-workspace-id" not in headers and "anthropic-workspace-id is required"
                ),
            ),
        ),
    ),
    "openai": MockHost("openai/gpt-5.4-mini", window=272_000),
    "openrouter": MockHost(
        f"openrouter/{CLAUDE}:nitro",
        root="/api/v1",
        pages={"/api/v1/models": {"data": [{"id": CLAUDE, "context_length": WINDOW}]}},
        rules=(
            Rule("openrouter.ai/docs/guides/best-practices/prompt-caching", needs_cache_marks),
            Rule(
                "openrouter.ai/docs/use-cases/reasoning-tokens",
                needs_signed_reasoning,
                sign_reasoning,
            ),
            Rule("openrouter.ai/docs/use-cases/usage-accounting", rewrites=report_cost),
        ),
    ),
    "gemini": MockHost(
        "gemini/gemini-3.8-flash",
        root="/v1beta/openai",
        pages={"/v1beta/models/gemini-3.8-flash": {"inputTokenLimit": WINDOW}},
        whole_calls=True,
        rules=(
            Rule(
                "github.com/Vali-98/ChatterUI/issues/227",
                without_field("seed", 'Unknown name "seed": Cannot find field.'),
            ),
            Rule("github.com/earendil-works/pi/issues/6733", needs_signed_calls, sign_first_call),
            Rule("github.com/mozilla-ai/any-llm/issues/1290", rewrites=hide_thinking),
        ),
    ),
    "deepseek": MockHost(
        "deepseek/deepseek-flash",
        window=1_000_000,
        rules=(
            Rule("api-docs.deepseek.com/guides/thinking_mode", needs_reasoning_content),
            Rule("DeepSeek's API guide, JSON Output", takes_only_json_mode),
            Rule("DeepSeek's API guide, Context Caching", rewrites=count_cache_hits),
        ),
    ),
    "azure": MockHost(
        "azure/our-deployment",
        root="/openai/v1",
        pages={"/openai/deployments": {"data": [{"id": "our-deployment", "model": "o4-mini"}]}},
        window=200_000,
        rules=(
            Rule(
                "learn.microsoft.com/azure/foundry/openai/how-to/reasoning",
                without_field("max_tokens", "Use 'max_completion_tokens' instead."),
                lambda response: message_of(response).pop("reasoning_content"),
            ),
            Rule(
                "learn.microsoft.com/azure/foundry/openai/api-version-lifecycle",
                rewrites=lambda response: response.update(model="o4-mini"),
            ),
        ),
    ),
    "ollama": MockHost(
        "ollama/qwen3",
        pages={"/api/ps": {"models": [{"name": "qwen3:latest", "context_length": WINDOW}]}},
        whole_calls=True,
        rules=(Rule("github.com/ollama/ollama, openai/openai.go", rewrites=rename_reasoning),),
    ),
    "mistral": MockHost(
        "openai-compatible/m",
        pages=listing(max_context_length=WINDOW),
        learned=1,
        rules=(
            Rule("github.com/mistralai/mistral-common/issues/169", takes_no_user_after_tool),
            Rule(
                "github.com/langchain-ai/langchain-azure/issues/82",
                without_field("seed", "extra_forbidden: body, seed"),
            ),
        ),
    ),
    "vllm-with-unfit-parsers": MockHost(
        "openai-compatible/m",
        pages=listing(max_model_len=WINDOW),
        rules=(
            Rule("github.com/vllm-project/vllm/issues/31045", rewrites=think_in_content),
            Rule("github.com/vllm-project/vllm/issues/17161", rewrites=write_calls_in_content),
        ),
    ),
}


class HostServer(ModelServer):
    def __init__(self, host, script):
        super().__init__(script, context_tokens=host.window, pages=host.pages)
        self.host = host

    @property
    def address(self):
        return self.base_url.removesuffix("/v1") + self.host.root

    def respond(self, path, headers, body):
        if vertex := VERTEX_PATH.fullmatch(path):
            version = body.pop("anthropic_version", None)
            if "model" in body or version != "vertex-2023-10-16":
                self.rejected.append("platform.claude.com: Claude on Vertex AI")
                return 400, {}, {"error": {"message": "model or anthropic_version is wrong"}}
            assert bool(body.get("stream")) == (vertex[3] == "streamRaw")
            path, body = f"{vertex[1]}/messages", body | {"model": vertex[2]}
        if not re.search(r"/(completions|messages|responses)$", path):
            return super().respond(path, headers, body)
        if KEY not in str(headers):
            return 401, {}, {"error": {"message": "no key"}}
        for rule in self.host.rules:
            if message := rule.refuses(body, headers):
                self.rejected.append(f"{message} (see {rule.source})")
                return 400, {}, {"error": {"message": message}}
        path = path.replace(self.host.root, "/v1")
        if not path.endswith("/completions"):
            return super().respond(path, headers, body)
        status, extra, response = super().respond(path, headers, body | {"stream": False})
        if "choices" not in response:
            return status, extra, response
        for rule in self.host.rules:
            rule.rewrites(response)
        with_usage = body.get("stream_options", {}).get("include_usage")
        events = chat_events(response, with_usage=with_usage, whole_calls=self.host.whole_calls)
        return 200, {"Content-Type": "text/event-stream"}, event_stream(events)
