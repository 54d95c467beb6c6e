"""The host: agents, a database, the workers that run turns, and the app that serves them."""

import contextlib
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Self

from outlast.agent import Agent
from outlast.agent.workspace import Workspaces
from outlast.core.callers import OPERATOR, Caller
from outlast.core.commands import IfBusy
from outlast.core.messages import Approval, prompt
from outlast.host.handle import TurnHandle
from outlast.runtime import Environment, Identity, NewTurn, Runtime
from outlast.server import App, Authenticate
from outlast.store import open_store


class Host:
    """Runs turns inside `async with`. `app` is its ASGI app, to serve or to mount."""

    def __init__(
        self,
        agents: Iterable[Agent[Any]],
        *,
        database: str | PathLike[str] = "outlast.db",
        deps: object = None,
        authenticate: Authenticate | None = None,
    ) -> None:
        self._agents = _by_name(agents)
        self.database = database
        self._deps = deps
        self._runtime: Runtime | None = None
        self._exits = contextlib.AsyncExitStack()
        self.app = App(self, authenticate)

    async def __aenter__(self) -> Self:
        if self._runtime:
            raise RuntimeError("This host is running already.")
        workspaces = None
        if any(agent.workspace for agent in self._agents.values()):
            workspaces = Workspaces(Path(f"{self.database}.workspaces"))
        env = Environment(
            store=open_store(self.database),
            agents=self._agents,
            deps=self._deps,
            workspaces=workspaces,
        )
        runtime = Runtime(env)
        async with contextlib.AsyncExitStack() as exits:
            for agent in self._agents.values():
                await agent.open()
                exits.push_async_callback(agent.aclose)
            await runtime.start()
            exits.push_async_callback(runtime.stop)
            exits.enter_context(self.app.serving(runtime))
            self._runtime, self._exits = runtime, exits.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._runtime = None
        await self._exits.aclose()

    async def start(
        self,
        agent: str,
        message: str,
        *,
        caller: Caller | None = None,
        conversation: str | None = None,
        if_busy: IfBusy = "reject",
        idempotency_key: str | None = None,
    ) -> TurnHandle:
        """Store a new turn and return at once. Raises Refusal."""
        if not isinstance(message, str):
            raise TypeError(f"The message must be text, not {type(message).__name__}.")
        if if_busy not in ("reject", "queue", "steer"):
            raise ValueError(f"if_busy must be 'reject', 'queue' or 'steer', not {if_busy!r}.")
        identity = None
        if idempotency_key is not None:
            digest = Identity.digest_of(agent, message, conversation, if_busy)
            identity = Identity(digest=digest, idempotency_key=idempotency_key)
        request = NewTurn(
            caller=caller or OPERATOR,
            input=(prompt(message),),
            agent=agent,
            conversation_id=conversation,
            if_busy=if_busy,
            identity=identity,
        )
        return await self.turn((await self._running.create(request)).turn_id)

    async def answer(
        self, turn_id: str, approvals: Mapping[str, bool], *, caller: Caller | None = None
    ) -> TurnHandle:
        """Approve or deny calls, by id, that a turn left waiting. Returns the turn that goes on."""
        request = NewTurn(
            caller=caller or OPERATOR,
            input=tuple(Approval(call_id, bool(yes)) for call_id, yes in approvals.items()),
            previous_turn_id=turn_id,
        )
        return await self.turn((await self._running.create(request)).turn_id)

    async def turn(self, turn_id: str) -> TurnHandle:
        """A stored turn, also one from before a restart. Raises Refusal if there is none."""
        record = await self._running.record(OPERATOR, turn_id)
        return TurnHandle(self._running, record.id, record.conversation_id)

    @property
    def _running(self) -> Runtime:
        if self._runtime is None:
            raise RuntimeError("The host is not running. Use it inside `async with host:`.")
        return self._runtime


def _by_name(agents: Iterable[Agent[Any]]) -> dict[str, Agent[Any]]:
    named: dict[str, Agent[Any]] = {}
    for agent in agents if isinstance(agents, Iterable) else [None]:
        if not isinstance(agent, Agent):
            raise TypeError("A host takes a list of agents, as in Host([agent]).")
        if named.setdefault(agent.name, agent) is not agent:
            raise ValueError(f"Two agents are named {agent.name!r}. Rename one of them.")
    if not named:
        raise ValueError("A host needs at least one agent.")
    return named
