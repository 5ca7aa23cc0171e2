import subprocess
import sys

import pytest
from support.model_server import KEY

from ksi.llm.build import build_model
from ksi.llm.pricing import cost_usd
from ksi.llm.settings import ModelSettings, provider_environment
from ksi.providers import ProviderConfigError, load_provider_profile
from ksi.runtime.llm import build_llm_caller
from ksi.text.redaction import redact
from ksi.tokens import Charge, TokenUsage

PROFILE = "MODEL_PROVIDER=openai\nexport MODEL='from-file'\nOPENAI_API_KEY=sk-file-0123456789 # x\n"


@pytest.fixture
def profile(tmp_path):
    path = tmp_path / "profile.env"
    path.write_text(PROFILE, encoding="utf-16")
    return path


def build(**flags):
    return build_model(ModelSettings(**flags))


def test_flags_beat_the_file_which_beats_the_environment(profile, monkeypatch):
    assert build(provider_profile=profile).name == "openai/from-file"
    monkeypatch.setenv("MODEL", "from-env")
    monkeypatch.setenv("MODEL_PROVIDER", "anthropic")
    monkeypatch.setenv("REASONING_EFFORT", "low")
    assert build(provider_profile=profile).name == "openai/from-file"
    assert load_provider_profile(profile)["REASONING_EFFORT"] == "low"
    assert build(provider_profile=profile, model="from-flag").name == "openai/from-flag"
    local = build(provider_profile=profile, model="openai-compatible/a/b", base_url="http://h")
    assert local.name == "openai-compatible/a/b"


def test_the_files_key_beats_the_environments_and_both_are_secret(profile, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-environment-0123456789")
    assert load_provider_profile(profile)["OPENAI_API_KEY"] == "sk-file-0123456789"
    assert redact("sk-file-0123456789 sk-environment-0123456789") == "[secret] [secret]"


def test_a_gateways_model_may_start_with_a_providers_name(profile):
    profile.write_text("MODEL_PROVIDER=openai-compatible\nMODEL=openai/gpt-oss\n")
    model = build(provider_profile=profile, base_url="http://h")
    assert model.name == "openai-compatible/openai/gpt-oss"


def test_naming_no_model_is_fine_until_one_is_needed():
    assert (
        provider_environment(ModelSettings(model=None, base_url=None, provider_profile=None)) == {}
    )


@pytest.mark.parametrize(
    ("flags", "fix"),
    [
        ({}, "--model PROVIDER/NAME"),
        ({"model": "antropic/claude"}, "anthropic, bedrock"),
        ({"model": "openai/"}, "no model is named"),
        ({"model": "anthropic/claude"}, "set ANTHROPIC_API_KEY"),
        ({"model": "openai-compatible/m"}, "--base-url"),
        ({"model": "openai-compatible/m", "base_url": "localhost:8080"}, "http://"),
        ({"model": "openai-compatible/m", "base_url": "http://h:port"}, "http://"),
        ({"provider_profile": "absent.env"}, "absent.env"),
    ],
)
def test_bad_flags_name_the_fix(flags, fix):
    with pytest.raises(ProviderConfigError, match=fix):
        build(**flags)


@pytest.mark.parametrize(
    ("line", "fix"),
    [
        ("MODEL_AUTH_MODE=subscription", "MODEL_AUTH_MODE=api"),
        ("MODEL_PROVIDER=acme", "unknown MODEL_PROVIDER"),
        ("REASONING_EFFORT=hihg", "medium, high"),
        ("OPENAI_API_KEY=sk-\u2026", "copy it again"),
    ],
)
def test_bad_profiles_name_the_fix(profile, line, fix):
    profile.write_text(PROFILE + line, encoding="utf-8")
    with pytest.raises(ProviderConfigError, match=fix):
        build(provider_profile=profile)


def test_openais_credentials_do_not_reach_a_compatible_server(server, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "authorization: private\nX-Gateway: private")
    build(model="openai-compatible/tiny", base_url=server.base_url).call("s", "u")
    assert "private" not in str(server.requests[0].headers)
    server.model().call("s", "u")
    assert server.requests[1].headers["authorization"] == f"Bearer {KEY}"


def test_equal_settings_share_a_model_and_so_do_siblings(server):
    model = server.model("openai", ANTHROPIC_API_KEY=KEY, ANTHROPIC_BASE_URL=server.base_url)
    assert server.model() is server.model()
    assert model.sibling("o3") is model.sibling("openai/o3")
    assert model.sibling(model.name) is model
    assert model.sibling("anthropic/claude-opus-5").call("s", "u").text == "ok"


def test_a_stated_context_window_wins(server, provider):
    model = build_model(ModelSettings(context_tokens=5000), server.environment(provider))
    assert model.context_tokens == 5000


def test_each_built_caller_keeps_its_own_defaults(server):
    where = {"provider": "openai-compatible", "model": "tiny", "base_url": server.base_url}
    first = build_llm_caller(**where, max_tokens=99, temperature=0.2, seed=3)
    second = build_llm_caller(**where)
    first.call("s", "u")
    second.call(system="s", user="u")
    sent = [(a.max_tokens, a.body.get("temperature"), a.body.get("seed")) for a in server.requests]
    assert sent == [(99, 0.2, 3), (4096, None, None)]


def test_building_a_model_imports_no_sdk():
    code = (
        "import sys; from ksi.runtime.llm import build_llm_caller as build;"
        "build(provider='openai', model='o3', api_key='k');"
        "print({'openai', 'anthropic', 'genai_prices'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("model", "dollars"),
    [
        ("anthropic/claude-haiku-4-5", (1 * 1 + 2 * 5 + 3 * 1.25 + 4 * 0.1) / 1000),
        ("openai/gpt-4o-mini", ((1 + 3) * 0.15 + 2 * 0.6 + 4 * 0.075) / 1000),
        ("embedded/any", 0.0),
        ("openai/never-heard-of-it", None),
        ("openai-compatible/gpt-4o-mini", None),
        ("", None),
    ],
)
def test_each_counter_has_its_own_price_and_an_unknown_price_is_not_zero(model, dollars):
    assert cost_usd(Charge(TokenUsage(1000, 2000, 3000, 4000), model)) == pytest.approx(dollars)


def test_a_stated_cost_wins():
    assert cost_usd(Charge(TokenUsage(5), "openai/gpt-4o-mini", cost_usd=2.5)) == 2.5


def test_a_built_caller_follows_the_profile_s_address(server, provider):
    settings = server.environment(provider)
    build_llm_caller(provider=provider, model="tiny", provider_env=settings).call("s", "u")
    assert len(server.requests) == 1


def test_a_misspelt_name_in_a_profile_gets_a_warning(profile, caplog):
    profile.write_text(f"{PROFILE}REASONING_EFORT=low\nOPENAI_ORG_ID=ours\n")
    load_provider_profile(profile)
    assert caplog.messages == [
        "the provider profile sets REASONING_EFORT; did you mean REASONING_EFFORT?"
    ]
