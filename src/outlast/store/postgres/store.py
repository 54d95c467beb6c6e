"""PostgreSQL as a Store. Each write is one statement: no transaction waits on this process."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from outlast.core.records import Job
from outlast.store import batches, migrations, rows
from outlast.store.contract import (
    MAX_STOPPING,
    MAX_WOKEN,
    MORE_OWNERS,
    Lease,
    Notice,
    Sharing,
    StoreUnavailable,
    Write,
)
from outlast.store.listings import Spelling
from outlast.store.migrations import FORMAT
from outlast.store.postgres import arguments, schema
from outlast.store.postgres.connections import Pool, Server
from outlast.store.postgres.notices import CHANNEL, Notices
from outlast.store.queries import Queries
from outlast.store.rows import Row, storable, unescape

TIMEOUT_S = 10.0

# Separate pools, so that neither a commit nor a heartbeat ever queues behind reads or sweeps.
# Of the two for commits, one is free for small writes while a large one is under way.
POOL_SIZES = {"commits": 2, "leases": 2, "others": 4}


class PostgresStore(Queries):
    sole = False
    # Where most turns are alike, a planner would rather sift the primary key for a page of the few
    # that are not. Ordered by an expression, a listing can only use its own index.
    _spelling = Spelling(listed_id="id || ''", find="pg_catalog.position", among="= ANY(ARRAY({}))")

    def __init__(self, url: str, *, timeout_s: float = TIMEOUT_S) -> None:
        self._server = Server(url, timeout_s)
        self._notices = Notices(self._server)
        self._pools: dict[str, Pool] = {}
        self.format = 1

    async def open(self, on_notice: Callable[[Notice], None] | None = None) -> None:
        self._pools = {name: Pool(self._server, size) for name, size in POOL_SIZES.items()}
        try:
            await self._migrate()
            found = await self._read("SELECT min(format) FROM outlast_releases WHERE NOT fenced")
            self.format = min(found[0][0], FORMAT)
            if on_notice:
                await self._notices.listen(on_notice)
        except BaseException:
            await self.close()
            raise

    async def open_to_read(self) -> None:
        migrations.require_current("postgres", await self.migrated_format(), self._server.name)
        self._pools = {"others": Pool(self._server, 1)}

    async def _migrate(self) -> None:
        async with self._pools["others"].connection() as connection:
            scripts = await schema.pending_migrations(connection, self._server.name)
        if scripts:
            with self._server.explained():  # outside the pool, as it may take long
                connection = await self._server.connect()
                try:
                    await schema.migrate(connection, scripts)
                finally:
                    connection.terminate()

    async def close(self) -> None:
        pools, self._pools = self._pools, {}
        for pool in pools.values():
            pool.close()
        await self._notices.close()

    async def migrated_format(self) -> int:
        pool = Pool(self._server, 1)
        try:
            async with pool.connection() as connection:
                return await schema.migrated_format(connection)
        finally:
            pool.close()

    async def advance_format(self, quiet_ms: int) -> int:
        oldest = await self._call("advance_format", quiet_ms)
        self.format = max(self.format, oldest)  # answers can overtake each other
        return self.format

    async def commit(self, writes: Sequence[Write]) -> list[bool]:
        batch = batches.arrange(writes)
        values = [*arguments.of(batch), self._notices.payloads(*arguments.news(batch))]
        found = await self._fetch("commits", _call_sql("apply_writes", len(values)), *values)
        return batches.outcomes(len(writes), batch.refused + found[0][0])

    async def claim(
        self,
        agents: Collection[str],
        limit: int,
        lease_ms: int,
        *,
        now: int = 0,
        skip: Collection[str] = (),
        sharing: Sharing | None = None,
    ) -> list[Lease]:
        limit, sharing = max(limit, 0), sharing or Sharing()
        claimed = await self._call(
            "take_turns",
            *(list(agents), limit, MAX_STOPPING, MAX_WOKEN, limit and limit + MORE_OWNERS),
            *(lease_ms, now, list(skip)),
            *(sharing.after, sharing.per_owner, sharing.per_tenant, list(sharing.uncounted)),
        )
        return [Lease(unescape(turn_id), token) for turn_id, token in claimed]

    async def renew(self, leases: Sequence[Lease], lease_ms: int) -> dict[str, bool]:
        renewed = await self._call("extend_leases", *_as_arrays(leases), lease_ms)
        return {unescape(turn_id): bool(has_news) for turn_id, has_news in renewed.items()}

    async def release(self, leases: Sequence[Lease]) -> None:
        if freed := await self._call("end_leases", *_as_arrays(leases)):
            with suppress(StoreUnavailable):  # only a hint is lost
                await self._fetch(
                    "leases",
                    f"SELECT pg_notify('{CHANNEL}', notice) FROM unnest($1::text[]) AS notice",
                    self._notices.payloads((), freed),
                )

    async def take_jobs(self, rooms: Mapping[str, int], lease_ms: int) -> list[Job]:
        lanes = {rows.lane_key(lane): room for lane, room in rooms.items() if room > 0}
        taken = await self._call("take_jobs", list(lanes), list(lanes.values()), lease_ms)
        return await self._readable_jobs(taken)

    async def postpone_jobs(self, job_ids: Collection[str], delay_ms: int) -> None:
        sql = f"CALL outlast.postpone_jobs({FORMAT}, $1, $2)"
        await self._read(sql, list(job_ids), delay_ms)

    async def expire(self, ended_before: int, limit: int) -> int:
        found = await self._read(_call_sql("expire_turns", 2), ended_before, max(limit, 0))
        return int(found[0][0])

    async def erase(self, now: int, limit: int) -> int:
        found = await self._read(_call_sql("erase_turns", 2), now, max(limit, 0))
        return int(found[0][0])

    async def _read(self, sql: str, *parameters: Any) -> Sequence[Row]:
        return await self._fetch("others", sql, *map(storable, parameters))

    async def _write(self, sql: str, *parameters: Any) -> Sequence[Row]:
        # These are keys and the like, not turns, so one that just slips past the fence is harmless.
        await self._read(f"CALL outlast.admit({FORMAT})")
        return await self._read(sql, *parameters)

    async def _call(self, procedure: str, *values: Any) -> Any:
        """Calls one of the procedures that a poll needs, which answer in JSON."""
        sql = _call_sql(procedure, len(values))
        return json.loads((await self._fetch("leases", sql, *map(storable, values)))[0][0])

    async def _fetch(self, pool: str, sql: str, *parameters: Any) -> Sequence[Any]:
        if not self._pools:
            raise StoreUnavailable(f"{self._server.name} is not open.")
        try:
            return await self._pools[pool].fetch(sql, *parameters)
        except StoreUnavailable:
            # The idle connections are probably as dead, and each would cost a timeout to find out.
            for other in self._pools.values():
                other.drop_idle()
            raise


def _call_sql(procedure: str, count: int) -> str:
    """A procedure takes the caller's format first, and gives its answer in its last argument."""
    placeholders = "".join(f"${number}, " for number in range(1, count + 1))
    return f"CALL outlast.{procedure}({FORMAT}, {placeholders}NULL)"


def _as_arrays(leases: Sequence[Lease]) -> tuple[list[str], list[int]]:
    return [lease.turn_id for lease in leases], [lease.token for lease in leases]
