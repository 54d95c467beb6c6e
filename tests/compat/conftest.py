"""One real host for all the clients."""

from dataclasses import dataclass
from pathlib import Path

import pytest

from outlast.testing import HostProcess, ScriptedProvider
from tests.compat.model import obedient


@dataclass
class Shop:
    url: str
    provider: ScriptedProvider
    log: Path

    def script(self, *answers):
        """The model's next answers. After them it is obedient again."""
        waiting = list(answers)
        self.provider.script = lambda request: waiting.pop(0) if waiting else obedient(request)

    @property
    def runs(self):
        """The hosted tools that have run in this test."""
        return self.log.read_text().split()


@pytest.fixture(scope="session")
def running_shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    with (
        ScriptedProvider(obedient) as provider,
        HostProcess(Path(__file__).with_name("shop.py"), env=provider.env, cwd=folder) as host,
    ):
        yield Shop(host.url, provider, folder / "runs.log")


@pytest.fixture
def shop(running_shop):
    running_shop.script()
    running_shop.log.write_text("")
    return running_shop
