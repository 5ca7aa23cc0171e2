"""Builds an `LLMCaller` from Python."""

import copy
from collections.abc import Mapping

from ksi.llm.build import build_model
from ksi.llm.chat import ChatModel, ChatRequest
from ksi.llm.hosts import HOSTS
from ksi.llm.settings import ACCESS_VARIABLES, ModelSettings, from_environment, under_usual_names

__all__ = ["build_llm_caller"]


def build_llm_caller(
    *,
    provider: str,
    model: str,
    max_tokens: int = 4096,
    reasoning_effort: str | None = None,
    api_key: str | None = None,
    temperature: float | None = None,
    seed: int | None = None,
    base_url: str | None = None,
    provider_env: Mapping[str, str] | None = None,
) -> ChatModel:
    """A caller for one model. The key and the base URL default to `provider_env`'s.

    Those that it lacks come from the environment.
    `max_tokens`, `temperature` and `seed` apply to each `call` that does not give its own.
    """
    provider = provider.strip().lower()
    given = {
        "MODEL_PROVIDER": provider,
        "MODEL": model,
        "REASONING_EFFORT": reasoning_effort,
    }
    if host := HOSTS.get(provider):
        given |= {host.key_variable: api_key, host.url_variable: base_url}
    settings = from_environment(ACCESS_VARIABLES) | under_usual_names(provider_env or {})
    settings |= {name: value for name, value in given.items() if value}
    # A copy has defaults of its own, and still shares the model's client and limiter.
    caller = copy.copy(build_model(ModelSettings(), settings))
    caller.call_defaults = ChatRequest(
        "", (), max_output_tokens=max_tokens, temperature=temperature, seed=seed
    )
    return caller
