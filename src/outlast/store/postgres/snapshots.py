"""Reads a PostgreSQL database into a snapshot, and replaces one by a snapshot in one commit."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import asyncpg

from outlast.store import copying, migrations, snapshots
from outlast.store.contract import StoreError, StoreInUse
from outlast.store.migrations import FORMAT
from outlast.store.postgres import schema
from outlast.store.postgres.connections import Connection, Server
from outlast.store.postgres.sessions import PooledConnection, begin
from outlast.store.postgres.store import TIMEOUT_S
from outlast.store.rows import Row
from outlast.store.sqlite import files
from outlast.store.sqlite.store import explained

WATCH_S = 2.5  # a host looks for work each second
LOOK_EVERY_S = 0.05
BEGIN = begin(
    statement_timeout=0,
    idle_in_transaction_session_timeout=0,
    lock_timeout="5s",
    enable_seqscan="on",
    client_min_messages="warning",
)

# Every release's polls are calls of these procedures, and its connections stay open between them.
CONNECTED_HOSTS = r"""EXISTS (
    SELECT FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()
    AND query ~ '^(CALL (outlast\.|claim_turns|claim_jobs|renew_leases)|LISTEN "outlast")')"""
WAITING_HOSTS = """EXISTS (
    SELECT FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE NOT granted AND usename IS NOT NULL AND pg_backend_pid() = ANY(pg_blocking_pids(pid)))"""
TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = 'outlast' ORDER BY 1"

# The schema itself stays: an administrator may have made it for a user who could not.
EMPTY_SCHEMA = """DO $$ DECLARE each record; BEGIN
    FOR each IN SELECT tablename FROM pg_tables WHERE schemaname = 'outlast' LOOP
        EXECUTE format('DROP TABLE outlast.%I CASCADE', each.tablename);
    END LOOP;
    FOR each IN SELECT format('DROP ROUTINE IF EXISTS %s CASCADE', oid::regprocedure) AS statement
        FROM pg_proc WHERE pronamespace = to_regnamespace('outlast')
    LOOP
        EXECUTE each.statement;
    END LOOP;
END $$"""


async def take(url: str, file: Path) -> None:
    async with _connected(url) as (connection, name):
        await connection.execute(BEGIN.replace("READ COMMITTED", "REPEATABLE READ READ ONLY"))
        if not (format := await _readable_format(connection, name)):
            raise StoreError(f"{name} has no tables. Name the database with --database or --env.")
        await _read(connection, file, format)


async def ask(url: str, query: str) -> list[Row]:
    async with _connected(url) as (connection, _):
        await connection.execute(BEGIN)
        return [tuple(row) for row in await connection.fetch(query)]


async def refuse_if_in_use(url: str) -> None:
    async with _connected(url) as (connection, name):
        await _refuse_connected_hosts(connection, name)


@asynccontextmanager
async def replace(url: str, snapshot: Path, keep_as: Path) -> AsyncIterator[None]:
    async with _connected(url) as (connection, name):
        await _refuse_connected_hosts(connection, name)
        await connection.execute(BEGIN)
        await connection.execute(schema.LOCK_MIGRATIONS)
        stored = await _readable_format(connection, name)
        present = [table for (table,) in await connection.fetch(TABLES)]
        if present:
            await _lock_out_hosts(connection, name, present)
        if stored:
            draft = snapshot.with_name("replaced.db")
            await _read(connection, draft, stored, only=present)
            draft.replace(keep_as)
            files.create_and_sync(keep_as)
        with explained(snapshot), snapshots.opened(snapshot, "ro") as source:
            format = source.migrated_format(name)
            wanted = snapshots.own_tables(format)
            if format == stored and set(wanted) <= set(present):  # so their grants stay
                await connection.execute(f"TRUNCATE {', '.join(wanted)}")
            else:
                await connection.execute(EMPTY_SCHEMA)
                await _create_tables(connection, name, format)
            await copying.fill(source, connection, wanted)
        await _refuse_waiting_hosts(connection, name)
        yield
        await connection.execute("COMMIT")


@asynccontextmanager
async def _connected(url: str) -> AsyncIterator[tuple[Connection, str]]:
    server = Server(url, TIMEOUT_S)
    connection = await server.connect()
    try:
        yield connection, server.name
    except (asyncpg.PostgresError, asyncpg.InterfaceError, ConnectionError):
        with server.explained():  # only these, since the block also works with files
            raise
    finally:
        connection.terminate()  # which rolls back whatever is not committed


async def _readable_format(connection: Connection, name: str) -> int:
    if (format := await schema.migrated_format(connection)) > FORMAT:
        raise StoreError(
            f"{name} has the format {format}, and this release reads up to {FORMAT}. "
            "Use the newer Outlast."
        )
    return format


async def _read(
    connection: Connection, file: Path, format: int, only: list[str] | None = None
) -> None:
    with explained(file), snapshots.created(file, format) as target, target.transaction() as link:
        for table in snapshots.tables(target):
            if only is None or table in only:
                names = list(snapshots.columns(target, table))
                insert = f"INSERT INTO {table} VALUES ({', '.join('?' * len(names))})"
                async for rows in copying.pages(connection, table, names):
                    link.executemany(insert, map(tuple, rows))


async def _create_tables(connection: Connection, name: str, format: int) -> None:
    if format == FORMAT:
        await schema.migrate(connection, await schema.pending_migrations(connection, name))
        return
    if await connection.holds("to_regnamespace('outlast') IS NULL"):
        await connection.execute("CREATE SCHEMA outlast")
    await connection.execute("CREATE TABLE outlast_migrations (format bigint PRIMARY KEY)")
    for number, script in migrations.up_to("postgres", format):
        await connection.execute(f"{script}; INSERT INTO outlast_migrations VALUES ({number})")


async def _refuse_connected_hosts(connection: Connection, name: str) -> None:
    """This finds a frozen host too. A pooler's connections outlive their hosts, and say nothing."""
    if not isinstance(connection, PooledConnection) and await connection.holds(CONNECTED_HOSTS):
        raise _in_use(name)


async def _lock_out_hosts(connection: Connection, name: str, tables: list[str]) -> None:
    """Whatever its user or its pooler, a host that runs soon waits for these locks."""
    quoted = ('"{}"'.format(table.replace('"', '""')) for table in tables)
    try:
        await connection.execute(f"LOCK {', '.join(quoted)}")
    except (asyncpg.LockNotAvailableError, asyncpg.DeadlockDetectedError):
        raise _in_use(name) from None
    for _ in range(round(WATCH_S / LOOK_EVERY_S)):
        await _refuse_waiting_hosts(connection, name)
        await asyncio.sleep(LOOK_EVERY_S)


async def _refuse_waiting_hosts(connection: Connection, name: str) -> None:
    await connection.execute("SELECT pg_stat_clear_snapshot()")
    if await connection.holds(WAITING_HOSTS):
        raise _in_use(name)


def _in_use(name: str) -> StoreInUse:
    return StoreInUse(f"A host is using {name}. Stop every replica, then restore.")
