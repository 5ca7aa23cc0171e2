"""The hosts that `--model PROVIDER/NAME` can name. Each is a row of facts about its API."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

ApiProtocol = Literal["messages", "responses", "chat"]


@dataclass(frozen=True)
class Host:
    name: str
    protocols: tuple[ApiProtocol, ...]
    """What it serves at its address. KSI's own calls use the first."""
    key_variables: tuple[str, ...]
    """The usual name comes first, here and in `url_variables`."""
    url_variables: tuple[str, ...]
    lookups: tuple[str, ...]
    """The functions of `model_facts` that may know the context window, in order."""
    default_url: str = ""
    example_url: str = "http://localhost:8080/v1"
    api_path: str = "/v1"
    """Added to an address that has no path."""
    default_port: int | None = None
    """With one, an address may be a bare host name."""
    key_page: str = ""
    """Where users get a key. A host without one takes requests without a key."""
    key_header: str = ""
    """A header that carries the key too, beside the SDK's own."""
    header_variables: Mapping[str, str] = field(default_factory=dict)
    """Headers that are sent when their variable is set."""
    price_table: str = ""
    """Its id in genai-prices."""
    reports_cost: bool = False
    """Each reply says what it cost."""
    names_hold_vendor: bool = False
    """Its models are called `VENDOR/NAME`."""
    names_deployments: bool = False
    """Its users choose the names, so the model behind one has to be asked for."""
    model_remedy: str = "check its name and the address"
    window_remedy: str = ""
    """How its user changes the context window."""
    silence_sec: float = 900.0
    without: frozenset[str] = frozenset()
    """Optional features of a request that it is known to refuse."""
    json_mode: bool = False
    """It can be held to JSON, but not to a schema."""
    no_thinking: Mapping[str, Any] = field(default_factory=lambda: {"reasoning_effort": "none"})
    """The fields of a chat request that switch thinking off."""

    @property
    def key_variable(self) -> str:
        return self.key_variables[0]

    @property
    def url_variable(self) -> str:
        return self.url_variables[0]


# A server on a CPU answers one request at a time, while the others queue.
_LOCAL_SILENCE_SEC = 3600.0

_ROWS = (
    Host(
        "anthropic",
        protocols=("messages",),
        key_variables=("ANTHROPIC_API_KEY",),
        url_variables=("ANTHROPIC_BASE_URL",),
        lookups=("anthropic_models", "price_table"),
        default_url="https://api.anthropic.com/v1",
        key_page="https://platform.claude.com/settings/keys",
        header_variables={"anthropic-workspace-id": "ANTHROPIC_WORKSPACE_ID"},
        price_table="anthropic",
    ),
    Host(
        "openai",
        protocols=("responses", "chat"),
        key_variables=("OPENAI_API_KEY",),
        url_variables=("OPENAI_BASE_URL",),
        lookups=("price_table",),
        default_url="https://api.openai.com/v1",
        key_page="https://platform.openai.com/api-keys",
        price_table="openai",
    ),
    Host(
        "openrouter",
        protocols=("chat", "responses", "messages"),
        key_variables=("OPENROUTER_API_KEY",),
        url_variables=("OPENROUTER_BASE_URL",),
        lookups=("model_list", "price_table"),
        default_url="https://openrouter.ai/api/v1",
        api_path="/api/v1",
        key_page="https://openrouter.ai/settings/keys",
        price_table="openrouter",
        reports_cost=True,
        names_hold_vendor=True,
        model_remedy="name it as openrouter/VENDOR/NAME, from https://openrouter.ai/models",
    ),
    Host(
        "gemini",
        protocols=("chat",),
        key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        url_variables=("GEMINI_BASE_URL",),
        lookups=("gemini_models", "price_table"),
        default_url="https://generativelanguage.googleapis.com/v1beta/openai",
        api_path="/v1beta/openai",
        key_page="https://aistudio.google.com/apikey",
        price_table="google",
        without=frozenset({"seed"}),
    ),
    Host(
        "deepseek",
        protocols=("chat", "responses"),
        key_variables=("DEEPSEEK_API_KEY",),
        url_variables=("DEEPSEEK_BASE_URL",),
        lookups=("model_list", "price_table"),
        default_url="https://api.deepseek.com/v1",
        key_page="https://platform.deepseek.com/api_keys",
        price_table="deepseek",
        without=frozenset({"schema", "turns_lacking_reasoning"}),
        json_mode=True,
        no_thinking={"thinking": {"type": "disabled"}},
    ),
    Host(
        "azure",
        protocols=("chat", "responses"),
        key_variables=("AZURE_OPENAI_API_KEY", "AZURE_API_KEY"),
        url_variables=("AZURE_OPENAI_ENDPOINT", "AZURE_BASE_URL", "AZURE_API_BASE"),
        lookups=("azure_deployment", "price_table"),
        example_url="https://RESOURCE.openai.azure.com",
        api_path="/openai/v1",
        key_page="the resource's page Keys and Endpoint, in the Azure portal",
        key_header="api-key",
        price_table="azure",
        names_deployments=True,
        model_remedy="name it as azure/DEPLOYMENT, and check that the address is its resource's",
        without=frozenset({"max_tokens"}),
    ),
    Host(
        "ollama",
        protocols=("chat", "responses", "messages"),
        key_variables=("OLLAMA_API_KEY",),
        url_variables=("OLLAMA_BASE_URL", "OLLAMA_HOST"),
        lookups=("ollama", "ollama_model_page"),
        default_url="http://localhost:11434/v1",
        default_port=11434,
        model_remedy="run: ollama pull {model}",
        window_remedy="OLLAMA_CONTEXT_LENGTH sets it when Ollama starts",
        silence_sec=_LOCAL_SILENCE_SEC,
    ),
    Host(
        "openai-compatible",
        protocols=("chat", "responses", "messages"),
        key_variables=("OPENAI_COMPATIBLE_API_KEY",),
        url_variables=("OPENAI_COMPATIBLE_BASE_URL",),
        lookups=("model_list", "llama_cpp", "lm_studio", "ollama", "litellm", "gemini_models"),
        silence_sec=_LOCAL_SILENCE_SEC,
        no_thinking={
            "reasoning_effort": "none",
            "chat_template_kwargs": {"enable_thinking": False},
        },
    ),
)
HOSTS = {host.name: host for host in _ROWS}
