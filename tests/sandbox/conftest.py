import signal
from contextlib import ExitStack
from functools import cache

import pytest
from support.sandboxes import BACKENDS, factory_for

from ksi.workspace.temporary import temporary_workspace


@pytest.fixture
def workspace():
    with temporary_workspace() as folder:
        yield folder


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.param


@pytest.fixture(scope="package")
def shared():
    """`shared(backend)` is a sandbox and its workspace, started once for all these tests."""
    with ExitStack() as stack:
        # Started with `&`, the tests would ignore SIGINT, and so would every command.
        earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
        stack.callback(signal.signal, signal.SIGINT, earlier)

        @cache
        def start(backend):
            folder = stack.enter_context(temporary_workspace())
            return stack.enter_context(factory_for(backend)(folder)), folder

        yield start


@pytest.fixture
def sandbox(backend, shared):
    """A running sandbox with an empty `repo/`. A test must not close it."""
    started, _ = shared(backend)
    started.run(f"cd {started.workspace} && rm -rf repo && mkdir repo", timeout_sec=60)
    return started


@pytest.fixture
def repo(sandbox, backend, shared):
    """The `repo/` of `sandbox`, as the host sees it."""
    return shared(backend)[1] / "repo"


@pytest.fixture
def own_sandbox(backend, workspace):
    with factory_for(backend)(workspace) as started:
        yield started
