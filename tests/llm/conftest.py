import pytest
from support.model_meter import RecordingMeter
from support.model_server import MODELS, ModelServer


@pytest.fixture
def server():
    with ModelServer() as running:
        yield running


@pytest.fixture(params=MODELS)
def provider(request):
    return request.param


@pytest.fixture
def model(server, provider):
    return server.model(provider)


@pytest.fixture
def meter():
    return RecordingMeter()
