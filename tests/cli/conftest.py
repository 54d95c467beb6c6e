import pytest

from tests.cli.command import Outlast
from tests.client.scripted import Server


@pytest.fixture
def server():
    with Server() as server:
        yield server


@pytest.fixture
def outlast(server, tmp_path):
    return Outlast(tmp_path, server.url)
