"""Asks a host about a model. Each kind of server has its own page for that."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from ksi.llm.client import Client
from ksi.llm.pricing import Price, listed_model, note_price, note_served_model
from ksi.text.json_values import Json, amount, count, objects, value_at

_WINDOW_KEYS = ("max_model_len", "context_length", "context_window", "max_context_length")
_OUTPUT_KEYS = ("max_output_tokens", "max_completion_tokens")
_LOADING_SEC = 600.0
# OpenAI's listed window counts the longest reply too, and the input may not use that part.
_RESERVES_OUTPUT = re.compile(r"gpt-[5-9]")
_RESERVED_FOR_OUTPUT = 128_000


@dataclass(frozen=True)
class ModelLimits:
    """A model's context window and its longest reply, in tokens. 0 means unknown."""

    context: int = 0
    output: int = 0
    refused: frozenset[str] = frozenset()
    """The optional features of a request that the model is said not to take."""


def find_limits(client: Client) -> ModelLimits:
    """The first answer that holds a window, among those of the host's look-ups."""
    answers = (_LOOKUPS[name](client) for name in client.host.lookups)
    return next((facts for facts in answers if facts.context), ModelLimits())


def _price_table(client: Client) -> ModelLimits:
    name, window = listed_model(client.name)
    if _RESERVES_OUTPUT.match(name) and window >= 3 * _RESERVED_FOR_OUTPUT:
        return ModelLimits(window - _RESERVED_FOR_OUTPUT, _RESERVED_FOR_OUTPUT)
    return ModelLimits(window)


def _anthropic_models(client: Client) -> ModelLimits:
    facts = client.endpoint.look_up(f"/models/{quote(client.model, safe='')}")
    kinds = value_at(facts, "capabilities", "thinking", "types")
    refused = [
        f"thinking_{kind}"
        for kind in (kinds if isinstance(kinds, dict) else ())
        if value_at(kinds, kind, "supported") is False
    ]
    window, output = count(facts, "max_input_tokens"), count(facts, "max_tokens")
    return ModelLimits(window, output, frozenset(refused))


def _model_list(client: Client) -> ModelLimits:
    listing = client.endpoint.look_up("/models").get("data")
    # A suffix such as OpenRouter's `:nitro` picks a route, and is not listed.
    entry = _entry(listing, "id", client.model) or _entry(listing, "id", client.model.split(":")[0])
    if client.host.price_table:
        _note_listed_price(client.name, entry.get("pricing"))
    return _limits_in(entry)


def _limits_in(entry: Any) -> ModelLimits:
    window = count(entry, "max_input_tokens") or max(count(entry, key) for key in _WINDOW_KEYS)
    places = (entry, value_at(entry, "top_provider"))
    return ModelLimits(window, max(count(place, key) for place in places for key in _OUTPUT_KEYS))


def _note_listed_price(name: str, pricing: Any) -> None:
    keys = ("prompt", "completion", "input_cache_read", "input_cache_write")
    prompt, reply, read, write = (amount(pricing, key) for key in keys)
    if prompt is not None and reply is not None:
        rates = (prompt, reply, read or prompt, write or prompt)
        note_price(name, Price(*(rate * 1e6 for rate in rates)))


def _litellm(client: Client) -> ModelLimits:
    listing = client.endpoint.look_up(f"{_root(client)}/model/info").get("data")
    return _limits_in(_entry(listing, "model_name", client.model).get("model_info"))


def _llama_cpp(client: Client) -> ModelLimits:
    props = client.endpoint.look_up(f"{_root(client)}/props")
    return ModelLimits(count(props, "default_generation_settings", "n_ctx"))


def _lm_studio(client: Client) -> ModelLimits:
    """A model is loaded with a window that may be far less than its own."""

    def listed() -> Json:
        models = objects(client.endpoint.look_up(f"{_root(client)}/api/v1/models").get("models"))
        running = (e for e in models if _entry(e.get("loaded_instances"), "id", client.model))
        return next(running, None) or _entry(models, "key", client.model)

    entry = listed()
    if entry and not entry.get("loaded_instances"):
        url = f"{_root(client)}/api/v1/models/load"
        client.endpoint.look_up(url, {"model": client.model}, timeout=_LOADING_SEC)
        entry = listed()
    loaded = [count(e, "config", "context_length") for e in objects(entry.get("loaded_instances"))]
    return ModelLimits(min(loaded, default=0) or count(entry, "max_context_length"))


def _ollama(client: Client) -> ModelLimits:
    """Ollama chooses the window when it loads a model, which a request without a prompt does."""
    look_up, root = client.endpoint.look_up, _root(client)

    def loaded(running: Json) -> int:
        return count(_entry(running.get("models"), "name", client.model), "context_length")

    running = look_up(f"{root}/api/ps")
    if "models" not in running:
        return ModelLimits()
    if not loaded(running):
        look_up(f"{root}/api/generate", {"model": client.model}, timeout=_LOADING_SEC)
        running = look_up(f"{root}/api/ps")
    client.cuts_prompts_at = loaded(running)
    return ModelLimits(loaded(running)) if loaded(running) else _ollama_model_page(client)


def _ollama_model_page(client: Client) -> ModelLimits:
    """For a model in Ollama's cloud, which is never loaded here."""
    shown = client.endpoint.look_up(f"{_root(client)}/api/show", {"model": client.model})
    if stated := re.search(r"num_ctx\s+(\d+)", str(shown.get("parameters"))):
        return ModelLimits(int(stated[1]))
    architecture = value_at(shown, "model_info", "general.architecture")
    return ModelLimits(count(shown, "model_info", f"{architecture}.context_length"))


def _gemini_models(client: Client) -> ModelLimits:
    root, name = client.endpoint.base_url, quote(client.model.removeprefix("models/"), safe="")
    url = f"{root.removesuffix('/openai')}/models/{name}"
    facts = client.endpoint.look_up(url, key_header="x-goog-api-key")
    return ModelLimits(count(facts, "inputTokenLimit"), count(facts, "outputTokenLimit"))


def _azure_deployment(client: Client) -> ModelLimits:
    """Learns which model stands behind the deployment's name, for the price table to find."""
    url = f"{_root(client)}/deployments?api-version=2022-12-01"  # Later versions lack this page.
    listing = client.endpoint.look_up(url, key_header="api-key").get("data")
    if served := _entry(listing, "id", client.model).get("model"):
        note_served_model(client.name, str(served))
    return ModelLimits()


def _root(client: Client) -> str:
    return client.endpoint.base_url.removesuffix("/v1")


def _entry(listing: Any, key: str, model: str) -> Json:
    names = (model.lower(), f"{model}:latest".lower())
    return next((each for each in objects(listing) if str(each.get(key)).lower() in names), {})


_LOOKUPS: dict[str, Callable[[Client], ModelLimits]] = {
    "anthropic_models": _anthropic_models,
    "azure_deployment": _azure_deployment,
    "gemini_models": _gemini_models,
    "litellm": _litellm,
    "llama_cpp": _llama_cpp,
    "lm_studio": _lm_studio,
    "model_list": _model_list,
    "ollama": _ollama,
    "ollama_model_page": _ollama_model_page,
    "price_table": _price_table,
}
