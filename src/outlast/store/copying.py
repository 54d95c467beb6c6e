"""Copies a SQLite database to PostgreSQL in one transaction, which commits only once verified."""

import hashlib
import os
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from outlast.store.contract import StoreError
from outlast.store.migrations import FORMAT
from outlast.store.postgres import schema
from outlast.store.postgres.connections import Connection, Server
from outlast.store.postgres.sessions import begin
from outlast.store.postgres.store import TIMEOUT_S
from outlast.store.snapshots import columns
from outlast.store.sqlite.database import Database
from outlast.store.sqlite.store import explained, owned

TABLES = (
    "conversations",
    "turns",
    "events",
    "reservations",
    "mail",
    "jobs",
    "receipts",
    "keys",
    "erasures",
    "facts",
    "usage",
)
NUMBERED = ("turns", "mail", "receipts")
PREFETCH_ROWS = 200
BEGIN = begin(statement_timeout=0, enable_seqscan="on")


@dataclass
class Tally:
    """A table's contents, whatever the order of its rows."""

    rows: int = 0
    digest: int = 0

    def add(self, row: Sequence[Any]) -> None:
        self.rows += 1
        self.digest += int.from_bytes(hashlib.sha256(msgspec.msgpack.encode(row)).digest())


async def copy(source: Path, url: str, on_table: Callable[[str, int], None]) -> bool:
    """Returns False if the target already held exactly these rows. Blocks on the source's disk."""
    source = Path(os.path.realpath(source))
    server = Server(url, TIMEOUT_S)
    with explained(source):
        if not source.exists():
            raise StoreError(f"{source} does not exist. Name the SQLite file with --database.")
        with owned(source) as database, server.explained():
            database.free_leases()
            connection = await server.connect()
            try:
                scripts = await schema.pending_migrations(connection, server.name)
                await schema.migrate(connection, scripts)
                return await _copy(database, connection, server.name, on_table)
            finally:
                connection.terminate()  # which rolls back whatever is not committed


async def _copy(
    source: Database, target: Connection, name: str, on_table: Callable[[str, int], None]
) -> bool:
    await target.execute(f"{BEGIN}; LOCK {', '.join(TABLES)} IN EXCLUSIVE MODE")
    # The lock would stall any host on the target, so it is let go at once if there is data.
    occupied = False
    for table in TABLES:
        occupied |= await target.fetchval(f"SELECT EXISTS (SELECT FROM {table})")
    if occupied:
        await target.execute(f"COMMIT; {BEGIN}")
    else:
        await _fence_out_older_releases(target, name)
        await fill(source, target, TABLES, on_table)
        await target.execute("COMMIT")
        return True
    for table in TABLES:
        held = Tally()
        for _ in _read(source, table, held):
            pass
        if not await _matches(source, target, table, held):
            raise StoreError(f"{name} already holds other data. Copy into a new, empty database.")
        on_table(table, held.rows)
    return False


async def fill(
    source: Database,
    target: Connection,
    tables: Sequence[str],
    on_table: Callable[[str, int], None] = lambda table, rows: None,
) -> None:
    """Into empty tables, within the caller's transaction. Each is read back and compared."""
    for table in tables:
        sent, names = Tally(), list(columns(source, table))
        await target.copy_records_to_table(table, records=_read(source, table, sent), columns=names)
        if not await _matches(source, target, table, sent):
            raise StoreError(
                f"The copy of '{table}' differs from the source. Nothing was kept; try again."
            )
        if table in NUMBERED:
            sequence = f"pg_get_serial_sequence('{table}', 'number')"
            await target.execute(f"SELECT setval({sequence}, max(number)) FROM {table}")
        on_table(table, sent.rows)
    await target.execute(f"ANALYZE {', '.join(tables)}")


async def pages(
    connection: Connection, table: str, names: list[str], most: int | None = None
) -> AsyncIterator[Sequence[Any]]:
    """A table's rows, within the caller's transaction."""
    # The driver's own cursors leave a prepared statement behind, which a pooler would hand on.
    await connection.execute(
        f"DECLARE {table} CURSOR FOR SELECT {', '.join(names)} FROM {table} LIMIT {most or 'ALL'}"
    )
    # Unlike `fetch`, this caches no description of a cursor whose columns may change.
    fetch = await connection.prepare(f"FETCH {PREFETCH_ROWS} FROM {table}", name="")
    while found := await fetch.fetch():
        yield found
    await connection.execute(f"CLOSE {table}")


async def _fence_out_older_releases(target: Connection, name: str) -> None:
    """One of them may have made the empty tables, and could not read what is copied into them."""
    outcomes = await target.fetch(
        """UPDATE outlast_releases SET fenced = pg_try_advisory_xact_lock(release_lock(format))
        WHERE format < $1 AND NOT fenced RETURNING fenced""",
        FORMAT,
    )
    if not all(fenced for (fenced,) in outcomes):
        raise StoreError(f"An older release of Outlast is using {name}. Stop it, and try again.")


def _read(source: Database, table: str, tally: Tally) -> Iterator[list[Any]]:
    kinds = columns(source, table).values()
    flags = [index for index, kind in enumerate(kinds) if kind == "BOOLEAN"]
    for stored in source.connection.execute(f"SELECT * FROM {table}"):
        row = list(stored)
        for index in flags:
            row[index] = bool(row[index])
        tally.add(row)
        yield row


async def _matches(source: Database, target: Connection, table: str, expected: Tally) -> bool:
    tally = Tally()
    async for rows in pages(target, table, list(columns(source, table)), expected.rows + 1):
        for row in rows:
            tally.add(list(row))
    return tally == expected
