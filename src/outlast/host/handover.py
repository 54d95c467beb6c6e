"""How a deployed host takes over from another, and leaves, without a client's noticing.

The two share the port and the database. The one that leaves accepts no more connections, and passes
on each of its own as soon as that is idle. It drains as any host does. Then it lingers: the replies
that are still open follow, from the database, the turns that the other host now runs.
"""

import asyncio
import contextlib
import logging
import os
import signal
import socket
from collections.abc import Callable

import uvicorn

from outlast.host.connections import Http
from outlast.host.door import LINGER_S, Door, Stage
from outlast.runtime import Runtime
from outlast.runtime.tasks import Tasks
from outlast.store.sqlite.store import SqliteStore

log = logging.getLogger("outlast.host")

TICK_S = 0.1
RESTART_S = 60  # for a successor that has crashed to be back


class Handover:
    def __init__(self, door: Door, server: uvicorn.Server, runtime: Runtime) -> None:
        self._door = door
        self._server = server
        self._runtime = runtime
        self._loop = asyncio.get_running_loop()
        self._adopting = Tasks()
        self._successor_due_by = 0.0

    async def take_over(self, serving: asyncio.Task[None]) -> None:
        while not (self._server.started or serving.done()):
            await asyncio.wait([serving], timeout=0.005)
        self._loop.add_reader(self._door.inbox.fileno(), self._receive)
        await asyncio.to_thread(self._door.hosts, "serving")

    async def leave(self, on_drained: Callable[[], None]) -> None:
        """Returns when no client is left, or no other host to go on for them."""
        if await asyncio.to_thread(self._door.hosts) is None:
            return  # the whole deployment is stopping
        self._loop.remove_reader(self._door.inbox.fileno())
        for listening in self._server.servers:
            listening.close()
        draining = asyncio.create_task(self._runtime.hand_over())
        while not draining.done():
            await self._tick("draining")
        on_drained()
        if draining.result() and isinstance(store := self._runtime.env.store, SqliteStore):
            store.retire()  # or a successor that crashes could not trust its probes while we linger
        deadline = self._loop.time() + LINGER_S
        while self._has_clients() and await self._tick("lingering"):
            if self._loop.time() > deadline:
                log.warning("Closing the connections that outlasted this host by %d s.", LINGER_S)
                break

    async def _tick(self, stage: Stage) -> bool:
        """Returns whether another host serves, or is expected to."""
        for connection in list(self._server.server_state.connections):
            if isinstance(connection, Http):
                connection.leave_through(self._door.send)
        hosts = await asyncio.to_thread(self._door.hosts, stage)
        if hosts is None or "stopping" in hosts.values():
            self._successor_due_by = 0
        elif "serving" in hosts.values():
            self._successor_due_by = self._loop.time() + RESTART_S
            self._door.send()
            self._runtime.catch_up()
        await asyncio.sleep(TICK_S)
        return self._loop.time() < self._successor_due_by

    def _has_clients(self) -> bool:
        """A WebSocket never ends by itself. It is told to reconnect once no turn is followed."""
        connections = self._server.server_state.connections
        return self._runtime.is_followed or any(isinstance(each, Http) for each in connections)

    def _receive(self) -> None:
        self._runtime.catch_up()
        for connection in self._door.receive():
            self._adopting.spawn(self._adopt(connection))

    async def _adopt(self, connection: socket.socket) -> None:
        server = self._server
        with contextlib.suppress(OSError):  # the client has left
            await self._loop.connect_accepted_socket(
                lambda: Http(server.config, server.server_state, {}), connection
            )


def end_own_processes() -> None:
    """What the tools started. No command is waiting for a host that has lingered, to sweep up."""
    if os.getpgrp() == os.getpid():
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.killpg(0, signal.SIGTERM)
