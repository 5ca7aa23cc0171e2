import pytest
from support import long_run
from support.model_server import ModelServer


@pytest.fixture
def server():
    with ModelServer(long_run.script) as running:
        yield running
