import contextlib
from pathlib import Path

import openai
import pytest

from outlast.testing import HostProcess, ScriptedProvider, wait_until

BANK = Path(__file__).with_name("bank.py")


class Bank:
    """A real host process on a scripted provider, and the official SDK pointed at it."""

    def __init__(self, database, folder, exits):
        self.database, self.folder, self._exits = database, folder, exits
        (folder / "effects").touch()

    def serve(self, script, **env):
        self.provider = self._exits.enter_context(ScriptedProvider(script))
        self.host = self.replica(**env)
        self.sdk = self.client(self.host)

    def replica(self, **env):
        env = {**self.provider.env, "EFFECTS": str(self.folder / "effects"), **env}
        env.setdefault("OUTLAST_LEASE_S", "3")
        return self._exits.enter_context(HostProcess(BANK, database=self.database, env=env))

    def client(self, host, **options):
        options.setdefault("max_retries", 0)
        return self._exits.enter_context(openai.OpenAI(base_url=host.url, api_key="x", **options))

    def start(self, text="Hi", **fields):
        return self.sdk.responses.create(model="bank", input=text, background=True, **fields).id

    def hold(self, side):
        (self.folder / f"hold-{side}").touch()

    def wait_until_held(self):
        wait_until((self.folder / "held").exists, "a tool to be running")

    def let_go(self):
        for flag in self.folder.glob("hold-*"):
            flag.unlink()

    def crash(self):
        self.host.kill()
        self.let_go()
        self.host.start()

    def events(self, turn_id, sdk=None, **cursor):
        return list((sdk or self.sdk).responses.retrieve(turn_id, stream=True, **cursor))

    def final(self, turn_id, sdk=None):
        """Through the SDK's own accumulator, which raises on an inconsistent stream."""
        with (sdk or self.sdk).responses.stream(response_id=turn_id) as stream:
            return list(stream)[-1].response

    def effects(self):
        return [line.split() for line in (self.folder / "effects").read_text().splitlines()]

    def last_result(self):
        return self.provider.requests[-1]["messages"][-1]["content"]


@pytest.fixture
def bank(database, tmp_path):
    with contextlib.ExitStack() as exits:
        yield Bank(database, tmp_path, exits)


@pytest.fixture
def replicated_bank(postgres_url, tmp_path):
    with contextlib.ExitStack() as exits:
        yield Bank(postgres_url, tmp_path, exits)
