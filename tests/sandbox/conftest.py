import pytest
from support.sandboxes import BACKENDS, factory_for

from ksi.sandbox.files import temporary_workspace


@pytest.fixture
def workspace():
    with temporary_workspace() as folder:
        yield folder


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.param


@pytest.fixture
def sandbox(backend, workspace):
    with factory_for(backend)(workspace) as started:
        yield started
