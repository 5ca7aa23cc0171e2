"""Turns provider settings, or any `LLMCaller`, into a `ChatModel`."""

import json
import threading
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from ksi.config.settings import REASONING_EFFORTS
from ksi.errors import KsiError, ModelError, PluginError, ProviderConfigError, TransientError
from ksi.llm.anthropic_messages import AnthropicModel
from ksi.llm.chat import ChatModel, ChatRequest, Reply, Turn, UserTurn
from ksi.llm.client import Client
from ksi.llm.endpoint import PATHS, Endpoint, Key
from ksi.llm.hosted import HostedModel
from ksi.llm.hosts import CUSTOM_HEADERS, HOSTS, KEY_COMMAND, SERVICE_TIER, ApiProtocol, Host
from ksi.llm.openai_compatible import CompatibleModel
from ksi.llm.openai_responses import OpenAIModel
from ksi.llm.settings import (
    ACCESS_VARIABLES,
    ModelSettings,
    api_key,
    chosen_model,
    provider_environment,
    split_model,
    under_usual_names,
)
from ksi.llm.thinking import ReplyRoom, room_for_reply, split_thinking
from ksi.plugins.calling import accepted, call_accepting
from ksi.protocols import LLMCaller, Meter
from ksi.text import USUAL_CONTEXT_TOKENS, describe, well_formed
from ksi.text.redaction import register_settings, register_url
from ksi.tokens import Charge, LLMResponse, TokenUsage

_MODELS: dict[ApiProtocol, type[HostedModel]] = {
    "messages": AnthropicModel,
    "responses": OpenAIModel,
    "chat": CompatibleModel,
}

_models: dict[Hashable, ChatModel] = {}
_lock = threading.Lock()


def build_model(flags: ModelSettings, provider_env: Mapping[str, str] | None = None) -> ChatModel:
    """Return the model that `provider_env` names, or by default the flags and the environment.

    Nothing is sent or loaded until it is used. Equal settings give the same object, so its users
    share one limiter or one set of weights.
    """
    given = provider_environment(flags) if provider_env is None else provider_env
    provider, name = chosen_model(given)
    limits = flags.context_tokens, flags.max_output_tokens
    return _shared(provider, name, under_usual_names(given), *limits)


def _shared(
    provider: str, name: str, settings: dict[str, str], context: int | None, output: int | None
) -> ChatModel:
    def find_sibling(other: str) -> ChatModel:
        at, model = _place_of(other, provider)
        return _shared(at, model, settings, context if at == provider else None, output)

    common: dict[str, Any] = {
        "context_tokens": context,
        "max_output_tokens": output,
        "find_sibling": find_sibling,
        "reasoning_effort": _effort(settings),
    }
    used = (*ACCESS_VARIABLES, "REASONING_EFFORT")
    identity = (provider, name, context, output, *map(settings.get, used))
    with _lock:
        if identity not in _models:
            if host := HOSTS.get(provider):
                _models[identity] = _hosted(Client(_endpoint(host, settings), name), common)
            else:
                _models[identity] = resolve_name("ksi.llm.embedded:EmbeddedModel")(name, **common)
        return _models[identity]


def _hosted(client: Client, common: dict[str, Any]) -> HostedModel:
    first, *others = client.host.protocols
    on_responses = OpenAIModel(client, **common) if "responses" in others else None
    return _MODELS[first](client, on_responses=on_responses, **common)


def _place_of(name: str, provider: str) -> tuple[str, str]:
    """Beside a model at OpenRouter, `openai/gpt-5` is another model there."""
    at, model = split_model(name, provider)
    is_vendor = provider in HOSTS and HOSTS[provider].names_hold_vendor and at != provider
    return (provider, name) if is_vendor and at in HOSTS else (at, model)


def _effort(settings: Mapping[str, str]) -> str:
    effort = settings.get("REASONING_EFFORT", "").strip().lower()
    if effort and effort not in REASONING_EFFORTS:
        raise ProviderConfigError(
            f"unknown REASONING_EFFORT {effort!r}; choose one of: {', '.join(REASONING_EFFORTS)}"
        )
    return effort


def _endpoint(host: Host, settings: Mapping[str, str]) -> Endpoint:
    url = settings.get(host.url_variable) or host.default_url
    if host.locate:
        url = host.locate(url, *(settings.get(names[0], "") for names in host.place_variables))
    url = _base_url(url, host)
    key = Key(api_key(settings, host), settings.get(host.variable(KEY_COMMAND), ""))
    return Endpoint(host, url, key, _headers(host, settings), is_flex=_is_flex(host, settings))


def _headers(host: Host, settings: Mapping[str, str]) -> dict[str, str]:
    """The headers that the user adds. Their values may be keys, so no message quotes one."""
    custom = host.variable(CUSTOM_HEADERS)
    lines = [(custom, line) for line in settings.get(custom, "").splitlines() if line.strip()]
    named = host.header_variables.items()
    lines += [(name, f"{header}: {settings[name]}") for header, name in named if name in settings]
    headers = {}
    for variable, line in lines:
        name, colon, value = (part.strip() for part in line.partition(":"))
        if not (line.isascii() and line.isprintable()):
            raise ProviderConfigError(f"{variable} holds a stray character; copy it again")
        if not (colon and value and name.replace("-", "").replace("_", "").isalnum()):
            raise ProviderConfigError(f"{variable} must hold one `Name: value` on each line")
        kind = "key" if name.lower().endswith("authorization") else name
        register_settings({kind: value.split()[-1]})
        headers[name] = value
    return headers


def _is_flex(host: Host, settings: Mapping[str, str]) -> bool:
    tier = settings.get(host.variable(SERVICE_TIER), "default").lower()
    if tier != "default" and not (tier == "flex" and host.has_flex):
        having = ", ".join(name for name, each in HOSTS.items() if each.has_flex)
        raise ProviderConfigError(
            f"{host.name} has no service tier {tier!r}. These hosts have the tier flex: {having}"
        )
    return tier == "flex"


def _base_url(url: str, host: Host) -> str:
    """The API's root, from an address as users copy it: with or without a path or a port."""
    register_url(url)
    if host.default_port and "://" not in url:
        url = f"http://{url}" + ("" if ":" in url else f":{host.default_port}")
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not url.isprintable() or " " in url:
        variable = host.place_variables[-1][0] if host.place_variables else host.url_variable
        raise ProviderConfigError(
            f"{host.name} needs the server's address, such as "
            f"{host.default_url or host.example_url}: "
            f"pass it as --base-url, or set {variable}"
        )
    path, query = parts.path.rstrip("/"), parts.query
    for ending in PATHS.values():
        path = path.removesuffix(ending)
    if host.names_deployments and not path.endswith("/v1"):
        # The portal shows the address of one deployment, in an older and dated API.
        path = path.partition("/openai")[0] + host.api_path
        query = urlencode([pair for pair in parse_qsl(query) if pair[0] != "api-version"])
    elif not path:
        path = host.api_path
    elif host.protocols[0] == "messages" and not (host.model_path or path.endswith("/v1")):
        path += "/v1"
    return parts._replace(path=path, query=query, fragment="").geturl()


class _Disconnected(ModelError, TransientError):
    """It costs a knowledge call its reply, and has an attempt tried again."""


def as_chat_model(caller: LLMCaller, max_output_tokens: int | None = None) -> ChatModel:
    """A `ChatModel` as it is, and any other caller wrapped as one that has no tools."""
    if isinstance(caller, ChatModel):
        return caller
    if not callable(getattr(caller, "call", None)):
        raise PluginError(f"{type(caller).__name__} is no LLMCaller: it has no call method")
    return _CallerModel(caller, max_output_tokens)


class _CallerModel(ChatModel):
    supports_tools = False

    def __init__(self, caller: LLMCaller, limit: int | None, model: str | None = None) -> None:
        self._caller = caller
        self._limit = limit
        self._model = model
        names = (model, getattr(caller, "name", None), getattr(caller, "model", None))
        self.name = next((name for name in names if name and isinstance(name, str)), "")
        context = getattr(caller, "context_tokens", None)
        known = context if isinstance(context, int) else 0
        self.context_tokens = known or USUAL_CONTEXT_TOKENS
        self.supports_json_schema = bool(getattr(caller, "supports_json_schema", False))
        self._room = ReplyRoom("", "", limit)

    def sibling(self, name: str) -> ChatModel:
        return _CallerModel(self._caller, self._limit, name)

    def chat(self, request: ChatRequest, meter: Meter) -> Reply:
        takes_a_limit = accepted(self._caller.call, {"max_tokens": request.max_output_tokens})
        if not (request.room_to_think and takes_a_limit):
            return self._call(request, meter)
        return self._room.ask(request, self._fitted, lambda it: self._call(self._fitted(it), meter))

    def _fitted(self, request: ChatRequest) -> ChatRequest:
        room = room_for_reply(request, self.context_tokens)
        return replace(request, max_output_tokens=min(request.max_output_tokens, room))

    def _call(self, request: ChatRequest, meter: Meter) -> Reply:
        meter.check()
        offered: dict[str, Any] = {
            "json_schema": request.json_schema if self.supports_json_schema else None,
            "max_tokens": request.max_output_tokens,
            "temperature": request.temperature,
            "seed": request.seed,
            "model": self._model,
        }
        given = {name: value for name, value in offered.items() if value is not None}
        method = f"{type(self._caller).__name__}.call"
        try:
            user = _flatten(request.turns)
            response = call_accepting(self._caller.call, system=request.system, user=user, **given)
        except KsiError:
            raise
        except Exception as error:
            kind = _Disconnected if isinstance(error, ConnectionError) else ModelError
            raise kind(f"{method} failed: {describe(error)}") from error
        if not isinstance(response, LLMResponse) or not isinstance(response.usage, TokenUsage):
            raise PluginError(
                f"{method} must return an LLMResponse with a TokenUsage, not {response!r:.200}"
            )
        meter.charge(Charge(response.usage, self.name))
        text = response.text or _as_json(response.parsed)
        if not isinstance(text, str):
            raise PluginError(f"{method} must return its text as a str, not {text!r:.200}")
        thinking, answer = split_thinking(text)
        return Reply(
            well_formed(answer),
            stop="length" if response.truncated else "end",
            usage=response.usage,
            # A caller's longest reply is unknown, so only a cut-off may earn it more room.
            thought=response.truncated and bool(thinking.strip()),
        )


def _as_json(parsed: Any) -> str:
    if parsed is None:
        return ""
    from pydantic_core import to_jsonable_python

    return json.dumps(to_jsonable_python(parsed, fallback=str), ensure_ascii=False)


def _flatten(turns: Sequence[Turn]) -> str:
    if len(turns) == 1:
        return _said(turns[0])
    return "\n\n".join(
        f"[{'user' if isinstance(turn, UserTurn) else 'assistant'}]\n{_said(turn)}"
        for turn in turns
    )


def _said(turn: Turn) -> str:
    if isinstance(turn, UserTurn):
        parts = [*(result.content for result in turn.results), turn.text]
    else:
        parts = [turn.text, *(f"{call.name}({call.arguments})" for call in turn.tool_calls)]
    return "\n".join(part for part in parts if part)
