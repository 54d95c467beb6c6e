import contextlib

import pytest

from outlast import Agent, Limits
from outlast.core.callers import OPERATOR
from outlast.core.fold import fold
from outlast.core.messages import prompt
from outlast.runtime import Environment, NewTurn, Runtime, Tuning
from outlast.store import open_store
from outlast.testing import ScriptedModel


class Shop:
    """One agent on a real runtime and store."""

    def __init__(self, database):
        self.database = database
        self.runtime = None

    def script(self, script, limits=None, **options):
        self.model = ScriptedModel(script)
        limits = limits or Limits(backoff_s=0.001)
        self.agent = Agent("shop", model=self.model, limits=limits, **options)
        return self.agent

    async def open(self, workspaces=None, **tuning):
        env = Environment(
            store=open_store(self.database),
            agents={self.agent.name: self.agent},
            workspaces=workspaces,
            tuning=Tuning(**{"grace_s": 0, "poll_s": 0.05, "lease_s": 60, **tuning}),
        )
        self.runtime = Runtime(env)
        await self.runtime.start()

    async def restart(self):
        workspaces = self.runtime.env.workspaces
        await self.runtime.stop()
        await self.open(workspaces)

    async def send(self, *given, after=None, caller=OPERATOR, **fields):
        if self.runtime is None:
            await self.open()
        given = tuple(prompt(each) if isinstance(each, str) else each for each in given)
        request = NewTurn(caller=caller, input=given, previous_turn_id=after, **fields)
        return (await self.runtime.create(request)).turn_id

    async def outcome(self, turn_id):
        return await self.runtime.outcome(turn_id)

    async def now(self, turn_id):
        return fold(await self.runtime.log(turn_id))

    async def shown(self, turn_id, kind):
        """Waits until an event of this kind is committed."""
        async with contextlib.aclosing(self.runtime.follow(turn_id)) as batches:
            async for batch in batches:
                if any(isinstance(event, kind) for event in batch):
                    return
        raise AssertionError(f"The turn ended without a {kind.__name__}.")

    def said(self, request=-1):
        """The texts of a request's messages."""
        messages = self.model.requests[request].messages
        return [p.text for m in messages for p in getattr(m, "content", ()) if hasattr(p, "text")]


@pytest.fixture
async def shop(database, monkeypatch):
    for module in ("scheduler", "runtime"):  # however slow the machine, a stop is a clean one
        monkeypatch.setattr(f"outlast.runtime.{module}.LET_GO_S", 60)
    shop = Shop(database)
    yield shop
    if shop.runtime:
        await shop.runtime.stop()
