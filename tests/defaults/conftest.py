import pytest

from ksi.text import redaction


@pytest.fixture(autouse=True)
def no_keys_of_other_tests(monkeypatch):
    monkeypatch.setattr(redaction, "_secrets", set())
