"""The hosts that `--model PROVIDER/NAME` can name. Each is a row of facts about its API."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

ApiProtocol = Literal["messages", "responses", "chat"]
_ANTHROPIC_VERSION = {"anthropic-version": "2023-06-01"}  # Its successor refuses `temperature`.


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
    place_variables: tuple[tuple[str, ...], ...] = ()
    """The names of its region and project, if it has them. `locate` makes an address of those."""
    locate: Callable[..., str] | None = None
    model_path: str = ""
    """Where requests go, if the model is named in the path and not in the body."""
    fields: Mapping[str, str] = field(default_factory=dict)
    """Added to the body of every request."""
    key_page: str = ""
    """Where users get a key. A host without one takes requests without a key."""
    key_headers: tuple[str, ...] = ("authorization",)
    token_headers: tuple[str, ...] = ()
    """Those that carry a key command's token, if they are not the `key_headers`."""
    headers: Mapping[str, str] = field(default_factory=dict)
    header_variables: Mapping[str, str] = field(default_factory=dict)
    """Headers that are sent when their variable is set."""
    price_table: str = ""
    """Its id in genai-prices."""
    regional_price_factor: float = 1.0
    """How much more than the table's price it charges outside its region `global`."""
    has_flex: bool = False
    """It has the slower service tier `flex`, at half the price."""
    agents_protocol: ApiProtocol | None = None
    """For an agent that speaks several protocols, since some models take tools in no other."""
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

    def variable(self, setting: str) -> str:
        """The name of one of the `COMMON_SETTINGS` for this host."""
        return f"{self.name.upper().replace('-', '_')}_{setting}"


KEY_COMMAND, CUSTOM_HEADERS, SERVICE_TIER = "API_KEY_COMMAND", "CUSTOM_HEADERS", "SERVICE_TIER"
COMMON_SETTINGS = (KEY_COMMAND, CUSTOM_HEADERS, SERVICE_TIER)


def _bedrock_address(given: str, region: str) -> str:
    return given or (region and f"https://bedrock-runtime.{region}.amazonaws.com")


def _vertex_address(given: str, region: str, project: str) -> str:
    if "/projects/" in given:
        return given
    region = region or "global"
    servers = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}
    root = given or f"https://{servers.get(region, f'{region}-aiplatform')}.googleapis.com"
    root = root.rstrip("/").removesuffix("/v1")
    return project and f"{root}/v1/projects/{project}/locations/{region}"


OLLAMA_WINDOW = "OLLAMA_CONTEXT_LENGTH sets it when Ollama starts"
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
        key_headers=("x-api-key", "authorization"),
        headers=_ANTHROPIC_VERSION,
        price_table="anthropic",
    ),
    Host(
        "bedrock",
        protocols=("messages",),
        key_variables=("AWS_BEARER_TOKEN_BEDROCK",),
        url_variables=("BEDROCK_BASE_URL",),
        lookups=("price_table",),
        example_url="https://bedrock-runtime.us-east-1.amazonaws.com",
        api_path="/anthropic/v1",
        place_variables=(("AWS_REGION", "AWS_DEFAULT_REGION"),),
        locate=_bedrock_address,
        key_page="the page API keys of the Bedrock console",
        key_headers=("x-api-key",),
        headers=_ANTHROPIC_VERSION,
        price_table="aws",
        model_remedy="name an inference profile, such as bedrock/global.anthropic.claude-haiku-5-5",
    ),
    Host(
        "vertex",
        protocols=("messages",),
        key_variables=("VERTEX_ACCESS_TOKEN",),
        url_variables=("VERTEX_BASE_URL", "ANTHROPIC_VERTEX_BASE_URL"),
        lookups=("price_table",),
        example_url="https://aiplatform.googleapis.com/v1/projects/PROJECT/locations/global",
        place_variables=(
            ("CLOUD_ML_REGION",),
            ("ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT"),
        ),
        locate=_vertex_address,
        model_path="/publishers/anthropic/models/{model}:{method}",
        fields={"anthropic_version": "vertex-2023-10-16"},
        key_page="--api-key-command 'gcloud auth print-access-token'",
        price_table="google",
        regional_price_factor=1.1,
        model_remedy="enable it in the project's Model Garden, and check CLOUD_ML_REGION",
    ),
    Host(
        "openai",
        protocols=("responses", "chat"),
        key_variables=("OPENAI_API_KEY",),
        url_variables=("OPENAI_BASE_URL",),
        lookups=("price_table",),
        default_url="https://api.openai.com/v1",
        key_page="https://platform.openai.com/api-keys",
        header_variables={
            "openai-organization": "OPENAI_ORG_ID",
            "openai-project": "OPENAI_PROJECT_ID",
        },
        price_table="openai",
        has_flex=True,
        agents_protocol="responses",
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
        has_flex=True,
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
        has_flex=True,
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
        key_headers=("api-key", "authorization"),
        token_headers=("authorization",),
        price_table="azure",
        has_flex=True,
        agents_protocol="responses",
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
        window_remedy=OLLAMA_WINDOW,
        silence_sec=_LOCAL_SILENCE_SEC,
    ),
    Host(
        "openai-compatible",
        protocols=("chat", "responses", "messages"),
        key_variables=("OPENAI_COMPATIBLE_API_KEY",),
        url_variables=("OPENAI_COMPATIBLE_BASE_URL",),
        lookups=("model_list", "llama_cpp", "lm_studio", "ollama", "litellm", "gemini_models"),
        has_flex=True,
        silence_sec=_LOCAL_SILENCE_SEC,
        no_thinking={
            "reasoning_effort": "none",
            "chat_template_kwargs": {"enable_thinking": False},
        },
    ),
)
HOSTS = {host.name: host for host in _ROWS}
