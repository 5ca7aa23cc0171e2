"""Sandbox back ends for tests: `@each_backend` supplies `backend`, a value for `--sandbox`."""

from argparse import Namespace
from functools import cache

import pytest

from ksi.errors import SandboxUnavailable
from ksi.sandbox.backends import sandbox_factory
from ksi.sandbox.base import SandboxSpec


@cache
def factory_for(backend):
    return sandbox_factory(Namespace(sandbox=backend))


def _needs(backend):
    try:
        factory_for(backend).check(SandboxSpec())
    except SandboxUnavailable as error:
        return pytest.mark.skipif(True, reason=str(error))
    return pytest.mark.skipif(False, reason="")


needs_bubblewrap = _needs("bubblewrap")
ISOLATED_BACKENDS = [pytest.param("bubblewrap", marks=needs_bubblewrap)]
BACKENDS = [*ISOLATED_BACKENDS, "local"]
each_backend = pytest.mark.parametrize("backend", BACKENDS)
each_isolated_backend = pytest.mark.parametrize("backend", ISOLATED_BACKENDS)
