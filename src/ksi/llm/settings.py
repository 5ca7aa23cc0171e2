"""Which model to call, gathered from flags, the environment and a provider profile."""

import io
import logging
import os
from argparse import Namespace
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path

from ksi.errors import InputError, ProviderConfigError
from ksi.inputs import read_text
from ksi.redaction import register_secret

log = logging.getLogger(__name__)

HOSTED_PROVIDERS = ("anthropic", "openai", "openai-compatible")
PROVIDERS = (*HOSTED_PROVIDERS, "embedded")
_ENVIRONMENT_WINS = ("MODEL_PROVIDER", "MODEL", "REASONING_EFFORT")


def key_variable(provider: str) -> str:
    return f"{provider.upper().replace('-', '_')}_API_KEY"


def url_variable(provider: str) -> str:
    return f"{provider.upper().replace('-', '_')}_BASE_URL"


ACCESS_VARIABLES = (*map(key_variable, HOSTED_PROVIDERS), *map(url_variable, HOSTED_PROVIDERS))


def split_model(name: str, default_provider: str = "") -> tuple[str, str]:
    """Split `PROVIDER/NAME`. Any other name, slashes and all, belongs to the default provider."""
    prefix, slash, rest = name.strip().partition("/")
    if slash and prefix.lower() in PROVIDERS:
        return prefix.lower(), rest
    return default_provider.strip().lower(), name.strip()


def load_provider_profile(path: str | Path) -> dict[str, str]:
    """Read a dotenv profile, and fill in from the environment.

    The environment's `MODEL`, `MODEL_PROVIDER` and `REASONING_EFFORT` beat the file. Its keys and
    base URLs count only where the file has none.
    """
    settings = _merge(_read_profile(path), None)
    provider, _ = chosen_model(settings)
    api_key(settings, provider)
    return settings


def provider_environment(args: Namespace) -> dict[str, str]:
    """The profile's settings under the environment's and the flags'. No model need be named."""
    path = getattr(args, "provider_profile", None)
    settings = _merge(_read_profile(path) if path else {}, getattr(args, "model", None))
    base_url = getattr(args, "base_url", None)
    if base_url and settings.get("MODEL_PROVIDER") in HOSTED_PROVIDERS:
        settings[url_variable(settings["MODEL_PROVIDER"])] = base_url.strip()
    return settings


def chosen_model(settings: Mapping[str, str]) -> tuple[str, str]:
    """The provider and the model's name there."""
    provider, name = settings.get("MODEL_PROVIDER", "").strip().lower(), settings.get("MODEL", "")
    if not provider:
        provider, name = split_model(name)
    name = name.strip().removeprefix(f"{provider}/")
    fix = f"pass --model PROVIDER/NAME, where PROVIDER is one of: {', '.join(PROVIDERS)}"
    if not name:
        raise ProviderConfigError(f"no model is named: set MODEL in a --provider-profile, or {fix}")
    if not provider:
        raise ProviderConfigError(f"{name!r} has no provider: set MODEL_PROVIDER, or {fix}")
    if provider not in PROVIDERS:
        raise ProviderConfigError(f"unknown MODEL_PROVIDER {provider!r}: {fix}")
    return provider, name


def api_key(settings: Mapping[str, str], provider: str) -> str:
    """The provider's own key. Each has its own variable, so no key reaches another's server."""
    variable = key_variable(provider)
    key = settings.get(variable, "").strip()
    register_secret(key)
    if not key and provider in ("anthropic", "openai"):
        raise ProviderConfigError(
            f"{provider} needs a key: set {variable} in the environment or the provider profile"
        )
    if not (key.isascii() and key.isprintable()):
        raise ProviderConfigError(f"{variable} holds a character that no key has; copy it again")
    return key


def from_environment(names: tuple[str, ...]) -> dict[str, str]:
    return {name: value for name in names if (value := os.environ.get(name, "").strip())}


def _merge(profile: dict[str, str], model_flag: str | None) -> dict[str, str]:
    settings = from_environment(ACCESS_VARIABLES)
    # A key that the profile overrides is still a secret.
    for name, value in (*settings.items(), *profile.items()):
        if name.endswith(("_KEY", "_TOKEN")):
            register_secret(value)
    flags = {"MODEL": model_flag} if model_flag else {}
    for layer in (profile, from_environment(_ENVIRONMENT_WINS), flags):
        settings |= layer
        if "MODEL" in layer and "MODEL_PROVIDER" not in layer:
            provider, settings["MODEL"] = split_model(layer["MODEL"])
            if provider:
                settings["MODEL_PROVIDER"] = provider
    if "MODEL_PROVIDER" in settings:
        settings["MODEL_PROVIDER"] = settings["MODEL_PROVIDER"].lower()
    return settings


def _read_profile(path: str | Path) -> dict[str, str]:
    from dotenv import dotenv_values
    from dotenv.parser import parse_stream

    try:
        text = read_text(Path(path))
    except InputError as error:
        raise ProviderConfigError(f"provider profile: {error}") from error
    for binding in parse_stream(io.StringIO(text)):
        if binding.error or (binding.key and binding.value is None):
            source, line = binding.original
            line += source[: -len(source.lstrip())].count("\n")
            # The line is not quoted, since it may hold a key.
            raise ProviderConfigError(
                f"{path}, line {line}: expected NAME=VALUE, with closed quotes"
            )
    values = dotenv_values(stream=io.StringIO(text), interpolate=False)
    profile = {
        _usual_spelling(name): value.strip()
        for name, value in values.items()
        if value and value.strip()
    }
    mode = profile.get("MODEL_AUTH_MODE", "api")
    if mode.lower() != "api":
        raise ProviderConfigError(
            f"{path}: MODEL_AUTH_MODE={mode} is not supported, because KSI calls the provider's "
            "API. Set MODEL_AUTH_MODE=api and give an API key."
        )
    return profile


def _usual_spelling(name: str) -> str:
    """Names that are not ours, such as `https_proxy`, keep their case."""
    ours = (*_ENVIRONMENT_WINS, *ACCESS_VARIABLES, "MODEL_AUTH_MODE")
    if name.upper() not in ours and (near := get_close_matches(name.upper(), ours, 1, 0.9)):
        log.warning("the provider profile sets %s; did you mean %s?", name, near[0])
    return name.upper() if name.upper() in ours else name
