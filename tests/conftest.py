import gc
import os
import tempfile
from importlib.util import find_spec

import pytest
from hypothesis import settings
from support.no_pull import guard_engines
from support.plugin_rig import own_registries  # noqa: F401

settings.register_profile("seeded", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("seeded")

PROVIDER_VARIABLES = ("MODEL", "REASONING_EFFORT", "ANTHROPIC_", "OPENAI_", "KSI_")
PROVIDER_VARIABLES += ("AZURE_", "DEEPSEEK_", "GEMINI_", "GOOGLE_API_", "OLLAMA_", "OPENROUTER_")
PROVIDER_VARIABLES += ("AWS_", "BEDROCK_", "VERTEX_", "CLOUD_ML_", "GOOGLE_CLOUD_")
HAS_IMAGE = bool(os.environ.get("KSI_TEST_IMAGE"))
FAIL_ON_SKIP = bool(os.environ.get("KSI_FAIL_ON_SKIP"))


def pytest_configure(config):
    folder = tempfile.TemporaryDirectory(prefix="ksi-engines-")
    config.add_cleanup(folder.cleanup)
    guard_engines(folder.name)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """All that collection imports lasts, so the garbage collector need never look through it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True)
def clean_surroundings(monkeypatch, tmp_path):
    """No test sees the developer's keys, or writes into the checkout."""
    for name in list(os.environ):
        if name.startswith(PROVIDER_VARIABLES):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


def pytest_runtest_setup(item):
    if item.get_closest_marker("with_benchmarks") and not find_spec("ksi.benchmarks"):
        pytest.skip("needs ksi.benchmarks")
    if not HAS_IMAGE and any(mark.kwargs.get("containers") for mark in item.iter_markers("slow")):
        pytest.skip("needs Docker, Podman and KSI_TEST_IMAGE: see .ci/containers")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))


def _fail_if_skipped(report):
    if report.skipped and FAIL_ON_SKIP:
        report.outcome = "failed"
        report.longrepr = f"skipped, but KSI_FAIL_ON_SKIP is set: {report.longrepr}"
    return report
