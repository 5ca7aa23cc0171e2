"""Which model to call, gathered from flags, the environment and a provider profile."""

import io
import logging
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from difflib import get_close_matches
from pathlib import Path

from ksi.config.settings import GenerationConfig
from ksi.errors import InputError, ProviderConfigError
from ksi.files.inputs import read_text
from ksi.llm.hosts import COMMON_SETTINGS, HOSTS, KEY_COMMAND, SERVICE_TIER, Host
from ksi.text.redaction import register_secret, register_settings

log = logging.getLogger(__name__)

PROVIDERS = (*HOSTS, "embedded")
_CHOICE_VARIABLES = ("MODEL_PROVIDER", "MODEL", "REASONING_EFFORT")
# Each name under which a key, an address or a header may be given, with its usual name.
_USUAL_NAMES = {
    name: names[0]
    for host in HOSTS.values()
    for names in (
        *(host.key_variables, host.url_variables, *host.place_variables),
        *zip([*host.header_variables.values(), *map(host.variable, COMMON_SETTINGS)]),
    )
    for name in names
}
_OTHER_NAMES = [name for name, usual in _USUAL_NAMES.items() if name != usual]
ACCESS_VARIABLES = tuple(_USUAL_NAMES)
_SIGN_IN_TOKEN = "sk-ant-oat"
_NO_SIGN_IN = "A subscription's sign-in is for the vendor's own apps, so KSI does not use one."
_PLACEHOLDER = re.compile(r"<.*>|^\$|\.\.\.$|your[-_ ].*key|key[-_ ]here", re.IGNORECASE)


@dataclass(frozen=True)
class ModelSettings:
    """The flags of one model: the agents', or with the `prefix` "knowledge-" the learner's."""

    model: str | None = None
    base_url: str | None = None
    provider_profile: str | Path | None = None
    context_tokens: int | None = None
    max_output_tokens: int | None = None
    price: str | None = None
    api_key_command: str | None = None
    service_tier: str | None = None
    reasoning_effort: str | None = None
    prefix: str = ""

    @classmethod
    def of(cls, config: GenerationConfig) -> "ModelSettings":
        """The settings of the agents' model."""
        return cls(**{name: getattr(config, name) for name in MODEL_FLAGS})

    @classmethod
    def of_learner(cls, config: GenerationConfig, agents_model: str) -> "ModelSettings":
        """The settings of `--knowledge-model`.

        It has the agents' address and access only if it has their provider, and none of its own.
        """
        agents_provider, _ = split_model(agents_model)
        provider, name = split_model(config.knowledge_model or "", agents_provider)
        own_url, own_profile = config.knowledge_base_url, config.knowledge_provider_profile
        shares_access = provider == agents_provider and not (own_url or own_profile)
        return cls(
            model=f"{provider}/{name}" if provider else name,
            base_url=config.base_url if shares_access else own_url,
            provider_profile=own_profile or config.provider_profile,
            context_tokens=config.knowledge_context_tokens,
            max_output_tokens=config.max_output_tokens,
            price=config.knowledge_price,
            api_key_command=config.api_key_command if shares_access else None,
            service_tier=config.service_tier if shares_access else None,
            reasoning_effort=None if own_profile else config.reasoning_effort,
            prefix="knowledge-",
        )

    def flag(self, name: str) -> str:
        return f"--{self.prefix}{name}"

    def with_own_flags(self, message: str) -> str:
        """A message about the agents' model, with this model's flags in the place of theirs."""
        for name in ("model", "base-url", "provider-profile", "price"):
            message = message.replace(f"--{name}", self.flag(name))
        return message


MODEL_FLAGS = tuple(each.name for each in fields(ModelSettings) if each.name != "prefix")


def split_model(name: str, default_provider: str = "") -> tuple[str, str]:
    """Split `PROVIDER/NAME`. Any other name, slashes and all, belongs to the default provider."""
    prefix, slash, rest = name.strip().partition("/")
    if slash and prefix.lower() in PROVIDERS:
        return prefix.lower(), rest
    return default_provider.strip().lower(), name.strip()


def load_provider_profile(path: str | Path) -> dict[str, str]:
    """Read a dotenv profile. The environment fills in what the file leaves out."""
    settings = _merge(_read_profile(path), None)
    provider, _ = chosen_model(settings)
    if provider in HOSTS:
        api_key(settings, HOSTS[provider])
    return settings


def provider_environment(flags: ModelSettings) -> dict[str, str]:
    """The flags' settings, then the profile's, then the environment's. No model need be named."""
    path = flags.provider_profile
    settings = _merge(_read_profile(path) if path else {}, flags.model)
    if flags.reasoning_effort:
        settings["REASONING_EFFORT"] = flags.reasoning_effort
    if host := HOSTS.get(settings.get("MODEL_PROVIDER", "")):
        given = {
            host.url_variable: flags.base_url,
            host.variable(KEY_COMMAND): flags.api_key_command,
            host.variable(SERVICE_TIER): flags.service_tier,
        }
        settings |= {variable: value.strip() for variable, value in given.items() if value}
    return settings


def chosen_model(settings: Mapping[str, str]) -> tuple[str, str]:
    """The provider and the model's name there."""
    provider, name = settings.get("MODEL_PROVIDER", "").strip().lower(), settings.get("MODEL", "")
    if not provider:
        provider, name = split_model(name)
    name = name.strip()
    bare = name.removeprefix(f"{provider}/")
    # A host may also be a vendor of its own models, as in `openrouter/openrouter/auto`.
    if "/" in bare or not (provider in HOSTS and HOSTS[provider].names_hold_vendor):
        name = bare
    fix = f"pass --model PROVIDER/NAME, where PROVIDER is one of: {', '.join(PROVIDERS)}"
    if not name:
        raise ProviderConfigError(f"no model is named: set MODEL in a --provider-profile, or {fix}")
    if not provider:
        raise ProviderConfigError(f"{name!r} has no provider: set MODEL_PROVIDER, or {fix}")
    if provider not in PROVIDERS:
        raise ProviderConfigError(f"unknown MODEL_PROVIDER {provider!r}: {fix}")
    return provider, name


def api_key(settings: Mapping[str, str], host: Host) -> str:
    """The host's own key, unless a command supplies it. No key reaches another host's server."""
    if settings.get(host.variable(KEY_COMMAND)):
        return ""
    variable = host.key_variable
    key = settings.get(variable, "").strip()
    where = f" Keys come from {host.key_page}" if host.key_page else ""
    if not key and host.key_page:
        raise ProviderConfigError(
            f"{host.name} needs a key: set {variable} in the environment or the provider "
            f"profile. {_NO_SIGN_IN}{where}"
        )
    if key.startswith(_SIGN_IN_TOKEN):
        raise ProviderConfigError(f"{variable} is a sign-in token. {_NO_SIGN_IN}{where}")
    # Local servers take any words as their key.
    if _PLACEHOLDER.search(key) and (host.key_page or key.startswith("<")):
        raise ProviderConfigError(f"{variable} is still a placeholder; put your key there.{where}")
    register_secret(key)
    if not (key.isascii() and key.isprintable()):
        raise ProviderConfigError(f"{variable} holds a character that no key has; copy it again")
    return key


def from_environment(names: tuple[str, ...]) -> dict[str, str]:
    return under_usual_names({name: os.environ.get(name, "").strip() for name in names})


def under_usual_names(settings: Mapping[str, str]) -> dict[str, str]:
    """The settings that have a value. A variable's usual name beats its other names."""
    given = {name: value for name, value in settings.items() if value}
    others = {_USUAL_NAMES[name]: given.pop(name) for name in _OTHER_NAMES if name in given}
    return others | given


def _merge(profile: dict[str, str], model_flag: str | None) -> dict[str, str]:
    environment = from_environment((*ACCESS_VARIABLES, *_CHOICE_VARIABLES))
    flags = {"MODEL": model_flag} if model_flag else {}
    settings: dict[str, str] = {}
    for layer in (environment, under_usual_names(profile), flags):
        register_settings(layer)  # A key that the profile overrides is still a secret.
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
            f"{path}: MODEL_AUTH_MODE={mode} is not supported. {_NO_SIGN_IN} "
            "Set MODEL_AUTH_MODE=api and give an API key."
        )
    return profile


def _usual_spelling(name: str) -> str:
    """Names that are not ours, such as `https_proxy`, keep their case."""
    ours = (*_CHOICE_VARIABLES, *ACCESS_VARIABLES, "MODEL_AUTH_MODE")
    if name.upper() not in ours and (near := get_close_matches(name.upper(), ours, 1, 0.9)):
        log.warning("the provider profile sets %s; did you mean %s?", name, near[0])
    return name.upper() if name.upper() in ours else name
