import pytest

from outlast.client import Client, backoff
from tests.client.scripted import Server


@pytest.fixture
def server():
    with Server() as server:
        yield server


@pytest.fixture
def client(server, tmp_path):
    return Client(server.url, home=tmp_path / "home")


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The seconds that the client meant to sleep."""
    waits = []
    monkeypatch.setattr(backoff, "sleep", waits.append)
    return waits
