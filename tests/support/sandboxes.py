"""Sandbox back ends for tests: `@each_backend` supplies `backend`, a value for `--sandbox`."""

import os
import secrets
import subprocess
import time
from functools import cache

import pytest

from ksi.config.settings import GenerationConfig
from ksi.errors import SandboxUnavailable
from ksi.sandbox.backends import sandbox_factory
from ksi.sandbox.base import SandboxSpec

# An image with bash, python3, git and busybox. `eval "$(.ci/containers)"` builds and names it.
TEST_IMAGE = os.environ.get("KSI_TEST_IMAGE")
ENGINES = ("docker", "podman")


def options_for(backend):
    """The options of a run on this back end."""
    return {"sandbox": backend, "container_image": TEST_IMAGE if backend in ENGINES else None}


def flags_for(backend):
    return [f"--{key.replace('_', '-')}={it}" for key, it in options_for(backend).items() if it]


@cache
def factory_for(backend):
    return sandbox_factory(GenerationConfig(**options_for(backend)))


def _needs(backend):
    try:
        factory_for(backend).check(SandboxSpec())
    except SandboxUnavailable as error:
        return pytest.mark.skipif(True, reason=str(error))
    return pytest.mark.skipif(False, reason="")


needs_bubblewrap = _needs("bubblewrap")
needs_containers = pytest.mark.slow(containers=True)  # conftest.py skips it without an image.
CONTAINER_BACKENDS = [pytest.param(name, marks=needs_containers) for name in ENGINES]
ISOLATED_BACKENDS = [pytest.param("bubblewrap", marks=needs_bubblewrap), *CONTAINER_BACKENDS]
BACKENDS = [*ISOLATED_BACKENDS, "local"]
each_backend = pytest.mark.parametrize("backend", BACKENDS)
each_container_backend = pytest.mark.parametrize("backend", CONTAINER_BACKENDS)
each_isolated_backend = pytest.mark.parametrize("backend", ISOLATED_BACKENDS)


def processes_with(word):
    """The ids of the live processes that have `word` among their arguments."""
    listing = subprocess.check_output(["ps", "-axww", "-o", "pid=,args="], errors="replace")
    return [int(line.split()[0]) for line in listing.splitlines() if word in line.split()[1:]]


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


def unique_seconds():
    """An argument for `sleep` that tells its process from all others."""
    return f"300.{secrets.randbelow(10**12)}"
