"""Turns provider settings into a model."""

import threading
from argparse import Namespace
from collections.abc import Hashable, Mapping
from pkgutil import resolve_name
from typing import Any
from urllib.parse import urlsplit

from ksi.errors import ProviderConfigError
from ksi.llm.anthropic_messages import AnthropicModel
from ksi.llm.chat import ChatModel
from ksi.llm.endpoint import Endpoint
from ksi.llm.hosted import HostedModel
from ksi.llm.openai_compatible import CompatibleModel
from ksi.llm.openai_responses import OpenAIModel
from ksi.llm.settings import ACCESS_VARIABLES, api_key, chosen_model, split_model, url_variable
from ksi.redaction import register_secret

_HOSTED: dict[str, tuple[type[HostedModel], str, str]] = {
    "anthropic": (AnthropicModel, "anthropic", "https://api.anthropic.com"),
    "openai": (OpenAIModel, "openai", "https://api.openai.com/v1"),
    "openai-compatible": (CompatibleModel, "openai", ""),
}
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")

_models: dict[Hashable, ChatModel] = {}
_lock = threading.Lock()


def model_from_env(provider_env: Mapping[str, str], args: Namespace) -> ChatModel:
    """The model that the settings name. Nothing is sent or loaded until it is used.

    Equal settings give the same object, so its users share one limiter or one set of weights.
    """
    provider, name = chosen_model(provider_env)
    return _shared(provider, name, dict(provider_env), getattr(args, "context_tokens", None))


def _shared(provider: str, name: str, settings: dict[str, str], context: int | None) -> ChatModel:
    def find_sibling(other: str) -> ChatModel:
        at, model = split_model(other, provider)
        return _shared(at, model, settings, context if at == provider else None)

    effort = settings.get("REASONING_EFFORT", "").strip().lower()
    if effort and effort not in _EFFORTS:
        raise ProviderConfigError(
            f"unknown REASONING_EFFORT {effort!r}; choose one of: {', '.join(_EFFORTS)}"
        )
    common = {"context_tokens": context, "find_sibling": find_sibling, "reasoning_effort": effort}
    used = (*ACCESS_VARIABLES, "REASONING_EFFORT")
    identity = (provider, name, context, *map(settings.get, used))
    with _lock:
        if identity not in _models:
            _models[identity] = (
                _hosted(provider, name, settings, **common)
                if provider in _HOSTED
                else resolve_name("ksi.llm.embedded:EmbeddedModel")(name, **common)
            )
        return _models[identity]


def _hosted(provider: str, name: str, settings: dict[str, str], **common: Any) -> ChatModel:
    kind, sdk, default_url = _HOSTED[provider]
    url = _base_url(settings.get(url_variable(provider)) or default_url, provider)
    endpoint = Endpoint(sdk, url, api_key(settings, provider), third_party=not default_url)
    return kind(name, endpoint, **common)


def _base_url(url: str, provider: str) -> str:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not url.isprintable() or " " in url:
        raise ProviderConfigError(
            f"{provider} needs the server's address, such as http://localhost:11434/v1: "
            f"pass it as --base-url, or set {url_variable(provider)}"
        )
    register_secret(parts.password)
    url = url.rstrip("/")
    if provider == "anthropic":
        return url.removesuffix("/v1")
    return url if parts.path.strip("/") else f"{url}/v1"
