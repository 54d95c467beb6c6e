"""The real SQL behind a bad connection: latency, outages, a full disk and unknown outcomes."""

import asyncio

from outlast.store import Append, Change, Notice, StoreUnavailable, Swap
from tests.simulation.loop import Process
from tests.store.memory import MemoryStore, memory_database

WRITES = (
    *("claim", "renew", "release", "expire", "erase"),
    *("take_jobs", "postpone_jobs", "drop_stranded_jobs"),
)
DATA_TABLES = "SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'outlast_migrations'"


class Disk:
    """The one database of a run, and its weather."""

    # Runs take turns on one connection: preparing its statements again would cost a tenth of each.
    database = memory_database(lambda: Disk.world.now_ms())

    def __init__(self, world):
        Disk.world = world
        for (table,) in self.query(DATA_TABLES):
            self.query(f"DELETE FROM {table}")
        self.down_until = self.full_until = 0
        self.server = Process(world.loop, "db")
        self.connections = []  # those that are open

    def query(self, sql, *parameters):
        return self.database.connection.execute(sql, parameters).fetchall()


class FaultyStore:
    def __init__(self, sim, host):
        self.sole = sim.world.sole
        self.cut_until = 0  # this host alone cannot reach the database
        self.host = host
        self._sim, self._world, self._disk = sim, sim.world, sim.disk
        self._real = MemoryStore(sim.disk.database, sole=self.sole)
        self._on_notice = None
        self.format = self._current_format()

    def __getattr__(self, name):
        async def call(*arguments, **options):
            await self._travel()
            self._refuse(writing=name in WRITES)
            result = await getattr(self._real, name)(*arguments, **options)
            if name == "claim" and result:
                self._sim.archive.leased(result)
                self._wake_rivals()
            if name in WRITES and result:
                self._lose_reply()
            await self._travel()
            return result

        return call

    def _current_format(self):
        return 1 if self._world.loop.time() < self._sim.format_1_until else self._real.format

    async def advance_format(self, quiet_ms):
        """Each replica hears of the switch in its own time."""
        self.format = self._current_format()
        return self.format

    async def get_or_set(self, name, value):
        """Part of starting, which is simulated without faults."""
        return await self._real.get_or_set(name, value)

    async def logs(self, turn_ids):
        await self._travel()
        async for log in self._real.logs(turn_ids):
            self._refuse(writing=False)
            yield log
        await self._travel()

    async def open(self, on_notice=None):
        while self.sole and any(not c.host.process.dead for c in self._disk.connections):
            await asyncio.sleep(0.25)  # for the file's lock
        self._on_notice = on_notice
        self._disk.connections.append(self)
        await self._real.open()

    async def close(self):
        self._disk.connections.remove(self)

    async def commit(self, writes):
        await asyncio.sleep(self._world.rng.uniform(0.001, 0.02))
        await self._travel()
        await self._upset("before")
        self._refuse(writing=True)
        if not self.sole and self._world.strikes("unknown outcome"):
            self._abandon(writes)
        outcomes = await self._apply(writes)
        await self._upset("after")
        self._lose_reply()
        await self._travel()
        return outcomes

    def _abandon(self, writes):
        """A server may still carry out a statement after its connection has dropped."""

        async def straggle():
            await asyncio.sleep(self._world.rng.uniform(0, 2))
            await self._apply(writes)

        self._world.upsets += 1
        self._world.reach("commit lands after its error")
        self._disk.server.spawn(straggle())
        raise StoreUnavailable("Injected: the connection dropped.")

    async def _apply(self, writes):
        outcomes = await self._real.commit(writes)
        applied = [write for write, ok in zip(writes, outcomes, strict=True) if ok]
        if len(applied) < len(writes):
            self._world.reach("write refused")
        changes = [write for write in applied if isinstance(write, Change)]
        appends = [write for write in applied if isinstance(write, Append)]
        appends += [append for change in changes for append in change.appends]
        self._sim.archive.committed(appends, changes, self.host)
        if any(isinstance(write, Swap) for write in applied):
            self._sim.archive.schedules.swapped()
        self._notify(appends, changes)
        return outcomes

    def _wake_rivals(self):
        """The worst moment for a frozen worker to wake: its successor has not written yet."""
        for other in self._disk.connections:
            process = other.host.process
            if process.paused and not process.dead and self._world.chance(0.5):
                self._world.reach("frozen host wakes at a claim")
                process.thaw()

    async def _travel(self):
        if self._world.loop.interrupted:
            raise asyncio.CancelledError
        if self._world.strikes("slow store"):
            await asyncio.sleep(self._world.rng.uniform(0, 0.15))

    def _refuse(self, writing):
        world, now = self._world, self._world.loop.time()
        if world.healed:
            return
        if now < max(self._disk.down_until, self.cut_until):
            raise StoreUnavailable("Injected: out of reach.")
        if writing and now < self._disk.full_until:
            raise StoreUnavailable("Injected: the disk is full.", full=True)

    def _lose_reply(self):
        world = self._world
        if world.strikes("unknown outcome"):
            world.upsets += 1
            world.reach("unknown outcome")
            self.cut_until = world.loop.time() + world.rng.choice((0, 0, 1, 5))
            raise StoreUnavailable("Injected: the reply was lost.")

    async def _upset(self, moment):
        if self._world.strikes("crash at commit"):
            self.host.crash(f"crash {moment} a commit")
        elif self._world.strikes("freeze at commit"):
            self.host.freeze(f"freeze {moment} a commit")
        if self.host.process.paused:
            await asyncio.sleep(0)

    def _notify(self, appends, changes):
        notice = Notice(
            tuple(append.turn_id for append in appends),
            tuple(change.conversation.id for change in changes)
            + tuple(mail.conversation_id for change in changes for mail in change.sent),
        )
        for other in self._disk.connections:
            if other is self or other.host.process.dead:
                continue
            if self._world.strikes("lost notice"):
                self._world.reached["lost notice"] += 1
            else:
                self._world.loop.call_later(
                    0.005, other._on_notice, notice, context=other.host.process.context
                )
