"""The host: agents, a database, the workers that run turns, and the app that serves them."""

import contextlib
import logging
import os
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from datetime import date
from types import UnionType
from typing import Any, Self, get_args

from starlette.routing import BaseRoute

from outlast.agent import Hosted, Schedule, schedule
from outlast.agent.delegating import with_descendants
from outlast.agent.foreign import refuse_foreign
from outlast.core.callers import OPERATOR, Caller, check_name
from outlast.core.commands import IfBusy
from outlast.core.messages import Approval, prompt
from outlast.core.parts import ModelError
from outlast.core.records import Phase, Status
from outlast.host import admin
from outlast.host.folders import open_leftovers, open_workspaces
from outlast.host.handle import TurnHandle, is_by_call_id
from outlast.host.requests import Given, ListedConversation, ListedTurn, LocalRequests
from outlast.models.prices import Price, checked_prices
from outlast.runtime import Environment, Identity, NewTurn, Runtime
from outlast.runtime.describe import describe
from outlast.runtime.environment import Budgets
from outlast.runtime.metering import checked_budgets
from outlast.runtime.observer import Observers
from outlast.runtime.signal_urls import SignalUrls
from outlast.runtime.tasks import PeriodicTask, Tasks
from outlast.runtime.usage import UsageReport, report
from outlast.server.app import App
from outlast.server.gate import Authenticate
from outlast.server.keyring import Keyring
from outlast.server.logs import TurnLog
from outlast.server.metrics import Metrics
from outlast.server.own_routes import OwnRoutes
from outlast.server.settings import Settings, SetupError, request_limits, tuning
from outlast.server.tracing import Tracing
from outlast.store import Store, StoreError, open_store
from outlast.store.opening import postgres_url

log = logging.getLogger("outlast.host")


class Host:
    """Runs turns inside `async with`. `app` is its ASGI app, to serve or to mount.

    Entering it raises SetupError if the database, a model or the workspaces cannot be opened.

    Args:
        database: A SQLite file or a PostgreSQL URL. It replaces the one in `settings`.
        schedules: Their agents are hosted too, but clients can name only those in `agents`.
        deps: Live objects for tools, as `ctx.deps`.
        authenticate: Says who is behind a request that has no valid API key; None refuses it.
        routes: Your own Starlette routes, such as a front end's. They ask for no key.
        budgets: What owners and tenants may use, or a function of `(owner, tenant)` that says.
        prices: Your own rates, by model. They replace the list prices.
        settings: By default, what the `OUTLAST_*` variables say.
    """

    def __init__(
        self,
        agents: Iterable[Hosted[Any]],
        *,
        database: str | os.PathLike[str] | None = None,
        schedules: Iterable[Schedule] = (),
        deps: object = None,
        authenticate: Authenticate | None = None,
        routes: Iterable[BaseRoute] = (),
        budgets: Budgets = (),
        prices: Mapping[str, Price] | None = None,
        settings: Settings | None = None,
    ) -> None:
        listed = _by_name(agents)
        self.schedules: Mapping[str, Schedule] = schedule.by_name(schedules)
        roots = _by_name([*listed.values(), *(each.agent for each in self.schedules.values())])
        if not roots:
            raise ValueError("A host needs at least one agent.")
        self._hosted = _by_name(with_descendants(roots.values()))
        self.agents: Mapping[str, Hosted[Any]] = {name: a for name, a in listed.items() if a.public}
        self.authenticate = authenticate
        self.settings = settings or Settings()
        if database is not None:
            self.settings = self.settings.model_copy(update={"database": os.fspath(database)})
        self.app = App(self, authenticate, OwnRoutes(routes))
        self._deps = deps
        self._budgets = budgets if callable(budgets) else checked_budgets(budgets)
        self._prices = checked_prices({} if prices is None else prices)
        self._is_deployed = False  # so it may overlap with another host, also on a SQLite file
        self._runtime: Runtime | None = None
        self._exits = contextlib.AsyncExitStack()

    async def __aenter__(self) -> Self:
        if self._runtime:
            raise RuntimeError("This host is running already.")
        try:
            await self._start_up()
        except StoreError as error:
            raise SetupError(str(error)) from None
        return self

    async def _start_up(self) -> None:
        settings, shared = self.settings, self._is_deployed
        store = open_store(settings.database, shared=shared)
        is_file = not postgres_url(settings.database)
        metrics, keyring = Metrics(store, self._hosted, self.schedules), Keyring(store)
        wants_workspaces = any(agent.workspace for agent in self._hosted.values())
        env = self._environment(store)
        open_folder = open_workspaces if wants_workspaces else open_leftovers
        env.workspaces = await open_folder(settings, shared=shared)
        env.observer = Observers(Tracing(), metrics, TurnLog())
        async with contextlib.AsyncExitStack() as exits:
            if settings.webhook_urls:
                from outlast.server.webhooks import senders  # aiohttp is slow to import

                env.webhooks = await exits.enter_async_context(senders(settings))
            for agent in self._hosted.values():
                await exits.enter_async_context(opened(agent))
            runtime = Runtime(env)
            await runtime.start()
            exits.push_async_callback(runtime.stop)
            await keyring.refresh()
            if is_file:
                await exits.enter_async_context(admin.listening(settings.database, store, keyring))
            if shared or not is_file:
                polling = Tasks()
                polling.spawn(PeriodicTask(keyring.refresh, settings.poll_s).run())
                exits.push_async_callback(polling.cancel)
            exits.enter_context(self.app.serving(runtime, settings, keyring, metrics))
            self._runtime, self._exits = runtime, exits.pop_all()

    def _environment(self, store: Store) -> Environment:
        settings = self.settings
        return Environment(
            store=store,
            agents=self.agents,
            private_agents={name: a for name, a in self._hosted.items() if name not in self.agents},
            schedules=self.schedules,
            deps=self._deps,
            budgets=self._budgets,
            prices=self._prices,
            signal_urls=SignalUrls(settings.public_url or f"http://127.0.0.1:{settings.port}"),
            tuning=tuning(settings),
        )

    async def __aexit__(self, *exception: object) -> None:
        try:
            await self.drain()
        finally:
            self._runtime = None
            await self._exits.aclose()

    async def drain(self) -> None:
        """Take no new turns, give running work its grace period, and then end all streams.

        Leaving `async with` does this too. A server that waits for its connections first can
        call it earlier.
        """
        if self._runtime:
            await self._runtime.drain()

    async def start(
        self,
        agent: str,
        message: Given,
        *,
        caller: Caller | None = None,
        conversation: str | None = None,
        if_busy: IfBusy = "reject",
        idempotency_key: str | None = None,
        **fields: Any,
    ) -> TurnHandle:
        """Store a new turn and return at once. Raises Refusal.

        `message` is text; a list of text, Images and Files; or a list of the API's input items.
        `fields` are those of `POST /v1/responses`, such as `metadata` or `previous_response_id`.
        """
        _check_types(str, agent=agent)
        _check_types(str | list | tuple, message=message)
        _check_types(str | None, conversation=conversation, idempotency_key=idempotency_key)
        caller = _or_operator(caller)
        if if_busy not in ("reject", "queue", "steer"):
            raise ValueError(f"if_busy must be 'reject', 'queue' or 'steer', not {if_busy!r}.")
        if fields or not isinstance(message, str):
            fields |= {"conversation": conversation, "if_busy": if_busy}
            turn_id = await self._requests(caller).create(agent, message, idempotency_key, fields)
            record = await self._running.env.store.turn(turn_id)  # an unstored one is hidden
            return TurnHandle(self._running, turn_id, record.conversation_id if record else "")
        identity = None
        if idempotency_key is not None:
            digest = Identity.digest_of(agent, message, conversation, if_busy)
            rest = Identity.digest_of(agent, conversation, if_busy)
            identity = Identity(digest=digest, idempotency_key=idempotency_key, beside_input=rest)
        request = NewTurn(
            caller=caller,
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
        if not approvals or not is_by_call_id(approvals, bool):  # a truthy "no" would approve
            raise TypeError("approvals must map one or more calls' ids to True or False.")
        request = NewTurn(
            caller=_or_operator(caller),
            input=tuple(Approval(call_id, yes) for call_id, yes in approvals.items()),
            previous_turn_id=turn_id,
        )
        return await self.turn((await self._running.create(request)).turn_id)

    async def turn(self, turn_id: str, *, caller: Caller | None = None) -> TurnHandle:
        """A stored turn, also one from before a restart. Raises Refusal if the caller has none."""
        record = await self._running.record(_or_operator(caller), turn_id)
        return TurnHandle(self._running, record.id, record.conversation_id)

    async def erase(self, owner: str, *, tenant: str | None = None) -> None:
        """Stop and erase all that an owner has, for good. Returns once nothing is left.

        The request is stored first, so after a crash the next host finishes it.
        """
        check_name("An owner", owner)
        if tenant is not None:
            check_name("A tenant", tenant)
        erasures = self._running.erasures
        await erasures.completion(await erasures.request(OPERATOR, owner, tenant))

    async def usage(
        self,
        *,
        group_by: str | Sequence[str] = (),
        since: date | None = None,
        until: date | None = None,
        owner: str | None = None,
        tenant: str | None = None,
        caller: Caller | None = None,
    ) -> UsageReport:
        """Tokens and cost from one UTC day to another, both included. Raises Refusal."""
        _check_types(date | None, since=since, until=until)
        _check_types(str | None, owner=owner, tenant=tenant)
        return await report(
            self._running.env.store,
            _or_operator(caller),
            group_by=group_by or (),
            since=since,
            until=until,
            owner=owner,
            tenant=tenant,
        )

    async def turns(
        self,
        *,
        caller: Caller | None = None,
        conversation: str | None = None,
        status: Status | None = None,
        owner: str | None = None,
        tenant: str | None = None,
        limit: int = 20,
        after: str | None = None,
    ) -> list[ListedTurn]:
        """Newest first. `after` is the last id of the page before."""
        whose = {"owner": owner, "tenant": tenant, "conversation": conversation}
        return await self._requests(caller).turns(**whose, status=status, limit=limit, after=after)

    async def conversations(
        self,
        *,
        caller: Caller | None = None,
        phase: Phase | None = None,
        owner: str | None = None,
        tenant: str | None = None,
        limit: int = 20,
        after: str | None = None,
    ) -> list[ListedConversation]:
        """The most recently active first. `after` is the last id of the page before."""
        return await self._requests(caller).conversations(
            owner=owner, tenant=tenant, phase=phase, limit=limit, after=after
        )

    async def delete_conversation(
        self, conversation_id: str, *, caller: Caller | None = None
    ) -> None:
        """With all its turns. Those under way are cancelled."""
        _check_types(str, conversation_id=conversation_id)
        await self._running.conversations.delete(_or_operator(caller), conversation_id)

    def _requests(self, caller: Caller | None) -> LocalRequests:
        return LocalRequests(self._running, request_limits(self.settings), _or_operator(caller))

    @property
    def _running(self) -> Runtime:
        if self._runtime is None:
            raise RuntimeError("The host is not running. Use it inside `async with host:`.")
        return self._runtime


def reachable_agents(host: Host) -> list[Hosted[Any]]:
    """Those that a client or a schedule can set to work, with all that they delegate to."""
    scheduled = (host._hosted[each.agent.name] for each in host.schedules.values())
    return list(with_descendants([*host.agents.values(), *scheduled]))


@contextlib.asynccontextmanager
async def opened(agent: Hosted[Any]) -> AsyncIterator[None]:
    try:
        await agent.open()
    except ModelError:
        raise
    except Exception as error:
        raise SetupError(f"{agent} could not open its model: {describe(error)}.") from error
    try:
        yield
    finally:
        await _close(agent)


async def _close(agent: Hosted[Any]) -> None:
    try:
        await agent.aclose()
    except Exception as error:
        log.warning("%r could not close its model: %s.", agent, describe(error))


def _or_operator(caller: Caller | None) -> Caller:
    """Only None: an empty value from a failed look-up must not get every permission."""
    _check_types(Caller | None, caller=caller)
    return OPERATOR if caller is None else caller


def _check_types(kind: type | UnionType, **arguments: object) -> None:
    wanted = kind.__name__ if isinstance(kind, type) else get_args(kind)[0].__name__
    for name, value in arguments.items():
        if not isinstance(value, kind):
            raise TypeError(f"{name} must be a {wanted}, not {type(value).__name__}.")


def _by_name(agents: Iterable[object]) -> dict[str, Hosted[Any]]:
    named: dict[str, Hosted[Any]] = {}
    refuse_foreign(agents, "Host()", "Host([durable(agent)])")
    for agent in agents if isinstance(agents, Iterable) else [None]:
        refuse_foreign(agent, "Host()", "Host([durable(agent)])")
        if not isinstance(agent, Hosted):
            raise TypeError("A host takes a list of agents, as in Host([agent]).")
        if named.setdefault(agent.name, agent) is not agent:
            raise ValueError(f"Two agents are named {agent.name!r}. Rename one of them.")
    return named
